import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune.data.cells import Mark, located, structured

TEXTS = [f"😀😀 Zoë said:\r\n\r\n“{day} days of aspirin and rest”" for day in range(5, 15)]


@given(st.lists(st.text(" ,'\"\\\n[]()adtype=.1é"), max_size=30))
def test_a_printed_list_gives_the_items_that_were_printed(items):
    assert structured(str(items)) == structured(str(np.array(items, object))) == items
    assert structured(repr({"text": np.array(items, object), "start": np.array([3], np.int32)})) == {
        "text": items,
        "start": [3],
    }


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("['a', ' ', 'b']", ["a", " ", "b"]),
        ("[-100    1]", [-100, 1]),
        ("[[0 4]\n [5 9]]", [[0, 4], [5, 9]]),
        ("[{'a': 1}\n {'a': 2}]", [{"a": 1}, {"a": 2}]),
        ("[list([0, 4, 'X']) list([])]", [[0, 4, "X"], []]),
        ("[np.str_('a'), np.int64(3)]", ["a", 3]),
        ("['a' 'b' ... 'y' 'z']", None),
        ("[1] [2]", None),
        ("[see above]", None),
    ],
)
def test_numpys_ways_of_printing_are_read_and_other_brackets_are_not(cell, value):
    assert structured(cell) == value


@pytest.mark.parametrize("quoted", [None, "aspirin"])
@pytest.mark.parametrize(
    ("length", "shifts"),
    [
        (len, (0, 0)),
        (len, (0, -1)),
        (len, (1, 0)),
        (lambda text: len(text.encode("utf-16-le")) // 2, (0, 0)),
        (lambda text: len(text.encode()), (0, 0)),
        (lambda text: len(text.replace("\r\n", "\n")), (0, 0)),
    ],
)
def test_how_offsets_count_is_found_from_the_whole_file(length, shifts, quoted):
    starts = [length(text[: text.index("aspirin")]) for text in TEXTS]
    marks = [Mark(text, at + shifts[0], at + 7 + shifts[1], quoted) for text, at in zip(TEXTS, starts, strict=True)]
    assert [text[slice(*span)] for text, span in zip(TEXTS, located(marks, "a"), strict=True)] == ["aspirin"] * 10


def test_the_count_of_the_file_holds_where_the_same_word_is_nearer():
    marks = [Mark("😀😀😀 no no", 7, None, "no"), *[Mark("😀 yes", 3, None, "yes")] * 2]
    assert located(marks, "a") == [(4, 6), (2, 5), (2, 5)]


def test_without_spaces_recurring_spellings_show_the_count():
    marks = [Mark(f"{'😀' * at}我在北京住了很多年", 2 * at + 2, 2 * at + 4) for at in range(4)]
    assert located(marks, "a") == [(at + 2, at + 4) for at in range(4)]


def test_spans_that_rightly_end_within_words_do_not_move_a_file():
    assert located([Mark("서울에 갔다", 0, 2)] * 9, "a") == [(0, 2)] * 9
    marks = [Mark("the cats sat", 4, 7), *[Mark("the dog sat", 4, 7)] * 8]
    assert located(marks, "a") == [(4, 7)] * 9


def test_a_quote_decides_only_where_the_offsets_do_not_hold_it(capsys):
    text = "Mara Lindt met Ida"
    marks = [
        Mark(text, 0, 10, "ra Lind"),
        Mark(text, 12, 15, "Ida"),
        Mark(text, -1, None, "met"),
        Mark(text, 0, 4, "Oslo"),
    ]
    assert located(marks, "a") == [(0, 10), (15, 18), (11, 14), None]
    assert "1 span(s) are not at their offsets" in capsys.readouterr().err

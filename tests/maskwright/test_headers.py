"""A header is never learned as a label, and a first example is never lost without a notice."""

import pytest

from maskwright.tables.headers import has_header, labels_in
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table
from tests import samples

LABELLED, TEXTS = {"text_column": "0", "label_column": "1"}, {"text_column": "0"}
ROWS = [("one", "a"), ("two", "b"), ("three", "a"), ("four", "b")]
LONG = [(f"The {thing} stood in the far corner of the old barn all winter.", "web") for thing in ("cat", "saw", "dog")]


def table_of(path, rows, **flags):
    return Table(str(samples.write_table(path, rows, None)), "train_file", Reading(**flags))


@pytest.mark.parametrize(
    "above",
    [[], [("text", "label")], [("Verbatim", "Code")], [("0", "1")], [("My data",), ("a name", "another name")]],
)
@pytest.mark.parametrize("labels", ["abab", "1234", ["a,b", "a", "b"], ["3,5", "-1", "2"], ["A.", "b", "a"]])
def test_labelled_rows_read_alike_with_or_without_a_header(above, labels, tmp_path, capsys):
    rows = [[f"text {at}", label] for at, label in enumerate(labels)]
    table = table_of(tmp_path / "t.csv", [*above, *rows], delimiter=",")
    assert [row.fields for row in table.select(LABELLED, has_header(table, LABELLED))] == rows
    assert ("give --header=false" in capsys.readouterr().err) == bool(above)


@pytest.mark.parametrize("names", [("text", "label"), ("sentence", "mood"), ("words", "class")])
def test_a_header_that_joined_files_repeat_is_no_label(names, tmp_path):
    assert has_header(table_of(tmp_path / "t.csv", [names, *ROWS, names, *ROWS]), LABELLED)
    assert not has_header(table_of(tmp_path / "t.csv", [("good", "yes"), ("bad", "no")] * 3), LABELLED)


def test_a_label_that_is_known_from_another_file_is_no_name(tmp_path):
    headed = table_of(tmp_path / "headed.csv", [("text", "label"), *ROWS])
    bare = table_of(tmp_path / "bare.csv", [("x", "b"), ("y", "a"), ("z", "a")])
    known = labels_in(headed, LABELLED) | labels_in(bare, LABELLED)
    assert known == {"a", "b"} and has_header(headed, LABELLED, known) and not has_header(bare, LABELLED, known)


@pytest.mark.parametrize(
    ("rows", "likely", "expected"),
    [
        ([("the cat", "animal"), ("the saw", "tool")], True, False),
        ([("text", "label"), ("the cat", "animal")], False, True),
        ([("Verbatim", "Code"), ("the cat", "animal")], True, True),
        ([("Verbatim", "Code"), ("the cat", "animal")], False, False),
        ([("Verbatim", "Source"), *LONG], False, True),
        ([("Thanks", "web"), *LONG], True, False),
        ([("It broke at once.", "review"), ("It works.", "review")], True, False),
        ([], True, False),
    ],
)
def test_texts_without_labels_are_judged_by_their_first_row(rows, likely, expected, tmp_path):
    assert has_header(table_of(tmp_path / "t.csv", rows), TEXTS, ["animal", "tool"], likely) == expected


def test_what_is_declared_is_not_judged(tmp_path, capsys):
    assert has_header(table_of(tmp_path / "t.csv", ROWS, header=True), LABELLED)
    assert not has_header(table_of(tmp_path / "t.csv", [("text", "label"), *ROWS], header=False), LABELLED)
    assert has_header(table_of(tmp_path / "t.csv", ROWS), {"text_column": "one", "label_column": "1"})
    named = samples.write_corpus(tmp_path / "t.jsonl", ["the cat"])
    assert has_header(Table(str(named), "input", Reading()), TEXTS)
    assert not capsys.readouterr().err

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune.data.numbers import decimal_marks, readings
from finetune.data.splits import stratified
from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from maskwright.errors import UserError
from tests import samples

ROWS = [("one", "a"), ("two", "b"), ("three", "a"), ("four", "b")]


def load_files(**flags):
    flags = {"holdout": "exact"} | flags if flags.get("dev_file", "") == flags.get("train_file") else flags
    return read_dataset(before_reading(FinetuneSettings(output_dir="x", init_from="x", **{"folds": 0} | flags)))


def load(folder, train, dev=(), names=("text", "label"), **flags):
    """The dev rows are the training ones unless given, and None asks for a split."""
    flags = flags if dev is None else {"holdout": "exact"} | flags
    tables = {"train_file": train} | ({} if dev is None else {"dev_file": dev or train})
    paths = {flag: str(samples.write_table(folder / f"{flag}.csv", rows, names)) for flag, rows in tables.items()}
    return load_files(**paths, **flags)


def with_labels(*labels):
    return [(f"text {at}", label) for at, label in enumerate(labels)]


@pytest.mark.parametrize("names", [None, ("sentence", "class")])
@pytest.mark.parametrize(
    ("task", "labels"), [(None, "abab"), ("regression", "1234"), ("multilabel", ["a,b", "a", "b"])]
)
def test_columns_by_index_read_alike_with_or_without_a_header(names, task, labels, tmp_path):
    loaded = load(tmp_path, with_labels(*labels), names=names, text_column="0", label_column="1", task=task)
    assert loaded.splits["train"].texts == [text for text, _ in with_labels(*labels)]


def test_labels_that_differ_in_case_are_one_class_and_numbers_keep_their_order(tmp_path):
    assert load(tmp_path, [*ROWS, ("five", " A "), ("six", "b."), ("seven", "ｂ")]).labels == ["a", "b"]
    assert load(tmp_path, with_labels("10", "9", "9", "9.0")).labels == ["9", "10"]


def test_text_columns_are_joined_and_pairs_kept_apart(tmp_path):
    rows = [("Title", "body", "other", "a"), ("", "only body", "more", "b")]
    loaded = load(tmp_path, rows, names=("title", "body", "x", "label"), text_column="title,body", text_pair_column="x")
    assert loaded.splits["train"].texts == [("Title body", "other"), ("only body", "more")]


@pytest.mark.parametrize(
    ("train", "dev", "flags", "message"),
    [
        ([*ROWS, ("", "a")], ROWS, {}, "line 6: there is no text"),
        ([("x", ""), *ROWS, ("y", " ")], ROWS, {}, "lines 2, 7: there is no label.*--unlabelled=skip"),
        (ROWS[:1], (), {}, "1 distinct label"),
        (ROWS, [("x", "c")], {}, "line 2: the label 'c' never occurs in training"),
        ([], ROWS, {}, "has no rows"),
        (with_labels("1", "3.5"), (), {}, "look like scores, which need --task=regression"),
        (with_labels("a", "b", "a;b"), (), {}, "look like lists, which need --task=multilabel"),
        (with_labels("1", "high", "inf"), (), {"task": "regression"}, "lines 3, 4: the label is not a number"),
        (with_labels("1,200", "7"), (), {"task": "regression"}, "line 2: .* decimal one or separate thousands"),
        (with_labels("2", "2.0"), (), {"task": "regression"}, "has the same label"),
        (ROWS, (), {"threshold": 0.3}, "need --task=multilabel"),
    ],
)
def test_bad_rows_are_named(train, dev, flags, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tmp_path, train, dev, **flags)


def test_skipped_rows_and_overlap_are_reported(tmp_path, capsys):
    loaded = load(tmp_path, [*ROWS, ("raw", "")], [("new", "a"), ("TWO", "b")], unlabelled="skip")
    said = capsys.readouterr().err
    assert len(loaded.splits["train"]) == 4
    assert "line 6: 1 row(s) without a label are skipped" in said
    assert "1 dev row(s) repeat training" in said


def test_scores_are_numbers_in_regression_and_never_classes_in_silence(tmp_path, capsys):
    loaded = load(tmp_path, with_labels("3.5", "3,5", "−２．０", "1e-1"), task="regression")
    assert loaded.splits["train"].targets[:, 0] == pytest.approx([3.5, 3.5, -2, 0.1])
    load(tmp_path, with_labels(*"12345"))
    assert "If they are scores, give --task=regression" in capsys.readouterr().err
    load(tmp_path, with_labels("0.5", "1"), task="classification")
    assert "look like scores" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "first"),
    [
        (["1,200", "3,5"], 1.2),
        (["1,200", "3.5"], 1200),
        (["1.200", "0.500"], 1.2),
        (["1.200", "1.200,5"], 1200),
        (["1 200,5"], 1200.5),
        (["(3.5)"], -3.5),
        (["3,5-"], -3.5),
    ],
)
def test_a_columns_other_values_settle_what_a_mark_means(column, first):
    assert readings(column[0], decimal_marks(column)) == [first]


@pytest.mark.parametrize(
    "cells",
    [
        ("joy,fear", "anger", ""),
        ("Joy; fear", "anger", ""),
        ("2|1", "0", ""),
        ('["joy", "fear"]', '["anger"]', "[]"),
        ("['joy', 'fear']", "['anger']", "[]"),
        ("[0, 1, 1]", "[1, 0, 0]", "[0, 0, 0]"),
    ],
)
def test_every_form_of_label_list_reads_alike(cells, tmp_path):
    (names := tmp_path / "names.txt").write_text("anger\r\nfear\r\njoy\r\n")
    loaded = load(tmp_path, with_labels(*cells), task="multilabel", label_names=str(names), unlabelled="keep")
    assert loaded.labels == ["anger", "fear", "joy"]
    assert loaded.splits["train"].targets.tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]


def test_zero_one_columns_and_json_lists_are_found_to_be_multilabel(tmp_path):
    columns = {"names": ("text", "joy", "fear"), "label_column": "joy:fear"}
    loaded = load(tmp_path, [("x", 1, 0), ("y", "", "x"), ("z", 0, 0)], **columns)
    assert (loaded.labels, loaded.splits["train"].targets.tolist()) == (["joy", "fear"], [[1, 0], [0, 1], [0, 0]])
    with pytest.raises(UserError, match="line 3: the label column 'fear' must hold 0 or 1"):
        load(tmp_path, [("x", 1, 0), ("y", 0, "")], **columns)
    (path := tmp_path / "t.jsonl").write_text(
        "\n".join(json.dumps({"text": "x", "label": x}) for x in ([1, 7], [], [7]))
    )
    assert load_files(train_file=str(path), dev_file=str(path)).splits["dev"].targets.tolist() == [
        [1, 1],
        [0, 0],
        [0, 1],
    ]


def test_a_latin_1_sheet_with_nameless_columns_keeps_every_row(tmp_path, capsys):
    rows = [f'{"spam" if at % 4 else "ham"},"Win £{at}, now",,,' for at in range(40)] + ['ham,"He said ""no",more,,']
    (tmp_path / "spam.csv").write_bytes("\r\n".join(["v1,v2,,,", *rows]).encode("latin-1"))
    loaded = load_files(train_file=str(tmp_path / "spam.csv"), text_column="v2", label_column="v1")
    assert {name: len(split) for name, split in loaded.splits.items()} == {"train": 33, "dev": 4, "test": 4}
    assert "Win £7, now" in [text for split in loaded.splits.values() for text in split.texts]
    assert "from line 42" in capsys.readouterr().err


def test_duplicates_and_groups_stay_together_and_a_lone_example_trains(tmp_path, capsys):
    rows = [(f"Note {at % 150}", "ab"[at % 2], f"patient {at // 3}") for at in range(180)] + [("odd", "lone", "other")]
    flags = {"names": ("text", "label", "patient"), "group_column": "patient", "dev_fraction": 0.2}
    splits = load(tmp_path, rows, None, **flags).splits
    for field in ("text", "group"):
        sides = [{getattr(row, field) for row in split.rows} for split in splits.values()]
        assert sum(map(len, sides)) == len(set().union(*sides))
    assert [len(split) for split in splits.values()] == pytest.approx([127, 36, 18], abs=5)
    assert "odd" in splits["train"].texts
    assert "only one example, which stays in training: 'lone'" in capsys.readouterr().err
    assert load(tmp_path, rows, None, **flags).splits["dev"].texts == splits["dev"].texts
    assert load(tmp_path, rows, None, seed=1, **flags).splits["dev"].texts != splits["dev"].texts


def test_splits_and_caps_keep_the_classes_in_proportion(tmp_path):
    rows = with_labels(*"a" * 180, *"b" * 20)
    counts = {name: np.bincount(split.targets).tolist() for name, split in load(tmp_path, rows, None).splits.items()}
    assert counts == {"train": [144, 16], "dev": [18, 2], "test": [18, 2]}
    assert np.bincount(load(tmp_path, rows, max_examples=20).splits["train"].targets).tolist() == [18, 2]


@given(
    st.lists(st.tuples(st.sets(st.integers(0, 3), min_size=1).map(list), st.sampled_from("stuvwxyz")), max_size=40),
    st.floats(0.05, 0.95),
)
def test_a_split_keeps_groups_whole_and_every_label_in_training(rows, fraction):
    strata, groups = [labels for labels, _ in rows], [group for _, group in rows]
    held = stratified(strata, groups, fraction, 0)
    kept = set(range(len(rows))) - held
    assert set().union(*(strata[row] for row in kept)) == set().union(*strata)
    assert not {groups[row] for row in kept} & {groups[row] for row in held}

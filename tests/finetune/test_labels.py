"""Labels, numbers and headers that can be read in two ways, and rows that lack a part."""

import json
from unittest import mock

import pyarrow
import pytest
from pyarrow import parquet

from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from maskwright.errors import UserError
from tests import samples
from tests.commands import finetune
from tests.finetune.test_data import ROWS, load, load_files, with_labels


def declaring(path, names, labels, feature=None):
    features = {"label": feature or {"names": names, "_type": "ClassLabel"}}
    table = pyarrow.table({"text": [f"text {at}" for at in range(len(labels))], "label": labels})
    parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path
    )
    return {"train_file": str(path), "dev_file": str(path)}


def test_each_files_header_is_judged_by_itself(tmp_path):
    headed = str(samples.write_table(tmp_path / "headed.csv", ROWS))
    bare = str(samples.write_table(tmp_path / "bare.csv", [("x", "b"), ("y", "a"), ("z", "a")], None))
    for train, dev, sizes in ((headed, bare, [4, 3]), (bare, headed, [3, 4])):
        loaded = load_files(train_file=train, dev_file=dev, text_column="0", label_column="1")
        assert ([*map(len, loaded.splits.values())], loaded.labels) == (sizes, ["a", "b"])


def test_a_repeated_header_and_an_empty_row_are_counted_and_never_a_class(tmp_path, capsys):
    loaded = load(tmp_path, [*ROWS, ("text", "label"), ("", ""), *ROWS], ROWS, text_column="0", label_column="1")
    said = capsys.readouterr().err
    assert (len(loaded.splits["train"]), loaded.labels) == (8, ["a", "b"])
    assert "line 6: 1 row(s) repeat the header" in said and "line 7: 1 empty row(s) are skipped" in said


def test_a_point_that_may_separate_thousands_is_asked_about(tmp_path):
    def values(*labels, dev=(), **flags):
        return (
            load(tmp_path, with_labels(*labels), dev, task="regression", **flags).splits["dev"].targets[:, 0].tolist()
        )

    for labels in (("850", "1.200"), ("95", "12.000"), ("2.500", "1.250")):
        with pytest.raises(UserError, match=r"3: .* separate thousands. Give --decimal_mark"):
            values(*labels)
    assert values("850", "1.200", decimal_mark=",") == [850, 1200]
    assert values("850", "1.250", decimal_mark=".") == [850, 1.25]
    assert values("3,5", "7", dev=with_labels("1.200", "8")) == [1200, 8]
    assert values("0.500", "1.250") == [0.5, 1.25]


def test_declared_names_are_used_and_minus_one_is_no_label(tmp_path):
    files = declaring(tmp_path / "t.parquet", ["3", "2", "1"], [0, 1, -1, 2, 0])
    with pytest.raises(UserError, match="line 3: there is no label"):
        load_files(**files)
    loaded = load_files(**files, unlabelled="skip")
    assert (loaded.labels, loaded.splits["train"].targets.tolist()) == (["3", "2", "1"], [0, 1, 2, 0])


def test_declared_names_serve_lists_of_labels_too(tmp_path):
    feature = {"feature": {"names": ["joy", "fear"], "_type": "ClassLabel"}, "_type": "List"}
    loaded = load_files(**declaring(tmp_path / "t.parquet", None, [[1], [], [0, 1]], feature))
    assert (loaded.labels, loaded.splits["dev"].targets.tolist()) == (["joy", "fear"], [[0, 1], [0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["0", "1", "NaN"], None),
        (["a", "b", "null"], None),
        (["a", "b", "#N/A"], None),
        (["0", "1", "None"], None),
        (["a,b", "b", "nan"], "multilabel"),
        (["2.5", "4", "NA"], "regression"),
    ],
)
def test_a_mark_for_no_label_is_treated_as_an_empty_cell_is(labels, task, tmp_path, capsys):
    with pytest.raises(UserError, match=r"line 4: there is no label.*--unlabelled=skip"):
        load(tmp_path, with_labels(*labels), task=task)
    assert load(tmp_path, with_labels(*labels), task=task, unlabelled="skip").splits["dev"].texts == [
        "text 0",
        "text 1",
    ]
    assert "line 4: 1 row(s) without a label are skipped" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["0", "1", "-1"], None),
        (["EU", "SA", "NA"], None),
        (["Mild", "Severe", "None"], None),
        (["2.5", "4", "-999"], "regression"),
        ([*"12345" * 4, "999"], "regression"),
    ],
)
def test_a_value_that_may_be_a_label_or_none_is_settled_by_one_flag(labels, task, tmp_path):
    rows = with_labels(*labels)
    with pytest.raises(UserError, match=f"line {len(rows) + 1}: .*--missing_label=blank.*--missing_label={labels[-1]}"):
        load(tmp_path, rows, task=task, unlabelled="skip")
    for value, lost in (("blank", 0), (labels[-1], 1)):
        assert (
            len(load(tmp_path, rows, task=task, missing_label=value, unlabelled="skip").splits["dev"])
            == len(rows) - lost
        )


def test_a_value_that_can_only_be_a_label_needs_no_flag(tmp_path):
    for labels in (["-1", "1"], ["-1", "-2", "0"], ["adverse", "None"], ["mild", "none", "severe"]):
        assert set(load(tmp_path, with_labels(*labels)).labels) == set(labels)
    (names := tmp_path / "names.txt").write_text("eng\nnan\nNA\n")
    assert len(load(tmp_path, with_labels("eng", "nan", "NA"), label_names=str(names)).splits["train"]) == 3
    assert load(tmp_path, with_labels("eng", "nan"), missing_label="blank").labels == ["eng", "nan"]


def test_minus_one_in_zero_one_columns_names_the_flag_that_skips_it(tmp_path):
    rows, columns = [("x", 1, 0), ("y", -1, -1), ("z", 0, 1)], {"names": ("text", "a", "b"), "label_column": "a,b"}
    with pytest.raises(UserError, match=r"line 3: .*--missing_label"):
        load(tmp_path, rows, **columns)
    assert load(tmp_path, rows, **columns, missing_label="-1", unlabelled="skip").splits["dev"].texts == ["x", "z"]


@pytest.mark.parametrize("task", [None, "regression"])
@pytest.mark.parametrize(
    ("at", "added"),
    [
        (10, [("Total", 31)]),
        (10, [("", 31)]),
        (0, [("All", 31)]),
        (10, [("Sum", 31), ("Average", 3.1)]),
        (5, [("Subtotal:", 15)]),
    ],
)
def test_a_spreadsheets_total_is_left_out_and_counted(at, added, task, tmp_path, capsys):
    rows = with_labels(*"1234512355")
    assert load(tmp_path, [*rows[:at], *added, *rows[at:]], task=task).splits["train"].texts == [
        text for text, _ in rows
    ]
    assert f"{len(added)} row(s) hold the total or the mean" in capsys.readouterr().err


def test_a_text_that_happens_to_be_the_word_total_stays(tmp_path):
    assert len(load(tmp_path, [*with_labels(*"0100"), ("total", "1")]).splits["train"]) == 5


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["fraud", "legit", "legit"], "fraud"),
        (["ham", "ham", "spam"], "spam"),
        (["1", "1", "-1"], "1"),
        (["1.0", "1.0", "0.0"], "1.0"),
        (["True", "True", "False"], "True"),
        (["yes", "yes", "no"], "yes"),
        (["1", "1", "2"], "2"),
        (["a", "b"], "b"),
    ],
)
def test_the_positive_class_is_the_one_that_says_yes_or_else_the_rarer(labels, positive, tmp_path):
    assert load(tmp_path, with_labels(*labels)).decoder.positive_label == positive


@pytest.mark.parametrize(("remembered", "positive"), [({}, "legit"), ({"positive_label": "fraud"}, "fraud")])
def test_a_stored_model_is_scored_on_the_positive_class_that_it_had(remembered, positive, tmp_path):
    path = samples.write_table(tmp_path / "a.csv", with_labels("fraud", "legit", "legit"))
    config = {"id2label": {"0": "fraud", "1": "legit"}, "maskwright": {"text_column": "text"} | remembered}
    settings = FinetuneSettings(output_dir="x", evaluate_only=True, test_file=str(path))
    assert read_dataset(settings, config).decoder.positive_label == positive


def test_labels_that_differ_only_in_case_can_be_kept_apart_or_merged(tmp_path):
    rows, names = with_labels("CO", "Co", "Fe", "CO", "Co"), tmp_path / "names.txt"
    with pytest.raises(UserError, match=r"'CO' and 'Co', differ only in case.*--label_names"):
        load(tmp_path, rows)
    for listed, targets in (("CO\nCo\nFe", [0, 1, 2, 0, 1]), ("Co\nFe", [0, 0, 1, 0, 0])):
        names.write_text(listed)
        assert load(tmp_path, rows, label_names=str(names)).splits["train"].targets.tolist() == targets
    assert load(tmp_path, with_labels(*["ham", "spam", "Ham", "Spam"] * 2)).labels == ["ham", "spam"]


@pytest.mark.parametrize(
    ("labels", "first", "targets"), [("123", None, [0, 1, 2]), ("12", 0, [1, 2]), ("12", 1, [0, 1])]
)
def test_labels_from_one_to_the_number_of_names_are_read_from_one(labels, first, targets, tmp_path):
    (names := tmp_path / "names.txt").write_text("world\nsports\nbusiness\n")
    loaded = load(tmp_path, with_labels(*labels), label_names=str(names), first_label=first)
    assert loaded.splits["train"].targets.tolist() == targets
    with pytest.raises(UserError, match="Give --first_label=0 or --first_label=1"):
        load(tmp_path, with_labels(*"12"), label_names=str(names))


def test_rows_without_text_can_be_skipped_and_are_counted(tmp_path, capsys):
    with pytest.raises(UserError, match=r"line 6: there is no text.*--empty_text=skip"):
        load(tmp_path, [*ROWS, (" ", "a")])
    assert len(load(tmp_path, [*ROWS, (" ", "a")], empty_text="skip").splits["train"]) == 4
    assert "line 6: 1 row(s) without text are skipped" in capsys.readouterr().err


def test_a_label_is_found_within_an_object_and_a_rejected_one_is_none(tmp_path):
    def read(*rows, **flags):
        (path := tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": "x"} | row) for row in rows))
        return load_files(train_file=str(path), dev_file=str(path), **flags)

    assert read({"label": {"label": "a", "by": 7}}, {"label": {"name": "b"}}).labels == ["a", "b"]
    with pytest.raises(UserError, match="line 1: the label is an object"):
        read({"label": {"topic": "a", "by": 7}}, {"label": {"topic": "b", "by": 7}})
    judged = [
        {"label": label, "answer": answer} for label, answer in zip("abc", ("accept", "accept", "reject"), strict=True)
    ]
    assert read(*judged, unlabelled="skip").labels == ["a", "b"]


def test_a_second_text_is_never_passed_over_unasked(tmp_path):
    rows = [(f"the first text of {at}", f"and the second one of {at}", "ab"[at % 2]) for at in range(6)]
    pairs = {"names": ("sentence1", "sentence2", "label"), "text_column": "sentence1"}
    with pytest.raises(UserError, match="--text_pair_column=sentence2, and otherwise --text_pair_column=none"):
        load(tmp_path, rows, **pairs)
    assert load(tmp_path, rows, **pairs, text_pair_column="none").splits["dev"].texts[0] == rows[0][0]
    with pytest.raises(UserError, match="--text_column=title,text to read both, or --text_column=text"):
        load(tmp_path, rows, names=("title", "text", "label"))
    assert (
        load(tmp_path, rows, names=("title", "text", "label"), text_column="text").splits["dev"].texts[0] == rows[0][1]
    )
    described = [("a class with a long name", *row[1:]) for row in rows]
    assert len(load(tmp_path, described, names=("about", "text", "label")).splits["dev"]) == 6


@pytest.mark.parametrize(
    "form",
    [
        "['the', 'cat', '{}']",
        "['one {}']",
        '{{"body": "cat {}"}}',
        "[{{'role': 'user {}'}}]",
        "b'cat {}'",
        "{}",
        "doc_{}",
    ],
)
def test_printed_lists_and_ids_are_not_learned_as_text(form, tmp_path):
    rows = [(form.format(at), "ab"[at % 2]) for at in range(12)]
    with pytest.raises(UserError, match=r"lines 2, 3.*--text_column"):
        load(tmp_path, rows)
    assert len(load(tmp_path, [rows[0], *with_labels(*"ab" * 6)]).splits["dev"]) == 13


def test_the_model_and_its_card_name_the_positive_class_and_a_begun_run_keeps_its_own(files, tmp_path):
    table = samples.write_table(tmp_path / "a.csv", with_labels(*["fraud", "legit", "legit"] * 10))
    given = {"train_file": table, "dev_file": None, "train_steps": 1, "baseline": False}
    assert finetune(files, tmp_path / "new", **given)["positive_label"] == "fraud"
    assert "dev f1 of 'fraud'" in (tmp_path / "new/model/README.md").read_text()
    assert json.loads((tmp_path / "new/model/config.json").read_text())["maskwright"]["positive_label"] == "fraud"
    with mock.patch("finetune.tasks.classification._positive_label", return_value=None):
        finetune(files, tmp_path / "old", **given)
    assert finetune(files, tmp_path / "old", **given)["positive_label"] == "legit"


@pytest.mark.parametrize("label", ["O B-X", '[[0, 1, "X"]]'])
def test_a_mark_is_no_label_in_tagging_too(label, tmp_path):
    with pytest.raises(UserError, match="line 3: there is no label"):
        load(tmp_path, [("a b", label), ("c d", "NaN")], task="tagging")

"""Labels, numbers and headers that can be read in two ways, and rows that lack a part."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from maskwright.errors import UserError
from tests import samples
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


def test_a_point_that_may_separate_thousands_is_asked_about_or_announced(tmp_path, capsys):
    def values(*labels, dev=(), **flags):
        return (
            load(tmp_path, with_labels(*labels), dev, task="regression", **flags).splits["dev"].targets[:, 0].tolist()
        )

    with pytest.raises(UserError, match=r"line 3: .* separate thousands. Give --decimal_mark"):
        values("850", "1.200")
    assert values("850", "1.200", decimal_mark=",") == [850, 1200]
    assert values("850", "1.250", decimal_mark=".") == [850, 1.25]
    assert values("3,5", "7", dev=with_labels("1.200", "8")) == [1200, 8]
    assert values("0.500", "1.250") == [0.5, 1.25]
    assert "--decimal_mark" not in capsys.readouterr().err
    assert values("2.500", "1.250") == [2.5, 1.25]
    assert "give --decimal_mark=," in capsys.readouterr().err


def test_declared_names_are_used_and_minus_one_is_no_class(tmp_path, capsys):
    files = declaring(tmp_path / "t.parquet", ["3", "2", "1"], [0, 1, -1, 2, 0])
    loaded = load_files(**files)
    assert (loaded.labels, loaded.splits["train"].targets.tolist()) == (["3", "2", "1"], [0, 1, 2, 0])
    assert "line 3: 1 row(s) are skipped, since -1 means no label" in capsys.readouterr().err
    with pytest.raises(UserError, match="line 3: there is no label"):
        load_files(**files, missing_label="-1")
    assert len(load_files(**files, missing_label="-1", unlabelled="skip").splits["train"]) == 4


def test_declared_names_serve_lists_of_labels_too(tmp_path):
    feature = {"feature": {"names": ["joy", "fear"], "_type": "ClassLabel"}, "_type": "List"}
    loaded = load_files(**declaring(tmp_path / "t.parquet", None, [[1], [], [0, 1]], feature))
    assert (loaded.labels, loaded.splits["dev"].targets.tolist()) == (["joy", "fear"], [[0, 1], [0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("labels", "task", "warned"),
    [
        (["0", "1", "-1"], None, True),
        (["a", "b", "N/A"], None, True),
        (["2.5", "4", "-999"], "regression", True),
        (["1", "-1"], None, False),
        (["-2.5", "-1", "3"], "regression", False),
        (["adverse", "none"], None, False),
    ],
)
def test_a_value_that_looks_like_no_label_is_pointed_out(labels, task, warned, tmp_path, capsys):
    load(tmp_path, with_labels(*labels), task=task)
    assert (f"--missing_label={labels[-1]}" in capsys.readouterr().err) == warned


def test_minus_one_in_zero_one_columns_names_the_flag_that_skips_it(tmp_path):
    rows, columns = [("x", 1, 0), ("y", -1, -1), ("z", 0, 1)], {"names": ("text", "a", "b"), "label_column": "a,b"}
    with pytest.raises(UserError, match=r"line 3: .*--missing_label"):
        load(tmp_path, rows, **columns)
    assert load(tmp_path, rows, **columns, missing_label="-1", unlabelled="skip").splits["dev"].texts == ["x", "z"]


@pytest.mark.parametrize(
    ("labels", "first", "targets"), [("123", None, [0, 1, 2]), ("12", None, [1, 2]), ("12", 1, [0, 1])]
)
def test_labels_from_one_to_the_number_of_names_are_read_from_one(labels, first, targets, tmp_path, capsys):
    (names := tmp_path / "names.txt").write_text("world\nsports\nbusiness\n")
    loaded = load(tmp_path, with_labels(*labels), label_names=str(names), first_label=first)
    assert loaded.splits["train"].targets.tolist() == targets
    assert "--first_label" in capsys.readouterr().err


def test_rows_without_text_can_be_skipped_and_are_counted(tmp_path, capsys):
    with pytest.raises(UserError, match=r"line 6: there is no text.*--empty_text=skip"):
        load(tmp_path, [*ROWS, (" ", "a")])
    assert len(load(tmp_path, [*ROWS, (" ", "a")], empty_text="skip").splits["train"]) == 4
    assert "line 6: 1 row(s) without text are skipped" in capsys.readouterr().err

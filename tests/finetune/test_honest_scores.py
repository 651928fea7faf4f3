"""Scores that would mislead: rows that training has seen, the wrong class, the wrong interval, a lost result."""

import json
import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest
from sklearn.metrics import f1_score

from finetune.scoring import plots
from maskwright.console import print_for_a_pipe
from maskwright.errors import Interrupted, UserError
from tests import samples
from tests.commands import during_step, finetune, terminate
from tests.finetune.conftest import RECIPE, assert_is_the_checkpoint_calibrated
from tests.finetune.test_data import load, with_labels

SCORING = {"evaluate_only": True, "dev_file": None, "baseline": False, "seq_length": None}


@pytest.fixture(scope="module")
def weak(files, tmp_path_factory):
    """A run that split its own file with seed 1, and learned next to nothing."""
    folder = tmp_path_factory.mktemp("weak")
    table = samples.write_table(folder / "rows.csv", samples.labelled(100), ("words", "kind"))
    flags = {"train_file": table, "dev_file": None, "text_column": "words", "label_column": "kind"}
    return folder / "run", table, finetune(files, folder / "run", **flags, seed=1, train_steps=2, learning_rate=1e-9)


def test_scoring_a_run_takes_its_split_and_columns_from_it(weak, files, tmp_path):
    run, table, scores = weak
    copy = shutil.copytree(run, tmp_path / "run")
    for folder, given in (
        (copy, {"train_file": None}),
        (tmp_path / "new", {"init_from": run / "model", "train_file": table}),
    ):
        again = finetune(files, folder, **SCORING, **given)
        assert (again["dev"], again["test"]) == (pytest.approx(scores["dev"]), pytest.approx(scores["test"]))
    more = samples.write_table(tmp_path / "more.csv", samples.labelled(7, seed=5), ("words", "kind"))
    again = finetune(files, copy, **SCORING, train_file=table, test_file=more)
    assert (again["dev"], again["test"]["examples"]) == (pytest.approx(scores["dev"]), 7)


def test_scoring_is_refused_where_the_runs_split_cannot_be_made_again(weak, files, tmp_path):
    run, table, _ = weak
    longer = samples.write_table(tmp_path / "longer.csv", samples.labelled(120), ("words", "kind"))
    apart = shutil.copytree(run / "model", tmp_path / "apart")
    for given, message in (
        ({"init_from": run, "train_file": table, "split_seed": 0}, "--split_seed is not that of the run"),
        ({"init_from": run, "train_file": longer}, "its split cannot be made again"),
        ({"init_from": apart, "train_file": table}, "apart from its run"),
    ):
        with pytest.raises(UserError, match=message):
            finetune(files, tmp_path / "out", **SCORING, **given)


def test_scores_name_their_class(weak, tmp_path):
    assert weak[2]["positive_label"] == "tool" and "f1 of 'tool'" in (weak[0] / "report/report.md").read_text()
    rows = with_labels(*["adverse"] * 2, *["none"] * 18)
    loaded = load(tmp_path, rows, metric="f1", positive_label="Adverse")
    outputs, targets = np.random.default_rng(0).normal(size=(20, 2)), loaded.splits["dev"].targets
    assert loaded.scorecards({"dev": outputs}, None)["dev"].scores["f1"] == pytest.approx(
        f1_score(targets, outputs.argmax(1), pos_label=0)
    )
    for labels, message in (("ab", "is not a label"), ("abc", "is for two classes")):
        with pytest.raises(UserError, match=message):
            load(tmp_path, with_labels(*labels), positive_label="c")


def test_both_unicode_forms_of_a_text_are_one_text(tmp_path):
    rows = [(unicodedata.normalize(form, f"café {at}"), "ab"[at % 2]) for at in range(60) for form in ("NFC", "NFD")]

    def numbers(**flags):
        return sum(
            len({text.split()[1] for text in one.texts}) for one in load(tmp_path, rows, None, **flags).splits.values()
        )

    assert numbers() == 60


def test_labels_that_a_plot_cannot_draw_are_numbered_with_a_key(rendering):
    labels = ["日本語", "café", "हिन्दी", "x" * 30 + "a", "x" * 30 + "b"]
    assert plots.key(labels) == [{"shown as": f"label {at + 1}", "label": labels[at]} for at in (0, 2, 3, 4)]
    with rendering():
        assert plots.confusion(np.arange(5), np.arange(5), labels).startswith(b"\x89PNG")


def test_running_again_keeps_the_test_scores_and_the_seeds(files, tmp_path):
    test_file, flags = shutil.copy(files / "dev.csv", tmp_path / "test.csv"), {"train_steps": 2, "baseline": False}
    flags["xla"] = False
    first = finetune(files, tmp_path / "run", test_file=test_file, seeds=2, **flags)
    assert finetune(files, tmp_path / "run", **flags) == first
    test_file.unlink()
    assert finetune(files, tmp_path / "run", seeds=1, **flags) == first
    assert "## test" in (tmp_path / "run/report/report.md").read_text()
    assert "test" not in finetune(files, tmp_path / "run", **flags | {"train_steps": 30})
    assert json.loads((tmp_path / "run/metrics-step-2.json").read_text()) == first


def test_the_old_model_stays_while_a_run_is_extended(files, pretrained, classifier, tmp_path):
    run, longer = shutil.copytree(classifier, tmp_path / "run"), RECIPE | {"init_from": pretrained, "epochs": 5}
    before = {path.name: path.read_bytes() for path in (run / "model").iterdir()}
    with during_step(3, terminate), pytest.raises(Interrupted):
        finetune(files, run, **longer)
    assert {name: (run / "model" / name).read_bytes() for name in before} == before
    assert "test" in finetune(files, run, **longer)
    assert "--epochs=5" in (run / "model/README.md").read_text() and {
        path.name for path in (run / "model").iterdir()
    } == {*before}


@pytest.mark.parametrize("damaged", ["optimizer", "model"])
def test_the_best_intact_weights_are_used(damaged, files, pretrained, classifier, tmp_path, capsys):
    run = shutil.copytree(classifier, tmp_path / "run", ignore=shutil.ignore_patterns("model", "metrics.json"))
    best = json.loads((classifier / "metrics.json").read_text())["step"]
    os.truncate(run / f"checkpoints/step-{best:09d}/{damaged}.safetensors", 100)
    step = finetune(files, run, init_from=pretrained, **RECIPE)["step"]
    assert (step == best) == (damaged == "optimizer") == ("takes its place" not in capsys.readouterr().err)
    assert_is_the_checkpoint_calibrated(run, step)


def test_the_line_of_json_is_for_pipes_only(capsys, monkeypatch):
    print_for_a_pipe({"a": 1})
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_for_a_pipe({"b": 2})
    assert capsys.readouterr().out == '{"a": 1}\n'

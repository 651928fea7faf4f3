import csv
import json
import shutil

import numpy as np
import pytest

from maskwright import storage
from maskwright.errors import Interrupted, UserError
from maskwright.models.heads import CLASSIFIER
from tests import samples
from tests.commands import during_step, finetune, logged, predictions, terminate, weights
from tests.events import events
from tests.finetune.conftest import RECIPE, assert_is_the_checkpoint_calibrated
from tests.models import assert_close, tiny


def test_the_schedule_fits_the_epochs_and_the_best_weights_are_saved(classifier):
    scores = json.loads((classifier / "metrics.json").read_text())
    evaluated = [line for line in logged(classifier) if "eval_accuracy" in line]
    best = max(evaluated, key=lambda line: line["eval_accuracy"])
    assert [line["step"] for line in evaluated] == [13, 26, 39, 52]
    assert evaluated[-1]["learning_rate"] == pytest.approx(1e-2 / 52 / 0.9)
    assert (scores["dev"]["examples"], scores["test"]["examples"]) == (33, 100)
    assert scores["dev"]["accuracy"] == best["eval_accuracy"] > 0.9
    assert scores["step"] == best["step"] < 52
    assert_is_the_checkpoint_calibrated(classifier, best["step"])


def test_scores_come_with_an_interval_a_baseline_and_a_report(classifier):
    scores = json.loads((classifier / "metrics.json").read_text())
    low, high = scores["intervals"]["test"]["loss"]
    assert low < scores["test"]["loss"] < high
    assert scores["baseline"]["dev"]["accuracy"] > 0.9
    long = sum(len(one.ids) > 16 for one in samples.tokenizer().encode([text for text, _ in samples.labelled(100)]))
    assert f"{long} of 100 in train" in (classifier / "report/report.md").read_text()
    assert (classifier / "report/dev_labels.csv").read_text().splitlines()[1].startswith("animal,16,")
    assert (classifier / "report/test_confusion.png").exists()
    shared = b"".join(path.read_bytes() for path in classifier.glob("tensorboard/**/events.*"))
    assert not [secret for secret in (b"animal", b"PNG", bytes(classifier)) if secret in shared]


def test_it_resumes_exactly_and_test_examples_choose_nothing(files, pretrained, classifier, tmp_path):
    with during_step(17, terminate), pytest.raises(Interrupted):
        finetune(files, tmp_path, init_from=pretrained, **RECIPE)
    finetune(files, tmp_path, init_from=pretrained / "model", **RECIPE)
    for part in ("checkpoints/step-000000052", "model"):
        assert_close(*(weights(folder / part) for folder in (tmp_path, classifier)), 0)


def test_evaluating_only_repeats_the_scores_and_lists_the_mistakes(files, pretrained, classifier, tmp_path):
    run = shutil.copytree(classifier, tmp_path / "run")
    before = (run / "metrics.json").read_text()
    scores = finetune(files, run, init_from=pretrained, evaluate_only=True, **RECIPE)
    assert scores["dev"] == pytest.approx(json.loads(before)["dev"])
    assert (run / "metrics.json").read_text() == before and (run / "evaluation/metrics.json").exists()

    table = samples.write_table(tmp_path / "rows.csv", [("a cat, a dog", "animal"), ("=a saw, a drill", "animal")])
    given = {"init_from": classifier, "evaluate_only": True, "train_file": None, "dev_file": table}
    assert finetune(files, tmp_path / "open", **given)["dev"]["accuracy"] == 0.5
    (mistake,) = csv.DictReader((tmp_path / "open/report/dev_mistakes.csv").read_text().splitlines())
    assert (mistake["line"], mistake["predicted"], mistake["text"]) == ("3", "tool", "'=a saw, a drill")
    finetune(files, tmp_path / "private", show_text=False, **given)
    assert not any(b"drill" in path.read_bytes() for path in (tmp_path / "private").rglob("*") if path.is_file())


def test_several_seeds_share_one_split_and_patience_stops_them(files, tmp_path, capsys):
    flags = {"dev_file": None, "seeds": 2, "patience": 2, "eval_every": 2, "learning_rate": 1e-9, "baseline": False}
    scores = finetune(files, tmp_path, model=files / "bert.json", **flags)
    said = capsys.readouterr().err
    assert [logged(folder)[-1]["step"] for folder in (tmp_path, tmp_path / "seeds/1")] == [6, 6]
    first, second = (losses := scores["seeds"]["test"]["loss"])["values"]
    assert first == scores["test"]["loss"] != second
    assert (losses["mean"], losses["std"]) == pytest.approx(((first + second) / 2, abs(first - second) / 2**0.5))
    assert "--split_seed=0" in (tmp_path / "seeds/1/run.flags").read_text()
    assert "random weights" in said
    assert "predicts only one class" in said


def test_multilabel_in_float16_with_a_label_that_never_applies(files, pretrained, judge, tmp_path, capsys):
    table = samples.write_table(tmp_path / "rows.csv", samples.tagged(100))
    (tmp_path / "names.txt").write_text("tool\nanimal\n$\\never$\n")
    flags = {"train_file": table, "dev_file": table, "label_names": tmp_path / "names.txt", "head_dropout": 0.2}
    flags |= RECIPE | {"task": "multilabel", "precision": "float16", "seq_length": 24, "class_weights": "tool:2"}
    scores = finetune(files, tmp_path / "out", init_from=pretrained, **flags)
    assert scores["dev"]["macro_auc"] > 0.8
    assert scores["undefined_auc"] == {"dev": ["$\\never$"]}
    assert "AUC is undefined for 1 label" in capsys.readouterr().err
    assert (tmp_path / "out/report/dev_auc.png").read_bytes().startswith(b"\x89PNG")
    config = json.loads((tmp_path / "out/model/config.json").read_text())
    assert (config["classifier_dropout"], config["maskwright"]["threshold"]) == (0.2, scores["threshold"])
    (ours,), (theirs,) = (
        predictions(tmp_path / "out", text="a cat"),
        judge("classify", str(tmp_path / "out/model"), ["a cat"]),
    )
    assert ours["scores"] == pytest.approx(theirs, abs=1e-4)
    assert set(ours["labels"]) == {label for label, score in theirs.items() if score >= scores["threshold"]}


def test_regression_learns_in_any_unit_under_xla_and_every_checkpoint_is_in_that_unit(
    files, pretrained, judge, tmp_path
):
    rows = [(text, 250_000 + 40_000 * (label == "tool")) for text, label in samples.labelled(100)]
    table = samples.write_table(tmp_path / "rows.csv", rows)
    flags = {"train_file": table, "dev_file": table, "task": "regression", "metric": "rmse", "xla": True}
    scores = finetune(files, tmp_path / "out", init_from=pretrained, **flags, **RECIPE | {"seq_length": 8})
    assert scores["dev"]["rmse"] < 6000
    ((ours,),) = [row.values() for row in predictions(tmp_path / "out", text="a saw, a drill")]
    best = tmp_path / f"out/checkpoints/step-{scores['step']:09d}"
    assert judge("classify", str(best), ["a saw, a drill"]) == [{"label": pytest.approx(ours, rel=1e-5)}]
    assert ours == pytest.approx(290_000, abs=10_000)


@pytest.mark.parametrize("family", ["squeezebert", "xlnet"])
def test_each_layer_down_learns_at_a_decayed_rate(family, files, tmp_path):
    model = tiny(files, family, CLASSIFIER, id2label={"0": "animal", "1": "tool"})
    storage.write_all(str(tmp_path / "start"), model.files())
    flags = {"train_steps": 1, "warmup_steps": 0, "learning_rate": 0.01, "weight_decay": 0, "adam_epsilon": 1e-12}
    finetune(files, tmp_path / "out", init_from=tmp_path / "start", layer_decay=0.8, baseline=False, **flags)
    before, after = weights(tmp_path / "start"), weights(tmp_path / "out/checkpoints/step-000000001")
    # Adam's first update moves a weight by exactly its rate.
    for name, share in {
        "classifier": 1,
        "pooler": 1,
        "layers.1.expand": 0.8,
        "layers.0.expand": 0.64,
        "words": 0.512,
    }.items():
        (stored,) = model.stored_names(f"{name}.weight")
        assert np.abs(after[stored] - before[stored]).max() == pytest.approx(0.01 * share, rel=1e-3)


def test_rows_are_kept_by_label_name(files, classifier, tmp_path):
    rows = [(text * 9, {"animal": "zoo"}.get(label, label)) for text, label in samples.labelled(20)]
    table = samples.write_table(tmp_path / "rows.csv", rows)
    finetune(
        files, tmp_path / "out", init_from=classifier, train_file=table, dev_file=table, train_steps=1, seq_length=48
    )
    first_step = tmp_path / "out/checkpoints/step-000000001"  # Its rate is 0.
    before, after = (weights(folder)["classifier.weight"] for folder in (classifier / "model", first_step))
    assert np.array_equal(after[0], before[1])  # "tool" has moved from second to first
    assert not any(np.array_equal(after[1], row) for row in before)


def test_a_managed_job_writes_where_vertex_says_and_reports_each_epoch(files, tmp_path, monkeypatch):
    folders = {
        "MODEL": "memory://job/export/",
        "CHECKPOINT": tmp_path / "saved",
        "TENSORBOARD_LOG": tmp_path / "tensorboard",
    }
    for name, folder in folders.items():
        monkeypatch.setenv(f"AIP_{name}_DIR", str(folder))
    monkeypatch.setenv("CLOUD_ML_HP_METRIC_FILE", str(tmp_path / "tuning/output.metrics"))
    monkeypatch.setenv("CLOUD_ML_TRIAL_ID", "7")
    scores = finetune(files, None, epochs=2, metric="matthews", baseline=False)
    assert storage.read_json("memory://job/export/metrics.json") == scores
    assert storage.read_json("memory://job/export/config.json")["id2label"] == {"0": "animal", "1": "tool"}
    assert (tmp_path / "saved/step-000000026/state.json").exists() and "eval/matthews" in events(tmp_path)
    reports = [json.loads(line) for line in (tmp_path / "tuning/output.metrics").read_text().splitlines()]
    assert [(line["trial"], line["global_step"]) for line in reports] == [("7", "13"), ("7", "26"), ("7", "26")]
    assert float(reports[-1]["matthews"]) == scores["dev"]["matthews"]


def test_mistakes_that_need_the_model_stop_it_before_training(files, pretrained, tmp_path):
    with pytest.raises(UserError, match="different run: it is one of pretraining"):
        finetune(files, pretrained, init_from=pretrained)
    with pytest.raises(UserError, match=r"--metric=pearson is not defined.* accuracy"):
        finetune(files, tmp_path, metric="pearson")
    assert not list(tmp_path.glob("[!.]*"))

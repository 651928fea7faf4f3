import json
import shutil

import numpy as np
import pytest

from finetune.predict import PredictSettings, predict
from maskwright.errors import Interrupted, UserError
from tests import samples
from tests.commands import during_step, finetune, logged, terminate, weights
from tests.models import assert_close

RECIPE = {"epochs": 4, "learning_rate": 1e-2, "dropout": 0.1, "seq_length": 16}


@pytest.fixture(scope="module")
def classifier(files, pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    finetune(files, folder, init_from=pretrained, test_file=files / "train.csv", **RECIPE)
    return folder


def predictions(capsys, model, **flags):
    capsys.readouterr()
    predict(PredictSettings(model=str(model), **flags))
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_it_learns_and_saves_the_best_weights(classifier):
    scores = json.loads((classifier / "metrics.json").read_text())
    evaluated = [line for line in logged(classifier) if "eval_accuracy" in line]
    best = max(evaluated, key=lambda line: line["eval_accuracy"])
    assert [line["step"] for line in evaluated] == [13, 26, 39, 52]
    assert (scores["dev"]["examples"], scores["test"]["examples"]) == (33, 100)
    assert scores["dev"]["accuracy"] == best["eval_accuracy"] > 0.9
    assert_close(weights(classifier / "model"), weights(classifier / f"checkpoints/step-{best['step']:09d}"), 0)


@pytest.mark.parametrize("count", [1, 33])
def test_f4_each_row_gets_pytorchs_prediction_in_order(count, classifier, judge, tmp_path, capsys):
    texts = samples.sentences(count, seed=2)
    table = samples.write_table(tmp_path / "rows.csv", [(text,) for text in texts], header=["text"])
    ours = predictions(capsys, classifier, input=str(table))
    assert len(ours) == count
    for prediction, expected in zip(ours, judge("classify", str(classifier / "model"), texts), strict=True):
        assert prediction["scores"] == pytest.approx(expected, abs=1e-4)
        assert prediction["label"] == max(expected, key=expected.get)


def test_predict_takes_one_text_or_lines(classifier, tmp_path, capsys):
    (tmp_path / "lines.txt").write_text("the old cat, a dog.\n\nthe saw, a drill.\n")
    first, _, last = predictions(capsys, classifier, input=str(tmp_path / "lines.txt"))
    assert (first["label"], last["label"]) == ("animal", "tool")
    (single,) = predictions(capsys, classifier / "model", text="the saw, a drill.")
    assert single["scores"] == pytest.approx(last["scores"], abs=1e-5)


def test_predict_refuses_a_model_that_is_no_classifier(pretrained):
    with pytest.raises(UserError, match="is not a classifier"):
        predict(PredictSettings(model=str(pretrained), text="the cat"))


def test_predict_does_not_take_a_multi_label_model_for_a_single_label_one(classifier, tmp_path):
    config = shutil.copytree(classifier / "model", tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace("single_label", "multi_label"))
    with pytest.raises(UserError, match="does not choose one label"):
        predict(PredictSettings(model=str(tmp_path), text="the cat"))


def test_it_resumes_exactly(files, pretrained, classifier, tmp_path):
    with during_step(17, terminate), pytest.raises(Interrupted):
        finetune(files, tmp_path, init_from=pretrained, **RECIPE)
    finetune(files, tmp_path, init_from=pretrained / "model", **RECIPE)
    assert_close(*(weights(folder / "checkpoints/step-000000052") for folder in (tmp_path, classifier)), 0)


def test_from_random_weights_under_xla_with_a_split_of_its_own(files, tmp_path, capsys):
    scores = finetune(files, tmp_path, model=files / "bert.json", dev_file=None, xla=True, **RECIPE)
    assert "random weights" in capsys.readouterr().err
    assert scores["dev"]["examples"] == 10
    assert scores["dev"]["accuracy"] >= 0.9


def test_a_classifiers_rows_are_kept_by_label_name(files, classifier, tmp_path):
    rows = [(text, {"animal": "zoo"}.get(label, label)) for text, label in samples.labelled(20)]
    table = samples.write_table(tmp_path / "rows.csv", rows)
    finetune(files, tmp_path / "out", init_from=classifier, train_file=table, dev_file=table, train_steps=1)
    before, after = (weights(folder / "model")["classifier.weight"] for folder in (classifier, tmp_path / "out"))
    assert np.array_equal(after[0], before[1])  # "tool" has moved from second to first
    assert not any(np.array_equal(after[1], row) for row in before)


def test_a_pretraining_folder_is_not_taken_over(files, pretrained):
    with pytest.raises(UserError, match="different run: it is one of pretraining"):
        finetune(files, pretrained, init_from=pretrained)

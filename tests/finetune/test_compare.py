import json

import numpy as np
import pytest

from finetune import results
from finetune.reporting import verdict
from finetune.reporting.report import Report
from finetune.scoring.intervals import Estimate, estimates
from finetune.starts import starts_of
from finetune.tasks.classification import CrossEntropy
from maskwright import api
from maskwright.errors import Interrupted, UserError
from tests import samples
from tests.commands import during_step, logged, packing_small_batches, terminate
from tests.finetune.conftest import RECIPE
from tests.finetune.test_data import load


@packing_small_batches()
def test_a_comparison_resumes_and_scores_each_start_as_a_run_of_its_own_would(files, pretrained, classifier, tmp_path):
    tables = {"train_file": files / "train.csv", "dev_file": files / "dev.csv", "test_file": files / "train.csv"}
    given = (
        RECIPE
        | tables
        | {
            "holdout": "exact",
            "batch_size": 8,
            "xla": False,
            "precision": "float32",
            "output_dir": tmp_path,
            "seeds": 1,
        }
    )
    with during_step(60, terminate), pytest.raises(Interrupted):
        api.compare(starts=["random", pretrained], **given)
    found = api.compare(starts=["random", pretrained], **given)
    assert found == json.loads((tmp_path / "comparison.json").read_text()) and (tmp_path / "comparison.png").exists()
    (first, second), own = found["starts"], json.loads((classifier / "metrics.json").read_text())
    assert (first["start"], first["difference"], first["interval"]) == ("random", 0, [0, 0])
    assert (second["mean"], second["test"]["mean"]) == (own["dev"]["accuracy"], own["test"]["accuracy"])
    assert second["difference"] == pytest.approx(second["mean"] - first["mean"])
    assert second["pretraining_minutes"] == logged(pretrained)[-1]["seconds"] / 60

    with during_step(1, lambda _: pytest.fail("it trained again")):
        turned = api.compare(starts=[pretrained, "random"], **given)["starts"][1]
        assert turned["interval"] == pytest.approx([-bound for bound in second["interval"][::-1]])
        with pytest.raises(UserError, match="differs in --epochs"):
            api.compare(starts=["random", pretrained], **given | {"epochs": 5})


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_a_model_that_knows_the_labels_is_called_better_than_one_that_does_not(metric, files, classifier, tmp_path):
    given = {"train_file": files / "train.csv", "dev_file": files / "dev.csv", "output_dir": tmp_path, "seeds": 1}
    given |= {"train_steps": 1, "learning_rate": 1e-9, "seq_length": 16, "metric": metric, "xla": False}
    assert f"{classifier} is better than random" in api.compare(starts=["random", classifier], **given)["verdict"]
    found = api.compare(starts=[classifier, classifier / "model", "random"], **given)
    assert [one["verdict"] for one in found["starts"][1:]] == ["not distinguishable", "worse"]
    assert found["verdict"].startswith(f"random is worse than {classifier}")


@pytest.mark.parametrize(("won", "advised"), [(-9, False), (2, False), (5, False), (6, True)])
def test_the_baseline_is_advised_only_where_mcnemars_exact_test_says_that_it_wins(won, advised, tmp_path, capsys):
    data = load(tmp_path, samples.labelled(20), samples.labelled(200, seed=1), holdout="exact")
    true = data.splits["dev"].targets
    ours, theirs = (
        data.scorecards({"dev": np.eye(2)[true ^ (np.arange(len(true)) < wrong)]}, None) for wrong in (20, 20 - won)
    )
    estimated, baselines = {"dev": estimates(ours["dev"])}, {"baseline": theirs}
    found = results.scores(ours) | results.baseline_scores(baselines) | {"intervals": {}}
    Report(data, ours, estimated, baselines, found, "accuracy").show()
    assert ("the TF-IDF baseline beats this model on dev" in capsys.readouterr().err) == advised


def test_models_that_give_one_answer_are_said_to_have_learned_nothing(files, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(CrossEntropy, "first_outputs", lambda _: (np.array([9.0, 0]), 1.0))
    given = {"train_file": files / "train.csv", "dev_file": files / "dev.csv", "output_dir": tmp_path, "seeds": 1}
    given |= {"train_steps": 1, "learning_rate": 1e-9, "seq_length": 16, "metric": "f1", "tokenizer": files / "vocab"}
    found = api.compare(starts=[files / "bert.json"] * 2, xla=False, **given)
    assert found["verdict"].startswith("Nothing was learned") and found["starts"][1]["verdict"] == "nothing learned"
    assert found["starts"][0]["recipe"] == {"learning_rate": 1e-9, "steps": 1, "fit_head": False}
    assert f"dev f1 of {found['positive_label']!r}" in (said := capsys.readouterr().err) and "1e-09" in said


def test_snapshots_come_between_a_runs_start_and_its_end(pretrained):
    starts = starts_of(f"snapshots:{pretrained}", None, None)
    assert [one.name[-6:] for one in starts[:3]] == ["random", "000015", "000030"] and starts[3].name == str(pretrained)
    assert 0 == starts[0].minutes < starts[1].minutes < starts[2].minutes < starts[3].minutes


@pytest.mark.parametrize(("starts", "message"), [("random,bert-tiny", "no vocabulary"), ("{run}", "only one start")])
def test_starts_that_cannot_be_compared_are_refused(starts, message, pretrained):
    with pytest.raises(UserError, match=message):
        starts_of(starts.format(run=pretrained), None, None)


@pytest.mark.parametrize(("luck", "gain", "least", "most"), [(0, 0, 0, 0.06), (0.3, 0, 0, 0.1), (0.02, 1, 0.95, 1)])
def test_equal_starts_are_seldom_told_apart_and_unequal_ones_are(luck, gain, least, most):
    random = np.random.default_rng(0)
    weights = random.multinomial(200, np.ones(200) / 200, 200) / 200

    def trials(ease):
        right = ease + random.normal(0, 0.5, 200) + random.normal(0, luck, (3, 1)) + random.normal(0, 0.5, (3, 200)) > 0
        return [Estimate(one.mean(), [], weights @ one, 200, 200**-2) for one in right]

    found = [verdict.beside(trials(ease), trials(ease + gain)) for ease in random.normal(size=(200, 200))]
    said = [verdict.verdict(one["interval"], -1) for one in found]
    assert least <= 1 - said.count("not distinguishable") / 200 <= most
    assert not gain or "better" not in said

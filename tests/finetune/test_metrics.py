"""Weights of whole numbers stand for repeated examples."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sklearn

from benchmarks.results import coverage
from finetune.data.labels import class_weights
from finetune.scoring.intervals import estimates
from finetune.tasks.task import Scorecard
from maskwright.errors import UserError
from tests.finetune.parts import loss_of, scorecard
from tests.finetune.test_data import load, with_labels

SEEDS = st.integers(0, 15)


def drawn(seed, labels):
    """Outputs with many ties, weights, and the rows that those repeat."""
    random = np.random.default_rng(seed)
    weights = random.integers(0, 4, 80)
    return random, random.normal(size=(80, labels)).round(1), weights.astype(float), np.repeat(np.arange(80), weights)


@given(SEEDS, st.integers(2, 4))
def test_classification_scores_are_scikit_learns(seed, labels):
    random, outputs, weights, rows = drawn(seed, labels)
    targets = random.integers(labels, size=80)
    true, chosen = targets[rows], outputs[rows].argmax(1)
    expected = {
        "loss": sklearn.log_loss(true, special.softmax(outputs[rows], 1)),
        "accuracy": sklearn.accuracy_score(true, chosen),
        "matthews": sklearn.matthews_corrcoef(true, chosen),
        **{f"{kind}_f1": sklearn.f1_score(true, chosen, average=kind) for kind in ("macro", "micro")},
    }
    if labels == 2:
        expected |= {name: getattr(sklearn, f"{name}_score")(true, chosen) for name in ("f1", "precision", "recall")}
        expected["auc"] = sklearn.roc_auc_score(true, outputs[rows, 1] - outputs[rows, 0])
    card = scorecard("classification", "abcd"[:labels], outputs, targets)
    assert ["loss", *card.defined_metrics(), "calibration_error"] == list(card.scores)
    assert card.measure_with_loss()(weights) == pytest.approx(expected)


@given(SEEDS)
def test_multilabel_scores_are_scikit_learns(seed):
    random, outputs, weights, rows = drawn(seed, 3)
    targets = (random.random((80, 3)) < 0.3).astype(np.float32)
    true, scores = targets[rows], special.expit(outputs[rows])
    expected = {
        "loss": sklearn.log_loss(true.ravel(), scores.ravel()),
        "accuracy": sklearn.accuracy_score(true, scores >= 0.3),
    }
    for kind in ("macro", "micro"):
        expected[f"{kind}_auc"] = sklearn.roc_auc_score(true, scores, average=kind)
        expected[f"{kind}_f1"] = sklearn.f1_score(true, scores >= 0.3, average=kind)
    assert scorecard("multilabel", "abc", outputs, targets, 0.3).measure_with_loss()(weights) == pytest.approx(expected)


@given(SEEDS)
def test_regression_scores_are_scipys(seed):
    random, outputs, weights, rows = drawn(seed, 1)
    targets = (outputs + random.normal(size=(80, 1))).round()
    pair = (targets[rows, 0], outputs[rows, 0])
    expected = {"pearson": stats.pearsonr(*pair)[0], "spearman": stats.spearmanr(*pair)[0]}
    expected["rmse"] = sklearn.root_mean_squared_error(*pair)
    assert scorecard("regression", "a", outputs, targets).measure()(weights) == pytest.approx(expected)


@pytest.mark.parametrize(("right", "rows"), [(800, 1000), (19, 20), (50, 50), (0, 10)])
def test_the_interval_of_an_accuracy_is_the_exact_binomial_one(right, rows):
    card = scorecard("classification", "ab", np.eye(2)[[0] * rows], [0] * right + [1] * (rows - right))
    exact = stats.binomtest(right, rows).proportion_ci()
    assert estimates(card)["accuracy"].interval == pytest.approx(exact, abs=0.05 * (exact.high - exact.low))


def test_copies_in_a_group_tell_no_more_than_one_example():
    targets, outputs = np.arange(40) % 2, np.random.default_rng(0).normal(size=(40, 2))
    once, copied = (scorecard("classification", "ab", outputs.repeat(n, 0), targets.repeat(n)) for n in (1, 9))
    rows = [dataclasses.replace(row, group=str(at // 9)) for at, row in enumerate(copied.examples.rows)]
    copied = dataclasses.replace(copied, examples=dataclasses.replace(copied.examples, rows=rows))
    expected, found = (estimates(card, card.losses()) for card in (once, copied))
    for name in once.scores:
        assert found[name].interval == pytest.approx(expected[name].interval, abs=0.02)


def test_a_perfect_score_is_as_doubtful_as_its_class_is_rare():
    card = scorecard("classification", "ab", 9 * np.eye(2)[targets := [0] * 197 + [1] * 3], targets)
    found = estimates(card, card.losses())
    assert found["recall"].interval == pytest.approx(stats.binomtest(3, 3).proportion_ci(), abs=0.05)
    assert all(np.ptp(one.interval) > 0.015 for one in found.values()) and found.keys() == card.scores.keys()


@pytest.mark.parametrize("case", ["15 groups of about 10", "20 unequal classes, 100 rows", "Numbers, 15 rows"])
def test_intervals_hold_the_true_score_as_often_as_they_claim(case, monkeypatch):
    monkeypatch.setattr(Scorecard, "resamples", 30)
    monkeypatch.setattr(coverage, "_POPULATION", 30_000)
    found = coverage.coverage(coverage.CASES[case], 100, differences=False)
    assert min(held for held, _ in found.values()) >= coverage.LEAST


def test_a_threshold_is_tuned_unless_it_is_given(tmp_path):
    data = load(tmp_path, with_labels("a", "b", ""), task="multilabel", unlabelled="keep")
    outputs = {"dev": special.logit(0.1 + 0.105 * data.splits["dev"].targets)}
    assert data.scorecards(outputs, "micro_auc")["dev"].decoder.threshold == 0.2
    assert data.scorecards(outputs, "micro_auc", 0.7)["dev"].decoder.threshold == 0.7


@pytest.mark.parametrize(("flag", "expected"), [("balanced", [2 / 3] * 3 + [2]), ("spam:5", [0.5] * 3 + [2.5])])
def test_class_weights_are_balanced_or_as_given(flag, expected):
    labels, targets = ["ham", "spam"], np.array([0, 0, 0, 1])
    loss = loss_of("classification", labels, targets, class_weights=class_weights(flag, labels))
    assert loss(np.zeros((4, 2), np.float32), targets).numpy() / np.log(2) == pytest.approx(expected)
    for wrong in ("eggs:2", "spam:0", "spam"):
        with pytest.raises(UserError, match=f"'{wrong}' is not one of the labels"):
            class_weights(wrong, labels)


@pytest.mark.parametrize(
    ("task", "labels", "targets"),
    [
        ("classification", "abc", [2, 0]),
        ("multilabel", "abc", np.float32([[1, 0, 1], [0, 0, 0]])),
        ("regression", "a", np.float32([[3], [-1]])),
    ],
)
def test_the_reported_loss_is_the_one_that_is_trained(task, labels, targets):
    outputs = np.float32([[0.5, -90, 2], [1, 0, 40]])[:, : len(labels)]
    trained = loss_of(task, labels, targets)(outputs, np.asarray(targets))
    np.testing.assert_allclose(scorecard(task, labels, outputs, targets).losses(), trained, rtol=1e-6)

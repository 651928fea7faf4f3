"""Temperatures and the calibration error, on outputs whose true probabilities are known."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve

from tests.finetune.parts import scorecard


def simulated(task, count, overstated):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (count, 4))
    classes = (softmax(logits, axis=1).cumsum(axis=1) < random.random((count, 1))).sum(axis=1)
    applies = (random.random(logits.shape) < expit(logits)).astype(np.float32)
    return scorecard(task, "abcd", logits * overstated, classes if task == "classification" else applies)


@pytest.mark.parametrize("task", ["classification", "multilabel"])
@pytest.mark.parametrize("overstated", [0.25, 4])
def test_the_temperature_undoes_too_much_or_too_little_confidence(task, overstated):
    card = simulated(task, 6000, overstated)
    assert card.temperature() == pytest.approx(overstated, rel=0.06)
    assert card.tempered(card.temperature()).scores["calibration_error"] < 0.03 < 0.1 < card.scores["calibration_error"]


def test_the_error_is_the_weighted_gap_of_scikit_learns_curve():
    card = simulated("classification", 500, 3)
    confidence, right = softmax(card.outputs, axis=1).max(axis=1), card.outputs.argmax(axis=1) == card.examples.targets
    observed, stated = calibration_curve(right, confidence, n_bins=10)
    counts = np.histogram(confidence, np.linspace(0, 1, 11))[0]
    assert card.scores["calibration_error"] == pytest.approx(
        np.average(abs(observed - stated), weights=counts[counts > 0])
    )
    half = card.sureness.surest()[1]
    assert (half["share"], half["accuracy"]) == (0.5, right[np.argsort(-confidence)[:250]].mean())
    assert np.mean(confidence >= half["least_confidence"]) == 0.5


def test_a_few_examples_that_are_all_right_do_not_make_a_model_certain():
    card = scorecard("classification", "ab", np.eye(2)[np.arange(20) % 2], np.arange(20) % 2)
    assert 0.85 < card.tempered(card.temperature()).sureness.confidence[0] < 0.99

"""Scores as functions of a weight for each example.

A bootstrap asks for them a thousand times, which takes scikit-learn and SciPy 10 to 100 times as long: they check
their input and sort it on every call. Here whatever doesn't depend on the weights is done once. Tests hold them
equal to those libraries'.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

Measure = Callable[[np.ndarray], dict[str, float]]  # from `[examples]` weights; NaN where a score is undefined
OF_ONE_CLASS = ("f1", "precision", "recall")


class Share(float):
    """A score that rests on only some examples, such as a class's recall. The fewer, the wider its interval."""

    counts: np.ndarray  # their weighted number, for each class that the score is a mean over

    def __new__(cls, score: Any, counts: Any) -> Self:
        (share := super().__new__(cls, score)).counts = np.atleast_1d(counts)
        return share


def defined(measure: Measure, examples: int) -> dict[str, float]:
    return {name: float(value) for name, value in measure(np.ones(examples)).items() if not math.isnan(value)}


def per_label(true: np.ndarray, predicted: np.ndarray, labels: list[str]) -> list[dict[str, Any]]:
    from sklearn.metrics import precision_recall_fscore_support

    scores = precision_recall_fscore_support(true, predicted, labels=range(len(labels)), zero_division=0)
    return [
        {"label": label, "examples": int(examples), "precision": precision, "recall": recall, "f1": f1}
        for label, (precision, recall, f1, examples) in zip(labels, np.transpose(scores).tolist(), strict=True)
    ]


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return the quotient, or 0 where there is nothing to divide by."""
    return above / np.where(below == 0, 1, below)


def f1(right: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return ratio(2 * right, true + predicted)


def f1_precision_recall(right: Any, true: Any, predicted: Any) -> dict[str, float]:
    scores = f1(right, true, predicted), ratio(right, predicted), ratio(right, true)
    return dict(zip(OF_ONE_CLASS, map(Share, scores, (true + predicted - right, predicted, true)), strict=True))


def macro_f1(whole: list[np.ndarray], every_label: bool = False) -> Callable[[list[np.ndarray]], float]:
    """Return a function from the three counts that `f1` takes to their macro F1. `whole` counts all examples once."""
    counted = (whole[1] + whole[2] > 0) | every_label
    return lambda counts: Share(f1(*counts)[counted].mean(), (counts[1] + counts[2] - counts[0])[counted])


def matthews(right: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> float:
    """Matthews' correlation, from the counts of each class (Gorodkin 2004)."""
    total = true.sum()
    spread = np.sqrt((predicted @ (predicted.sum() - predicted)) * (true @ (total - true)))
    return Share(ratio(right.sum() * total - true @ predicted, spread), [total, total - true.max()])


def auc(scores: np.ndarray, positive: np.ndarray) -> Callable[[np.ndarray], float]:
    """Return the chance that a positive outscores a negative. Both are `[examples, labels]`, and labels are pooled."""
    rows = np.broadcast_to(np.arange(len(scores))[:, None], scores.shape)
    order = np.argsort(scores[~positive])
    negative_scores, negative_rows, positive_rows = scores[~positive][order], rows[~positive][order], rows[positive]
    below, up_to = (np.searchsorted(negative_scores, scores[positive], side) for side in ("left", "right"))

    def measure(weights: np.ndarray) -> float:
        negatives, positives = np.zeros(len(negative_rows) + 1), weights[positive_rows]
        np.cumsum(weights[negative_rows], out=negatives[1:])
        pairs = positives.sum() * negatives[-1]
        rarer = positives.sum() if len(positive_rows) <= len(negative_rows) else negatives[-1]
        return Share(positives @ (negatives[below] + negatives[up_to]) / 2 / pairs if pairs else math.nan, rarer)

    return measure


def correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Pearson's correlation, or 0 if either side is constant."""
    drawn = weights > 0
    if not (np.ptp(x[drawn]) and np.ptp(y[drawn])):
        return 0.0
    (first, shared), (_, second) = np.cov(x, y, aweights=weights, ddof=0)
    return float(shared / np.sqrt(first * second))


def ranks(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from weights to the values' ranks. Equal values share their mean rank."""
    _, level = np.unique(values, return_inverse=True)

    def ranked(weights: np.ndarray) -> np.ndarray:
        counts = np.bincount(level, weights)
        return (counts.cumsum() - counts / 2)[level]

    return ranked

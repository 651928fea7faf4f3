"""Scores as functions of a weight for each example.

A bootstrap asks for them a thousand times, which takes scikit-learn and SciPy 10 to 100 times as long: they check
their input and sort it on every call. Here whatever doesn't depend on the weights is done once. Tests hold them
equal to those libraries'.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Measure = Callable[[np.ndarray], dict[str, float]]  # from `[examples]` weights; NaN where a score is undefined
OF_ONE_CLASS = ("f1", "precision", "recall")


def defined(measure: Measure, examples: int) -> dict[str, float]:
    return {name: float(value) for name, value in measure(np.ones(examples)).items() if not math.isnan(value)}


def resampled(measure: Measure, examples: int, resamples: int) -> list[dict[str, float]]:
    """The scores on examples drawn with replacement. Every model gets the same draws, so two models' pair up."""
    random = np.random.default_rng(0)
    return [
        measure(np.bincount(random.integers(examples, size=examples), minlength=examples).astype(float))
        for _ in range(resamples)
    ]


def intervals(measure: Measure, examples: int, resamples: int) -> dict[str, list[float]]:
    """The 95% percentile interval of each score."""
    draws, scores = resampled(measure, examples, resamples), defined(measure, examples)
    return {name: _around(score, np.array([draw[name] for draw in draws])) for name, score in scores.items()}


def _around(score: float, draws: np.ndarray) -> list[float]:
    """A mean over rare labels is biased in resamples. A bias that matters is taken off (Efron and Tibshirani 1993)."""
    bias, bounds = np.nanmean(draws) - score, np.nanpercentile(draws, [2.5, 97.5])
    if abs(bias) > np.nanstd(draws) / 4 + 1e-9:
        bounds = np.clip(bounds - bias, *((0, 1) if 0 <= np.nanmin(draws) <= np.nanmax(draws) <= 1 else (None, np.inf)))
    return bounds.tolist()


def per_label(true: np.ndarray, predicted: np.ndarray, labels: list[str]) -> list[dict[str, Any]]:
    from sklearn.metrics import precision_recall_fscore_support

    scores = precision_recall_fscore_support(true, predicted, labels=range(len(labels)), zero_division=0)
    return [
        {"label": label, "examples": int(examples), "precision": precision, "recall": recall, "f1": f1}
        for label, (precision, recall, f1, examples) in zip(labels, np.transpose(scores).tolist(), strict=True)
    ]


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where there is nothing to divide by."""
    return above / np.where(below == 0, 1, below)


def f1(right: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return ratio(2 * right, true + predicted)


def f1_precision_recall(right: Any, true: Any, predicted: Any) -> dict[str, float]:
    scores = f1(right, true, predicted), ratio(right, predicted), ratio(right, true)
    return dict(zip(OF_ONE_CLASS, map(float, scores), strict=True))


def macro_f1(whole: list[np.ndarray], every_label: bool = False) -> Callable[[list[np.ndarray]], float]:
    """A function from a resample's three counts, as `f1` takes them, to its macro F1. `whole` counts all examples.

    The mean is always over the same labels. A label that a resample lacks keeps its score on all examples.
    """
    counted, usual = (whole[1] + whole[2] > 0) | every_label, f1(*whole)
    return lambda counts: np.where(counts[1] + counts[2] > 0, f1(*counts), usual)[counted].mean()


def matthews(right: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> float:
    """Matthews' correlation, from the counts of each class (Gorodkin 2004)."""
    total = true.sum()
    spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - true @ true))
    return float(ratio(right.sum() * total - true @ predicted, spread))


def auc(scores: np.ndarray, positive: np.ndarray) -> Callable[[np.ndarray], float]:
    """The chance that a positive outscores a negative. Both arrays are `[examples, labels]`, and labels are pooled."""
    rows = np.broadcast_to(np.arange(len(scores))[:, None], scores.shape)
    order = np.argsort(scores[~positive])
    negative_scores, negative_rows, positive_rows = scores[~positive][order], rows[~positive][order], rows[positive]
    below, up_to = (np.searchsorted(negative_scores, scores[positive], side) for side in ("left", "right"))

    def measure(weights: np.ndarray) -> float:
        negatives, positives = np.zeros(len(negative_rows) + 1), weights[positive_rows]
        np.cumsum(weights[negative_rows], out=negatives[1:])
        pairs = positives.sum() * negatives[-1]
        return float(positives @ (negatives[below] + negatives[up_to]) / 2 / pairs) if pairs else math.nan

    return measure


def correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Pearson's correlation, or 0 if either side is constant."""
    drawn = weights > 0
    if not (np.ptp(x[drawn]) and np.ptp(y[drawn])):
        return 0.0
    (first, shared), (_, second) = np.cov(x, y, aweights=weights, ddof=0)
    return float(shared / np.sqrt(first * second))


def ranks(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from weights to the values' ranks. Equal values share their mean rank."""
    _, level = np.unique(values, return_inverse=True)

    def ranked(weights: np.ndarray) -> np.ndarray:
        counts = np.bincount(level, weights)
        return (counts.cumsum() - counts / 2)[level]

    return ranked

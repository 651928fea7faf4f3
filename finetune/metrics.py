"""Scores as functions of a weight for each example.

A bootstrap asks for them a thousand times, so whatever doesn't depend on the weights, such as sorting, is done once.
Tests hold them equal to scikit-learn's and SciPy's.
"""

import math
from collections.abc import Callable

import numpy as np

Measure = Callable[[np.ndarray], dict[str, float]]  # from `[examples]` weights; NaN where a score is undefined
_LOWER_IS_BETTER = ("loss", "rmse")


def merit(metric: str, value: float) -> float:
    """Higher is better. It is its own inverse."""
    return -value if metric in _LOWER_IS_BETTER else value


def defined(measure: Measure, examples: int) -> dict[str, float]:
    return {name: float(value) for name, value in measure(np.ones(examples)).items() if not math.isnan(value)}


def intervals(measure: Measure, examples: int, resamples: int) -> dict[str, list[float]]:
    """95% percentile intervals, over examples drawn with replacement."""
    random = np.random.default_rng(0)
    draws = [
        measure(np.bincount(random.integers(examples, size=examples), minlength=examples).astype(float))
        for _ in range(resamples)
    ]
    return {
        name: np.nanpercentile([draw[name] for draw in draws], [2.5, 97.5]).tolist()
        for name in defined(measure, examples)
    }


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return above / np.where(below == 0, 1, below)


def f1(right: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return ratio(2 * right, true + predicted)


def matthews(right: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> float:
    """From the counts of each class (Gorodkin 2004)."""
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
    """Pearson's, and 0 if either is constant."""
    drawn = weights > 0
    if not (np.ptp(x[drawn]) and np.ptp(y[drawn])):
        return 0.0
    x, y = (values - np.average(values, weights=weights) for values in (x, y))
    return float((weights * x * y).sum() / np.sqrt((weights * x * x).sum() * (weights * y * y).sum()))


def ranks(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Equal values share their mean rank."""
    _, level = np.unique(values, return_inverse=True)

    def ranked(weights: np.ndarray) -> np.ndarray:
        counts = np.bincount(level, weights)
        return (counts.cumsum() - counts / 2)[level]

    return ranked

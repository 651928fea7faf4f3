"""Linear models on a frozen encoder's features. Each gives the weights and the biases of an output layer."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

_FREEDOM = 10  # scikit-learn's C, for features with a mean length of 1
_NEVER = 20.0  # the logit of a label that no example, or every one, has
Linear = tuple[np.ndarray, np.ndarray]


def softmax(features: np.ndarray, classes: np.ndarray, count: int) -> Linear:
    def fit(standard: np.ndarray) -> Linear:
        weight, bias = np.zeros((count, standard.shape[1])), np.full(count, -_NEVER)
        if not np.ptp(classes):  # A fold may have the few examples of every other class.
            return weight, np.where(np.arange(count) == classes[0], 0, bias)
        model = _logistic(standard, classes)
        # Of two classes, scikit-learn gives only the second's logit.
        halves = np.array([-0.5, 0.5] if len(model.classes_) == 2 else [1])
        weight[model.classes_], bias[model.classes_] = halves[:, None] * model.coef_, halves * model.intercept_
        return weight, bias

    return _on_any_scale(fit, features)


def logistic(features: np.ndarray, applies: np.ndarray) -> Linear:
    def fit(standard: np.ndarray) -> Linear:
        weight, bias = np.zeros((applies.shape[1], standard.shape[1])), np.where(applies[0], _NEVER, -_NEVER)
        for label in np.flatnonzero(applies.any(axis=0) & ~applies.all(axis=0)):
            model = _logistic(standard, applies[:, label])
            weight[label], bias[label] = model.coef_[0], model.intercept_[0]
        return weight, bias

    return _on_any_scale(fit, features)


def ridge(features: np.ndarray, values: np.ndarray) -> Linear:
    from sklearn.linear_model import RidgeCV

    def fit(standard: np.ndarray) -> Linear:
        model = RidgeCV(np.logspace(-2, 2, 9)).fit(standard, values)
        return np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)

    return _on_any_scale(fit, features)


def _logistic(features: np.ndarray, labels: np.ndarray) -> Any:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # of stopping early, and of many classes among few examples
        return LogisticRegression(C=_FREEDOM, max_iter=200).fit(features, labels)


def _on_any_scale(fit: Callable[[np.ndarray], Linear], features: np.ndarray) -> Linear:
    mean = features.mean(axis=0, dtype=float)
    length = np.linalg.norm(features - mean, axis=1).mean() or 1
    weight, bias = fit((features - mean) / length)
    return (weight / length).astype(np.float32), (bias - weight @ mean / length).astype(np.float32)

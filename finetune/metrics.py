"""The scores of a classifier."""

import warnings

import numpy as np
from scipy.special import log_softmax
from sklearn import metrics


def classification(logits: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """With two classes, `f1` is that of the second."""
    predicted = logits.argmax(axis=1)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about classes that never occur
        scores = {
            "loss": -log_softmax(logits, axis=1)[np.arange(len(targets)), targets].mean(),
            "accuracy": metrics.accuracy_score(targets, predicted),
            "macro_f1": metrics.f1_score(targets, predicted, average="macro", zero_division=0),
            "matthews": metrics.matthews_corrcoef(targets, predicted),
        }
        if logits.shape[1] == 2:
            scores["f1"] = metrics.f1_score(targets, predicted, zero_division=0)
    return {name: float(score) for name, score in scores.items()}

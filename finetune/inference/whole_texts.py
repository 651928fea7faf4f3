"""Answers that are about a whole text: a class, a set of labels, a number or a vector."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from finetune.inference.decoder import Decoder, Prediction, margin, softmax
from maskwright.errors import UserError


class OneLabel(Decoder):
    @property
    def takes_threshold(self) -> bool:
        return len(self.labels) == 2

    @property
    def positive(self) -> int:
        return self.labels.index(self.positive_label) if self.positive_label else 1

    def choices(self) -> dict[str, Any]:
        return {"positive_label": self.labels[self.positive]} if len(self.labels) == 2 else {}

    def soft_labels(self, outputs: np.ndarray) -> Sequence[np.ndarray]:
        return list(softmax(outputs))

    def uncertainty(self, outputs: np.ndarray) -> np.ndarray:
        return -margin(outputs)

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[Prediction]:
        scores = softmax(outputs)
        chosen = scores.argmax(axis=1)
        if self.threshold:
            chosen = np.where(scores[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)
        rows = zip(chosen, scores, strict=True)
        return [{"label": self.labels[at], "scores": _named(self.labels, row, top_n)} for at, row in rows]


class SeveralLabels(Decoder):
    takes_threshold = True

    def soft_labels(self, outputs: np.ndarray) -> Sequence[np.ndarray]:
        return list(sigmoid(outputs))

    def uncertainty(self, outputs: np.ndarray) -> np.ndarray:
        return -np.abs(sigmoid(outputs) - (self.threshold or 0.5)).min(axis=1)

    def chosen(self, outputs: np.ndarray) -> np.ndarray:
        """Return whether each label applies: `[texts, labels]`."""
        return sigmoid(outputs) >= (self.threshold or 0.5)

    def names(self, chosen: np.ndarray) -> list[list[str]]:
        return [[self.labels[index] for index in np.flatnonzero(row)] for row in chosen]

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[Prediction]:
        rows = zip(self.names(self.chosen(outputs)), sigmoid(outputs), strict=True)
        return [{"labels": labels, "scores": _named(self.labels, scores, top_n)} for labels, scores in rows]


class Number(Decoder):
    agreement_name = "correlation of their values"

    def __post_init__(self) -> None:
        if len(self.labels) > 1:
            raise UserError(f"This model predicts {len(self.labels)} numbers at once. Use it through Transformers.")

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[Prediction]:
        return [{"value": float(str(value))} for value in outputs[:, 0]]  # A string has no more digits than float32.

    def agreement(self, outputs: np.ndarray, others: np.ndarray) -> float:
        return float(np.sum(unit((outputs - outputs.mean()).T) * unit((others - others.mean()).T)))


class Vectors(Decoder):
    agreement_name = "mean cosine of their vectors"
    gives_vectors = True

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[Prediction]:
        return [{"embedding": list(map(float, vector.astype(str)))} for vector in outputs]

    def agreement(self, outputs: np.ndarray, others: np.ndarray) -> float:
        return float(np.sum(unit(outputs) * unit(others), axis=1).mean())


def sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # An infinite power gives 0, which is right.
        return 1 / (1 + np.exp(-logits))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _named(labels: list[str], scores: np.ndarray, top_n: int | None) -> dict[str, float]:
    """Return one text's scores by label: all in the labels' order, or the `top_n` with the highest first."""
    shown: Iterable[Any] = range(len(scores))
    if top_n:
        shown = [scores.argmax()] if top_n == 1 else np.argsort(-scores, kind="stable")[:top_n]
    return {labels[index]: round(float(scores[index]), 7) for index in shown}

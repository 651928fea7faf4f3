"""What turns a model's logits into answers."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from finetune.batching.rows import Windows

Prediction = dict[str, Any]  # Its first value is the decision, such as the label.


@dataclasses.dataclass(frozen=True)
class Decoder(abc.ABC):
    """Its fields are what a saved model remembers. `outputs` are arrays with one entry for each text."""

    labels: list[str]
    threshold: float | None = None
    positive_label: str | None = None  # of two classes
    max_answer_length: int | None = None

    agreement_name: ClassVar[str] = "share of equal predictions"
    gives_vectors: ClassVar[bool] = False

    @property
    def takes_threshold(self) -> bool:
        return False

    def choices(self) -> dict[str, Any]:
        """Return what the scores depend on besides the model, as keys of metrics.json."""
        return {"threshold": self.threshold} if self.threshold else {}

    def outputs(self, rows: Any, logits: Sequence[np.ndarray], texts: Sequence[Any]) -> np.ndarray:
        """Return each text's output, from the logits of all the rows."""
        return rows.pooled(np.asarray(logits)) if isinstance(rows, Windows) else np.asarray(logits)

    @abc.abstractmethod
    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[Prediction]:
        """Return what `finetune.predict` prints for each text."""

    def soft_labels(self, outputs: np.ndarray) -> Sequence[np.ndarray]:
        """Return what a student learns from these outputs for each text, whatever its tokenizer."""
        return list(outputs)

    def uncertainty(self, outputs: np.ndarray) -> np.ndarray:
        """Return for each text a number that grows as the model nears another answer. It is 0 if none tells."""
        return np.zeros(len(outputs))

    def sample(self, top_n: int | None = None) -> Prediction:
        """Return a prediction that has the keys and the types of any other."""
        return self.predictions(np.zeros((1, len(self.labels)), np.float32), top_n)[0]

    def blank(self) -> Prediction:
        """Return the prediction for an empty text."""
        return {key: {} if isinstance(value, dict) else None for key, value in self.sample().items()}

    def decisions(self, outputs: np.ndarray) -> list[Any]:
        return [next(iter(one.values())) for some in in_parts(outputs) for one in self.predictions(some, top_n=1)]

    def agreement(self, outputs: np.ndarray, others: np.ndarray) -> float:
        """Return how well two versions of a model agree, by the measure that `agreement_name` names."""
        pairs = zip(self.decisions(outputs), self.decisions(others), strict=True)
        return float(np.mean([one == other for one, other in pairs]))


def in_parts(values: np.ndarray) -> Iterator[np.ndarray]:
    """Return a few entries at a time. With thousands of labels, a copy of all outputs would take gigabytes."""
    return (values[at : at + 1024] for at in range(0, len(values), 1024))


def log_sum_exp(logits: np.ndarray, axis: int) -> np.ndarray:
    top = logits.max(axis=axis, keepdims=True)
    return top + np.log(np.exp(logits - top).sum(axis=axis, keepdims=True))


def margin(logits: np.ndarray) -> np.ndarray:
    """Return how much likelier each row's first choice is than its second."""
    second, first = np.partition(softmax(logits), -2, axis=1)[:, -2:].T
    return first - second


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)

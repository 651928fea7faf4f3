"""One label among several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from finetune.data.examples import Splits, label_key
from finetune.data.labels import index_labels, single_cells
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.reporting import metrics, plots, probes
from finetune.reporting.baseline import logistic_baseline
from finetune.reporting.metrics import Measure
from finetune.tasks.task import Targets, Task
from maskwright.errors import UserError
from maskwright.runtime import tf


class Classification(Task):
    name, problem_type = "classification", "single_label_classification"
    metrics = ("accuracy", "f1", "precision", "recall", "auc", "macro_f1", "micro_f1", "matthews")
    flags = ("class_weights", "label_names", "first_label", "positive_label", "teacher")

    @classmethod
    def parse(cls, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Self, Targets]:
        """A target is a class's index."""
        cells = single_cells(splits, settings)
        names, ids = index_labels(splits, {name: [[cell] for cell in cells[name]] for name in cells}, names, settings)
        task = cls(
            names, positive_label=settings.positive_label and _one_of_two(settings.positive_label, names, ids, settings)
        )
        return task, {name: np.array([ids[cell] for cell in cells[name]], np.int32) for name in cells}

    @property
    def positive(self) -> int:
        return self.labels.index(self.positive_label) if self.positive_label else 1

    def choices(self) -> dict[str, Any]:
        return {"positive_label": self.labels[self.positive]} if len(self.labels) == 2 else {}

    def cautions(self, targets: np.ndarray, metric: str | None, show_text: bool) -> Iterator[str]:
        share = np.mean(targets == self.positive)
        if (
            len(self.labels) == 2
            and not self.positive_label
            and share > (0.5 if metric in metrics.OF_ONE_CLASS else 0.6)
        ):
            common, rare = map(repr, self.labels[::-1]) if show_text else ("the second class", "the first")
            yield (
                f"f1, precision and recall are those of {common}, which is the majority ({share:.0%}), so they will "
                f"look good for any model. To score {rare}, name it with --positive_label."
            )

    def check_predicting(self, threshold: float | None, top_n: int | None) -> None:
        super().check_predicting(threshold if len(self.labels) > 2 else None, top_n)

    def strata(self, targets: np.ndarray) -> Strata:
        return targets[:, None].tolist()

    def label_counts(self, targets: np.ndarray) -> Sequence[int]:
        return np.bincount(targets, minlength=len(self.labels)).tolist()

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
        if len(targets.shape) > 1:  # soft labels
            return -tf.reduce_sum(targets * weights * tf.nn.log_softmax(outputs), axis=1)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, outputs) * tf.gather(weights, targets)

    def soft_labels(self, outputs: np.ndarray) -> list[np.ndarray]:
        return list(softmax(outputs, axis=1))

    def loss_weights(self, targets: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        weights = 1 / np.maximum(self.label_counts(targets), 1) if given is None else given
        return weights / weights[targets].mean()  # so that the loss keeps its size

    def linear(self, features: np.ndarray, targets: np.ndarray) -> probes.Linear | None:
        return probes.softmax(features, targets, len(self.labels))

    def measure(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        chosen, binary, one = outputs.argmax(axis=1), len(self.labels) == 2, self.positive
        macro = metrics.macro_f1(
            [np.bincount(of, minlength=len(self.labels)) for of in (targets[chosen == targets], targets, chosen)]
        )
        auc = metrics.auc(outputs[:, 1:2] - outputs[:, :1], targets[:, None] == 1)

        def measure(weights: np.ndarray) -> dict[str, float]:
            # For each class: the examples that are right, that are of it, and that are predicted to be.
            counted = ((targets, weights * (chosen == targets)), (targets, weights), (chosen, weights))
            right, true, predicted = counts = [np.bincount(of, each, len(self.labels)) for of, each in counted]
            f1, accuracy = metrics.f1(*counts), right.sum() / true.sum()
            scores = {"accuracy": accuracy}
            if binary:
                precision, recall = metrics.ratio(right[one], predicted[one]), metrics.ratio(right[one], true[one])
                scores |= {"f1": f1[one], "precision": precision, "recall": recall, "auc": auc(weights)}
            return scores | {"macro_f1": macro(counts), "micro_f1": accuracy, "matthews": metrics.matthews(*counts)}

        return measure

    def baseline(self, splits: Splits) -> dict[str, np.ndarray] | None:
        if len(self.labels) != 2:
            return logistic_baseline(splits, lambda label: splits["train"].targets == label, len(self.labels))
        outputs = logistic_baseline(splits, lambda _: splits["train"].targets == 1, 1) or {}  # one model decides both
        return {name: np.pad(column, [(0, 0), (1, 0)]) for name, column in outputs.items()}

    def per_label(self, outputs: np.ndarray, targets: np.ndarray) -> list[dict[str, Any]]:
        return metrics.per_label(targets, outputs.argmax(axis=1), self.labels)

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[dict[str, Any]]:
        scores = softmax(outputs, axis=1)
        chosen = scores.argmax(axis=1)
        if self.threshold:
            chosen = np.where(scores[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)
        return [
            {"label": self.labels[at], "scores": self.named(row, top_n)} for at, row in zip(chosen, scores, strict=True)
        ]

    def served(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        label = tf.gather(self.labels, tf.argmax(outputs, axis=1))
        return {"label": label, "scores": tf.nn.softmax(outputs), "label_names": self.label_rows(outputs)}

    def answers(self, targets: np.ndarray) -> list[Any]:
        return [self.labels[target] for target in targets]

    def picture(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[str, bytes]:
        return "confusion", plots.confusion(targets, outputs.argmax(axis=1), self.labels)


def _one_of_two(given: str, names: list[str], ids: dict[str, int], settings: DataSettings) -> str:
    if len(names) != 2:
        raise UserError(f"--positive_label is for two classes, and there are {len(names):,}. Drop it.")
    known = {label_key(label): index for label, index in [*ids.items(), *zip(names, range(2), strict=True)]}
    if label_key(given) not in known:
        both = f": {names[0]!r} or {names[1]!r}" * settings.show_text
        raise UserError(f"--positive_label={given} is not a label. Give one of the two{both}.")
    return names[known[label_key(given)]]

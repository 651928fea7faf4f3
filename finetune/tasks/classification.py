"""One label among several."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from finetune.data.examples import Examples, Splits
from finetune.data.labels import YES, index_labels, indices_among, single_cells
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.inference.decoder import in_parts, log_sum_exp, softmax
from finetune.inference.whole_texts import OneLabel
from finetune.scoring import metrics, plots, probes
from finetune.scoring.baselines import logistic_baseline
from finetune.scoring.calibration import Sureness
from finetune.scoring.metrics import Measure
from finetune.tasks.task import BySplit, Loss, Reader, Scorecard, Task
from maskwright.errors import UserError
from maskwright.runtime import tf
from maskwright.tables.columns import label_key

_POSITIVE = YES | {"+1", "positive", "pos"}


class ClassReader(Reader):
    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[OneLabel, BySplit]:
        """A target is a class's index."""
        cells = single_cells(splits, settings)
        names, ids = index_labels(splits, {name: [[cell] for cell in cells[name]] for name in cells}, names, settings)
        targets = {name: np.array([ids[cell] for cell in cells[name]], np.int32) for name in cells}
        positive = _positive_label(names, ids, next(iter(targets.values())), settings)
        return OneLabel(names, positive_label=positive), targets

    def strata(self, targets: np.ndarray, labels: list[str]) -> Strata:
        return targets[:, None].tolist()


class CrossEntropy(Loss):
    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        labels, true, given = self.decoder.labels, self.examples.targets, self.class_weights
        counts = np.maximum(np.bincount(true, minlength=len(labels)), 1)
        weights = 1 / counts if given is None else np.array([given.get(label, 1.0) for label in labels])
        weights = (weights / weights[true].mean()).astype(np.float32)  # This keeps the loss at its usual size.
        if len(targets.shape) > 1:  # They are soft labels.
            return -tf.reduce_sum(targets * weights * tf.nn.log_softmax(outputs), axis=1)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, outputs) * tf.gather(weights, targets)

    def linear(self, features: np.ndarray) -> probes.Linear:
        return probes.softmax(features, self.examples.targets, len(self.decoder.labels))


class ClassScores(Scorecard):
    metrics = ("accuracy", "f1", "precision", "recall", "auc", "macro_f1", "micro_f1", "matthews")

    @classmethod
    def baseline(cls, splits: Splits, decoder: OneLabel) -> BySplit | None:
        if len(decoder.labels) != 2:
            return logistic_baseline(splits, lambda label: splits["train"].targets == label, len(decoder.labels))
        outputs = logistic_baseline(splits, lambda _: splits["train"].targets == 1, 1) or {}  # One model decides both.
        return {name: np.pad(column, [(0, 0), (1, 0)]) for name, column in outputs.items()}

    @classmethod
    def constant(cls, train: Examples, decoder: OneLabel) -> np.ndarray:
        return np.log1p(np.bincount(train.targets, minlength=len(decoder.labels)))

    @functools.cached_property
    def sureness(self) -> Sureness:
        confidence = np.concatenate([softmax(some).max(axis=1) for some in in_parts(self.outputs)])
        return Sureness(np.arange(len(confidence)), confidence, self.outputs.argmax(axis=1) == self.examples.targets)

    def true(self) -> list[str]:
        return [self.decoder.labels[target] for target in self.examples.targets]

    def losses(self) -> np.ndarray:
        totals = np.concatenate([log_sum_exp(some.astype(float), axis=1)[:, 0] for some in in_parts(self.outputs)])
        return totals - self.outputs[np.arange(len(totals)), self.examples.targets]

    def measure(self) -> Measure:
        outputs, targets, count = self.outputs, self.examples.targets, len(self.decoder.labels)
        chosen, one = outputs.argmax(axis=1), self.decoder.positive
        auc = metrics.auc(outputs[:, 1:2] - outputs[:, :1], targets[:, None] == 1)

        def counted(weights: np.ndarray) -> list[np.ndarray]:
            """Return, for each class: the examples that are right, those that are of it, and those predicted to be."""
            each = ((targets, weights * (chosen == targets)), (targets, weights), (chosen, weights))
            return [np.bincount(classes, own, count) for classes, own in each]

        macro = metrics.macro_f1(counted(np.ones(len(targets))))

        def measure(weights: np.ndarray) -> dict[str, float]:
            right, true, _ = counts = counted(weights)
            scores = {"accuracy": (accuracy := right.sum() / true.sum())}
            if count == 2:
                scores |= metrics.f1_precision_recall(*(own[one] for own in counts)) | {"auc": auc(weights)}
            return scores | {"macro_f1": macro(counts), "micro_f1": accuracy, "matthews": metrics.matthews(*counts)}

        return measure

    def defined_metrics(self) -> Sequence[str]:
        lacking = ("auc",) * (np.ptp(self.examples.targets) == 0).item()
        lacking = lacking if len(self.decoder.labels) == 2 else ("auc", *metrics.OF_ONE_CLASS)
        return [name for name in self.metrics if name not in lacking]

    def per_label(self) -> list[dict[str, Any]]:
        return metrics.per_label(self.examples.targets, self.outputs.argmax(axis=1), self.decoder.labels)

    def pictures(self) -> dict[str, bytes]:
        return {"confusion": plots.confusion(self.examples.targets, self.outputs.argmax(axis=1), self.decoder.labels)}


def _positive_label(names: list[str], ids: dict[str, int], targets: np.ndarray, settings: DataSettings) -> str | None:
    """Of two classes, the one that `--positive_label` names, or the one that says yes, or else the rarer."""
    spelled = ids | {name: at for at, name in enumerate(names)}
    if given := settings.positive_label:
        if len(names) != 2:
            raise UserError(f"--positive_label is for two classes, and there are {len(names):,}. Drop it.")
        if (at := (indices_among(names, [given]) | spelled).get(given)) is None:
            both = f": {names[0]!r} or {names[1]!r}" * settings.show_text
            raise UserError(f"--positive_label={given} is not a label. Give one of the two{both}.")
        return names[at]
    if len(names) != 2:
        return None
    if settings.glue_task:  # Published scores are of the second class, though it is MRPC's majority.
        return names[1]
    is_counted = any(key.isdecimal() and key not in ("0", "1") for key in map(label_key, spelled))  # as 1 and 2 are
    saying = {at for label, at in spelled.items() if label_key(label) in _POSITIVE - ({"1"} if is_counted else set())}
    return names[saying.pop() if len(saying) == 1 else int(np.mean(targets) <= 0.5)]


TASK = Task(
    "classification",
    ClassReader(),
    CrossEntropy,
    ClassScores,
    OneLabel,
    problem_type="single_label_classification",
    flags=("class_weights", "label_names", "first_label", "positive_label", "teacher", "baseline_weight"),
)

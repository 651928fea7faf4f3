"""Any number of labels, each of which applies or does not."""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from finetune.data.cells import structured
from finetune.data.examples import Example, Examples, Splits
from finetune.data.labels import NO, YES, Lists, index_labels
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.inference.decoder import in_parts
from finetune.inference.whole_texts import SeveralLabels, sigmoid
from finetune.scoring import metrics, plots, probes
from finetune.scoring.baselines import MOST_LABELS, logistic_baseline
from finetune.scoring.calibration import Sureness
from finetune.scoring.metrics import Measure
from finetune.tasks.task import BySplit, Loss, Reader, Scorecard, Task
from maskwright.errors import UserError
from maskwright.runtime import tf

MOST_CELLS = 1 << 30  # examples times labels, which take 4 GB
_THRESHOLDS = sorted(np.arange(1, 100) / 100, key=lambda value: abs(value - 0.5))  # A tie goes to the middle.
_YES, _NO = YES | {"1.0", "1,0", "x"}, NO | {"0.0", "0,0"}


class LabelsReader(Reader):
    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[SeveralLabels, BySplit]:
        """A target has a 1 or a 0 for each label."""
        lists, shown = read_lists(splits, settings.label_delimiter)
        names, ids = index_labels(splits, lists, names or shown, settings)
        if sum(map(len, splits.values())) * len(names) > MOST_CELLS:
            path = next(iter(splits.values())).path
            raise UserError(f"{path}: rows times labels come to over {MOST_CELLS:,}. Drop the rarest labels.")
        targets = {name: np.zeros((len(rows), len(names)), np.float32) for name, rows in lists.items()}
        for name, rows in lists.items():
            for at, row in enumerate(rows):
                targets[name][at, [ids[label] for label in row]] = 1
        return SeveralLabels(names), targets

    def strata(self, targets: np.ndarray, labels: list[str]) -> Strata:
        return [np.flatnonzero(row).tolist() or [-1] for row in targets]


class BinaryCrossEntropy(Loss):
    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """A class weight is that of the label's positives."""
        given, labels = self.class_weights, self.decoder.labels
        each = np.exp(-self.first_outputs()[0]) if given is None else [given.get(label, 1) for label in labels]
        weights = np.array(each, np.float32)
        return tf.reduce_mean(tf.nn.weighted_cross_entropy_with_logits(targets, outputs, weights), axis=1)

    def first_outputs(self) -> tuple[np.ndarray, float]:
        """Each label starts at its frequency, or else the whole encoder would be bent to learn that most are rare."""
        return _log_odds(self.examples.targets), 1.0

    def linear(self, features: np.ndarray) -> probes.Linear | None:
        return probes.logistic(features, self.examples.targets > 0) if len(self.decoder.labels) <= MOST_LABELS else None


class LabelsScores(Scorecard):
    metrics = ("micro_auc", "macro_auc", "micro_f1", "macro_f1", "accuracy")
    constant_name = "label frequencies"

    @classmethod
    def baseline(cls, splits: Splits, decoder: SeveralLabels) -> BySplit | None:
        return logistic_baseline(splits, lambda label: splits["train"].targets[:, label] > 0, len(decoder.labels))

    @classmethod
    def constant(cls, train: Examples, decoder: SeveralLabels) -> np.ndarray:
        return _log_odds(train.targets)

    @functools.cached_property
    def sureness(self) -> Sureness:
        """It is of each text's likeliest label. Most others are rightly near 0, and would flatter any model."""
        each, top = np.arange(len(self.outputs)), self.outputs.argmax(axis=1)
        return Sureness(each, sigmoid(self.outputs[each, top]), self.examples.targets[each, top])

    def doubts(self) -> np.ndarray:
        return np.logaddexp(0, ((1 - 2 * self.examples.targets) * self.outputs).max(axis=1))

    def true(self) -> list[list[str]]:
        return self.decoder.names(self.examples.targets)

    def losses(self) -> np.ndarray:
        parts = zip(in_parts(self.outputs), in_parts(self.examples.targets), strict=True)
        return np.concatenate([np.logaddexp(0, (1 - 2 * true) * some).mean(axis=1) for some, true in parts])

    def measure(self) -> Measure:
        """The macro AUC is the mean over the labels that have one."""
        true, each = self.examples.targets > 0, self._aucs()
        decided, pooled = _decided(self.decoder.chosen(self.outputs), true), metrics.auc(self.outputs, true)

        def measure(weights: np.ndarray) -> dict[str, float]:
            known = [value for auc in each if not math.isnan(value := auc(weights))]
            macro_auc = metrics.Share(np.mean(known), [one.counts[0] for one in known]) if known else math.nan
            return {"micro_auc": pooled(weights), "macro_auc": macro_auc, **decided(weights)}

        return measure

    def defined_metrics(self) -> Sequence[str]:
        varies = {"micro_auc": np.ptp(self.examples.targets), "macro_auc": np.ptp(self.examples.targets, axis=0).any()}
        return [name for name in self.metrics if varies.get(name, True)]

    def best_threshold(self, metric: str) -> float:
        """One threshold serves all labels. It is the best for the metric if that depends on it, or for micro F1."""
        scores, true, weights = sigmoid(self.outputs), self.examples.targets > 0, np.ones(len(self.examples))
        goal = metric if metric in _decided(true, true)(weights) else "micro_f1"
        return float(max(_THRESHOLDS, key=lambda threshold: _decided(scores >= threshold, true)(weights)[goal]))

    def per_label(self) -> list[dict[str, Any]]:
        table = metrics.per_label(self.examples.targets > 0, self.decoder.chosen(self.outputs), self.decoder.labels)
        aucs = (auc(np.ones(len(self.examples))) for auc in self._aucs())
        return [row | {"auc": None if math.isnan(auc) else auc} for row, auc in zip(table, aucs, strict=True)]

    def pictures(self) -> dict[str, bytes]:
        return {"auc": plots.bars(self.per_label(), "auc", "AUC", chance=0.5)}

    def remarks(self) -> dict[str, Any]:
        (constant,) = self.decoder.names([np.ptp(self.examples.targets, axis=0) == 0])
        return {"undefined_auc": constant} if constant else {}

    def warnings(self, split: str, show_text: bool) -> Iterator[str]:
        if labels := self.remarks().get("undefined_auc"):
            named = f" ({', '.join(map(repr, labels[:10]))})" * show_text
            yield (
                f"AUC is undefined for {len(labels)} label(s){named} that apply to none or all of the {split} "
                "examples. The macro AUC leaves them out."
            )
        yield from super().warnings(split, show_text)

    def _aucs(self) -> list[Any]:
        targets = self.examples.targets
        return [metrics.auc(self.outputs[:, [label]], targets[:, [label]] > 0) for label in range(targets.shape[1])]


def _log_odds(targets: np.ndarray) -> np.ndarray:
    positives = targets.sum(axis=0, dtype=float)
    return np.log((positives + 1) / (len(targets) - positives + 1))


def _decided(chosen: np.ndarray, true: np.ndarray) -> Measure:
    """Return the scores that depend on the threshold. `accuracy` asks for all of a row's labels to be right."""
    exact = (chosen == true).all(axis=1)
    cells = [np.nonzero(which) for which in (chosen & true, true, chosen)]
    macro = metrics.macro_f1([np.bincount(labels, minlength=true.shape[1]) for _, labels in cells], every_label=True)

    def measure(weights: np.ndarray) -> dict[str, float]:
        counts = [np.bincount(labels, weights[rows], true.shape[1]) for rows, labels in cells]
        return {
            "micro_f1": metrics.f1_precision_recall(*(count.sum() for count in counts))["f1"],
            "macro_f1": macro(counts),
            "accuracy": np.average(exact, weights=weights),
        }

    return measure


def is_list(cell: str) -> bool:
    return _bracketed(cell) is not None


def read_lists(splits: Splits, delimiter: str | None) -> tuple[Lists, list[str] | None]:
    """Return each row's labels. If the table has a column or a place for each label, also all labels in that order."""
    first = next(iter(splits.values()))
    if len(first.label_columns) > 1:
        if len(set(first.label_columns)) < len(first.label_columns):
            raise UserError(f"--label_column names a column of {first.path} twice. Give each label once.")
        lists = {name: [_ticked(split, row) for row in split.rows] for name, split in splits.items()}
        return lists, first.label_columns

    cells = {row.cells[0] for split in splits.values() for row in split.rows}
    parsed = {cell: _bracketed(cell) for cell in cells}
    delimiter = delimiter or _likeliest_delimiter([cell for cell in cells if parsed[cell] is None])
    separator = {"space": None, "tab": "\t"}.get(delimiter, delimiter)
    split_up = {cell: cell.split(separator) if parts is None else parts for cell, parts in parsed.items()}
    labels = {cell: list(filter(None, map(str.strip, parts))) for cell, parts in split_up.items()}
    names = None
    sizes = {len(parts) for parts in labels.values()}
    if len(sizes) == 1 and min(sizes) > 1 and all(set(parts) <= {"0", "1", "0.0", "1.0"} for parts in labels.values()):
        names = [str(index) for index in range(min(sizes))]  # such as [0, 1, 0], with a place for each label
        labels = {cell: [str(at) for at, part in enumerate(parts) if part in _YES] for cell, parts in labels.items()}
    return {name: [labels[row.cells[0]] for row in split.rows] for name, split in splits.items()}, names


def _ticked(split: Examples, row: Example) -> list[str]:
    """Return the label columns that say yes. A blank cell means no, unless the row writes other noes out."""
    marks = [unicodedata.normalize("NFKC", cell).casefold() for cell in row.cells]
    allowed = _YES | (_NO if _NO.intersection(marks) else {""})
    for column, mark in zip(split.label_columns, marks, strict=True):
        if mark not in allowed:
            raise UserError(f"{split.where([row])}: the label column {column!r} must hold 0 or 1. Correct it.")
    return [column for column, mark in zip(split.label_columns, marks, strict=True) if mark in _YES]


def _bracketed(cell: str) -> list[str] | None:
    items = structured(cell)
    if not isinstance(items, list) or not all(isinstance(item, str | int | float) for item in items):
        return None
    return [str(int(item) if isinstance(item, bool) else item) for item in items]


def _likeliest_delimiter(cells: list[str]) -> str:
    text = "\n".join(cells)
    return next((mark for mark in ";|," if mark in text), "space" if re.fullmatch(r"[\d\s]*", text) else ",")


TASK = Task(
    "multilabel",
    LabelsReader(),
    BinaryCrossEntropy,
    LabelsScores,
    SeveralLabels,
    problem_type="multi_label_classification",
    flags=(
        "class_weights",
        "label_names",
        "first_label",
        "threshold",
        "label_delimiter",
        "unlabelled=keep",
        "teacher",
        "baseline_weight",
    ),
)

"""One number, on any scale, as spreadsheets in any country write it."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from finetune.data.examples import Examples, Splits
from finetune.data.labels import single_cells
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.reporting import metrics, plots, probes
from finetune.reporting.baseline import ridge_baseline
from finetune.reporting.metrics import Measure
from finetune.tasks.task import Targets, Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import warn_of_idle
from maskwright.runtime import tf

_THOUSANDS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (",.", ".,")}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NARROW = {ord("−"): "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # and full-width forms
_LARGEST = 1e18  # its square must fit in float32


@dataclasses.dataclass(frozen=True)
class Regression(Task):
    name = problem_type = "regression"
    metrics, lower_is_better = ("pearson", "spearman", "rmse"), ("rmse",)
    flags = ("decimal_mark", "teacher")
    agreement_name = "correlation of their values"

    def __post_init__(self) -> None:
        if len(self.labels) > 1:
            raise UserError(f"This model predicts {len(self.labels)} numbers at once. Use it through Transformers.")

    @classmethod
    def parse(cls, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Self, Targets]:
        """A target is a vector of one number."""
        cells = single_cells(splits, settings)
        targets = {name: _numbers(splits[name], cells[name], _marks(splits, cells, name, settings)) for name in cells}
        column = next(iter(splits.values())).label_columns[0]
        return cls(names or ["value" if column.isdecimal() else column]), targets

    def strata(self, targets: np.ndarray) -> Strata:
        bins = np.clip(len(targets) // 20, 1, 10)
        return np.searchsorted(np.quantile(targets, np.arange(1, bins) / bins), targets).tolist()

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
        return tf.reduce_mean(tf.square(outputs - targets), axis=1)

    def head_start(self, targets: np.ndarray) -> tuple[np.ndarray, float]:
        """In units of about a standard deviation, so that prices train as readily as ratings."""
        return targets.mean(axis=0, dtype=float), 2.0 ** round(np.log2(targets.std(dtype=float)))

    def measure(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        predicted, true = outputs[:, 0].astype(float), targets[:, 0].astype(float)
        predicted_ranks, true_ranks = metrics.ranks(predicted), metrics.ranks(true)
        return lambda weights: {
            "pearson": metrics.correlation(predicted, true, weights),
            "spearman": metrics.correlation(predicted_ranks(weights), true_ranks(weights), weights),
            "rmse": np.sqrt(np.average((predicted - true) ** 2, weights=weights)),
        }

    def linear(self, features: np.ndarray, targets: np.ndarray) -> probes.Linear | None:
        return probes.ridge(features, targets)

    def baseline(self, splits: Splits) -> dict[str, np.ndarray] | None:
        return ridge_baseline(splits)

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[dict[str, Any]]:
        return [{"value": value} for value in self.answers(outputs)]

    def check_predicting(self, threshold: float | None, top_n: int | None) -> None:
        super().check_predicting(threshold, top_n)
        if top_n:
            warn_of_idle("top_n", "on a model that predicts one number")

    def agreement(self, outputs: np.ndarray, others: np.ndarray) -> float:
        return metrics.correlation(outputs[:, 0], others[:, 0], np.ones(len(outputs)))

    def served(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"value": outputs[:, 0]}

    def answers(self, targets: np.ndarray) -> list[Any]:
        return [float(str(value)) for value in targets[:, 0]]  # with no more digits than float32 has

    def picture(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[str, bytes]:
        return "scatter", plots.scatter(targets[:, 0], outputs[:, 0])


def _marks(splits: Splits, cells: dict[str, list[str]], split: str, settings: DataSettings) -> set[str]:
    """The decimal marks of a split: as the user says, as its values show, or as those of the other splits do."""
    marks = {settings.decimal_mark} if settings.decimal_mark else decimal_marks(cells[split])
    if marks:
        return marks
    everything = {_tidy(cell) for own in cells.values() for cell in own}
    if (marks := decimal_marks(everything)) or not any(_THOUSANDS["."].fullmatch(_tidy(cell)) for cell in cells[split]):
        return marks
    if any(re.fullmatch(r"[-+]?\d{3}", cell) for cell in everything):  # as 850 stands beside 1.200
        return {".", ","}
    say(
        f"warning: in {splits[split].path}, a label such as 1.200 is read as 1.2. "
        "If its point separates thousands, give --decimal_mark=,"
    )
    return {"."}


def _numbers(split: Examples, cells: list[str], marks: set[str]) -> np.ndarray:
    values = [readings(cell, marks) for cell in cells]
    faults = {
        0: "the label is not a number, which this task needs. Correct it, or name it as --missing_label",
        2: "the label's mark could be a decimal one or separate thousands. Give --decimal_mark, or write 1200.5",
    }
    for count, fault in faults.items():
        if rows := [row for row, value in zip(split.rows, values, strict=True) if len(value) == count]:
            raise UserError(f"{split.where(rows)}: {fault}.")
    *others, (last,) = values
    if (
        len(others) > 4
        and last > 2 * max(others)[0] > 0
        and math.isclose(last, sum(one for (one,) in others), rel_tol=1e-3)
    ):
        say(f"warning: {split.where(split.rows[-1:])}: this label is the sum of those above. Remove a total.")
    return np.array(values, np.float32)


def decimal_marks(column: Iterable[str]) -> set[str]:
    """The marks that some value shows to be decimal ones, as `3,5` and `1.200.000` show the comma to be."""
    marks = set()
    for text in map(_tidy, column):
        for mark, other in (",.", ".,"):
            if not _THOUSANDS[mark].fullmatch(text):
                marks |= {mark} if text.count(mark) == 1 and other not in text else set()
            elif text.count(mark) > 1 or other in text:
                marks.add(other)
    return marks


def readings(text: str, marks: set[str]) -> list[float]:
    """What a value can mean in a column with these `decimal_marks`: nothing, one number, or two as `1,200` can."""
    text = _tidy(text)
    found = {}
    for decimal, thousands in (".,", ",."):
        plain = text.replace(thousands, "") if _THOUSANDS[thousands].fullmatch(text) else text
        if thousands not in plain and _PLAIN.fullmatch(plain := plain.replace(decimal, ".")):
            found[decimal] = float(plain)
    if len(set(found.values())) == 2:
        # Without a sign of decimal commas, a point is what it is in every program's output.
        known = marks or ({"."} if "." in text else set())
        found = {mark: value for mark, value in found.items() if mark in known} or found
    return [value for value in dict.fromkeys(found.values()) if math.fabs(value) < _LARGEST]


def _tidy(text: str) -> str:
    return re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", text.strip().translate(_NARROW))

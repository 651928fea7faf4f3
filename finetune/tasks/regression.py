"""One number, on any scale."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from finetune.data.examples import Examples, Splits
from finetune.data.numbers import read_numbers
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.inference.decoder import Decoder
from finetune.inference.whole_texts import Number
from finetune.scoring import metrics, plots, probes
from finetune.scoring.baselines import ridge_baseline
from finetune.scoring.metrics import Measure
from finetune.tasks.task import BySplit, Loss, Reader, Scorecard, Task
from maskwright.runtime import tf


class NumberReader(Reader):
    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Decoder, BySplit]:
        """A target is a vector of one number."""
        column = next(iter(splits.values())).label_columns[0]
        return Number(names or ["value" if column.isdecimal() else column]), read_numbers(splits, settings)

    def strata(self, targets: np.ndarray, labels: list[str]) -> Strata:
        bins = np.clip(len(targets) // 20, 1, 10)
        return np.searchsorted(np.quantile(targets, np.arange(1, bins) / bins), targets).tolist()


class SquaredError(Loss):
    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(outputs - targets), axis=1)

    def first_outputs(self) -> tuple[np.ndarray, float]:
        """The unit is about a standard deviation, so that prices train as readily as ratings."""
        targets = self.examples.targets
        return targets.mean(axis=0, dtype=float), 2.0 ** round(np.log2(targets.std(dtype=float)))

    def linear(self, features: np.ndarray) -> probes.Linear:
        return probes.ridge(features, self.examples.targets)


class NumberScores(Scorecard):
    metrics: ClassVar[tuple[str, ...]] = ("pearson", "spearman", "rmse")
    lower_is_better = ("rmse",)
    has_logits, constant_name = False, "mean value"

    @classmethod
    def baseline(cls, splits: Splits, decoder: Decoder) -> BySplit:
        return ridge_baseline(splits)

    @classmethod
    def constant(cls, train: Examples, decoder: Decoder) -> np.ndarray | None:
        return train.targets.mean(axis=0)

    def true(self) -> list[float]:
        return Number([]).decisions(self.examples.targets)

    def decisions(self) -> list[float]:
        return Number([]).decisions(self.outputs)

    def losses(self) -> np.ndarray:
        return np.square(self.outputs - self.examples.targets, dtype=float)[:, 0]

    def measure(self) -> Measure:
        predicted, true = self.outputs[:, 0].astype(float), self.examples.targets[:, 0].astype(float)
        predicted_ranks, true_ranks = metrics.ranks(predicted), metrics.ranks(true)
        return lambda weights: {
            "pearson": metrics.correlation(predicted, true, weights),
            "spearman": metrics.correlation(predicted_ranks(weights), true_ranks(weights), weights),
            "rmse": np.sqrt(np.average((predicted - true) ** 2, weights=weights)),
        }

    def pictures(self) -> dict[str, bytes]:
        return {"scatter": plots.scatter(self.examples.targets[:, 0], self.outputs[:, 0])}


TASK = Task(
    "regression",
    NumberReader(),
    SquaredError,
    NumberScores,
    Number,
    problem_type="regression",
    flags=("decimal_mark", "teacher"),
)

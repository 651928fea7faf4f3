"""Pairs with a score, which the similarity of their vectors should follow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from finetune.data.examples import Examples, Splits, Text
from finetune.data.rows import RowTargets
from finetune.data.segments import Segments
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.reporting import plots
from finetune.reporting.baseline import cosine_baseline
from finetune.reporting.metrics import Measure
from finetune.tasks.embedding.task import Embedding, comparable
from finetune.tasks.regression import Regression
from finetune.tasks.task import Run, Targets
from maskwright.models.embedder import unit
from maskwright.runtime import tf
from maskwright.training.contrast import TEMPERATURE

_NUMBERS = Regression(["value"])


class Similarity(Embedding):
    """A target and an output are each a vector of one number, as in regression, but not on one scale."""

    metrics = ("spearman", "pearson")

    @classmethod
    def parse(cls, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Self, Targets]:
        return cls([]), Regression.parse(splits, None, settings)[1]

    def strata(self, targets: np.ndarray) -> Strata:
        return _NUMBERS.strata(targets)

    def rows(self, encoder: Any, texts: Sequence[Text], cache_dir: str | None = None) -> Segments:
        """One for each half of a pair."""
        rows = encoder.prompted([part for pair in texts for part in pair])
        return Segments(**vars(rows) | {"examples": rows.examples // 2})

    def training_rows(self, encoder: Any, examples: Examples, cache_dir: str | None) -> Segments:
        rows, each = self.rows(encoder, examples.texts), np.arange(len(examples))
        return Segments.joined([(rows, 2 * each), (rows, 2 * each + 1)], each)

    def row_targets(self, rows: Segments, targets: np.ndarray) -> RowTargets:
        """1, since a padded row has 0 there, and the score."""
        return lambda chosen, width: np.pad(targets[chosen], [(0, 0), (1, 0)], constant_values=1)

    def answered(self, run: Run, encoder: Any, rows: Mapping[str, Any], splits: Splits) -> dict[str, np.ndarray]:
        vectors = {name: comparable(run(rows[name]), encoder.definition) for name in splits}
        return {name: np.sum(own[::2] * own[1::2], axis=1, keepdims=True) for name, own in vectors.items()}

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
        """CoSENT (Su 2022): a pair with a higher score should have a higher cosine. Each row bears the batch's loss."""
        cosines = tf.reduce_sum(unit(outputs[:, 0]) * unit(outputs[:, 1]), axis=1) / TEMPERATURE
        real, scores = targets[:, 0] > 0, targets[:, 1]
        is_lower = real[:, None] & real & (scores[:, None] < scores)
        excess = tf.reshape(tf.where(is_lower, cosines[:, None] - cosines, -1e30), [-1])
        return tf.reduce_logsumexp(tf.pad(excess, [(1, 0)])) * targets[:, 0]

    def unweighted_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Squared errors, with both in standard deviations."""
        found, true = ((own - own.mean()) / (own.std() or 1) for own in (outputs[:, 0], targets[:, 0]))
        return (found - true) ** 2

    def measure(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        measure = _NUMBERS.measure(outputs, targets)
        return lambda weights: {name: scores[name] for scores in [measure(weights)] for name in self.metrics}

    def baseline(self, splits: Splits) -> dict[str, np.ndarray] | None:
        return cosine_baseline(splits)

    def answers(self, targets: np.ndarray) -> list[Any]:
        return _NUMBERS.answers(targets)

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[dict[str, Any]]:
        return _NUMBERS.predictions(outputs)

    def picture(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[str, bytes]:
        return "scatter", plots.scatter(targets[:, 0], outputs[:, 0], same_scale=False)

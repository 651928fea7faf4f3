"""What a kind of training gives the step."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from maskwright.models.dropout import Dropout
from maskwright.models.model import Model, Parameter
from maskwright.runtime import tf

Batch = dict[str, "tf.Tensor"]  # every tensor has one entry per row
Sums = dict[str, "tf.Tensor"]  # float32 values that add up over rows, devices and steps
Totals = dict[str, Any]  # the same in NumPy


class Objective(abc.ABC):
    models: dict[str, Model]  # by the subfolder that each is saved in; "" is the main one
    varying_shapes: bool = False  # whether batches differ in width, so that one trace of the step should serve all

    @property
    def parameters(self) -> list[Parameter]:
        """The parameters of all models, each listed once even if models share it."""
        return list({id(p.variable): p for model in self.models.values() for p in model.parameters()}.values())

    def prepare(self, batch: Batch) -> Batch:
        """Return the batch after any work that needs no gradient, such as masking."""
        return batch

    @abc.abstractmethod
    def counts(self, batch: Batch) -> Sums:
        """Return the losses' denominators, and `tokens`. They are added over the whole batch before any gradient."""

    @abc.abstractmethod
    def sums(self, batch: Batch, dropout: Dropout) -> Sums:
        """Return the losses, and any other statistics, summed over these rows."""

    @abc.abstractmethod
    def means(self, totals: Mapping[str, Any]) -> Sums:
        """Divide the sums by their counts. The mean named `loss` is minimized, and must be linear in the sums."""

    def report(self, totals: Mapping[str, np.ndarray]) -> dict[str, float]:
        means = self.means({name: tf.constant(value, tf.float32) for name, value in totals.items()})
        return {name: float(value) for name, value in means.items()}


class Joint(Objective):
    """An objective whose loss compares each row with all others of the batch, whichever device has them."""

    @abc.abstractmethod
    def vectors(self, batch: Batch, dropout: Dropout) -> tf.Tensor:
        """Return float32 vectors `[rows, segments, width]`, each of which depends on its own row alone."""

    @abc.abstractmethod
    def joint_sums(self, vectors: tf.Tensor, targets: tf.Tensor) -> Sums:
        """Return what `sums` does, from the whole batch's vectors and its float32 `targets`."""

    def sums(self, batch: Batch, dropout: Dropout) -> Sums:
        return self.joint_sums(self.vectors(batch, dropout), batch["targets"])


def add(totals: Mapping[str, Any], more: Mapping[str, Any]) -> Totals:
    """Add `more` to the totals in float64, since float32 stops counting at 16 million."""
    return {name: totals.get(name, 0) + np.asarray(value, np.float64) for name, value in more.items()}


def count(condition: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(condition, tf.float32))


def at(progress: tf.Tensor | float, batch: Batch) -> Batch:
    """Return the batch with the run's `progress` from 0 to 1 in it, for an objective that changes on the way."""
    return batch | {"progress": tf.fill(batch["segment_ids"].shape[:1], tf.cast(progress, tf.float32))}

"""A task's loss, as the training step takes it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from finetune.serving.predictor import outputs_of, tokens_of
from finetune.tasks.task import Task
from maskwright.errors import UserError
from maskwright.models.attention import LONGEST_WHOLE
from maskwright.models.dropout import Dropout
from maskwright.models.heads import EMBEDDER
from maskwright.models.model import Model
from maskwright.runtime import tf
from maskwright.training.objective import Batch, Joint, Objective, Sums, count


class Supervised(Objective):
    def __init__(self, model: Model, task: Task, weights: np.ndarray, widest: int = 0) -> None:
        self.models = {"": model}
        self.task, self.long = task, widest > LONGEST_WHOLE
        self.weights = weights.astype(np.float32)

    def counts(self, batch: Batch) -> Sums:
        return {"tokens": count(batch["segment_ids"] > 0), "examples": tf.reduce_sum(self.task.loss_counts(batch))}

    def sums(self, batch: Batch, dropout: Dropout) -> Sums:
        model = self.models[""]
        outputs = (outputs_of if batch["ids"].shape.rank == 2 else _pooled)(model, batch, dropout, self.long)
        losses = self.task.losses(outputs, batch["targets"], self.weights)
        return {
            "summed_loss": tf.reduce_sum(tf.where(self.task.loss_counts(batch) > 0, losses, 0.0)) / model.output_unit**2
        }

    def means(self, totals: Mapping[str, Any]) -> Sums:
        return {"loss": totals["summed_loss"] / tf.maximum(totals["examples"], 1.0)}


class Compared(Joint, Supervised):
    """For a task whose losses take the vectors of the whole batch."""

    def vectors(self, batch: Batch, dropout: Dropout) -> tf.Tensor:
        model = self.models[""]
        return model.network.segments(tokens_of(model, batch, self.long), dropout, batch["targets"].shape[1])

    def joint_sums(self, vectors: tf.Tensor, targets: tf.Tensor) -> Sums:
        return {"summed_loss": tf.reduce_sum(self.task.losses(vectors, targets, self.weights))}


def objective_for(model: Model, task: Task, weights: np.ndarray, widest: int) -> Supervised:
    return (Compared if model.head is EMBEDDER else Supervised)(model, task, weights, widest)


def _pooled(model: Model, batch: Batch, dropout: Dropout, long: bool) -> tf.Tensor:
    """As `Windows.pooled`, for a batch of `[examples, windows, width]`."""
    shape = tf.shape(batch["ids"])
    rows = {name: tf.reshape(batch[name], [-1, shape[2]]) for name in ("ids", "segment_ids", "type_ids")}
    outputs = outputs_of(model, rows, dropout, long)
    lengths = tf.reduce_sum(tf.cast(batch["segment_ids"] > 0, tf.float32), axis=2, keepdims=True)
    weighted = tf.reshape(outputs, [shape[0], shape[1], outputs.shape[-1]]) * lengths
    return tf.reduce_sum(weighted, axis=1) / tf.maximum(tf.reduce_sum(lengths, axis=1), 1)


def loss_weights(flag: str | None, task: Task, targets: np.ndarray) -> np.ndarray:
    """What `--class_weights` says. A label that it leaves out weighs 1."""
    weights = np.ones(len(task.labels))
    if not flag:
        return weights
    if flag == "balanced":
        return task.loss_weights(targets, None)
    for part in flag.split(","):
        label, _, number = part.rpartition(":")
        try:
            weight = weights[task.labels.index(label.strip())] = float(number)
        except ValueError:
            weight = 0
        if not 0 < weight < math.inf:
            raise UserError(
                f"--class_weights: {part!r} is not one of the labels, a colon and a number above 0. "
                "Write it as in spam:5,ham:1, or give `balanced`."
            )
    return task.loss_weights(targets, weights)

"""A task's loss, as the training step takes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from finetune.forward import logits_of, tokens_of
from finetune.tasks.task import Loss
from maskwright.models.attention import LONGEST_WHOLE
from maskwright.models.dropout import Dropout
from maskwright.models.model import Model
from maskwright.runtime import tf
from maskwright.training.objective import Batch, Joint, Objective, Sums, count


class Supervised(Objective):
    def __init__(self, model: Model, loss: Loss, widest: int = 0, varying_shapes: bool = False) -> None:
        self.model, self.models, self.loss = model, {"": model}, loss
        self.long, self.varying_shapes = widest > LONGEST_WHOLE, varying_shapes

    def counts(self, batch: Batch) -> Sums:
        return {"tokens": count(batch["segment_ids"] > 0), "examples": tf.reduce_sum(self.loss.counts(batch))}

    def sums(self, batch: Batch, dropout: Dropout) -> Sums:
        logits = (logits_of if batch["ids"].shape.rank == 2 else _pooled)(self.model, batch, self.long, dropout)
        losses = tf.where(self.loss.counts(batch) > 0, self.loss(logits, batch["targets"]), 0.0)
        return {"summed_loss": tf.reduce_sum(losses) / self.model.output_unit**2}

    def means(self, totals: Mapping[str, Any]) -> Sums:
        return {"loss": totals["summed_loss"] / tf.maximum(totals["examples"], 1.0)}


class Compared(Joint, Supervised):
    """For an embedding model, whose loss takes the vectors of the whole batch."""

    def vectors(self, batch: Batch, dropout: Dropout) -> tf.Tensor:
        return self.model.network.segments(tokens_of(self.model, batch, self.long), dropout, batch["targets"].shape[1])

    def joint_sums(self, vectors: tf.Tensor, targets: tf.Tensor) -> Sums:
        return {"summed_loss": tf.reduce_sum(self.loss(vectors, targets))}


def _pooled(model: Model, batch: Batch, long: bool, dropout: Dropout) -> tf.Tensor:
    """Each example's logits, averaged over its windows as `Windows.pooled` does. `Batcher` lays the windows out."""
    count = batch["ids"].shape[0]
    names = sorted(batch.keys() & {"ids", "segment_ids", "type_ids", "packing"})
    rows = {name: tf.reshape(batch[name], [-1, tf.shape(batch[name])[2]]) for name in names}
    logits = logits_of(model, rows | {"row": tf.reshape(batch["row"], [-1])}, long, dropout)
    lengths = tf.reduce_sum(tf.cast(rows["segment_ids"] > 0, tf.float32), axis=1, keepdims=True)
    owners = tf.reshape(tf.range(count)[:, None] + batch["owner"], [-1])
    summed, total = (tf.math.unsorted_segment_sum(values, owners, count) for values in (logits * lengths, lengths))
    return summed / tf.maximum(total, 1)

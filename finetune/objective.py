"""A task's loss, as the training step takes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from finetune.forward import logits_of, tokens_of
from finetune.tasks.task import Loss
from maskwright import randomness
from maskwright.models.attention import LONGEST_WHOLE
from maskwright.models.dropout import Dropout
from maskwright.models.model import Model
from maskwright.runtime import tf
from maskwright.training.objective import Batch, Joint, Objective, Sums, count


class Supervised(Objective):
    def __init__(
        self, model: Model, loss: Loss, widest: int = 0, varying_shapes: bool = False, mask_rate: float = 0.0
    ) -> None:
        self.model, self.models, self.loss, self.mask_rate = model, {"": model}, loss, mask_rate
        self.long, self.varying_shapes = widest > LONGEST_WHOLE, varying_shapes

    def counts(self, batch: Batch) -> Sums:
        return {"tokens": count(batch["segment_ids"] > 0), "examples": tf.reduce_sum(self.loss.counts(batch))}

    def sums(self, batch: Batch, dropout: Dropout) -> Sums:
        batch = self._hidden(batch, dropout)
        logits = (logits_of if batch["ids"].shape.rank == 2 else _pooled)(self.model, batch, self.long, dropout)
        losses = tf.where(self.loss.counts(batch) > 0, self.loss(logits, batch["targets"]), 0.0)
        return {"summed_loss": tf.reduce_sum(losses) / self.model.output_unit**2}

    def means(self, totals: Mapping[str, Any]) -> Sums:
        return {"loss": totals["summed_loss"] / tf.maximum(totals["examples"], 1.0)}

    def _hidden(self, batch: Batch, dropout: Dropout) -> Batch:
        """Return the batch with some tokens masked, chosen as dropout is: by the update, the row and the column."""
        if not self.mask_rate or dropout.seed is None:
            return batch
        ids, tokenizer = batch["ids"], self.model.spec.tokenizer
        chosen = randomness.uniform(dropout.seed, batch["row"][..., None], tf.range(tf.shape(ids)[-1])) < self.mask_rate
        return batch | {"ids": tf.where(chosen & tf.gather(tokenizer.ordinary, ids), tokenizer.mask_id, ids)}


class Compared(Joint, Supervised):
    """For an embedding model, whose loss takes the vectors of the whole batch."""

    def vectors(self, batch: Batch, dropout: Dropout) -> tf.Tensor:
        tokens = tokens_of(self.model, self._hidden(batch, dropout), self.long)
        return self.model.network.segments(tokens, dropout, batch["targets"].shape[1])

    def joint_sums(self, vectors: tf.Tensor, targets: tf.Tensor) -> Sums:
        return {"summed_loss": tf.reduce_sum(self.loss(vectors, targets))}


def _pooled(model: Model, batch: Batch, long: bool, dropout: Dropout) -> tf.Tensor:
    """Return each example's logits, averaged over its windows as `Windows.pooled` does. `Batcher` lays those out."""
    count = batch["ids"].shape[0]
    names = sorted(batch.keys() & {"ids", "segment_ids", "type_ids", "packing"})
    rows = {name: tf.reshape(batch[name], [-1, tf.shape(batch[name])[2]]) for name in names}
    logits = logits_of(model, rows | {"row": tf.reshape(batch["row"], [-1])}, long, dropout)
    lengths = tf.reduce_sum(tf.cast(rows["segment_ids"] > 0, tf.float32), axis=1, keepdims=True)
    owners = tf.reshape(tf.range(count)[:, None] + batch["owner"], [-1])
    summed, total = (tf.math.unsorted_segment_sum(values, owners, count) for values in (logits * lengths, lengths))
    return summed / tf.maximum(total, 1)

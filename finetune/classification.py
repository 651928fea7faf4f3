"""Single-label classification: the objective, and running the model over examples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from finetune.batches import Encoded
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.model import Model
from maskwright.training.objective import Batch, Objective, Sums, count


class Classification(Objective):
    def __init__(self, model: Model) -> None:
        self.models = {"": model}

    def counts(self, batch: Batch) -> Sums:
        return {"tokens": count(batch["segment_ids"] > 0), "examples": count(_real_rows(batch))}

    def sums(self, batch: Batch, dropout: Dropout) -> Sums:
        logits, real = _logits(self.models[""], batch, dropout), _real_rows(batch)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["targets"], logits)
        right = tf.argmax(logits, axis=-1, output_type=tf.int32) == batch["targets"]
        return {"summed_loss": tf.reduce_sum(tf.where(real, losses, 0.0)), "correct": count(real & right)}

    def means(self, totals: Mapping[str, Any]) -> Sums:
        examples = tf.maximum(totals["examples"], 1.0)
        return {"loss": totals["summed_loss"] / examples, "accuracy": totals["correct"] / examples}


class Scorer:
    """Logits for any number of examples, in their order."""

    def __init__(self, model: Model, batch_size: int) -> None:
        self.batch_size = batch_size
        # Not compiled: one trace serves every shape, and a forward pass would not repay XLA's time.
        spec = {name: tf.TensorSpec([None, None], tf.int32) for name in ("ids", "segment_ids", "type_ids")}
        self._run = tf.function(lambda batch: _logits(model, batch, Dropout()), [spec], autograph=False)

    def __call__(self, encoded: Encoded) -> np.ndarray:
        lengths = encoded.lengths
        order = np.argsort(lengths, kind="stable")
        batches: Sequence[np.ndarray] = np.split(order, range(self.batch_size, len(order), self.batch_size))
        logits = [self._run(encoded.batch(rows, len(rows), [lengths[rows[-1]]])).numpy() for rows in batches]
        return np.concatenate(logits)[np.argsort(order)]


def _logits(model: Model, batch: Batch, dropout: Dropout) -> tf.Tensor:
    type_ids = batch["type_ids"] if model.blueprint.has_token_types else None
    return model.network(Tokens(batch["ids"], batch["segment_ids"], type_ids), dropout)


def _real_rows(batch: Batch) -> tf.Tensor:
    return tf.reduce_any(batch["segment_ids"] > 0, axis=1)

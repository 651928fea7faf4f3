"""Several steps in one call, so that a fast device does not wait for Python between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from maskwright.training.objective import Batch, Sums, Totals


class Repeat:
    """A step that is not finite halves the loss scale, and does not count as an update."""

    def __init__(self, step: Any, most: int) -> None:
        """`step` is a `tf.function` of a batch, the update's number, the rate and the loss scale."""
        self.step = step
        self.most = most
        self.run = tf.function(self._loop, autograph=False, reduce_retracing=True)

    def __call__(self, batches: list[Batch], update: int, rates: list[float], scale: float) -> list[Totals]:
        count, spare = len(batches), self.most - len(batches)  # spare places keep the shapes the same
        stacked = {name: _stack([batch[name] for batch in batches + batches[:1] * spare]) for name in batches[0]}
        counters = np.array(count, np.int32), np.array(update, np.int64)
        totals = self.run(stacked, *counters, np.array(rates + [0] * spare, np.float32), np.array(scale, np.float32))
        arrays = {name: tensor.numpy() for name, tensor in totals.items()}
        return [{name: array[index] for name, array in arrays.items()} for index in range(count)]

    def _loop(self, stacked: Batch, count: tf.Tensor, update: tf.Tensor, rates: tf.Tensor, scale: tf.Tensor) -> Sums:
        def batch_at(index: tf.Tensor | int) -> Batch:
            return {name: tensor[index] for name, tensor in stacked.items()}

        def one(index: tf.Tensor, update: tf.Tensor, scale: tf.Tensor, kept: dict[str, Any]) -> tuple[Any, ...]:
            totals = self.step(batch_at(index), update, rates[index], scale)
            finite = tf.math.is_finite(totals["gradient_norm"])
            update += tf.cast(finite, tf.int64)
            scale = tf.where(finite, scale, tf.maximum(scale / 2, 1))
            return index + 1, update, scale, {name: array.write(index, totals[name]) for name, array in kept.items()}

        totals = self.step.get_concrete_function(batch_at(0), update, rates[0], scale).structured_outputs
        empty = {name: tf.TensorArray(tf.float32, self.most, element_shape=totals[name].shape) for name in totals}
        *_, kept = tf.while_loop(lambda index, *_: index < count, one, (0, update, scale, empty), parallel_iterations=1)
        return {name: array.stack() for name, array in kept.items()}


def _stack(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Batches of different widths are padded to the widest."""
    shape = np.max([tensor.shape for tensor in tensors], axis=0)
    padded = (one if one.shape == shape else tf.pad(one, [(0, more) for more in shape - one.shape]) for one in tensors)
    return tf.stack(list(padded))

"""Dropout without state, so that a resumed run drops what an unbroken one would."""

import copy
from collections.abc import Callable

import tensorflow as tf

from maskwright import randomness


class Dropout:
    """The dropout of one forward pass: each call gets its own mask. Without a seed it drops nothing."""

    def __init__(self, seed: tf.Tensor | None = None, recompute: bool = False) -> None:
        self.seed = seed
        self.recompute = recompute
        self._calls = 0

    def through(self, layer: Callable[..., tf.Tensor], x: tf.Tensor, **others: object) -> tf.Tensor:
        """Run a layer. With `recompute` its activations are not kept: it runs again, with the same masks."""
        if not self.recompute:
            return layer(x, dropout=self, **others)
        start, passes = copy.copy(self), []

        def again(x: tf.Tensor) -> tf.Tensor:
            passes.append(copy.copy(start))
            return layer(x, dropout=passes[-1], **others)

        y = tf.recompute_grad(again)(x)
        self._calls = passes[0]._calls
        return y

    def __call__(self, x: tf.Tensor, rate: float) -> tf.Tensor:
        if self.seed is None or not rate:
            return x
        seed = randomness.bits(self.seed, self._calls)
        self._calls += 1

        @tf.custom_gradient
        def drop(x: tf.Tensor) -> tuple[tf.Tensor, object]:
            # Hashing again on the way back is cheaper than keeping the mask.
            return _apply(x, seed, rate), lambda upstream: _apply(tf.convert_to_tensor(upstream), seed, rate)

        return drop(x)


@tf.function(jit_compile=True, autograph=False)  # one kernel, also in a step that is not compiled as a whole
def _apply(x: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    index = tf.reshape(tf.range(tf.size(x)), tf.shape(x))
    keep = randomness.bits(seed, index) >= tf.constant(int(rate * 2**32), tf.uint32)
    return tf.where(keep, x * (1 / (1 - rate)), tf.zeros((), x.dtype))

"""Dropout without state, so that a resumed run drops what an unbroken one would."""

from __future__ import annotations

from typing import NamedTuple

from maskwright import randomness
from maskwright.models.kernels import kernel, unfoldable_zero
from maskwright.runtime import tf


class Mask(NamedTuple):
    """It is never stored: hashing again for the gradient is cheaper."""

    seed: tf.Tensor | None
    number: tf.Tensor | None  # within the forward pass
    rate: float

    def part(self, index: tf.Tensor) -> Mask:
        """Another mask for each part of a tensor that is never whole."""
        return self if self.seed is None else self._replace(seed=randomness.bits(self.seed, index))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if self.seed is None:
            return x
        # Each element's index is made of short ranges, since a long one would be folded into a large constant.
        (rows, *rest), index = tf.unstack(tf.shape(x)), unfoldable_zero(self.seed)
        for size in (rows // (factor := tf.minimum(rows & -rows, 512)), factor, *rest):
            index = index[..., None] * size + tf.range(size)
        bits = randomness.bits(randomness.bits(self.seed, self.number), tf.reshape(index, tf.shape(x)))
        keep = bits >= tf.constant(int(self.rate * 2**32), tf.uint32)
        return tf.where(keep, x * (1 / (1 - self.rate)), tf.zeros((), x.dtype))


KEEP_ALL = Mask(None, None, 0.0)


class Dropout:
    """The dropout of one forward pass: each call gets its own mask. Without a seed it drops nothing."""

    def __init__(self, seed: tf.Tensor | None = None, calls: int = 0) -> None:
        self.seed = seed
        self.calls = calls

    def draw(self, rate: float) -> Mask:
        """The next mask, for a kernel to apply."""
        if self.seed is None or not rate:
            return KEEP_ALL
        self.calls += 1
        return Mask(self.seed, tf.constant(self.calls - 1), rate)

    def __call__(self, x: tf.Tensor, rate: float) -> tf.Tensor:
        mask = self.draw(rate)
        return x if mask is KEEP_ALL else _apply(x, mask)


@kernel(linear=1)
def _apply(x: tf.Tensor, mask: Mask) -> tf.Tensor:
    return mask(x)

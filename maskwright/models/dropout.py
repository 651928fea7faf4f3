"""Dropout that is a hash, so that neither resuming a run nor dividing its batches otherwise changes what is dropped.

An element's fate depends on the update's seed, the number of the call within the forward pass, its token's identity
(`Tokens.identities`) and its feature. It does not depend on where the token lies in a tensor.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from maskwright import randomness
from maskwright.models.kernels import kernel, sizes_of, unfoldable_zero
from maskwright.runtime import tf

if TYPE_CHECKING:
    from maskwright.models.attention import Tokens


class Mask(NamedTuple):
    """A recipe for one dropout mask. The mask itself is never stored: hashing again for the gradient is cheaper."""

    rate: float = 0.0
    seed: tf.Tensor = None
    call: tf.Tensor = None
    starts: tf.Tensor = None  # int32, one for each vector of the input, whose elements count on from it

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if not self.rate:
            return x
        bits = randomness.bits(self.seed, self.call, self.starts[..., None] + tf.range(sizes_of(x)[-1]))
        keep = bits >= tf.constant(int(self.rate * 2**32), tf.uint32)
        return tf.where(keep, x * (1 / (1 - self.rate)), tf.zeros((), x.dtype))


class Dropout:
    """The dropout of one forward pass, in which each call gets its own mask. Without a seed it drops nothing."""

    def __init__(self, seed: tf.Tensor | None = None, calls: int = 0) -> None:
        self.seed, self.calls = seed, calls

    def draw(self, rate: float, tokens: Tokens | None, at: tf.Tensor | None = None) -> Mask:
        """Return the next mask, for `[tokens, width]` or for its rows `at`.

        Without `tokens`, the mask is for a table that all texts share, and `at` numbers the table's rows.
        """
        if self.seed is None or not rate:
            return Mask()
        self.calls += 1
        if tokens is None:
            starts = tf.bitcast(randomness.bits(at + unfoldable_zero(self.seed)), tf.int32)
        else:
            starts = tokens.identities if at is None else tf.gather(tokens.identities, at)
        return Mask(rate, self.seed, tf.constant(self.calls), starts)

    def __call__(self, x: tf.Tensor, rate: float, tokens: Tokens | None, at: tf.Tensor | None = None) -> tf.Tensor:
        mask = self.draw(rate, tokens, at)
        return _apply(x, mask) if mask.rate else x


@kernel(linear=1)
def _apply(x: tf.Tensor, mask: Mask) -> tf.Tensor:
    return mask(x)

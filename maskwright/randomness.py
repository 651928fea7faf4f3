"""Random numbers as hashes of a seed and counters, so that there is no random state to save.

`hashed` and `permuted` run in Python. `bits` and `uniform` run in the graph, and are the same on every device, with or
without XLA, and for any way of cutting a batch. XLA fuses them into the operation that uses them, which makes dropout
far cheaper than with TensorFlow's generators.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

from maskwright.runtime import tf

_GOLDEN = 0x9E3779B9


def hashed(*key: object) -> int:
    """Return 64 random bits that depend on the key alone."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())


def permuted(index: int, count: int, *key: object) -> int:
    """Return entry `index` of the permutation of `range(count)` that the key names."""
    base = 1 << max(1, ((count - 1).bit_length() + 1) // 2)
    while (index := feistel(index, base, lambda left, round_, right: left ^ hashed(key, round_, right))) >= count:
        pass
    return index


def feistel(index: Any, base: Any, mix: Callable[[Any, int, Any], Any]) -> Any:
    """Return entry `index` of a permutation of `range(base**2)`, for integers or tensors.

    `mix(left, round, right)` combines one half of the index with a hash of the other. Repeating this until the result
    is below a count permutes `range(count)` (Black and Rogaway 2002).
    """
    left, right = index // base, index % base
    for round_ in range(4):
        left, right = right, mix(left, round_, right) % base
    return left * base + right


def bits(*counters: tf.Tensor | int) -> tf.Tensor:
    """Return 32 random bits for each element of the counters, which broadcast. Put the largest last."""
    state = tf.constant(_GOLDEN, tf.uint32)
    for counter in counters:
        value = tf.constant(counter, tf.uint32) if isinstance(counter, int) else tf.cast(counter, tf.uint32)
        state = _mix(tf.bitwise.bitwise_xor(state, (value + 1) * _GOLDEN))
    return state


def uniform(*counters: tf.Tensor | int) -> tf.Tensor:
    """Return a float32 in [0, 1) for each element of the counters, which are as for `bits`."""
    return tf.cast(tf.bitwise.right_shift(bits(*counters), 8), tf.float32) / (1 << 24)


def _mix(x: tf.Tensor) -> tf.Tensor:
    """Scramble 32 bits with MurmurHash3's finalizer."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * factor
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, 16))

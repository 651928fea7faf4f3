"""Random numbers as a hash of counters.

They are the same on every device, with or without XLA, and for any way of cutting a batch. XLA fuses the hash into
the operation that uses it, which makes dropout far cheaper than with TensorFlow's generators.
"""

import tensorflow as tf

_GOLDEN = 0x9E3779B9


def bits(*counters: tf.Tensor | int) -> tf.Tensor:
    """32 random bits for each element of the counters, which broadcast against each other. Put the largest last."""
    state = tf.constant(_GOLDEN, tf.uint32)
    for counter in counters:
        value = tf.constant(counter, tf.uint32) if isinstance(counter, int) else tf.cast(counter, tf.uint32)
        state = _mix(tf.bitwise.bitwise_xor(state, (value + 1) * _GOLDEN))
    return state


def uniform(*counters: tf.Tensor | int) -> tf.Tensor:
    """As `bits`, but float32 in [0, 1)."""
    return tf.cast(tf.bitwise.right_shift(bits(*counters), 8), tf.float32) / (1 << 24)


def _mix(x: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's finalizer."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * factor
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, 16))

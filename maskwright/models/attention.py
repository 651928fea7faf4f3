"""Self-attention over packed rows, in which a token sees only its own segment."""

import functools

import numpy as np
import tensorflow as tf

from maskwright.models.layers import Function


class Tokens:
    """An encoder's input. All are `[batch, length]`; segments count from 1 in each row, and 0 is padding."""

    def __init__(self, ids: tf.Tensor, segment_ids: tf.Tensor, type_ids: tf.Tensor | None = None) -> None:
        self.ids = ids
        self.segment_ids = segment_ids
        self.type_ids = type_ids
        self.batch, self.length = (size or tf.shape(ids)[axis] for axis, size in enumerate(ids.shape))
        self.columns = tf.range(self.length)
        # Padding attends to padding, so that no softmax is empty.
        self.together = segment_ids[:, :, None] == segment_ids[:, None, :]

    @functools.cached_property
    def positions(self) -> tf.Tensor:
        """`[batch, length]`, from 0 in each segment."""
        earlier = self.columns[None, :] < self.columns[:, None]
        return tf.reduce_sum(tf.cast(self.together & earlier, tf.int32), axis=-1)

    def visible(self, reach: int | None = None) -> tf.Tensor:
        """`[batch, 1, length, length]`: which keys each query sees, at most `reach` tokens away."""
        if reach is None:
            return self.together[:, None]
        return (self.together & (tf.abs(self.columns[:, None] - self.columns[None, :]) <= reach))[:, None]


class Rotary:
    """Rotary positions (Su et al. 2021). Scores depend only on distances, so columns serve as well as positions."""

    def __init__(self, tokens: Tokens, head_width: int, theta: float, dtype: tf.DType) -> None:
        frequencies = (theta ** -(np.arange(0, head_width, 2) / head_width)).astype(np.float32)
        angles = tf.cast(tokens.columns, tf.float32)[:, None] * frequencies
        self.cos, self.sin = tf.cast(tf.cos(angles), dtype), tf.cast(tf.sin(angles), dtype)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Rotate `[batch, heads, length, head_width]`."""
        first, second = tf.split(x, 2, axis=-1)
        return tf.concat([first * self.cos - second * self.sin, second * self.cos + first * self.sin], axis=-1)


def attend(
    qkv: tf.Tensor, tokens: Tokens, heads: int, visible: tf.Tensor, drop: Function, rotate: Function = tf.identity
) -> tf.Tensor:
    """Fused queries, keys and values `[tokens, 3 * hidden]` to contexts `[tokens, hidden]`."""
    hidden = qkv.shape[-1] // 3
    width = hidden // heads
    query, key, value = (
        tf.transpose(tf.reshape(part, [tokens.batch, tokens.length, heads, width]), [0, 2, 1, 3])
        for part in tf.split(qkv, 3, axis=-1)
    )
    scores = tf.matmul(rotate(query) * width**-0.5, rotate(key), transpose_b=True)
    weights = drop(tf.nn.softmax(scores + tf.cast(tf.where(visible, 0.0, -3e4), scores.dtype)))
    return tf.reshape(tf.transpose(tf.matmul(weights, value), [0, 2, 1, 3]), [-1, hidden])

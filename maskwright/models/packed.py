"""Padded texts that go through the encoder several to a row, and come out one by one again."""

from __future__ import annotations

from maskwright.models.attention import Tokens
from maskwright.models.kernels import sizes_of
from maskwright.runtime import tf


class PackedTokens(Tokens):
    def __init__(self, padded: Tokens, packing: tf.Tensor) -> None:
        """`packing` `[texts, rows]` is 1 at each text's row. The rows are as wide as the padded ones."""
        real, (_, rows), length = tf.cast(padded.is_real, tf.int32), sizes_of(packing), padded.length
        taken = tf.cumsum(packing * tf.reduce_sum(real, axis=1, keepdims=True), exclusive=True)
        self._padded = padded
        starts = tf.reduce_sum(packing * (tf.range(rows) * length + taken), axis=1)
        self._places = (starts[:, None] + padded.columns) * real

        def pack(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.math.unsorted_segment_sum(values * real, self._places, rows * length), [rows, length])

        type_ids = None if padded.type_ids is None else pack(padded.type_ids)
        super().__init__(pack(padded.ids), pack(tf.range(padded.batch)[:, None] + 1), type_ids, padded.long)
        self.positions = pack(padded.columns)  # 0 in padding, since a row may be wider than the model's positions

    @property
    def firsts(self) -> tf.Tensor:
        return self._places[:, 0]

    @property
    def is_real(self) -> tf.Tensor:
        return self._padded.is_real

    def by_text(self, x: tf.Tensor) -> tf.Tensor:
        return tf.gather(x, self._places)

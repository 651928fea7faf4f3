"""Padded texts that go through the encoder several to a row, and come out one by one again."""

from __future__ import annotations

import functools

from maskwright.models.attention import Tokens
from maskwright.models.kernels import sizes_of
from maskwright.models.layers import pick
from maskwright.runtime import tf


class PackedTokens(Tokens):
    def __init__(self, padded: Tokens, packing: tf.Tensor) -> None:
        """`packing` `[texts, rows]` is 1 at the row that each text moves to. Rows are as wide as the padded ones."""
        self._padded, self._real = padded, tf.cast(padded.is_real, tf.int32)
        self.batch, self.length = sizes_of(packing)[1], padded.length
        taken = tf.cumsum(packing * tf.reduce_sum(self._real, axis=1, keepdims=True), exclusive=True)
        starts = tf.reduce_sum(packing * (tf.range(self.batch) * self.length + taken), axis=1)
        self._places = (starts[:, None] + padded.columns) * self._real
        type_ids = None if padded.type_ids is None else self._pack(padded.type_ids)
        super().__init__(self._pack(padded.ids), self._pack(tf.range(padded.batch)[:, None] + 1), type_ids, padded.long)
        self.positions = self._pack(padded.columns)  # 0 in padding, since a row may be wider than the model's positions

    def _pack(self, values: tf.Tensor) -> tf.Tensor:
        packed = tf.math.unsorted_segment_sum(values * self._real, self._places, self.batch * self.length)
        return tf.reshape(packed, [self.batch, self.length])

    @functools.cached_property
    def identities(self) -> tf.Tensor:
        return tf.reshape(self._pack(tf.reshape(self._padded.identities, sizes_of(self._real))), [-1])

    @property
    def firsts(self) -> tf.Tensor:
        return self._places[:, 0]

    @property
    def is_real(self) -> tf.Tensor:
        return self._padded.is_real

    def by_text(self, x: tf.Tensor) -> tf.Tensor:
        return pick(x, self._places)

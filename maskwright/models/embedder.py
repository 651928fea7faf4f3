"""The head that makes one vector of each text, as a `Definition` says. It is the same in all families."""

from __future__ import annotations

from maskwright.models.attention import Tokens
from maskwright.models.definition import TEMPERATURE, Definition, Projection
from maskwright.models.dropout import Dropout
from maskwright.models.heads import Encoder
from maskwright.models.layers import ACTIVATIONS, Dense, Function, Scope
from maskwright.runtime import tf


class Embedder:
    def __init__(self, scope: Scope, encoder: Encoder, definition: Definition) -> None:
        def projection(at: int, one: Projection) -> Function:
            dense = Dense(scope / "projections" / at, one.in_features, one.out_features, one.bias, deviation=0.02)
            return lambda x: ACTIVATIONS[one.activation](dense(x))

        self.encoder, self.definition = encoder, definition
        self.modules = [projection(at, one) if one else unit for at, one in enumerate(definition.modules, 2)]

    def __call__(self, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        """Return float32 vectors `[batch, width]`, for rows of one segment each."""
        return self.pooled(self.states(tokens, dropout), tokens, 1)[:, 0]

    def segments(self, tokens: Tokens, dropout: Dropout, count: int) -> tf.Tensor:
        """Return what a loss compares, `[batch, count, width]`, for each row's first `count` segments, or fewer.

        The product of two of these vectors is the model's own similarity, on the scale that `TEMPERATURE` suits.
        """
        vectors, own = self.pooled(self.states(tokens, dropout), tokens, count), self.definition
        return vectors * (TEMPERATURE / own.temperature) ** 0.5 if own.similarity == "dot" else unit(vectors)

    def states(self, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        states = tf.cast(self.encoder(tokens, dropout), tf.float32)
        return tf.reshape(states, [tokens.batch, tokens.length, states.shape[-1]])

    def pooled(self, states: tf.Tensor, tokens: Tokens, count: int) -> tf.Tensor:
        pooled = tokens.segment_ids if tokens.unpooled is None else tokens.segment_ids * (1 - tokens.unpooled)
        members = tf.one_hot(pooled - 1, count, axis=1)
        x = tf.concat([_pool(mode, states, members, tokens) for mode in self.definition.pooling], axis=2)
        x = tf.reshape(x, [-1, x.shape[-1]])
        for module in self.modules:
            x = module(x)
        return tf.reshape(x, [tokens.batch, count, x.shape[-1]])[..., : self.definition.kept_width]


def unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, axis=-1, epsilon=1e-24)


def _pool(mode: str, states: tf.Tensor, members: tf.Tensor, tokens: Tokens) -> tf.Tensor:
    """Pool each segment's states. `members` `[batch, segments, length]` is 1 at the segment's tokens."""
    if mode == "max":
        peaks = tf.reduce_max(tf.where(members[..., None] > 0, states[:, None], -1e30), axis=2)
        return peaks * tf.reduce_max(members, axis=2, keepdims=True)
    if mode in ("cls", "lasttoken"):
        members *= tf.cast(tf.cumsum(members, axis=2, reverse=mode == "lasttoken") == 1, tf.float32)
    elif mode == "weightedmean":
        members *= tf.cast(tokens.positions + 1, tf.float32)[:, None]
    total = tf.maximum(tf.reduce_sum(members, axis=2, keepdims=True), 1)
    return members @ states / (tf.sqrt(total) if mode == "mean_sqrt_len_tokens" else total)

"""Telling a query's own document from the others of its batch (Oord et al. 2018; Karpukhin et al. 2020)."""

from __future__ import annotations

from maskwright.models.definition import TEMPERATURE
from maskwright.models.spec import ModelSpec
from maskwright.randomness import hashed
from maskwright.runtime import tf

FAST_TABLE = "fast_table"  # the key in config.json that lets the word embeddings learn at a higher rate


def for_contrast(spec: ModelSpec) -> ModelSpec:
    """Return the spec with the similarity that it will learn: the dot product if that is its own, or else the cosine.

    A plain encoder also gets normalized vectors, and `FAST_TABLE`.
    """
    spec = spec if spec.is_embedder else spec.redefined(modules=(None,)).changed(**{FAST_TABLE: True})
    return spec if spec.definition and spec.definition.similarity == "dot" else spec.redefined(similarity="cosine")


def key_of(*content: object) -> int:
    """Return a number that identifies a text. It is never 0, and float32 holds it exactly."""
    return hashed(*content) % (2**24 - 1) + 1


def contrast(
    vectors: tf.Tensor, keys: tf.Tensor, queries: int, temperature: float = TEMPERATURE
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each query's loss and whether it finds its document, both `[rows, queries]` and 0 for an absent query.

    `vectors` `[rows, segments, width]` are from `Embedder.segments`. A row has its queries, then their document, then
    any wrong ones. `keys` `[rows, segments]` are from `key_of`, or 0. A document that any row pairs with a query is not
    held against it.
    """
    rows, width = tf.shape(keys)[0], vectors.shape[-1]
    asked, offered = tf.reshape(vectors[:, :queries], [-1, width]), tf.reshape(vectors[:, queries:], [-1, width])
    query_keys, document_keys = tf.reshape(keys[:, :queries], [-1]), tf.reshape(keys[:, queries:], [-1])
    own = tf.range(rows * queries) // queries * (keys.shape[1] - queries)
    asks = tf.cast(tf.reduce_any(query_keys[:, None, None] == keys[:, :queries], axis=2), tf.float32)
    relevant = asks @ tf.cast(keys[:, queries, None] == document_keys, tf.float32) > 0
    is_own = own[:, None] == tf.range(tf.size(document_keys))
    logits = tf.matmul(asked, offered, transpose_b=True) / temperature
    wrong = tf.where(relevant | is_own | (document_keys == 0), -1e30, logits)
    right = tf.reduce_sum(tf.where(is_own, logits, 0.0), axis=1)
    losses = tf.reduce_logsumexp(tf.where(is_own, logits, wrong), axis=1) - right
    found = tf.cast(right > tf.reduce_max(wrong, axis=1), tf.float32)
    return tuple(tf.reshape(tf.where(query_keys > 0, each, 0.0), [rows, queries]) for each in (losses, found))

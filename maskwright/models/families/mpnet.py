"""MPNet (Song et al. 2020): RoBERTa without token types, plus a bias for each distance that all layers share."""

from __future__ import annotations

import dataclasses

import numpy as np

from maskwright.models.attention import Rescore, Tokens, by_key
from maskwright.models.dropout import Dropout
from maskwright.models.families import bert, roberta
from maskwright.models.heads import Config
from maskwright.models.layers import Embedding, Scope
from maskwright.runtime import tf

# The least distance in each bucket but the first. As in T5, 8 are exact and 8 grow by a factor of the root of 2.
_BUCKET_STARTS = np.array([*range(1, 8), *np.ceil(8 * 2 ** (np.arange(8) / 2))], np.int32)
_DEFAULTS = {key: bert.DEFAULTS[key] for key in bert.DEFAULTS if key not in ("type_vocab_size", "classifier_dropout")}
_LAYER = "mpnet.encoder.layer.{}"


class Layer(bert.Layer):
    is_relative = True

    def __init__(self, scope: Scope, config: Config) -> None:
        super().__init__(scope, config)
        buckets, heads = config["relative_attention_num_buckets"], config["num_attention_heads"]
        self.distances = Embedding(scope.root / "distances", buckets, heads)

    def rescore(self, tokens: Tokens, dropout: Dropout, **shared: tf.Tensor) -> Rescore:
        passed = tf.cast(tf.abs(tokens.distances)[:, None] >= _BUCKET_STARTS, tf.int32)
        buckets = tf.reduce_sum(passed, axis=1) + tf.where(tokens.distances < 0, len(_BUCKET_STARTS) + 1, 0)
        bias = by_key(tf.tile(tf.transpose(self.distances(buckets))[:, None, None], [1, 1, tokens.length, 1]))
        return lambda scores, query, key: scores + tf.cast(bias, scores.dtype)


MPNET = dataclasses.replace(
    roberta.ROBERTA,
    name="MPNet",
    prefix="mpnet",
    defaults={**_DEFAULTS, "vocab_size": 30527, "relative_attention_num_buckets": 32},
    encoder=lambda scope, config: bert.Encoder(scope, config, Layer),
    names={
        **bert.names("mpnet"),
        **roberta.HEAD_NAMES,
        "distances": "mpnet.encoder.relative_attention_bias",
        "layers.{}.qkv": tuple(f"{_LAYER}.attention.attn.{part}" for part in "qkv"),
        "layers.{}.attention_output": f"{_LAYER}.attention.attn.o",
        "layers.{}.attention_norm": f"{_LAYER}.attention.LayerNorm",
    },
    in_common_terms=lambda own: bert.with_options(own, position_offset=2, type_vocab_size=0, **roberta.HEAD_OPTIONS),
    optional=(),
    fixed={"relative_attention_num_buckets": 32},
)

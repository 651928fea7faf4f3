"""MPNet (Song et al. 2020): RoBERTa without token types, plus a bias for each distance that all layers share."""

from __future__ import annotations

import numpy as np

from maskwright.models.attention import Rescore, Tokens, Visible, by_key
from maskwright.models.dropout import Dropout
from maskwright.models.families import bert
from maskwright.models.families.family import Family
from maskwright.models.families.roberta import ROBERTA
from maskwright.models.heads import Config
from maskwright.models.layers import Embedding, Scope, gelu, tanh
from maskwright.runtime import tf

_FIRST_POSITION = 2
# The least distance in each bucket but the first. As in T5, 8 are exact and 8 grow by a factor of the root of 2.
_BUCKET_STARTS = np.array([*range(1, 8), *np.ceil(8 * 2 ** (np.arange(8) / 2))], np.int32)
_LAYER = "mpnet.encoder.layer.{}"


class Layer(bert.Layer):
    def __init__(self, scope: Scope, config: Config, distances: Embedding) -> None:
        super().__init__(scope, config)
        self.distances = distances

    def rescore(self, tokens: Tokens, dropout: Dropout) -> Rescore:
        passed = tf.cast(tf.abs(tokens.distances)[:, None] >= _BUCKET_STARTS, tf.int32)
        buckets = tf.reduce_sum(passed, axis=1) + tf.where(tokens.distances < 0, len(_BUCKET_STARTS) + 1, 0)
        bias = by_key(tf.tile(tf.transpose(self.distances(buckets))[:, None, None], [1, 1, tokens.length, 1]))
        return lambda scores, query, key: scores + tf.cast(bias, scores.dtype)


class Encoder(bert.Encoder):
    def __init__(self, scope: Scope, config: Config) -> None:
        buckets, heads = config["relative_attention_num_buckets"], config["num_attention_heads"]
        self.distances = Embedding(scope / "distances", buckets, heads, config["initializer_range"])
        super().__init__(scope, config, position_offset=_FIRST_POSITION)

    def layer(self, scope: Scope, config: Config) -> Layer:
        return Layer(scope, config, self.distances)

    def visible(self, tokens: Tokens) -> Visible:
        return tokens.whole()


MPNET = Family(
    name="MPNet",
    prefix="mpnet",
    defaults={
        key: value for key, value in bert.DEFAULTS.items() if key not in ("type_vocab_size", "classifier_dropout")
    }
    | {"vocab_size": 30527, "relative_attention_num_buckets": 32},
    encoder=Encoder,
    heads=bert.heads(Encoder, gelu, tanh, drop_first=True),
    names={
        **ROBERTA.names,
        **bert.encoder_names("mpnet"),
        "distances": "mpnet.encoder.relative_attention_bias",
        "layers.{}.qkv": tuple(f"{_LAYER}.attention.attn.{part}" for part in "qkv"),
        "layers.{}.attention_output": f"{_LAYER}.attention.attn.o",
        "layers.{}.attention_norm": f"{_LAYER}.attention.LayerNorm",
    },
    decoder=ROBERTA.decoder,
    dropout_keys=bert.DROPOUT_KEYS,
    fixed={"relative_attention_num_buckets": 32},
    carried=("mpnet.pooler.dense.weight", "mpnet.pooler.dense.bias"),
    position_offset=lambda config: _FIRST_POSITION,
    finetuning_rates=ROBERTA.finetuning_rates,
    in_common_terms=lambda config: {"classifier_dropout": None} | config | {"type_vocab_size": 0},
)

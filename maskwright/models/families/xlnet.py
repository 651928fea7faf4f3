"""XLNet (Yang et al. 2019), its content stream alone: attention by relative position and by same or other text.

Transformers pads it on the left and classifies from the last column. Only distances matter to it, so padding on the
right and taking the last real token gives the same result.
"""

from __future__ import annotations

import numpy as np

from maskwright.models.attention import Tokens, attend, by_key
from maskwright.models.dropout import Dropout
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, SPANS, Classifier, Config
from maskwright.models.layers import ACTIVATIONS, Dense, Embedding, LayerNorm, Scope, pick, run_layer
from maskwright.runtime import tf

_LONGEST = 4096  # it has no limit of its own, but attention's memory grows with the square


class Attention:
    """Indices: b rows, i queries, j keys, r distances, h hidden, n heads, d a head's width, s same or other."""

    def __init__(self, scope: Scope, config: Config) -> None:
        self.hidden, self.rate, deviation = config["d_model"], config["dropout"], config["initializer_range"]
        heads = (config["n_head"], self.hidden // config["n_head"])
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys("qkvor", (self.hidden, *heads))
        shapes |= {"r_w_bias": heads, "r_r_bias": heads, "r_s_bias": heads, "seg_embed": (2, *heads)}
        self.weights = {name: scope.normal(name, shape, deviation) for name, shape in shapes.items()}
        self.scale = heads[1] ** -0.5

    def __call__(self, x: tf.Tensor, tokens: Tokens, distances: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        w = {name: tf.cast(weight, x.dtype) for name, weight in self.weights.items()}
        qkv = x @ tf.concat([tf.reshape(w[name], [self.hidden, -1]) for name in "qkv"], axis=1)
        qkv += tf.pad(tf.reshape(w["r_w_bias"], [-1]), [(0, 2 * self.hidden)])

        def rescore(scores: tf.Tensor, query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
            def query_with(bias: str) -> tf.Tensor:
                return query + (w[bias] - w["r_w_bias"])[:, None, None] * self.scale

            distance_keys = tf.einsum("rh,hnd->nrd", distances, w["r"])
            scores += by_key(tf.einsum("bntid,nrd->bntir", query_with("r_r_bias"), distance_keys))
            if tokens.type_ids is None:
                return scores
            by_text = tf.einsum("bntid,snd->bntis", query_with("r_s_bias"), w["seg_embed"])
            same = tokens.type_ids[:, None, None, :, None] == tokens.type_ids[:, None, None, None, :]
            return scores + tf.where(same, by_text[..., :1], by_text[..., 1:])

        drop = dropout.draw(self.rate, tokens)
        context = attend(qkv, tokens, w["o"].shape[1], tokens.whole(), drop, rescore=rescore)
        return tf.matmul(context, tf.reshape(w["o"], [self.hidden, -1]), transpose_b=True)


class Layer:
    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, inner, deviation = config["d_model"], config["d_inner"], config["initializer_range"]
        self.rate = config["dropout"]
        self.attention = Attention(scope / "attention", config)
        self.attention_norm = LayerNorm(scope / "attention_norm", hidden, config["layer_norm_eps"])
        self.expand = Dense(scope / "expand", hidden, inner, deviation)
        self.activation = ACTIVATIONS[config["ff_activation"]]
        self.contract = Dense(scope / "contract", inner, hidden, deviation)
        self.output_norm = LayerNorm(scope / "output_norm", hidden, config["layer_norm_eps"])

    def __call__(
        self, x: tf.Tensor, tokens: Tokens, distances: tf.Tensor, dropout: Dropout, at: tf.Tensor | None
    ) -> tf.Tensor:
        update = pick(self.attention(x, tokens, distances, dropout), at)
        x = self.attention_norm(pick(x, at) + dropout(update, self.rate, tokens, at))
        update = self.contract(dropout(self.activation(self.expand(x)), self.rate, tokens, at))
        return self.output_norm(x + dropout(update, self.rate, tokens, at))


class Encoder:
    def __init__(self, scope: Scope, config: Config) -> None:
        self.hidden, self.rate, deviation = config["d_model"], config["dropout"], config["initializer_range"]
        self.dtype = scope.dtype
        self.words = Embedding(scope / "words", config["vocab_size"], self.hidden, deviation)
        (scope / "query_stream").normal("mask_emb", (1, 1, self.hidden), deviation)  # unused, but Transformers wants it
        self.layers = [Layer(scope / "layers" / index, config) for index in range(config["n_layer"])]

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        frequencies = (10000.0 ** -(np.arange(0, self.hidden, 2) / self.hidden)).astype(np.float32)
        angles = tf.cast(tokens.distances, tf.float32)[:, None] * frequencies
        distances = tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], axis=-1), self.dtype)
        distances = dropout(distances, self.rate, None, tokens.distances)
        x = dropout(tf.cast(self.words(tokens.ids), self.dtype), self.rate, tokens)
        for layer in self.layers:
            kept = at if layer is self.layers[-1] else None
            x = run_layer(layer, x, dropout, tokens=tokens, distances=distances, at=kept)
        return dropout(x, self.rate, tokens, at)


def _classifier(scope: Scope, config: Config) -> Classifier:
    encoder, hidden, deviation = Encoder(scope, config), config["d_model"], config["initializer_range"]
    dense = Dense(scope / "pooler", hidden, hidden, deviation)
    output = Dense(scope / "classifier", hidden, len(config["id2label"]), deviation)
    return Classifier(encoder, lambda x: tf.tanh(dense(x)), (0.0, config["summary_last_dropout"]), output, "last")


def _in_common_terms(config: Config) -> Config:
    return config | {
        "hidden_size": config["d_model"],
        "num_hidden_layers": config["n_layer"],
        "num_attention_heads": config["n_head"],
        "max_position_embeddings": _LONGEST,
        "type_vocab_size": 3,
    }


XLNET = Family(
    name="XLNet",
    prefix="transformer",
    defaults={
        "vocab_size": 32000,
        "d_model": 1024,
        "n_layer": 24,
        "n_head": 16,
        "d_inner": 4096,
        "ff_activation": "gelu",
        "dropout": 0.1,
        "summary_last_dropout": 0.1,
        "initializer_range": 0.02,
        "layer_norm_eps": 1e-12,
    },
    encoder=Encoder,
    heads={CLASSIFIER: _classifier},
    names={
        "words": "transformer.word_embedding",
        "query_stream": "transformer",
        "layers.{}.attention": "transformer.layer.{}.rel_attn",
        "layers.{}.attention_norm": "transformer.layer.{}.rel_attn.layer_norm",
        "layers.{}.expand": "transformer.layer.{}.ff.layer_1",
        "layers.{}.contract": "transformer.layer.{}.ff.layer_2",
        "layers.{}.output_norm": "transformer.layer.{}.ff.layer_norm",
        "output": "lm_loss",
        "pooler": "sequence_summary.summary",
        "classifier": "logits_proj",
    },
    decoder="lm_loss",
    dropout_keys=("dropout",),
    head_dropout_key="summary_last_dropout",
    suffixes={SPANS: "ForQuestionAnsweringSimple"},
    padding_side="left",
    fixed={
        "attn_type": "bi",
        "bi_data": False,
        "clamp_len": -1,
        "summary_type": "last",
        "summary_use_proj": True,
        "summary_activation": "tanh",
    },
    overrides={"use_mems_eval": False},  # returning its memory breaks a batched `pipeline`
    finetuning_rates=(4e-4, 2e-5),
    in_common_terms=_in_common_terms,
)

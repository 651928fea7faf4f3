"""XLNet (Yang et al. 2019), its content stream alone: attention by relative position and by same or other text.

Transformers pads it on the left and classifies from the last column. Only distances matter to it, so padding on the
right and taking the last real token gives the same result.
"""

from __future__ import annotations

from maskwright.models.attention import Rescore, Tokens, by_key, sinusoids
from maskwright.models.dropout import Dropout
from maskwright.models.families import bert
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, SPANS, Config
from maskwright.models.layers import Embedding, Function, Scope, project, run_layers
from maskwright.runtime import tf


class Layer(bert.Layer):
    """In the sums, b is a row, n a head, t the one tile, i a query, r a distance, and s the same or another text."""

    def __init__(self, scope: Scope, config: Config) -> None:
        heads = (config["n_head"], config["d_model"] // config["n_head"])
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys("qkvor", (config["d_model"], *heads))
        shapes |= {"r_w_bias": heads, "r_r_bias": heads, "r_s_bias": heads, "seg_embed": (2, *heads)}
        self.weights = {name: (scope / "attention").normal(name, shape) for name, shape in shapes.items()}
        super().__init__(scope, config)

    def projection(self, scope: Scope, name: str, inputs: int, outputs: int) -> Function:
        def qkv(x: tf.Tensor) -> tf.Tensor:
            weight = tf.concat([tf.reshape(self.weights[part], [inputs, -1]) for part in "qkv"], axis=1)
            bias = tf.pad(tf.reshape(self.weights["r_w_bias"], [-1]), [(0, 2 * inputs)])
            return project(x, tf.transpose(weight), bias)

        if name == "attention_output":
            return lambda x: project(x, tf.reshape(self.weights["o"], [outputs, -1]), None)
        return qkv if name == "qkv" else super().projection(scope, name, inputs, outputs)

    def rescore(self, tokens: Tokens, dropout: Dropout, **shared: tf.Tensor) -> Rescore:
        def rescore(scores: tf.Tensor, query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
            w = {name: tf.cast(weight, query.dtype) for name, weight in self.weights.items()}

            def query_with(bias: str) -> tf.Tensor:
                return query + (w[bias] - w["r_w_bias"])[:, None, None] * w[bias].shape[1] ** -0.5

            distance_keys = tf.einsum("rh,hnd->nrd", shared["distances"], w["r"])
            scores += by_key(tf.einsum("bntid,nrd->bntir", query_with("r_r_bias"), distance_keys))
            if tokens.type_ids is None:
                return scores
            by_text = tf.einsum("bntid,snd->bntis", query_with("r_s_bias"), w["seg_embed"])
            same = tokens.type_ids[:, None, None, :, None] == tokens.type_ids[:, None, None, None, :]
            return scores + tf.where(same, by_text[..., :1], by_text[..., 1:])

        return rescore


class Encoder:
    def __init__(self, scope: Scope, config: Config) -> None:
        self.hidden, self.rate, self.dtype = config["d_model"], config["dropout"], scope.dtype
        self.words = Embedding(scope / "words", config["vocab_size"], self.hidden)
        (scope / "query_stream").normal("mask_emb", (1, 1, self.hidden))  # unused, but Transformers wants it
        self.layers = [Layer(scope / "layers" / index, config) for index in range(config["n_layer"])]

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        cos, sin = sinusoids(tokens.distances, self.hidden, 10000.0)
        distances = dropout(tf.cast(tf.concat([sin, cos], axis=-1), self.dtype), self.rate, None, tokens.distances)
        visible = tokens.visible(whole=True)
        x = dropout(tf.cast(self.words(tokens.ids), self.dtype), self.rate, tokens)
        x = run_layers(self.layers, x, dropout, at, tokens=tokens, visible=visible, distances=distances)
        return dropout(x, self.rate, tokens, at)


def _in_common_terms(config: Config) -> Config:
    return bert.with_options(
        config,
        hidden_size=config["d_model"],
        num_hidden_layers=config["n_layer"],
        num_attention_heads=config["n_head"],
        intermediate_size=config["d_inner"],
        hidden_act=config["ff_activation"],
        max_position_embeddings=4096,  # it has no limit of its own, but attention's memory grows with the square
        type_vocab_size=3,
        classifier_dropout=config["summary_last_dropout"],
        summary="last",
        **dict.fromkeys((*bert.BERT.dropout_keys, "activation_dropout"), config["dropout"]),
    )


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
    heads={CLASSIFIER: bert.classifier},
    names={
        "words": "transformer.word_embedding",
        "query_stream": "transformer",
        "layers.{}.attention": "transformer.layer.{}.rel_attn",
        "layers.{}.attention_norm": "transformer.layer.{}.rel_attn.layer_norm",
        "layers.{}.expand": "transformer.layer.{}.ff.layer_1",
        "layers.{}.contract": "transformer.layer.{}.ff.layer_2",
        "layers.{}.output_norm": "transformer.layer.{}.ff.layer_norm",
        "output": "lm_loss",
        "decoder": "lm_loss",
        "pooler": "sequence_summary.summary",
        "classifier": "logits_proj",
    },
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
    finetuning_rates=(4e-4, 3e-5),
    in_common_terms=_in_common_terms,
)

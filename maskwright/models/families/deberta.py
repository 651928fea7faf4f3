"""DeBERTa-v2 and v3 (He et al. 2021): BERT's layers, with attention between contents and distances too."""

from __future__ import annotations

import dataclasses
import math

from maskwright.models.attention import Rescore, Tokens, Visible, by_key
from maskwright.models.dropout import Dropout
from maskwright.models.families import bert
from maskwright.models.heads import Config
from maskwright.models.layers import ACTIVATIONS, Dense, LayerNorm, Scope, pick
from maskwright.runtime import tf

_LAYER = "deberta.encoder.layer.{}"
_UNUSED_TABLES = ("position_embeddings.weight", "position_embeddings._weight", "word_embeddings._weight")


def _listed(config: Config, key: str) -> list[str]:
    """Return an option that a config gives either as a list or as words between bars."""
    given = config.get(key) or []
    return [word.strip() for word in given.lower().split("|")] if isinstance(given, str) else given


class Distances:
    """The embeddings of distances that all layers share. With buckets, several far distances have the same row."""

    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, self.buckets, self.dtype = config["hidden_size"], config["position_buckets"], scope.dtype
        self.farthest = max(config["max_relative_positions"], 0) or config["max_position_embeddings"]
        self.span = self.buckets if self.buckets > 0 else self.farthest
        self.weight = (scope / "distances").normal("weight", (2 * self.span, hidden))
        has_norm = "layer_norm" in _listed(config, "norm_rel_ebd")
        self.norm = LayerNorm(scope / "distance_norm", hidden, config["layer_norm_eps"]) if has_norm else tf.identity

    def table(self) -> tf.Tensor:
        return tf.cast(self.norm(tf.convert_to_tensor(self.weight)), self.dtype)

    def rows(self, distances: tf.Tensor) -> tf.Tensor:
        """Return the number of each distance's row in the table."""
        if self.buckets > 0:
            near, size = self.buckets // 2, tf.abs(distances)
            growth = tf.math.log(tf.cast(tf.maximum(size, near), tf.float32) / near)
            # The margin keeps a device's rounding from moving the farthest distance into the next bucket.
            beyond = tf.math.ceil(growth / math.log((self.farthest - 1) / near) * (near - 1) - 2e-5)
            distances = tf.where(size <= near, distances, (near + tf.cast(beyond, tf.int32)) * tf.sign(distances))
        return tf.clip_by_value(distances + self.span, 0, 2 * self.span - 1)


class Layer(bert.Layer):
    """In "c2p" a token's query meets the distances' keys, and in "p2c" its key meets the distances' queries."""

    is_relative = True
    qkv: Dense

    def __init__(self, scope: Scope, config: Config) -> None:
        super().__init__(scope, config)
        hidden, names = config["hidden_size"], {"c2p": "keys", "p2c": "queries"}
        self.distances = Distances(scope.root, config) if config["relative_attention"] else None
        self.terms = [term for term in names if term in _listed(config, "pos_att_type")]
        unshared = self.terms if self.distances and not config["share_att_key"] else ()
        self.unshared = {term: Dense(scope / names[term], hidden, hidden) for term in unshared}
        is_first = scope.path == "layers.0."
        self.convolution = Convolution(scope.root, config) if is_first and config["conv_kernel_size"] else None

    def rescore(self, tokens: Tokens, dropout: Dropout, **shared: tf.Tensor) -> Rescore:
        heads, hidden = self.config["num_attention_heads"], self.config["hidden_size"]
        projected = {}
        if self.distances:
            table = self.distances.table()
            table = dropout(table, self.config["hidden_dropout_prob"], None, tf.range(table.shape[0]))
            for term in self.terms:
                rows = pick(table, self.distances.rows(tokens.distances if term == "c2p" else -tokens.distances))
                rows = self.unshared[term](rows) if self.unshared else self.qkv.split(3)[term == "c2p"](rows)
                projected[term] = tf.reshape(rows, [-1, heads, hidden // heads])

        def rescore(scores: tf.Tensor, query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
            if "c2p" in projected:
                scores += by_key(tf.einsum("bntid,rnd->bntir", query, projected["c2p"]))
            if "p2c" in projected:
                queries = projected["p2c"] * (hidden // heads) ** -0.5
                scores += tf.linalg.matrix_transpose(by_key(tf.einsum("bntjd,rnd->bntjr", key, queries)))
            return scores * (1 + len(self.terms)) ** -0.5

        return rescore

    def __call__(
        self, x: tf.Tensor, dropout: Dropout, at: tf.Tensor | None, tokens: Tokens, visible: Visible, **_: tf.Tensor
    ) -> tf.Tensor:
        y = super().__call__(x, dropout, None if self.convolution else at, tokens, visible)
        return pick(self.convolution(x, y, tokens, dropout), at) if self.convolution else y


class Convolution:
    """The largest v2 models have this beside their first layer. It reaches no further than a token's own segment."""

    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, self.config = config["hidden_size"], config
        self.weight = (scope / "convolution").normal("weight", (hidden, hidden, config["conv_kernel_size"]))
        self.bias = (scope / "convolution").constant("bias", hidden, 0)
        self.norm = LayerNorm(scope / "convolution_norm", hidden, config["layer_norm_eps"])

    def __call__(self, embedded: tf.Tensor, x: tf.Tensor, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        rows, reach = tf.reshape(embedded, [tokens.batch, tokens.length, x.shape[-1]]), self.weight.shape[2] // 2
        rows = tf.pad(rows, [(0, 0), (reach, reach), (0, 0)])
        segments = tf.pad(tokens.segment_ids, [(0, 0), (reach, reach)], constant_values=-1)
        update = tf.cast(self.bias, x.dtype)
        for at, weight in enumerate(tf.unstack(tf.cast(self.weight, x.dtype), axis=2)):
            together = tf.cast(segments[:, at : at + tokens.length] == tokens.segment_ids, x.dtype)[:, :, None]
            neighbours = tf.reshape(rows[:, at : at + tokens.length] * together, [-1, x.shape[-1]])
            update = tf.matmul(neighbours, weight, transpose_b=True) + update
        update = dropout(update, self.config["hidden_dropout_prob"], tokens)
        return self.norm(x + ACTIVATIONS[self.config["conv_act"]](update))


def _in_common_terms(config: Config) -> Config:
    return bert.with_options(
        {"conv_act": "tanh"} | config,
        embedding_width=config.get("embedding_size") or config["hidden_size"],
        widens_before_norm=True,
        has_positions=config["position_biased_input"],
        pooler_activation=config["pooler_hidden_act"],
        pooler_dropout=config["pooler_dropout"],
        classifier_dropout=config["cls_dropout"],
    )


def _unsupported(config: Config) -> list[str]:
    hidden, size = config["hidden_size"], config["conv_kernel_size"]
    implied = {"pooler_hidden_size": hidden, "attention_head_size": hidden // config["num_attention_heads"]}
    wrong = {key: config.get(key, value) != value for key, value in implied.items()}
    wrong |= {"conv_act": config["conv_act"] not in list(ACTIVATIONS), "conv_kernel_size": size and size % 2 == 0}
    return [key for key in wrong if wrong[key]]


def _without_aliases(config: Config) -> Config:
    """Ask for the `legacy` masked-LM head. Transformers' other one computes the same, and is always tied."""
    return config if config.get("legacy", True) else config | {"legacy": True, "tie_word_embeddings": True}


DEBERTA_V2 = dataclasses.replace(
    bert.BERT,
    name="DebertaV2",
    prefix="deberta",
    defaults={
        **{key: value for key, value in bert.DEFAULTS.items() if key != "classifier_dropout"},
        "vocab_size": 128100,
        "hidden_size": 1536,
        "num_hidden_layers": 24,
        "num_attention_heads": 24,
        "intermediate_size": 6144,
        "type_vocab_size": 0,
        "layer_norm_eps": 1e-7,
        "relative_attention": False,
        "position_biased_input": True,
        "max_relative_positions": -1,
        "position_buckets": -1,
        "pos_att_type": None,
        "share_att_key": False,
        "norm_rel_ebd": "none",
        "conv_kernel_size": 0,
        "pooler_dropout": 0.0,
        "pooler_hidden_act": "gelu",
        "cls_dropout": None,
    },
    encoder=lambda scope, config: bert.Encoder(scope, config, Layer),
    names={
        **bert.names("deberta"),
        "widen": "deberta.embeddings.embed_proj",
        "distances": "deberta.encoder.rel_embeddings",
        "distance_norm": "deberta.encoder.LayerNorm",
        "convolution": "deberta.encoder.conv.conv",
        "convolution_norm": "deberta.encoder.conv.LayerNorm",
        "layers.{}.qkv": tuple(f"{_LAYER}.attention.self.{part}_proj" for part in ("query", "key", "value")),
        "layers.{}.keys": f"{_LAYER}.attention.self.pos_key_proj",
        "layers.{}.queries": f"{_LAYER}.attention.self.pos_query_proj",
        "pooler": "pooler.dense",
    },
    head_dropout_key="cls_dropout",
    optional=("embedding_size", "conv_act"),
    without_aliases=_without_aliases,
    renamed={
        "lm_predictions.lm_head.bias": "cls.predictions.bias",
        "lm_predictions.lm_head.": "cls.predictions.transform.",
    },
    ignored_weights=tuple(f"deberta.embeddings.{name}" for name in _UNUSED_TABLES),
    fixed={"conv_groups": 1},
    unsupported=_unsupported,
    finetuning_rates=(4e-4, 3e-5),
    in_common_terms=_in_common_terms,
)

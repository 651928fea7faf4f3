"""DeBERTa-v2 and v3 (He et al. 2021): BERT's layers, with attention between contents and distances too."""

from __future__ import annotations

import math
from collections.abc import Callable

from maskwright.models.attention import Rescore, Tokens, by_key
from maskwright.models.dropout import Dropout
from maskwright.models.families import bert
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, Classifier, Config
from maskwright.models.layers import ACTIVATIONS, Dense, Embedding, LayerNorm, Scope, pick, run_layer, tanh
from maskwright.runtime import tf

_LAYER = "deberta.encoder.layer.{}"
_ACTIVATIONS = ACTIVATIONS | {"tanh": tanh}


def _options(config: Config, key: str) -> list[str]:
    """A list, or words between bars."""
    given = config.get(key) or []
    return [word.strip() for word in given.lower().split("|")] if isinstance(given, str) else given


class Distances:
    """The table that all layers share. With buckets, near distances have a row each, and far ones share."""

    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, self.buckets = config["hidden_size"], config["position_buckets"]
        self.farthest = max(config["max_relative_positions"], 0) or config["max_position_embeddings"]
        self.span = self.buckets if self.buckets > 0 else self.farthest
        self.weight = Embedding(scope / "distances", 2 * self.span, hidden, config["initializer_range"]).weight
        self.norm: Callable[[tf.Tensor], tf.Tensor] = lambda x: tf.cast(x, scope.dtype)
        if "layer_norm" in _options(config, "norm_rel_ebd"):
            self.norm = LayerNorm(scope / "distance_norm", hidden, config["layer_norm_eps"])

    def table(self) -> tf.Tensor:
        return self.norm(tf.convert_to_tensor(self.weight))

    def rows(self, distances: tf.Tensor) -> tf.Tensor:
        if self.buckets > 0:
            near, size = self.buckets // 2, tf.abs(distances)
            along = tf.math.log(tf.cast(tf.maximum(size, near), tf.float32) / near) / math.log(
                (self.farthest - 1) / near
            )
            # The margin keeps a device's rounding from moving the farthest distance into the next bucket.
            far = tf.cast(tf.math.ceil(along * (near - 1) - 2e-5), tf.int32) + near
            distances = tf.where(size <= near, distances, far * tf.sign(distances))
        return tf.clip_by_value(distances + self.span, 0, 2 * self.span - 1)


class Layer(bert.Layer):
    def __init__(self, scope: Scope, config: Config, distances: Distances | None) -> None:
        super().__init__(scope, config)
        hidden, self.distances = config["hidden_size"], distances
        self.terms = [term for term in ("c2p", "p2c") if term in _options(config, "pos_att_type")]
        own = self.terms if distances and not config["share_att_key"] else ()
        self.own = {
            term: self.projection(scope, {"c2p": "keys", "p2c": "queries"}[term], hidden, hidden) for term in own
        }

    def rescore(self, tokens: Tokens, dropout: Dropout) -> Rescore:
        heads, hidden = self.config["num_attention_heads"], self.config["hidden_size"]
        projected = {}
        if self.distances:
            table = self.distances.table()
            table = dropout(table, self.config["hidden_dropout_prob"], None, tf.range(table.shape[0]))
            # Content to position takes the distances' keys, and position to content their queries.
            for term in self.terms:
                rows = tf.gather(table, self.distances.rows(tokens.distances if term == "c2p" else -tokens.distances))
                rows = self.own[term](rows) if self.own else self.qkv.part(rows, int(term == "c2p"), 3)  # type: ignore[attr-defined]
                projected[term] = tf.reshape(rows, [-1, heads, hidden // heads])

        def rescore(scores: tf.Tensor, query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
            if "c2p" in projected:
                scores += by_key(tf.einsum("bntid,rnd->bntir", query, projected["c2p"]))
            if "p2c" in projected:
                queries = projected["p2c"] * (hidden // heads) ** -0.5
                scores += tf.linalg.matrix_transpose(by_key(tf.einsum("bntjd,rnd->bntjr", key, queries)))
            return scores * (1 + len(self.terms)) ** -0.5

        return rescore


class Convolution:
    """Beside the first layer of the largest v2 models. It reaches no further than a token's own segment."""

    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, self.config = config["hidden_size"], config
        shape = (hidden, hidden, config["conv_kernel_size"])
        self.weight = (scope / "convolution").normal("weight", shape, config["initializer_range"])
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
        return self.norm(x + _ACTIVATIONS[self.config["conv_act"]](update))


class Encoder:
    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, deviation, self.rate = config["hidden_size"], config["initializer_range"], config["hidden_dropout_prob"]
        width, types = config.get("embedding_size") or hidden, config["type_vocab_size"]
        positions = config["max_position_embeddings"] * config["position_biased_input"]
        self.words = Embedding(scope / "words", config["vocab_size"], width, deviation)
        self.positions = Embedding(scope / "positions", positions, width, deviation) if positions else None
        self.types = Embedding(scope / "types", types, width, deviation) if types else None
        self.widen = Dense(scope / "widen", width, hidden, deviation, bias=False) if width != hidden else tf.identity
        self.norm = LayerNorm(scope / "embedding_norm", hidden, config["layer_norm_eps"])
        distances = Distances(scope, config) if config["relative_attention"] else None
        self.layers = [
            Layer(scope / "layers" / index, config, distances) for index in range(config["num_hidden_layers"])
        ]
        self.convolution = Convolution(scope, config) if config["conv_kernel_size"] else None

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        x = self.words(tokens.ids)
        if self.positions:
            x += self.positions(tokens.positions)
        if self.types:
            x += self.types(tf.zeros([1], tf.int32) if tokens.type_ids is None else tokens.type_ids)
        x, visible = dropout(self.norm(self.widen(x)), self.rate, tokens), tokens.whole()
        for layer in self.layers:
            kept, convolves = at if layer is self.layers[-1] else None, layer is self.layers[0] and self.convolution
            y = run_layer(layer, x, dropout, tokens=tokens, visible=visible, at=None if convolves else kept)
            x = pick(convolves(x, y, tokens, dropout), kept) if convolves else y
        return x


def _classifier(scope: Scope, config: Config) -> Classifier:
    encoder, hidden, deviation = Encoder(scope, config), config["hidden_size"], config["initializer_range"]
    dense, activation = Dense(scope / "pooler", hidden, hidden, deviation), ACTIVATIONS[config["pooler_hidden_act"]]
    return Classifier(
        encoder,
        lambda x: activation(dense(x)),
        (config["pooler_dropout"], config["hidden_dropout_prob" if config["cls_dropout"] is None else "cls_dropout"]),
        Dense(scope / "classifier", hidden, len(config["id2label"]), deviation),
    )


def _unsupported(config: Config) -> str | None:
    hidden, size = config["hidden_size"], config["conv_kernel_size"]
    implied = {"pooler_hidden_size": hidden, "attention_head_size": hidden // config["num_attention_heads"]}
    odd = [key for key, value in implied.items() if config.get(key, value) != value]
    odd += ["conv_act"] * (config["conv_act"] not in list(_ACTIVATIONS)) + ["conv_kernel_size"] * (
        size > 0 and size % 2 == 0
    )
    return f"{odd[0]} is {config[odd[0]]!r}" if odd else None


def _respelled(config: Config) -> Config:
    """Transformers has two masked-LM heads that compute the same. The one that is not `legacy` is always tied."""
    return config if config.get("legacy", True) else config | {"legacy": True, "tie_word_embeddings": True}


DEBERTA_V2 = Family(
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
    encoder=Encoder,
    heads=bert.heads(Encoder, None, tanh, drop_first=False) | {CLASSIFIER: _classifier},
    names={
        **bert.BERT.names,
        **bert.encoder_names("deberta"),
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
    decoder=bert.BERT.decoder,
    dropout_keys=bert.DROPOUT_KEYS,
    head_dropout_key="cls_dropout",
    optional=("embedding_size", "conv_act"),
    respelled=_respelled,
    renamed={
        "lm_predictions.lm_head.bias": "cls.predictions.bias",
        "lm_predictions.lm_head.": "cls.predictions.transform.",
    },
    idle=tuple(
        f"deberta.embeddings.{name}"
        for name in ("position_embeddings.weight", "position_embeddings._weight", "word_embeddings._weight")
    ),
    fixed={"conv_groups": 1},
    unsupported=_unsupported,
    finetuning_rates=(4e-4, 2e-5),
    in_common_terms=lambda config: {"conv_act": "tanh"} | config,
)

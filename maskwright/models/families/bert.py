"""BERT (Devlin et al. 2019): learned positions, and a norm after each residual sum."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from maskwright.models.attention import Rescore, Tokens, Visible, attend
from maskwright.models.dropout import Dropout
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, MASKED_LM, Classifier, Config, Head, MaskedLM, Transform
from maskwright.models.layers import (
    ACTIVATIONS,
    Dense,
    Embedding,
    Function,
    LayerNorm,
    Scope,
    activate,
    add,
    pick,
    run_layer,
    tanh,
)
from maskwright.runtime import tf

DEFAULTS: Config = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "classifier_dropout": None,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "initializer_range": 0.02,
    "layer_norm_eps": 1e-12,
}
DROPOUT_KEYS = ("hidden_dropout_prob", "attention_probs_dropout_prob")
FIXED: Config = {"position_embedding_type": "absolute", "is_decoder": False}


class Layer:
    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, inner = config["hidden_size"], config["intermediate_size"]
        self.config = config
        self.qkv = self.projection(scope, "qkv", hidden, 3 * hidden)
        self.attention_output = self.projection(scope, "attention_output", hidden, hidden)
        self.attention_norm = LayerNorm(scope / "attention_norm", hidden, config["layer_norm_eps"])
        self.expand = self.projection(scope, "expand", hidden, inner)
        self.activation = ACTIVATIONS[config["hidden_act"]]
        self.contract = self.projection(scope, "contract", inner, hidden)
        self.output_norm = LayerNorm(scope / "output_norm", hidden, config["layer_norm_eps"])

    def projection(self, scope: Scope, name: str, inputs: int, outputs: int) -> Function:
        return Dense(scope / name, inputs, outputs, self.config["initializer_range"])

    def rescore(self, tokens: Tokens, dropout: Dropout) -> Rescore | None:
        """For the relatives of BERT that have relative positions."""
        return None

    def __call__(
        self, x: tf.Tensor, tokens: Tokens, visible: Visible, dropout: Dropout, at: tf.Tensor | None
    ) -> tf.Tensor:
        drop_weights = dropout.draw(self.config["attention_probs_dropout_prob"], tokens)
        heads, rescore = self.config["num_attention_heads"], self.rescore(tokens, dropout)
        context = attend(self.qkv(x), tokens, heads, visible, drop_weights, rescore=rescore)
        rate: float = self.config["hidden_dropout_prob"]
        update = self.attention_output(pick(context, at))
        x = self.attention_norm(
            add(pick(x, at), update, dropout.draw(self.config.get("attention_output_dropout", rate), tokens, at))
        )
        update = self.contract(activate(self.expand(x), self.activation))
        return self.output_norm(add(x, update, dropout.draw(rate, tokens, at)))


class Encoder:
    def __init__(self, scope: Scope, config: Config, width: int | None = None, position_offset: int = 0) -> None:
        """`width` is that of the embeddings, where it differs from the layers'."""
        hidden, deviation = config["hidden_size"], config["initializer_range"]
        width = width or hidden
        self.rate = config["hidden_dropout_prob"]
        self.words = Embedding(scope / "words", config["vocab_size"], width, deviation)
        self.positions = Embedding(scope / "positions", config["max_position_embeddings"], width, deviation)
        self.position_offset = position_offset
        types = config["type_vocab_size"]
        self.types = Embedding(scope / "types", types, width, deviation) if types else None
        self.norm = LayerNorm(scope / "embedding_norm", width, config["layer_norm_eps"])
        self.widen: Function = tf.identity if width == hidden else Dense(scope / "widen", width, hidden, deviation)
        self.layers = [self.layer(scope / "layers" / index, config) for index in range(config["num_hidden_layers"])]

    def layer(self, scope: Scope, config: Config) -> Layer:
        return Layer(scope, config)

    def visible(self, tokens: Tokens) -> Visible:
        return tokens.visible()

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        x = self.words(tokens.ids) + self.positions(tokens.positions + self.position_offset)
        if self.types:
            x += self.types(tf.zeros([1], tf.int32) if tokens.type_ids is None else tokens.type_ids)
        x = self.widen(dropout(self.norm(x), self.rate, tokens))
        visible = self.visible(tokens)
        for layer in self.layers:
            x = run_layer(
                layer, x, dropout, tokens=tokens, visible=visible, at=at if layer is self.layers[-1] else None
            )
        return x


def heads(
    encoder: Callable[[Scope, Config], Any], lm_activation: Function | None, pooling: Function, drop_first: bool
) -> dict[Head, Callable[[Scope, Config], Any]]:
    """BERT's heads, as its relatives vary them. Without an `lm_activation`, the config's is used."""

    def masked_lm(scope: Scope, config: Config) -> MaskedLM:
        width = (body := encoder(scope, config)).words.weight.shape[1]
        dense = Dense(scope / "transform", config["hidden_size"], width, config["initializer_range"])
        norm = LayerNorm(scope / "transform_norm", width, config["layer_norm_eps"])
        return MaskedLM(scope, config, body, Transform(dense, lm_activation or ACTIVATIONS[config["hidden_act"]], norm))

    def classifier(scope: Scope, config: Config) -> Classifier:
        body, hidden, deviation = encoder(scope, config), config["hidden_size"], config["initializer_range"]
        rate = config["hidden_dropout_prob"] if config["classifier_dropout"] is None else config["classifier_dropout"]
        dense = Dense(scope / "pooler", hidden, hidden, deviation)
        output = Dense(scope / "classifier", hidden, len(config["id2label"]), deviation)
        return Classifier(body, lambda x: pooling(dense(x)), (rate * drop_first, rate), output)

    return {MASKED_LM: masked_lm, CLASSIFIER: classifier}


def encoder_names(prefix: str) -> dict[str, str | tuple[str, ...]]:
    layer = prefix + ".encoder.layer.{}"
    return {
        "words": f"{prefix}.embeddings.word_embeddings",
        "positions": f"{prefix}.embeddings.position_embeddings",
        "types": f"{prefix}.embeddings.token_type_embeddings",
        "embedding_norm": f"{prefix}.embeddings.LayerNorm",
        "layers.{}.qkv": tuple(f"{layer}.attention.self.{part}" for part in ("query", "key", "value")),
        "layers.{}.attention_output": f"{layer}.attention.output.dense",
        "layers.{}.attention_norm": f"{layer}.attention.output.LayerNorm",
        "layers.{}.expand": f"{layer}.intermediate.dense",
        "layers.{}.contract": f"{layer}.output.dense",
        "layers.{}.output_norm": f"{layer}.output.LayerNorm",
    }


BERT = Family(
    name="Bert",
    prefix="bert",
    defaults=DEFAULTS,
    encoder=Encoder,
    heads=heads(Encoder, None, tanh, drop_first=False),
    names={
        **encoder_names("bert"),
        "transform": "cls.predictions.transform.dense",
        "transform_norm": "cls.predictions.transform.LayerNorm",
        "output": "cls.predictions",
        "pooler": "bert.pooler.dense",
        "classifier": "classifier",
    },
    decoder="cls.predictions.decoder",
    dropout_keys=DROPOUT_KEYS,
    fixed=FIXED,
    carried=("bert.pooler.dense.weight", "bert.pooler.dense.bias"),
)

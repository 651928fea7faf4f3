"""BERT (Devlin et al. 2019): learned positions, and a norm after each residual sum.

Most families are BERT with a few options changed. They share this encoder and these heads, through `with_options`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from maskwright.models import layers
from maskwright.models.attention import Rescore, Rotary, Tokens, Visible, attend
from maskwright.models.dropout import Dropout
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, MASKED_LM, Classifier, Config, MaskedLM, output_layer
from maskwright.models.layers import ACTIVATIONS, Dense, Embedding, Function, LayerNorm, Scope, activate, add, pick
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


def with_options(config: Config, **differences: Any) -> Config:
    """Add the options in which BERT's relatives differ, with BERT's own value for each that is not given."""
    given = config | differences
    head_rate = given["hidden_dropout_prob"] if given.get("classifier_dropout") is None else given["classifier_dropout"]
    usual = {
        "embedding_width": given["hidden_size"],
        "widens_before_norm": False,  # if the embeddings are narrower than the layers
        "has_positions": True,
        "position_offset": 0,
        "attention_output_dropout": given["hidden_dropout_prob"],
        "activation_dropout": 0.0,
        "lm_activation": given["hidden_act"],
        "summary": "cls",
        "pooler_activation": "tanh",
        "pooler_dropout": head_rate if differences.get("drops_before_pooler") else 0.0,
        "head_dropout": head_rate,
    }
    return config | usual | differences


class Layer:
    is_relative = False  # whether it has a `rescore`, which needs a whole row's scores at once

    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, inner, self.config = config["hidden_size"], config["intermediate_size"], config
        self.qkv = self.projection(scope, "qkv", hidden, 3 * hidden)
        self.attention_output = self.projection(scope, "attention_output", hidden, hidden)
        self.attention_norm = LayerNorm(scope / "attention_norm", hidden, config["layer_norm_eps"])
        self.expand = self.projection(scope, "expand", hidden, inner)
        self.contract = self.projection(scope, "contract", inner, hidden)
        self.output_norm = LayerNorm(scope / "output_norm", hidden, config["layer_norm_eps"])

    def projection(self, scope: Scope, name: str, inputs: int, outputs: int) -> Function:
        return Dense(scope / name, inputs, outputs)

    def expanded(self, x: tf.Tensor) -> tf.Tensor:
        return activate(self.expand(x), ACTIVATIONS[self.config["hidden_act"]])

    def rotary(self, tokens: Tokens) -> Rotary | None:
        return None

    def rescore(self, tokens: Tokens, dropout: Dropout, **shared: tf.Tensor) -> Rescore | None:
        """Return what adds relative positions to the attention scores, in the families that have them."""
        return None

    def __call__(
        self, x: tf.Tensor, dropout: Dropout, at: tf.Tensor | None, tokens: Tokens, visible: Visible, **shared: Any
    ) -> tf.Tensor:
        config, rescore = self.config, self.rescore(tokens, dropout, **shared)
        drop = dropout.draw(config["attention_probs_dropout_prob"], tokens)
        context = attend(
            self.qkv(x), tokens, config["num_attention_heads"], visible, drop, self.rotary(tokens), rescore
        )
        update = self.attention_output(pick(context, at))
        x = self.attention_norm(add(pick(x, at), update, dropout.draw(config["attention_output_dropout"], tokens, at)))
        update = self.contract(dropout(self.expanded(x), config["activation_dropout"], tokens, at))
        return self.output_norm(add(x, update, dropout.draw(config["hidden_dropout_prob"], tokens, at)))


class Encoder:
    def __init__(self, scope: Scope, config: Config, layer: Callable[[Scope, Config], Layer] = Layer) -> None:
        hidden, width, self.config = config["hidden_size"], config["embedding_width"], config
        positions, types = config["max_position_embeddings"], config["type_vocab_size"]
        self.words = Embedding(scope / "words", config["vocab_size"], width)
        self.positions = Embedding(scope / "positions", positions, width) if config["has_positions"] else None
        self.types = Embedding(scope / "types", types, width) if types else None
        early = self.widens_early = config["widens_before_norm"]
        self.norm = LayerNorm(scope / "embedding_norm", hidden if early else width, config["layer_norm_eps"])
        self.widen = tf.identity if width == hidden else Dense(scope / "widen", width, hidden, bias=not early)
        self.layers = [layer(scope / "layers" / index, config) for index in range(config["num_hidden_layers"])]

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        x = self.words(tokens.ids)
        if self.positions:
            x += self.positions(tokens.positions + self.config["position_offset"])
        if self.types:
            x += self.types(tf.zeros([1], tf.int32) if tokens.type_ids is None else tokens.type_ids)
        x = dropout(self.norm(self.widen(x) if self.widens_early else x), self.config["hidden_dropout_prob"], tokens)
        x = x if self.widens_early else self.widen(x)
        visible = tokens.visible(whole=self.layers[0].is_relative)
        return layers.run_layers(self.layers, x, dropout, at, tokens=tokens, visible=visible)


def _masked_lm(scope: Scope, config: Config, encoder: Any) -> MaskedLM:
    dense = Dense(scope / "transform", config["hidden_size"], config["embedding_width"])
    norm = LayerNorm(scope / "transform_norm", config["embedding_width"], config["layer_norm_eps"])
    return MaskedLM(scope, config, encoder, lambda x: norm(activate(dense(x), ACTIVATIONS[config["lm_activation"]])))


def classifier(scope: Scope, config: Config, encoder: Any) -> Classifier:
    dense = Dense(scope / "pooler", config["hidden_size"], config["hidden_size"])
    activation, rates = ACTIVATIONS[config["pooler_activation"]], (config["pooler_dropout"], config["head_dropout"])
    return Classifier(encoder, lambda x: activation(dense(x)), rates, output_layer(scope, config), config["summary"])


def names(prefix: str) -> dict[str, str | tuple[str, ...]]:
    """Return BERT's table of names, for an encoder whose weights have this prefix."""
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
        "transform": "cls.predictions.transform.dense",
        "transform_norm": "cls.predictions.transform.LayerNorm",
        "output": "cls.predictions",
        "decoder": "cls.predictions.decoder",
        "pooler": f"{prefix}.pooler.dense",
        "classifier": "classifier",
    }


BERT = Family(
    name="Bert",
    prefix="bert",
    defaults=DEFAULTS,
    encoder=Encoder,
    heads={MASKED_LM: _masked_lm, CLASSIFIER: classifier},
    names=names("bert"),
    dropout_keys=("hidden_dropout_prob", "attention_probs_dropout_prob"),
    in_common_terms=with_options,
    fixed={"position_embedding_type": "absolute", "is_decoder": False},
)

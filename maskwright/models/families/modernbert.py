"""ModernBERT (Warner et al. 2024): a norm before each block, rotary positions, GeGLU and local windows."""

from __future__ import annotations

import math
from typing import Any

from maskwright.errors import UserError
from maskwright.models import layers
from maskwright.models.attention import Tokens, attend, sinusoids
from maskwright.models.dropout import Dropout, Mask
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, MASKED_LM, SPANS, Classifier, Config, MaskedLM
from maskwright.models.layers import (
    ACTIVATIONS,
    Dense,
    Embedding,
    Function,
    LayerNorm,
    Scope,
    activate,
    add,
    gated,
    pick,
)
from maskwright.runtime import tf

GLOBAL, LOCAL = "full_attention", "sliding_attention"  # the two kinds of layer


class Layer:
    def __init__(self, scope: Scope, config: Config, kind: str, first: bool) -> None:
        hidden, inner, outward = config["hidden_size"], config["intermediate_size"], _outward_deviation(config)
        self.config, self.kind = config, kind
        # The first layer's input has just been normalized.
        self.attention_norm = None if first else _norm(scope / "attention_norm", config)
        self.qkv = Dense(scope / "qkv", hidden, 3 * hidden, config["attention_bias"])
        self.attention_output = Dense(scope / "attention_output", hidden, hidden, config["attention_bias"], outward)
        self.mlp_norm = _norm(scope / "mlp_norm", config)
        self.expand = Dense(scope / "expand", hidden, 2 * inner, config["mlp_bias"])
        self.activation = ACTIVATIONS[config["hidden_activation"]]
        self.contract = Dense(scope / "contract", inner, hidden, config["mlp_bias"], outward)

    def __call__(
        self, x: tf.Tensor, dropout: Dropout, at: tf.Tensor | None, tokens: Tokens, by_kind: dict[str, Any]
    ) -> tf.Tensor:
        rate, (visible, rotary) = self.config["attention_dropout"], by_kind[self.kind]
        project, normalized = self.qkv.after(self.attention_norm, x)
        qkv = project(normalized)
        context = attend(qkv, tokens, self.config["num_attention_heads"], visible, dropout.draw(rate, tokens), rotary)
        update = self.attention_output(pick(context, at))
        x = add(tf.cast(pick(x, at), tf.float32), update, dropout.draw(rate, tokens, at))
        expand, normalized = self.expand.after(self.mlp_norm, x)
        value, gate = (half(normalized) for half in expand.split(2))
        inner = gated(value, gate, self.activation, dropout.draw(self.config["mlp_dropout"], tokens, at))
        return add(x, self.contract(inner), Mask())


class Encoder:
    """Its residual stream is never normalized and grows large, so it stays in float32 at any precision."""

    def __init__(self, scope: Scope, config: Config) -> None:
        every, depth, self.config = config["global_attn_every_n_layers"], config["num_hidden_layers"], config
        kinds = config.get("layer_types") or [LOCAL if index % every else GLOBAL for index in range(depth)]
        if len(kinds) != depth or not set(kinds) <= {GLOBAL, LOCAL}:
            raise UserError(f"layer_types must have {GLOBAL} or {LOCAL} for each of {depth} layers. Fix the config.")
        self.thetas = {kind: _theta(config, kind) for kind in (GLOBAL, LOCAL)}
        self.words = Embedding(scope / "words", config["vocab_size"], config["hidden_size"])
        self.norm = _norm(scope / "embedding_norm", config)
        self.layers = [Layer(scope / "layers" / at, config, kind, first=at == 0) for at, kind in enumerate(kinds)]
        self.final_norm = _norm(scope / "final_norm", config)

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        head_width = self.config["hidden_size"] // self.config["num_attention_heads"]
        visible = {GLOBAL: tokens.visible(), LOCAL: tokens.visible(self.config["local_attention"] // 2)}
        by_kind = {kind: (visible[kind], sinusoids(tokens.columns, head_width, self.thetas[kind])) for kind in visible}
        x = dropout(self.norm(self.words(tokens.ids)), self.config["embedding_dropout"], tokens)
        return self.final_norm(layers.run_layers(self.layers, x, dropout, at, tokens=tokens, by_kind=by_kind))


def _norm(scope: Scope, config: Config) -> LayerNorm:
    return LayerNorm(scope, config["hidden_size"], config["norm_eps"], config["norm_bias"])


def _outward_deviation(config: Config) -> float:
    """Return the deviation of the first weights of a projection that writes to the residual stream."""
    return config["initializer_range"] / math.sqrt(2 * config["num_hidden_layers"])


def _theta(config: Config, kind: str) -> float:
    """Return the base of a layer's rotary frequencies, from where Transformers 5 keeps it, or else Transformers 4."""
    rope = (config.get("rope_parameters") or {}).get(kind) or {}
    if rope.get("rope_type", "default") != "default":
        raise UserError(f"The model's config asks for {rope['rope_type']} rotary scaling. Only 'default' is supported.")
    return rope.get("rope_theta") or config["global_rope_theta" if kind == GLOBAL else "local_rope_theta"]


def _without_aliases(config: Config) -> Config:
    """Replace `sliding_window` by the `local_attention` that it overrides, which is twice as large."""
    half, rest = config.get("sliding_window"), {key: value for key, value in config.items() if key != "sliding_window"}
    is_ours = any(key.startswith("maskwright") for key in config)  # then it was trained with `local_attention`
    return rest if half is None or is_ours else rest | {"local_attention": 2 * half}


def _transform(scope: Scope, config: Config) -> Function:
    hidden, activation = config["hidden_size"], ACTIVATIONS[config["classifier_activation"]]
    dense = Dense(scope / "transform", hidden, hidden, config["classifier_bias"], _outward_deviation(config))
    norm = _norm(scope / "transform_norm", config)
    return lambda x: norm(activate(dense(x), activation))


def _masked_lm(scope: Scope, config: Config, encoder: Any) -> MaskedLM:
    return MaskedLM(scope, config, encoder, _transform(scope, config), config["decoder_bias"])


def _classifier(scope: Scope, config: Config, encoder: Any) -> Classifier:
    hidden, transform = config["hidden_size"], _transform(scope, config)
    output = Dense(scope / "classifier", hidden, len(config["id2label"]), deviation=hidden**-0.5)
    return Classifier(encoder, transform, (0.0, config["classifier_dropout"]), output, config["classifier_pooling"])


MODERNBERT = Family(
    name="ModernBert",
    prefix="model",
    defaults={
        "vocab_size": 50368,
        "hidden_size": 768,
        "intermediate_size": 1152,
        "num_hidden_layers": 22,
        "num_attention_heads": 12,
        "hidden_activation": "gelu",
        "max_position_embeddings": 8192,
        "initializer_range": 0.02,
        "norm_eps": 1e-5,
        "norm_bias": False,
        "attention_bias": False,
        "mlp_bias": False,
        "decoder_bias": True,
        "classifier_bias": False,
        "attention_dropout": 0.0,
        "embedding_dropout": 0.0,
        "mlp_dropout": 0.0,
        "classifier_dropout": 0.0,
        "global_attn_every_n_layers": 3,
        "local_attention": 128,
        "global_rope_theta": 160000.0,
        "local_rope_theta": 10000.0,
        "classifier_pooling": "cls",
        "classifier_activation": "gelu",
    },
    encoder=Encoder,
    heads={MASKED_LM: _masked_lm, CLASSIFIER: _classifier},
    names={
        "words": "model.embeddings.tok_embeddings",
        "embedding_norm": "model.embeddings.norm",
        "layers.{}.attention_norm": "model.layers.{}.attn_norm",
        "layers.{}.qkv": "model.layers.{}.attn.Wqkv",
        "layers.{}.attention_output": "model.layers.{}.attn.Wo",
        "layers.{}.mlp_norm": "model.layers.{}.mlp_norm",
        "layers.{}.expand": "model.layers.{}.mlp.Wi",
        "layers.{}.contract": "model.layers.{}.mlp.Wo",
        "final_norm": "model.final_norm",
        "transform": "head.dense",
        "transform_norm": "head.norm",
        "output": "decoder",
        "decoder": "decoder",
        "classifier": "classifier",
    },
    dropout_keys=("attention_dropout", "embedding_dropout", "mlp_dropout"),
    in_common_terms=lambda config: config | {"type_vocab_size": 0, "position_offset": 0, "is_gated": True},
    token_transform=_transform,
    output_names={SPANS: "classifier"},
    optional=("layer_types", "rope_parameters"),
    without_aliases=_without_aliases,
    fixed={"rope_scaling": None},
    pretraining_rate=5e-4,
    finetuning_rates=(2e-3, 1.5e-4),
)

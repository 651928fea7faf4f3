"""ModernBERT (Warner et al. 2024): a norm before each block, rotary positions, GeGLU and local windows."""

from __future__ import annotations

import math

from maskwright.errors import UserError
from maskwright.models.attention import Rotary, Tokens, Visible, attend
from maskwright.models.dropout import Dropout, Mask
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, MASKED_LM, SPANS, Classifier, Config, MaskedLM, Transform
from maskwright.models.kernels import cast, kernel
from maskwright.models.layers import ACTIVATIONS, Dense, Embedding, Function, LayerNorm, Scope, add, pick, run_layer
from maskwright.runtime import tf

GLOBAL, LOCAL = "full_attention", "sliding_attention"


class Layer:
    def __init__(self, scope: Scope, config: Config, first: bool) -> None:
        hidden, inner = config["hidden_size"], config["intermediate_size"]
        inward, outward = config["initializer_range"], _outward_deviation(config)
        self.config = config
        # The first layer's input has just been normalized.
        self.attention_norm: Function = tf.identity if first else _norm(scope / "attention_norm", config)
        self.qkv = Dense(scope / "qkv", hidden, 3 * hidden, inward, config["attention_bias"])
        self.attention_output = Dense(scope / "attention_output", hidden, hidden, outward, config["attention_bias"])
        self.mlp_norm = _norm(scope / "mlp_norm", config)
        self.expand = Dense(scope / "expand", hidden, 2 * inner, inward, config["mlp_bias"])
        self.activation = ACTIVATIONS[config["hidden_activation"]]
        self.contract = Dense(scope / "contract", inner, hidden, outward, config["mlp_bias"])

    def __call__(
        self, x: tf.Tensor, tokens: Tokens, visible: Visible, rotary: Rotary, dropout: Dropout, at: tf.Tensor | None
    ) -> tf.Tensor:
        rate = self.config["attention_dropout"]
        qkv = self.qkv(self.attention_norm(x))
        context = attend(qkv, tokens, self.config["num_attention_heads"], visible, dropout.draw(rate, tokens), rotary)
        update = self.attention_output(pick(context, at))
        x = add(tf.cast(pick(x, at), tf.float32), update, dropout.draw(rate, tokens, at))
        value, gate = self.expand.halves(self.mlp_norm(x))
        inner = _gate(value, gate, self.activation, dropout.draw(self.config["mlp_dropout"], tokens, at))
        return add(x, self.contract(inner), Mask())


@kernel()
def _gate(value: tf.Tensor, gate: tf.Tensor, activation: Function, drop: Mask) -> tf.Tensor:
    return cast(drop(activation(cast(value, tf.float32)) * cast(gate, tf.float32)), value.dtype)


class Encoder:
    """The residual stream is never normalized and grows large, so it stays in float32."""

    def __init__(self, scope: Scope, config: Config) -> None:
        self.config = config
        every, depth = config["global_attn_every_n_layers"], config["num_hidden_layers"]
        self.kinds = config.get("layer_types") or [LOCAL if index % every else GLOBAL for index in range(depth)]
        if len(self.kinds) != depth or not set(self.kinds) <= {GLOBAL, LOCAL}:
            raise UserError(
                f"layer_types must have {GLOBAL} or {LOCAL} for each of the {depth} layers. Fix the config."
            )
        self.thetas = {kind: _theta(config, kind) for kind in (GLOBAL, LOCAL)}
        self.words = Embedding(
            scope / "words", config["vocab_size"], config["hidden_size"], config["initializer_range"]
        )
        self.norm = _norm(scope / "embedding_norm", config)
        self.layers = [Layer(scope / "layers" / index, config, first=index == 0) for index in range(depth)]
        self.final_norm = _norm(scope / "final_norm", config)

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        head_width = self.config["hidden_size"] // self.config["num_attention_heads"]
        visible = {GLOBAL: tokens.visible(), LOCAL: tokens.visible(self.config["local_attention"] // 2)}
        rotary = {kind: Rotary.of(tokens, head_width, theta) for kind, theta in self.thetas.items()}
        x = dropout(self.norm(self.words(tokens.ids)), self.config["embedding_dropout"], tokens)
        for layer, kind in zip(self.layers, self.kinds, strict=True):
            kept = at if layer is self.layers[-1] else None
            x = run_layer(layer, x, dropout, tokens=tokens, visible=visible[kind], rotary=rotary[kind], at=kept)
        return self.final_norm(x)


def _norm(scope: Scope, config: Config) -> LayerNorm:
    return LayerNorm(scope, config["hidden_size"], config["norm_eps"], config["norm_bias"])


def _outward_deviation(config: Config) -> float:
    return config["initializer_range"] / math.sqrt(2 * config["num_hidden_layers"])


def _theta(config: Config, kind: str) -> float:
    """Transformers 5 nests what Transformers 4 had as two keys."""
    rope = (config.get("rope_parameters") or {}).get(kind) or {}
    if rope.get("rope_type", "default") != "default":
        raise UserError(f"The model's config asks for {rope['rope_type']} rotary scaling. Only 'default' is supported.")
    return rope.get("rope_theta") or config["global_rope_theta" if kind == GLOBAL else "local_rope_theta"]


def _respelled(config: Config) -> Config:
    """`sliding_window` is half of `local_attention`, and overrides it."""
    half, rest = config.get("sliding_window"), {key: value for key, value in config.items() if key != "sliding_window"}
    return rest if half is None else rest | {"local_attention": 2 * half}


def _transform(scope: Scope, config: Config) -> Transform:
    hidden = config["hidden_size"]
    dense = Dense(scope / "transform", hidden, hidden, _outward_deviation(config), config["classifier_bias"])
    return Transform(dense, ACTIVATIONS[config["classifier_activation"]], _norm(scope / "transform_norm", config))


def _masked_lm(scope: Scope, config: Config) -> MaskedLM:
    encoder, transform = Encoder(scope, config), _transform(scope, config)
    return MaskedLM(scope, config, encoder, transform, config["decoder_bias"])


def _classifier(scope: Scope, config: Config) -> Classifier:
    hidden, rates = config["hidden_size"], (0.0, config["classifier_dropout"])
    transform, summary = _transform(scope, config), "mean" if config["classifier_pooling"] == "mean" else "cls"
    encoder, output = Encoder(scope, config), Dense(scope / "classifier", hidden, len(config["id2label"]), hidden**-0.5)
    return Classifier(encoder, transform, rates, output, summary)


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
        "classifier": "classifier",
    },
    decoder="decoder",
    dropout_keys=("attention_dropout", "embedding_dropout", "mlp_dropout"),
    token_transform=_transform,
    output_names={SPANS: "classifier"},
    optional=("layer_types", "rope_parameters"),
    respelled=_respelled,
    fixed={"rope_scaling": None},
    pretraining_rate=5e-4,
    finetuning_rates=(2e-3, 8e-5),
)

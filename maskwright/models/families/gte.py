"""GTE (Zhang et al. 2024): BERT with rotary positions and a gated feed-forward. Its weights' names are as published."""

from __future__ import annotations

import dataclasses

from maskwright.models.attention import Rotary, Tokens, sinusoids
from maskwright.models.dropout import Mask
from maskwright.models.families import bert
from maskwright.models.heads import SPANS, Config
from maskwright.models.layers import ACTIVATIONS, Dense, Scope, gated
from maskwright.runtime import tf

_LAYER = "gte.encoder.layer.{}"


class Layer(bert.Layer):
    expand: Dense

    def projection(self, scope: Scope, name: str, inputs: int, outputs: int) -> Dense:
        return Dense(scope / name, inputs, outputs * (1 + (name == "expand")), bias=name in self.config["biased"])

    def rotary(self, tokens: Tokens) -> Rotary:
        width = self.config["hidden_size"] // self.config["num_attention_heads"]
        return sinusoids(tokens.columns, width, self.config["theta"])

    def expanded(self, x: tf.Tensor) -> tf.Tensor:
        up, gate = (half(x) for half in self.expand.split(2))
        return gated(gate, up, ACTIVATIONS[self.config["hidden_act"]], Mask())


def with_options(config: Config, usual_theta: float, **more: object) -> Config:
    theta = (config.get("rope_parameters") or {}).get("rope_theta") or config.get("rope_theta") or usual_theta
    return bert.with_options(config, has_positions=False, is_gated=True, theta=theta, **more)


def _unsupported(config: Config) -> list[str]:
    ropes = {key: config.get(key) or {} for key in ("rope_parameters", "rope_scaling")}
    scaled = [key for key, rope in ropes.items() if rope.get("rope_type", rope.get("type", "default")) != "default"]
    width = config["hidden_size"] // config["num_attention_heads"]
    return scaled + ["head_dim"] * (config.get("head_dim") not in (None, width))


GTE = dataclasses.replace(
    bert.BERT,
    name="Gte",
    prefix="gte",
    defaults={key: value for key, value in bert.DEFAULTS.items() if key != "type_vocab_size"}
    | {"vocab_size": 250048, "attention_probs_dropout_prob": 0.0, "max_position_embeddings": 8192},
    encoder=lambda scope, config: bert.Encoder(scope, config, Layer),
    names={
        **bert.names("gte"),
        "layers.{}.qkv": f"{_LAYER}.attention.qkv_proj",
        "layers.{}.attention_output": f"{_LAYER}.attention.o_proj",
        "layers.{}.attention_norm": f"{_LAYER}.attn_ln",
        "layers.{}.expand": f"{_LAYER}.mlp.up_gate_proj",
        "layers.{}.contract": f"{_LAYER}.mlp.down_proj",
        "layers.{}.output_norm": f"{_LAYER}.mlp_ln",
        "transform": "lm_head.dense",
        "transform_norm": "lm_head.norm",
        **dict.fromkeys(("output", "decoder"), "lm_head.decoder"),
    },
    in_common_terms=lambda own: with_options(
        {"type_vocab_size": 1} | own,
        160_000.0,
        biased=("qkv", "attention_output", "contract"),
        activation_dropout=own["hidden_dropout_prob"],
        lm_activation="gelu",
    ),
    renamed={"gte.new.": "gte.", "new.": "gte."},
    optional=("rope_parameters", "rope_theta", "type_vocab_size"),
    unsupported=_unsupported,
    fixed={"layer_norm_type": "layer_norm", "logn_attention_scale": False, "position_embedding_type": "rope"},
    lacks=(SPANS,),
    began_as_own_code=True,
)

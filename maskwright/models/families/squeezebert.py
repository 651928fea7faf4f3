"""SqueezeBERT (Iandola et al. 2020): BERT, with each projection cut into groups that don't see each other."""

from __future__ import annotations

import dataclasses

from maskwright.errors import UserError
from maskwright.models.families import bert
from maskwright.models.heads import CLASSIFIER, Config
from maskwright.models.layers import Dense, Function, Scope
from maskwright.runtime import tf

_LAYER = "transformer.encoder.layers.{}"
_GROUPS = {  # the config's key for the number of groups in each projection
    **{part: f"{part[0]}_groups" for part in ("query", "key", "value")},
    "attention_output": "post_attention_groups",
    "expand": "intermediate_groups",
    "contract": "output_groups",
}


class Layer(bert.Layer):
    def projection(self, scope: Scope, name: str, inputs: int, outputs: int) -> Function:
        """Return a grouped convolution of width 1, whose weight is `[outputs, inputs / groups, 1]`."""
        if name == "qkv":  # each of the three has its own number of groups
            parts = [self.projection(scope, part, inputs, inputs) for part in ("query", "key", "value")]
            return lambda x: tf.concat([part(x) for part in parts], axis=-1)
        if inputs % (groups := self.config[_GROUPS[name]]) or outputs % groups:
            raise UserError(f"Widths {inputs} and {outputs} cannot be cut into {groups} groups. Fix the config.")
        weight = (scope / name).normal("weight", (outputs, inputs // groups, 1))
        bias = (scope / name).constant("bias", outputs, 0)

        def convolve(x: tf.Tensor) -> tf.Tensor:
            by_group = tf.reshape(tf.cast(weight, x.dtype), [groups, -1, inputs // groups])
            y = tf.einsum("tgi,goi->tgo", tf.reshape(x, [-1, groups, inputs // groups]), by_group)
            return tf.reshape(y, [-1, outputs]) + tf.cast(bias, x.dtype)

        return convolve


def _unused_pooler(scope: Scope, config: Config) -> Function:
    """Make the pooler's weights, which Transformers wants even under a head that has no use for them."""
    Dense(scope / "pooler", config["hidden_size"], config["hidden_size"])
    return tf.identity


SQUEEZEBERT = dataclasses.replace(
    bert.BERT,
    name="SqueezeBert",
    prefix="transformer",
    defaults={**bert.DEFAULTS, "embedding_size": 768, **dict.fromkeys(_GROUPS.values(), 4), "post_attention_groups": 1},
    encoder=lambda scope, config: bert.Encoder(scope, config, Layer),
    heads={CLASSIFIER: bert.classifier},
    names={
        **bert.names("transformer"),
        **{f"layers.{{}}.{part}": f"{_LAYER}.attention.{part}" for part in ("query", "key", "value")},
        "layers.{}.attention_output": f"{_LAYER}.post_attention.conv1d",
        "layers.{}.attention_norm": f"{_LAYER}.post_attention.layernorm",
        "layers.{}.expand": f"{_LAYER}.intermediate.conv1d",
        "layers.{}.contract": f"{_LAYER}.output.conv1d",
        "layers.{}.output_norm": f"{_LAYER}.output.layernorm",
    },
    token_transform=_unused_pooler,
    fixed={"layer_norm_eps": 1e-12},  # Transformers' layers ignore any other
    unsupported=lambda config: ["embedding_size"] * (config["embedding_size"] != config["hidden_size"]),
)

"""SqueezeBERT (Iandola et al. 2020): BERT, with each projection cut into groups that don't see each other."""

from __future__ import annotations

from maskwright.errors import UserError
from maskwright.models.families import bert
from maskwright.models.families.family import Family
from maskwright.models.heads import CLASSIFIER, Config
from maskwright.models.layers import Dense, Function, Scope, tanh
from maskwright.runtime import tf

_LAYER = "transformer.encoder.layers.{}"
_GROUPS = {
    "query": "q_groups",
    "key": "k_groups",
    "value": "v_groups",
    "attention_output": "post_attention_groups",
    "expand": "intermediate_groups",
    "contract": "output_groups",
}


class Grouped:
    """A grouped convolution of width 1. Its weight is `[outputs, inputs / groups, 1]`."""

    def __init__(self, scope: Scope, inputs: int, outputs: int, groups: int, deviation: float) -> None:
        if inputs % groups or outputs % groups:
            raise UserError(f"Widths {inputs} and {outputs} cannot be cut into {groups} groups. Fix the config.")
        self.groups = groups
        self.weight = scope.normal("weight", (outputs, inputs // groups, 1), deviation)
        self.bias = scope.constant("bias", outputs, 0)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        outputs, each, _ = self.weight.shape
        weight = tf.reshape(tf.cast(self.weight, x.dtype), [self.groups, -1, each])
        y = tf.einsum("tgi,goi->tgo", tf.reshape(x, [-1, self.groups, each]), weight)
        return tf.reshape(y, [-1, outputs]) + tf.cast(self.bias, x.dtype)


class Layer(bert.Layer):
    def projection(self, scope: Scope, name: str, inputs: int, outputs: int) -> Function:
        if name == "qkv":  # each of the three has its own number of groups
            parts = [self.projection(scope, part, inputs, inputs) for part in ("query", "key", "value")]
            return lambda x: tf.concat([part(x) for part in parts], axis=-1)
        return Grouped(scope / name, inputs, outputs, self.config[_GROUPS[name]], self.config["initializer_range"])


class Encoder(bert.Encoder):
    def __init__(self, scope: Scope, config: Config) -> None:
        if config["embedding_size"] != config["hidden_size"]:
            raise UserError("A SqueezeBERT's embedding_size must equal its hidden_size. Fix the config.")
        super().__init__(scope, config)

    def layer(self, scope: Scope, config: Config) -> Layer:
        return Layer(scope, config)


def _idle_pooler(scope: Scope, config: Config) -> Function:
    """Transformers wants it even under a head that has no use for it."""
    Dense(scope / "pooler", config["hidden_size"], config["hidden_size"], config["initializer_range"])
    return tf.identity


SQUEEZEBERT = Family(
    name="SqueezeBert",
    prefix="transformer",
    defaults={**bert.DEFAULTS, "embedding_size": 768, **dict.fromkeys(_GROUPS.values(), 4), "post_attention_groups": 1},
    encoder=Encoder,
    heads={CLASSIFIER: bert.heads(Encoder, None, tanh, drop_first=False)[CLASSIFIER]},
    names={
        **{name: theirs for name, theirs in bert.encoder_names("transformer").items() if "layers" not in name},
        **{f"layers.{{}}.{part}": f"{_LAYER}.attention.{part}" for part in ("query", "key", "value")},
        "layers.{}.attention_output": f"{_LAYER}.post_attention.conv1d",
        "layers.{}.attention_norm": f"{_LAYER}.post_attention.layernorm",
        "layers.{}.expand": f"{_LAYER}.intermediate.conv1d",
        "layers.{}.contract": f"{_LAYER}.output.conv1d",
        "layers.{}.output_norm": f"{_LAYER}.output.layernorm",
        "output": "cls.predictions",
        "pooler": "transformer.pooler.dense",
        "classifier": "classifier",
    },
    decoder="cls.predictions.decoder",
    dropout_keys=bert.DROPOUT_KEYS,
    token_transform=_idle_pooler,
    fixed={"layer_norm_eps": 1e-12},  # Transformers' layers ignore any other
    carried=("transformer.pooler.dense.weight", "transformer.pooler.dense.bias"),
)

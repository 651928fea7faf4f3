"""What the rest of the code needs to know about a kind of encoder."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from maskwright.errors import UserError
from maskwright.models.heads import TAGGER, Config, Encoder, Head, TokenClassifier, output_layer
from maskwright.models.layers import ACTIVATIONS, Function, Scope

# These keys describe the files that a config came with, and would be false of ours.
_STALE_KEYS = {"architectures", "auto_map", "dtype", "torch_dtype", "num_labels", "tokenizer_class"}
_STALE_KEYS |= {"transformers_version", "_name_or_path"}


@dataclasses.dataclass(frozen=True)
class Family:
    name: str  # how its classes' names in Transformers begin
    prefix: str  # how its encoder's weights' names in Transformers begin
    defaults: Config  # Transformers' own, for the keys that we read
    encoder: Callable[[Scope, Config], Encoder]
    heads: Mapping[Head, Callable[[Scope, Config, Encoder], Any]]  # each puts that head on an encoder
    # Our name for each layer to Transformers', with {} for its number. Several names are stacked along the outputs.
    names: Mapping[str, str | tuple[str, ...]]
    dropout_keys: tuple[str, ...]  # the config's keys that `--dropout` sets
    # Adds BERT's names for the sizes to a config, its `position_offset`, and any options that the layers read.
    in_common_terms: Callable[[Config], Config]
    head_dropout_key: str = "classifier_dropout"
    # Makes what lies between the encoder and a head that has an output for each token.
    token_transform: Callable[[Scope, Config], Function] = lambda scope, config: ACTIVATIONS["linear"]
    output_names: Mapping[Head, str] = dataclasses.field(default_factory=dict)  # where not `Head.output_name`
    suffixes: Mapping[Head, str] = dataclasses.field(default_factory=dict)  # where not `Head.suffix`
    padding_side: str = "right"  # in Transformers; we always pad on the right
    optional: tuple[str, ...] = ()  # keys that change the arithmetic, but have no default to fill in
    without_aliases: Callable[[Config], Config] = dict  # leaves one key for an option that can be given in two ways
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)  # other names that files have for a weight
    ignored_weights: tuple[str, ...] = ()  # published files have these even where their config has no use for them
    fixed: Config = dataclasses.field(default_factory=dict)  # options that are supported only at this value
    unsupported: Callable[[Config], list[str]] = lambda config: []  # returns other keys whose values cannot be built
    overrides: Config = dataclasses.field(default_factory=dict)  # options that we always save at this value
    lacks: tuple[Head, ...] = ()  # Transformers has no class with these heads, and so could not load the result.
    began_as_own_code: bool = False  # Its published configs still name that code, which the stock class replaces.
    pretraining_rate: float = 1e-4  # at a width of 768
    finetuning_rates: tuple[float, float] = (4e-4, 5e-5)  # the highest, and that for 12 layers of width 768

    def complete(self, given: Config, flag: str) -> Config:
        """Return the config with its defaults filled in, or refuse one that cannot be built."""
        config = self.defaults | {k: v for k, v in self.without_aliases(given).items() if k not in _STALE_KEYS}
        for key, default in self.defaults.items():
            if expected := _unmet_requirement(key, config[key], default):
                raise UserError(f"{flag}: {key} is {config[key]!r} in its config, and must be {expected}.")
        for key, value in self.fixed.items():
            if config.get(key, value) != value:
                raise UserError(f"{flag}: {key} is {config[key]!r} in its config, and only {value!r} is supported.")
        shape = self.in_common_terms(config)
        if shape["hidden_size"] % shape["num_attention_heads"]:
            raise UserError(f"{flag}: hidden_size must be a multiple of num_attention_heads in its config.")
        if keys := self.unsupported(shape):
            problem = f"{keys[0]} is {shape[keys[0]]!r} in its config"
            raise UserError(f"{flag}: {problem}, which is not supported. Choose another model.")
        return config | self.overrides

    def network(self, head: Head, scope: Scope, config: Config) -> Any:
        """Build the encoder with this head on it."""
        if head in self.lacks:
            raise UserError(f"Transformers has no {self.name}{head.suffix}. Choose a model of another family.")
        encoder = self.encoder(scope, config)
        if not head.output_name:
            return self.heads[head](scope, config, encoder)
        if (rate := config.get(self.head_dropout_key)) is None:
            rate = config[self.dropout_keys[0]] if head is TAGGER else 0.0
        transform = self.token_transform(scope, config)
        return TokenClassifier(encoder, transform, rate, output_layer(scope, config, head.outputs))


def _unmet_requirement(key: str, value: Any, default: Any) -> str | None:
    """Say what a config's value should be, going by its key and its default, or return None if it is that."""
    if key.endswith(("_act", "activation")):
        return None if isinstance(value, str) and value in ACTIVATIONS else "one of " + ", ".join(ACTIVATIONS)
    if type(default) is int and default > 0:
        return None if type(value) is int and value > 0 else "a whole number above 0"
    if type(default) is int:  # the option is off by default
        return None if type(value) is int and value >= default else f"a whole number, {default} or more"
    if type(default) is float:
        return None if type(value) in (int, float) and value >= 0 else "a number, 0 or more"
    return None

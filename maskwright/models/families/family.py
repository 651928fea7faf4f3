"""What the rest of the code needs to know about a kind of encoder."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from maskwright.models.heads import TAGGER, Config, Encoder, Head, TokenClassifier
from maskwright.models.layers import Dense, Function, Scope


@dataclasses.dataclass(frozen=True)
class Family:
    name: str  # as its classes in Transformers begin
    prefix: str  # of the encoder's weights in Transformers
    defaults: Config  # Transformers' own, for the keys that we read
    encoder: Callable[[Scope, Config], Encoder]
    heads: Mapping[Head, Callable[[Scope, Config], Any]]  # each builds the encoder with that head on it
    # Our layer's name to Transformers', with {} for its number. Several names are stacked along the outputs.
    names: Mapping[str, str | tuple[str, ...]]
    decoder: str  # the output layer, where files keep untied embeddings, and some keep tied ones and the output bias
    dropout_keys: tuple[str, ...]
    # For the heads with an output for each token: what comes before it, and names that are not the head's usual ones.
    token_transform: Callable[[Scope, Config], Function] = lambda scope, config: lambda x: x
    output_names: Mapping[Head, str] = dataclasses.field(default_factory=dict)
    suffixes: Mapping[Head, str] = dataclasses.field(default_factory=dict)
    head_dropout_key: str = "classifier_dropout"
    padding_side: str = "right"  # in Transformers; we always pad on the right
    optional: tuple[str, ...] = ()  # keys that change the arithmetic, but have no default to fill in
    respelled: Callable[[Config], Config] = dict  # with one key for each option that Transformers takes in two ways
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)  # other names that files have for a weight
    idle: tuple[str, ...] = ()  # weights that published files have even where their config has no use for them
    fixed: Config = dataclasses.field(default_factory=dict)  # options that only work at this value
    unsupported: Callable[[Config], str | None] = lambda config: None  # what else cannot be built
    overrides: Config = dataclasses.field(default_factory=dict)  # options that we always save at this value
    carried: tuple[str, ...] = ()  # weights that are handed on by pretraining, which has no use for them
    pretraining_rate: float = 1e-4  # at a width of 768
    finetuning_rates: tuple[float, float] = (4e-4, 3e-5)  # at widths of 128 and 768
    position_offset: Callable[[Config], int] = lambda config: 0
    in_common_terms: Callable[[Config], Config] = lambda config: config  # with BERT's names for the sizes

    def network(self, head: Head, scope: Scope, config: Config) -> Any:
        """The encoder with this head on it."""
        if not head.output_name:
            return self.heads[head](scope, config)
        rate = config.get(self.head_dropout_key)
        return TokenClassifier(
            self.encoder(scope, config),
            self.token_transform(scope, config),
            config[self.dropout_keys[0]] * (head is TAGGER) if rate is None else rate,
            Dense(
                scope / "classifier",
                config["hidden_size"],
                head.outputs or len(config["id2label"]),
                config["initializer_range"],
            ),
        )

    def stored_layers(self, head: Head) -> dict[str, str | tuple[str, ...]]:
        """`names`, with those that depend on the head."""
        output = self.output_names.get(head, head.output_name)
        return {
            "decoder": self.decoder,
            "projections.{}": "{}_Dense/linear",
            **self.names,
            **({"classifier": output} if output else {}),
        }

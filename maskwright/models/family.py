"""What the rest of the code needs to know about a kind of encoder."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from maskwright.models.scope import Scope

Config = dict[str, Any]  # the content of config.json


@dataclasses.dataclass(frozen=True)
class Head:
    architecture: str  # the Transformers class that loads it
    build: Callable[[Scope, Config], Any]  # the encoder with this head on it


@dataclasses.dataclass(frozen=True)
class Family:
    prefix: str  # of the encoder's weights in Transformers
    defaults: Config  # Transformers' own, for the keys that we read
    heads: Mapping[str, Head]
    # Our layer's name to Transformers', with {} for its number. Several names are stacked along the outputs.
    names: Mapping[str, str | tuple[str, ...]]
    dropout_keys: tuple[str, ...]
    fixed: Config = dataclasses.field(default_factory=dict)  # options that only work at this value
    carried: tuple[str, ...] = ()  # weights that are handed on even by a head that has no use for them
    pretraining_rate: float = 1e-4  # both at a width of 768; the defaults of other widths follow from them
    finetuning_rate: float = 3e-5
    position_offset: Callable[[Config], int] = lambda config: 0

"""The settings that a search tries, as `--space` gives them."""

import dataclasses
from typing import Any

from optuna import distributions

from finetune.settings import FinetuneSettings
from maskwright import flags
from maskwright.errors import UserError

Space = dict[str, distributions.BaseDistribution]
# These decide which examples are scored, or how, so trials that differ in them could not be compared.
_FIXED = ("task", "metric", "dev_fraction", "test_fraction", "split_seed", "max_examples")


def around(settings: FinetuneSettings) -> str:
    """Never a larger batch than the user's, which is known to fit in memory."""
    assert settings.learning_rate
    size, rate = settings.batch_size, settings.learning_rate
    sizes = f";batch_size={size // 2},{size}" * (size % 32 == 0 and settings.accumulation_steps <= 2)
    return f"learning_rate={rate / 5:.3g}:{rate * 5:.3g}:log;layer_decay=0.7:1;weight_decay=0:0.1{sizes}"


def parse(text: str, settings: FinetuneSettings) -> Space:
    space: Space = {}
    rules = flags.rules(FinetuneSettings)
    for part in filter(str.strip, text.split(";")):
        name, _, values = (piece.strip() for piece in part.partition("="))
        if name not in rules or rules[name].free or name in _FIXED:
            raise UserError(f"--space: {name!r} is no flag that a search can vary. Try learning_rate or epochs.")
        ranged = ":" in values and "," not in values and name != "class_weights"
        spelled = values.removesuffix(":log").split(":") if ranged else values.split(",")
        parsed = [getattr(applied(settings, {name: value}), name) for value in spelled]
        try:
            if ranged:
                kind = distributions.IntDistribution if isinstance(parsed[0], int) else distributions.FloatDistribution
                low, high = parsed
                space[name] = kind(low, high, log=values.endswith(":log"))
            else:
                space[name] = distributions.CategoricalDistribution(parsed)
        except (ValueError, TypeError):
            raise UserError(f"--space: write {name} as LOW:HIGH, as LOW:HIGH:log above 0, or as a list.") from None
    return space


def applied(settings: FinetuneSettings, values: dict[str, Any]) -> FinetuneSettings:
    """As if they came after a flagfile of the settings."""
    given = {field.name: getattr(settings, field.name) for field in dataclasses.fields(FinetuneSettings)}
    return flags.parse(FinetuneSettings, [f"--{name}={value}" for name, value in values.items()], given)


def own_values(space: Space, settings: FinetuneSettings) -> dict[str, Any]:
    """The user's settings, where the space holds them."""

    def holds(distribution: Any, value: Any) -> bool:
        if isinstance(distribution, distributions.CategoricalDistribution):
            return value in distribution.choices
        return value is not None and distribution.low <= value <= distribution.high

    return {name: getattr(settings, name) for name in space if holds(space[name], getattr(settings, name))}

"""Splitting a batch that would not fit on a device. Neither accumulating nor recomputing changes an update."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from maskwright.console import say
from maskwright.hardware.devices import Devices
from maskwright.hardware.settings import DeviceSettings
from maskwright.models.attention import LONGEST_WHOLE
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf

S = TypeVar("S", bound=DeviceSettings)
_USABLE = 0.8  # The rest is for libraries and fragmentation.
_A_WEIGHT = 22  # bytes: itself, Adam's two means, a part's gradient, their sum, and a copy in half precision


def fitted(settings: S, specs: Iterable[ModelSpec], devices: Devices, tokens: float, guessed: float = 0.0) -> S:
    """Return the settings with as few parts as fit. A row has so many `tokens`, and a share of them is `guessed`."""
    specs, rows = list(specs), settings.batch_size // devices.strategy.num_replicas_in_sync // devices.shards
    weights = sum(spec.layer_weights + spec.shape["vocab_size"] * spec.shape["hidden_size"] for spec in specs)
    room = _USABLE * devices.memory - _A_WEIGHT * devices.shards * weights
    splits = [parts for parts in range(settings.accumulation_steps, rows + 1) if rows % parts == 0]
    for recompute in (settings.recompute, True):
        a_token = sum(_kept(spec, settings.seq_length or 0, devices.dtype, recompute) for spec in specs)
        a_token += guessed * 3 * 4 * specs[0].config["vocab_size"]
        if parts := next((one for one in splits if rows / one * devices.shards * tokens * a_token <= room), None):
            break
    chosen = settings.changed(accumulation_steps=parts or splits[-1], recompute=recompute)
    if (chosen.accumulation_steps, recompute) != (settings.accumulation_steps, settings.recompute):
        say(f"A whole batch would not fit in memory, so it is {described(chosen, devices)}. The updates stay the same.")
    return chosen


def described(settings: DeviceSettings, devices: Devices) -> str:
    rows = devices.rows_at_once(settings) * devices.shards
    again = ", with each layer computed again for its gradient" * settings.recompute
    return f"taken in {settings.accumulation_steps:,} part(s) of {rows:,} row(s) on a device{again}"


def _kept(spec: ModelSpec, length: int, dtype: tf.DType, recompute: bool) -> float:
    """Return about the bytes that a token's activations take. It errs on the high side of XLA's plans."""
    shape, layers = spec.shape, spec.shape["num_hidden_layers"]
    keys: float = min(length, LONGEST_WHOLE)
    if reach := shape.get("local_attention"):
        keys = keys / 2 + min(keys, max(1.5 * reach, reach + 32)) / 2
    a_layer = dtype.size * (14 * shape["hidden_size"] + 3 * shape["intermediate_size"])
    a_layer += dtype.size * 2 * shape["num_attention_heads"] * keys
    return 2 * a_layer + layers * (4 * shape["hidden_size"] if recompute else a_layer)

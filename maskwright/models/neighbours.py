"""First weights with which attention heads already look at neighbouring tokens.

From random weights, learned positions take thousands of steps to mean anything, which is all that a CPU run has.
Here a few embedding dimensions start as sinusoids of the position, and each head's queries as its keys turned by a
small offset. Only the starting values differ, so the result is still a stock model.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from maskwright.models.families import modernbert
from maskwright.models.heads import Config
from maskwright.runtime import tf

CONFIG_KEY = "start_with_neighbours"
_FREQUENCIES = 2.4 * 0.6 ** np.arange(8)  # their cosines add up to one sharp peak at distance 0
WIDTH = 2 * len(_FREQUENCIES)
_CONSTANT = 3  # the value of the dimension that all tokens share, in deviations of the table
_PEAK = 32  # the attention logit that a head gives its neighbour
_AIMED_LAYERS = 3


def start(variables: Mapping[str, tf.Variable], config: Config) -> None:
    """Overwrite parts of a new model's variables, so that its first layer attends to neighbours."""
    for name, variable in variables.items():
        values = variable.numpy()
        if name in ("words.weight", "types.weight"):
            values[:, :WIDTH] = 0
        elif name == "positions.weight":
            angles = np.arange(len(values))[:, None] * _FREQUENCIES
            values[:] = 0
            # They are as large as the word and type embeddings together.
            values[:, :WIDTH] = 2 * config["initializer_range"] * np.hstack([np.cos(angles), np.sin(angles)])
        elif name == "widen.weight":
            values[:WIDTH] = np.eye(WIDTH, values.shape[1])
        elif name == "layers.0.qkv.weight":  # later layers stay free, or [CLS] would see only the first words
            _aim_heads(values, config["num_attention_heads"])
        variable.assign(values)


def start_rotary(variables: Mapping[str, tf.Variable], encoder: modernbert.Encoder) -> None:
    """Do as `start` for rotary positions, which make the sinusoids out of one dimension that all tokens share."""
    table, heads = variables["words.weight"].numpy(), encoder.config["num_attention_heads"]
    table[:, 0] = _CONSTANT * table.std()
    variables["words.weight"].assign(table)
    width = table.shape[1] // heads
    for index, layer in enumerate(encoder.layers[:_AIMED_LAYERS]):
        qkv = variables[f"layers.{index}.qkv.weight"].numpy()
        # The slower half of the frequencies, and half of a global layer's heads, stay free to match words.
        queries, keys, _ = qkv.reshape(3, heads, 2, width // 2, -1)[:, :, :, : max(width // 4, 1)]
        frequencies = encoder.thetas[layer.kind] ** (-2 * np.arange(keys.shape[2]) / width)
        gain = np.sqrt(_PEAK / len(frequencies) * np.sqrt(width)) / _CONSTANT
        for head in range(heads if layer.kind == modernbert.LOCAL else heads // 2):
            queries[head] = keys[head] = 0
            queries[head, :, :, 0] = gain * np.stack([turn(frequencies * _offset(head)) for turn in (np.cos, np.sin)])
            keys[head, 0, :, 0] = gain
        variables[f"layers.{index}.qkv.weight"].assign(qkv)


def _offset(head: int) -> int:
    """Return the distance at which a head looks: -1, 1, -2, 2 and so on."""
    return (head // 2 + 1) * (1 if head % 2 else -1)


def _aim_heads(qkv: np.ndarray, heads: int) -> None:
    queries, keys, _ = qkv.reshape(3, heads, -1, qkv.shape[1])
    if queries.shape[1] < WIDTH:
        return
    gain = (queries.shape[1] / 4) ** 0.25  # makes the scores that sum of cosines
    for head in range(heads):
        angles = _FREQUENCIES * _offset(head)
        cos, sin = np.diag(np.cos(angles)), np.diag(np.sin(angles))
        queries[head, :WIDTH] = keys[head, :WIDTH] = 0
        queries[head, :WIDTH, :WIDTH] = gain * np.block([[cos, -sin], [sin, cos]])
        keys[head, :WIDTH, :WIDTH] = gain * np.eye(WIDTH)

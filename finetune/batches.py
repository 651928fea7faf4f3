"""Batches of examples of like length, in a few fixed shapes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from finetune.encoding import Encoded
from maskwright.text.permutation import hashed

_BATCHES_SORTED_TOGETHER = 50  # enough to save most padding, and few enough that batches differ each epoch


def best_widths(lengths: np.ndarray, limit: int, compiled: bool) -> list[int]:
    """A few widths, each the one that saves most padding. XLA compiles the step for each, so it gets fewer."""
    top = min(limit, -(-int(lengths.max()) // 8) * 8)
    counts = np.bincount(lengths, minlength=top + 1).cumsum()
    widths = [top]
    for _ in range(2 if compiled else 5):
        choices = [widths, *(sorted({*widths, width}) for width in range(8, top, 8))]
        widths = min(choices, key=lambda choice: np.diff(counts[[0, *choice]]) @ choice)
    return widths


def training_batches(
    encoded: Encoded,
    targets: np.ndarray,
    size: int,
    widths: Sequence[int],
    pad_id: int,
    seed: int,
    position: Any,
    worker: int = 0,
    workers: int = 1,
) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
    """A worker's rows of each batch, with every example once an epoch. The position is the batches given so far."""
    lengths = encoded.lengths
    per_epoch = -(-len(lengths) // size)
    first_epoch, skip = divmod(position or 0, per_epoch)
    for epoch in itertools.count(first_epoch):
        for index, rows in enumerate(_epoch(lengths, size, hashed(seed, epoch))[skip:], skip):
            width, own = next(width for width in widths if width >= lengths[rows].max()), rows[worker::workers]
            padding = [(0, size // workers - len(own))] + [(0, 0)] * (targets.ndim - 1)
            batch = encoded.batch(own, size // workers, width, pad_id) | {"targets": np.pad(targets[own], padding)}
            yield batch, epoch * per_epoch + index + 1
        skip = 0


def _epoch(lengths: np.ndarray, size: int, seed: int) -> list[np.ndarray]:
    random = np.random.RandomState(seed % 2**32)  # the one NumPy generator whose stream never changes
    order = random.permutation(len(lengths))
    pool = size * _BATCHES_SORTED_TOGETHER
    pools = (order[at : at + pool] for at in range(0, len(order), pool))
    order = np.concatenate([rows[np.argsort(lengths[rows], kind="stable")] for rows in pools])
    batches = np.split(order, range(size, len(order), size))
    return [batches[index] for index in random.permutation(len(batches))]

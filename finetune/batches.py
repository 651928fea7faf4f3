"""Batches of examples of like length, in a few fixed shapes."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from maskwright.text.permutation import hashed
from maskwright.text.tokenizer import Tokenizer

_BATCHES_SORTED_TOGETHER = 50  # enough to save most padding, and few enough that batches differ each epoch
_MOST_WIDTHS = 3  # XLA compiles the step once for each


@dataclasses.dataclass(frozen=True)
class Encoded:
    ids: list[np.ndarray]
    type_ids: list[np.ndarray]
    pad_id: int
    truncated: int

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer, length: int) -> "Encoded":
        ids, type_ids, truncated = [], [], 0
        for at in range(0, len(texts), 1024):
            for encoding in tokenizer.encode(texts[at : at + 1024], length):
                ids.append(np.array(encoding.ids, np.int32))
                type_ids.append(np.array(encoding.type_ids, np.int8))
                truncated += bool(encoding.overflowing)
        return cls(ids, type_ids, tokenizer.pad_id, truncated)

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(ids) for ids in self.ids])

    def batch(self, rows: np.ndarray, size: int, widths: Sequence[int]) -> dict[str, np.ndarray]:
        """`[size, width]` arrays for these rows, at the first width that holds them. Spare rows are all padding."""
        longest = max(len(self.ids[row]) for row in rows)
        shape = (size, next(width for width in widths if width >= longest))
        batch = {"ids": np.full(shape, self.pad_id, np.int32)}
        batch |= {name: np.zeros(shape, np.int32) for name in ("segment_ids", "type_ids")}
        for at, row in enumerate(rows):
            length = len(self.ids[row])
            batch["ids"][at, :length], batch["type_ids"][at, :length] = self.ids[row], self.type_ids[row]
            batch["segment_ids"][at, :length] = 1
        return batch


def best_widths(lengths: np.ndarray, limit: int, most: int = _MOST_WIDTHS) -> list[int]:
    """The few widths that pad these lengths least."""
    top = min(limit, -(-int(lengths.max()) // 8) * 8)
    counts = np.bincount(lengths, minlength=top + 1).cumsum()

    def cost(widths: tuple[int, ...]) -> int:
        return int(np.diff(counts[[0, *widths]]) @ widths)

    candidates = range(8, top, 8 * max(1, top // 256))
    choices = [(*lower, top) for count in range(most) for lower in itertools.combinations(candidates, count)]
    return list(min(choices, key=cost))


def training_batches(
    encoded: Encoded, targets: np.ndarray, size: int, widths: Sequence[int], seed: int, position: Any
) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
    """Every example once an epoch, without end. The position is the number of batches given so far."""
    lengths = encoded.lengths
    per_epoch = -(-len(lengths) // size)
    first_epoch, skip = divmod(position or 0, per_epoch)
    for epoch in itertools.count(first_epoch):
        for index, rows in enumerate(_epoch(lengths, size, hashed(seed, epoch))[skip:], skip):
            padding = [(0, size - len(rows))] + [(0, 0)] * (targets.ndim - 1)
            batch = encoded.batch(rows, size, widths) | {"targets": np.pad(targets[rows], padding)}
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

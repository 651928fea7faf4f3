"""Packing a batch of short texts into a few full rows, which leaves little padding and one or two shapes to compile."""

import bisect
import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

_SHORT, _FEWEST_TOKENS = 128, 256  # in a text, and in a batch
_KEYS_WORTH_A_TOKEN = 400  # Attending to this many keys costs about as much as the rest of a token's work.
_WORTH_A_SHAPE = 0.05  # A second shape must save this share of the work.


class Shape(NamedTuple):
    rows: int  # in each part of a batch
    width: int

    @property
    def cost(self) -> int:
        return self.rows * self.width * (_KEYS_WORTH_A_TOKEN + self.width)


def is_worth_packing(lengths: np.ndarray, size: int) -> bool:
    """Whether the texts are short. Long ones would make rows so wide that attention costs more than padding did."""
    return bool(np.quantile(lengths, 0.99) <= _SHORT and lengths.mean() * size >= _FEWEST_TOKENS)


@dataclasses.dataclass(frozen=True)
class Packing:
    parts: int  # Workers, devices, accumulation steps and shards divide a batch into this many.
    shapes: tuple[Shape, ...]  # The cheapest comes first, and the last is as wide as any text.

    @classmethod
    def fitted(cls, sample: list[np.ndarray], longest: int, parts: int, one_shape: bool) -> Self:
        """With the shapes that suit a sample of batches, each given as the lengths of its texts."""
        top, tried = math.ceil(longest / 8) * 8, [lengths[evenly(lengths, parts)].tolist() for lengths in sample]
        widths = sorted({*range(8, 3 * _SHORT // 2 + 1, 8), top})
        needs = {width: np.array([_rows_needed(lengths, width) for lengths in tried]) for width in widths}
        choices = [Shape(int(count), width) for width in needs for count in np.unique(needs[width]) if count < math.inf]
        holding_all = (one for one in choices if one.width >= top and one.rows == needs[one.width].max())
        roomy = min(holding_all, key=lambda one: one.cost)
        savings = {one: np.mean(needs[one.width] <= one.rows) * (1 - one.cost / roomy.cost) for one in choices}
        usual = max(savings, key=savings.__getitem__)
        return cls(parts, (usual, roomy) if savings[usual] > _WORTH_A_SHAPE and not one_shape else (roomy,))

    def arrange(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """The order of a batch's texts, part after part; `[texts, rows]`, with 1 at each one's row; and the width."""
        order = evenly(lengths, self.parts)
        parts = lengths[order].tolist()
        shape = next((one for one in self.shapes if _rows_needed(parts, one.width) <= one.rows), self.shapes[-1])
        rows = np.ravel([_best_fit(part, shape.width) for part in parts])
        return order.ravel(), np.eye(max(shape.rows, rows.max() + 1), dtype=np.int32)[rows], shape.width


def evenly(lengths: np.ndarray, count: int) -> np.ndarray:
    """Indices `[count, each]` whose lengths have about equal sums. In each round, the longest goes to the least sum."""
    rounds, sums = np.argsort(-lengths, kind="stable").reshape(-1, count), np.zeros(count, int)
    for dealt in rounds:
        dealt[np.argsort(sums, kind="stable")] = dealt.copy()
        sums += lengths[dealt]
    return rounds.T


def _rows_needed(parts: list[list[int]], width: int) -> float:
    """The rows that the fullest part takes. Each part lists its lengths, longest first."""
    if max(part[0] for part in parts) > width:
        return math.inf
    return 1 + max(max(_best_fit(part, width)) for part in parts)


def _best_fit(lengths: list[int], width: int) -> list[int]:
    """The row of each text, which is the fullest one that still has room for it."""
    rooms: list[tuple[int, int]] = []
    rows = []
    for length in lengths:
        at = bisect.bisect_left(rooms, (length, 0))
        room, row = rooms.pop(at) if at < len(rooms) else (width, len(rooms))
        bisect.insort(rooms, (room - length, row))
        rows.append(row)
    return rows

"""Packing a batch of short texts into a few full rows, which leaves little padding and one or two shapes to compile."""

import bisect
import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

_SHORT, _FEWEST_TOKENS = 128, 160  # in a text, and in a batch
_KEYS_WORTH_A_TOKEN = 400  # Attending to this many keys costs about as much as the rest of a token's work.
_WORTH_A_SHAPE = 0.05  # A second shape must save this share of the work.


class Shape(NamedTuple):
    rows: int  # in each part of a batch
    width: int

    @property
    def cost(self) -> int:
        return self.rows * self.width * (_KEYS_WORTH_A_TOKEN + self.width)


def is_worth_packing(lengths: np.ndarray, size: int) -> bool:
    """Return whether the texts are short. Long ones make rows so wide that attention costs more than padding did."""
    return bool(np.quantile(lengths, 0.99) <= _SHORT and lengths.mean() * size >= _FEWEST_TOKENS)


@dataclasses.dataclass(frozen=True)
class Packing:
    shapes: tuple[Shape, ...]  # The cheapest comes first, and the last is as wide as any text.

    @classmethod
    def fitted(cls, sample: list[list[list[int]]], longest: int, one_shape: bool) -> Self:
        """With the shapes that suit a sample of batches, each given as the lengths of the texts in each part."""
        top = math.ceil(longest / 8) * 8
        widths = sorted({*range(8, 3 * _SHORT // 2 + 1, 8), top})
        needs = {width: np.array([_rows_needed(lengths, width) for lengths in sample]) for width in widths}
        choices = [Shape(int(count), width) for width in needs for count in np.unique(needs[width]) if count < math.inf]
        holding_all = (one for one in choices if one.width >= top and one.rows == needs[one.width].max())
        roomy = min(holding_all, key=lambda one: one.cost)
        savings = {one: np.mean(needs[one.width] <= one.rows) * (1 - one.cost / roomy.cost) for one in choices}
        usual = max(savings, key=savings.__getitem__)
        return cls((usual, roomy) if savings[usual] > _WORTH_A_SHAPE and not one_shape else (roomy,))

    def arrange(self, parts: list[list[int]]) -> tuple[list[list[int]], Shape]:
        """Return the row of each text in each part of a batch, and the shape that holds them."""
        shape = next((one for one in self.shapes if _rows_needed(parts, one.width) <= one.rows), self.shapes[-1])
        rows = [_best_fit(part, shape.width) for part in parts]
        return rows, Shape(max(shape.rows, 1 + max(map(max, rows))), shape.width)


def evenly(lengths: np.ndarray, count: int) -> np.ndarray:
    """Indices `[count, each]` whose lengths have about equal sums. In each round, the longest goes to the least sum."""
    rounds, sums = np.argsort(-lengths, kind="stable").reshape(-1, count), np.zeros(count, int)
    for dealt in rounds:
        dealt[np.argsort(sums, kind="stable")] = dealt.copy()
        sums += lengths[dealt]
    return rounds.T


def _rows_needed(parts: list[list[int]], width: int) -> float:
    """Return the rows that the fullest part takes."""
    if max(map(max, parts)) > width:
        return math.inf
    return 1 + max(max(_best_fit(part, width)) for part in parts)


def _best_fit(lengths: list[int], width: int) -> list[int]:
    """Return the row of each text. The longest goes first, into the fullest row that still has room for it."""
    rooms: list[tuple[int, int]] = []
    rows = [0] * len(lengths)
    for text in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        at = bisect.bisect_left(rooms, (lengths[text], 0))
        room, rows[text] = rooms.pop(at) if at < len(rooms) else (width, len(rooms))
        bisect.insort(rooms, (room - lengths[text], rows[text]))
    return rows

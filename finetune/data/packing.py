"""Training batches of short texts, packed into a few full rows: little padding, and one or two shapes to compile.

A batch has the same examples on any devices. Only the rows that they lie in depend on how it is divided.
"""

import bisect
import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

from finetune.data.rows import Batches, Rows, RowTargets

# These decide which examples meet in a batch, so changing one takes a new edition.
_SHORT, _FEWEST_TOKENS = 128, 256  # in a text, and in a batch

_KEYS_WORTH_A_TOKEN = 400  # attending to this many costs about as much as the rest of a token's work
_WORTH_A_SHAPE = 0.05  # of the work
_EXAMPLES_TRIED = 6400


class Shape(NamedTuple):
    rows: int  # in each part of a batch
    width: int

    @property
    def cost(self) -> int:
        return self.rows * self.width * (_KEYS_WORTH_A_TOKEN + self.width)


def is_worth_packing(lengths: np.ndarray, size: int) -> bool:
    """Long texts would make rows so wide that attention costs more than padding did."""
    return bool(np.quantile(lengths, 0.99) <= _SHORT and lengths.mean() * size >= _FEWEST_TOKENS)


@dataclasses.dataclass(frozen=True)
class PackedBatches(Batches):
    """Padded as any others, with `packing` `[size, rows]`, which is 1 at the row that the model moves each text to."""

    parts: int  # that the workers, devices, accumulation steps and shards divide a batch into
    shapes: tuple[Shape, ...] = ()  # cheapest first; the last is as wide as any text

    @classmethod
    def fitted(cls, rows: Rows, targets: RowTargets, pad_id: int, size: int, parts: int, one_shape: bool) -> Self:
        top = math.ceil(rows.lengths.max() / 8) * 8
        plain = cls(rows, targets, [top], pad_id, parts)
        tried = [plain._divided(dealt, size)[1] for dealt in plain.epoch(size, 0)[: max(_EXAMPLES_TRIED // size, 8)]]
        widths = {*range(8, 3 * _SHORT // 2 + 1, 8), top}
        needs = {width: np.array([_rows_needed(lengths, width) for lengths in tried]) for width in sorted(widths)}
        choices = [Shape(int(count), width) for width in needs for count in np.unique(needs[width]) if count < math.inf]
        holding_all = (one for one in choices if one.width >= top and one.rows == needs[one.width].max())
        roomy = min(holding_all, key=lambda one: one.cost)
        savings = {one: np.mean(needs[one.width] <= one.rows) * (1 - one.cost / roomy.cost) for one in choices}
        usual = max(savings, key=savings.__getitem__)
        shapes = (usual, roomy) if savings[usual] > _WORTH_A_SHAPE and not one_shape else (roomy,)
        return cls(rows, targets, sorted({one.width for one in shapes}), pad_id, parts, shapes)

    @property
    def has_one_shape(self) -> bool:
        return False  # a batch that does not fit gets another row

    def group(self, pool: np.ndarray, size: int) -> list[np.ndarray]:
        """All batches have about as many tokens, and a like mixture of short and long texts."""
        whole = len(pool) // size * size
        batches = list(pool[_evenly(self.lengths[pool[:whole]], whole // size)]) if whole else []
        return batches + [pool[whole:]] * (whole < len(pool))

    def share(self, dealt: np.ndarray, size: int, worker: int, workers: int, seed: int) -> dict[str, np.ndarray]:
        places, lengths = self._divided(dealt, size)
        for shape in self.shapes:
            if (needed := _rows_needed(lengths, shape.width)) <= shape.rows:
                break
        rows = np.array([_best_fit(part, shape.width) for part in lengths]).reshape(workers, -1)[worker]
        own = places.reshape(workers, -1)[worker]
        real = dealt[own[own < len(dealt)]]
        batch = self.filled(self.rows.batch(real, len(own), shape.width, self.pad_id), self.targets(real, shape.width))
        order = np.argsort(np.argsort(own >= len(dealt), kind="stable"))  # spare rows go back to their places
        packing = np.eye(max(shape.rows, int(needed)), dtype=np.int32)[rows]
        return {name: array[order] for name, array in batch.items()} | {"packing": packing}

    def _divided(self, dealt: np.ndarray, size: int) -> tuple[np.ndarray, list[list[int]]]:
        """For each part, places in `dealt` and their lengths, longest first. Those past its end are spare."""
        lengths = np.zeros(size, int)
        lengths[: len(dealt)] = self.lengths[dealt]
        places = _evenly(lengths, self.parts)
        return places, lengths[places].tolist()


def _evenly(lengths: np.ndarray, count: int) -> np.ndarray:
    """`[count, each]` indices, of about equal sums. In each round, the longest that is left goes to the least sum."""
    rounds, sums = np.argsort(-lengths, kind="stable").reshape(-1, count), np.zeros(count, int)
    for dealt in rounds:
        dealt[np.argsort(sums, kind="stable")] = dealt.copy()
        sums += lengths[dealt]
    return rounds.T


def _rows_needed(parts: list[list[int]], width: int) -> float:
    if max(part[0] for part in parts) > width:
        return math.inf
    return 1 + max(max(_best_fit(part, width)) for part in parts)


def _best_fit(lengths: list[int], width: int) -> list[int]:
    """The row of each: the fullest one that has room for it."""
    rooms: list[tuple[int, int]] = []
    rows = []
    for length in lengths:
        at = bisect.bisect_left(rooms, (length, 0))
        room, row = rooms.pop(at) if at < len(rooms) else (width, len(rooms))
        bisect.insort(rooms, (room - length, row))
        rows.append(row)
    return rows

"""The one batcher. A batch has the same examples on any devices, and comes in one of a few shapes."""

import copy
import heapq
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np

from finetune.batching.packing import Packing, evenly, is_worth_packing
from finetune.batching.rows import Rows, RowTargets
from maskwright.randomness import hashed

_BATCHES_IN_A_POOL = 50  # This many save most padding, and are few enough that batches differ each epoch.
_ITEMS_TRIED = 6400  # when the shapes of batches are chosen
_FULL = 2  # Texts that have this many windows on average fill their rows without packing.


class Batcher:
    """Deals items into batches, each item once an epoch. An item is a row, or all the pooled windows of an example."""

    def __init__(
        self,
        rows: Rows,
        targets: RowTargets,
        size: int,
        length: int,
        pad_id: int,
        *,
        most_windows: int | None = None,
        parts: int = 1,
        most_shapes: int = 6,
    ) -> None:
        """Windows are pooled if there are `most_windows`. Devices, accumulation and shards cut a batch into `parts`."""
        self.rows, self.targets, self.size, self.pad_id, self.parts = rows, targets, size, pad_id, parts
        owners = rows.examples if most_windows else np.arange(len(rows.lengths))
        self.counts, self.most_windows = np.bincount(owners), most_windows or 1  # of each item's rows
        self.firsts = np.cumsum(self.counts) - self.counts
        self.items = np.arange(len(self.counts))  # those that are dealt
        self.lengths, self.longest = np.add.reduceat(rows.lengths, self.firsts), rows.lengths.max()
        self.pools, is_full = self.counts.max() > 1, np.minimum(self.counts, self.most_windows).mean() >= _FULL
        # Rows with extra inputs are those of an embedding model, and hold several texts already.
        self.packs = not is_full and not rows.extra and is_worth_packing(rows.lengths, size)
        sample = [self._parts(items, 0)[1] for items in self.epoch(0)[: max(_ITEMS_TRIED // size, 8)]]
        self.depths = best_sizes(np.array(list(map(self._depth, sample))), self.most_windows, most_shapes, 1)
        self.widths = best_sizes(rows.lengths, max(length, self.longest), most_shapes)
        if self.packs:
            self.packing = Packing.fitted(list(map(self._lengths, sample)), self.longest, one_shape=most_shapes == 1)
            self.widths = sorted({shape.width for shape in self.packing.shapes})

    @property
    def has_one_shape(self) -> bool:
        """Packed and pooled batches never promise one, since a batch that does not fit gets more rows."""
        return not self.packs and not self.pools and len(self.widths) == 1

    @property
    def per_epoch(self) -> int:
        return -(-len(self.items) // self.size)

    def among(self, examples: np.ndarray) -> Self:
        """Return a batcher of only these examples. Its batches have the same shapes, so a compiled step serves both."""
        part = copy.copy(self)
        part.items = np.flatnonzero(np.isin(self.rows.examples[self.firsts], examples))
        return part

    def __call__(
        self, seed: int, position: int | None = None, worker: int = 0, workers: int = 1
    ) -> Iterator[tuple[dict[str, np.ndarray], int]]:
        """Yield a worker's share of each batch, with the position after it, which is the number of batches so far."""
        first_epoch, skip = divmod(position or 0, self.per_epoch)
        for epoch in itertools.count(first_epoch):
            for index, items in enumerate(self.epoch(own_seed := hashed(seed, epoch))[skip:], skip):
                yield self._share(items, worker, workers, own_seed), epoch * self.per_epoch + index + 1
            skip = 0

    def epoch(self, seed: int) -> list[np.ndarray]:
        """Return the items of each batch. A short batch is filled up with -1."""
        random = np.random.RandomState(seed % 2**32)  # This is the one NumPy generator whose stream never changes.
        order, pool = random.permutation(self.items), self.size * _BATCHES_IN_A_POOL
        batches = [batch for at in range(0, len(order), pool) for batch in self._grouped(order[at : at + pool])]
        batches[-1] = np.pad(batches[-1], (0, self.size - len(batches[-1])), constant_values=-1)
        return [batches[index] for index in random.permutation(len(batches))]

    def _grouped(self, pool: np.ndarray) -> list[np.ndarray]:
        """Padded batches get items of like length. Packed ones all get about as many tokens."""
        if not self.packs:
            pool = pool[np.argsort(self.lengths[pool], kind="stable")]
        elif count := len(pool) // self.size:
            whole = pool[: count * self.size]
            pool = np.append(whole[evenly(self.lengths[whole], count)], pool[len(whole) :])
        return np.split(pool, range(self.size, len(pool), self.size))

    def _parts(self, items: np.ndarray, seed: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return a batch's items as `[parts, each]`, and the rows of each part as `[2, rows]`, with the item of each.

        A part lists one row of every item, and then their other rows. An item with too many shows others each epoch.
        """
        items, found = items[evenly(np.where(items < 0, 0, self.lengths[items]), self.parts)], []
        for part in items:
            rows, owners = np.where(part < 0, -1, self.firsts[part]).tolist(), list(range(len(part)))
            for at in np.flatnonzero((self.counts[part] > 1) & (part >= 0)).tolist():
                own = range(rows[at], rows[at] + self.counts[part[at]])
                rows[at], *others = heapq.nsmallest(self.most_windows, own, key=lambda row: hashed(seed, row))
                rows, owners = rows + others, owners + [at] * len(others)
            found.append(np.array([rows, owners]))
        return items, found

    def _lengths(self, parts: list[np.ndarray]) -> list[list[int]]:
        return [np.where(rows < 0, 0, self.rows.lengths[rows]).tolist() for rows, _ in parts]

    def _depth(self, parts: list[np.ndarray]) -> int:
        return -(-max(part.shape[1] for part in parts) * self.parts // self.size)

    def _share(self, items: np.ndarray, worker: int, workers: int, seed: int) -> dict[str, np.ndarray]:
        """Return one worker's arrays. Their shape follows from the whole batch, so that all workers agree on it.

        Pooled windows are `[items, depth, width]`. The items of a part share their places, so that one long text does
        not deepen them all, and `owner` says how many items further on a window's own is.
        """
        (items, parts), each = self._parts(items, seed), self.size // self.parts
        lengths, depth = self._lengths(parts), self._depth(parts)
        if self.packs:
            packed, (count, width) = self.packing.arrange(lengths)
            depth = max(depth, self.depths[-1] * (width >= self.longest))  # A second depth would be a second shape.
        else:
            packed, width = [[0] * len(part) for part in lengths], at_least(self.widths, max(map(max, lengths)))
        places = np.zeros((3, self.parts, each * at_least(self.depths, depth)), np.int32)
        places[0] = -1
        for at, (rows, owners) in enumerate(parts):
            places[:, at, : len(rows)] = rows, owners - np.arange(len(rows)) % each, packed[at]
        by_item = places.reshape(3, self.parts, -1, each).swapaxes(2, 3).reshape(3, workers, self.size // workers, -1)
        chosen, owner, packing = by_item[:, worker] if self.pools else by_item[:, worker, :, 0]
        own = items.reshape(workers, -1)[worker]
        targets = self.targets(self.firsts[own], width)
        targets[own < 0] = 0
        batch = {"targets": targets, "row": chosen} | ({"owner": owner} if self.pools else {})
        batch |= {"packing": np.eye(count, dtype=np.int32)[packing]} if self.packs else {}
        return batch | self.rows.padded(chosen, width, self.pad_id)


def best_sizes(lengths: np.ndarray, limit: int, most: int, unit: int = 8) -> list[int]:
    """At most this many sizes to pad to, in order. Each that is added is the one that saves the most padding."""
    top = min(limit, -(-int(lengths.max()) // unit) * unit)
    counts = np.bincount(lengths, minlength=top + 1).cumsum()
    sizes = [top]
    for _ in range(most - 1):
        choices = [sizes, *(sorted({*sizes, size}) for size in range(unit, top, unit))]
        sizes = min(choices, key=lambda choice: np.diff(counts[[0, *choice]]) @ choice)
    return sizes


def at_least(sizes: list[int], needed: int) -> int:
    return next((size for size in sizes if size >= needed), needed)

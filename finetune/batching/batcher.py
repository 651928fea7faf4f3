"""The one batcher. A batch has the same examples on any devices, and comes in one of a few shapes."""

import itertools
from collections.abc import Iterator

import numpy as np

from finetune.batching.packing import Packing, evenly, is_worth_packing
from finetune.batching.rows import Rows, RowTargets
from maskwright.randomness import hashed

_BATCHES_IN_A_POOL = 50  # This many save most padding, and are few enough that batches differ each epoch.
_ITEMS_TRIED = 6400  # when the shapes of packed batches are chosen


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
        self.rows, self.targets, self.size, self.pad_id = rows, targets, size, pad_id
        owners = rows.examples if most_windows else np.arange(len(rows.lengths))
        self.counts = np.bincount(owners)  # of each item's rows
        self.firsts = np.cumsum(self.counts) - self.counts
        self.lengths = np.add.reduceat(rows.lengths, self.firsts)
        self.widths = best_sizes(rows.lengths, max(length, rows.lengths.max()), most_shapes)
        self.depths = most_windows and best_sizes(np.minimum(self.counts, most_windows), most_windows, most_shapes, 1)
        # Rows with extra inputs are those of an embedding model, and hold several texts already.
        self.packs = not most_windows and not rows.extra and is_worth_packing(self.lengths, size)
        if self.packs:
            sample = [self._lengths(items) for items in self.epoch(0)[: max(_ITEMS_TRIED // size, 8)]]
            self.packing = Packing.fitted(sample, self.lengths.max(), parts, one_shape=most_shapes == 1)
            self.widths = sorted({shape.width for shape in self.packing.shapes})

    @property
    def has_one_shape(self) -> bool:
        """Packed batches never promise one, since a batch that does not fit gets another row."""
        return not self.packs and len(self.widths) == 1 and len(self.depths or ()) <= 1

    def __call__(
        self, seed: int, position: int | None = None, worker: int = 0, workers: int = 1
    ) -> Iterator[tuple[dict[str, np.ndarray], int]]:
        """A worker's share of each batch, with the position after it, which is the number of batches so far."""
        per_epoch = -(-len(self.lengths) // self.size)
        first_epoch, skip = divmod(position or 0, per_epoch)
        for epoch in itertools.count(first_epoch):
            for index, items in enumerate(self.epoch(own_seed := hashed(seed, epoch))[skip:], skip):
                yield self._share(items, worker, workers, own_seed), epoch * per_epoch + index + 1
            skip = 0

    def epoch(self, seed: int) -> list[np.ndarray]:
        """The items of each batch. A short batch is filled up with -1."""
        random = np.random.RandomState(seed % 2**32)  # This is the one NumPy generator whose stream never changes.
        order, pool = random.permutation(len(self.lengths)), self.size * _BATCHES_IN_A_POOL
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

    def _lengths(self, items: np.ndarray) -> np.ndarray:
        return np.where(items < 0, 0, self.lengths[items])

    def _share(self, items: np.ndarray, worker: int, workers: int, seed: int) -> dict[str, np.ndarray]:
        """One worker's arrays. Their shape follows from the whole batch, so that all workers agree on it."""
        real, batch = items[items >= 0], {}
        if self.packs:
            order, packing, width = self.packing.arrange(self._lengths(items))
            own, batch["packing"] = np.split(items[order], workers)[worker], np.split(packing, workers)[worker]
        else:
            own, width = items[worker::workers], at_least(self.widths, self.rows.lengths[self.firsts[real]].max())
        chosen = own
        if self.depths:
            depth = at_least(self.depths, min(self.counts[real].max(), self.depths[-1]))
            chosen = np.array([self._windows(item, depth, seed) for item in own])
            width = self.widths[-1] if depth > 1 else width
        targets = self.targets(self.firsts[own], width)
        targets[own < 0] = 0
        batch |= {"targets": targets, "row": chosen.astype(np.int32)}
        return batch | self.rows.padded(chosen, width, self.pad_id)

    def _windows(self, item: int, depth: int, seed: int) -> list[int]:
        """`depth` of an item's rows, filled up with -1. An item with more rows shows other ones each epoch."""
        rows = range(self.firsts[item], self.firsts[item] + self.counts[item] * (item >= 0))
        return [*sorted(rows, key=lambda row: hashed(seed, row)), *[-1] * depth][:depth]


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
    return next(size for size in sizes if size >= needed)

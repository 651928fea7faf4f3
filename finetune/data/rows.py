"""Texts as rows of token ids, and rows of like length as batches in a few fixed shapes."""

import dataclasses
import hashlib
import io
import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tokenizers

from finetune.data.examples import Text, parts_of
from maskwright import storage
from maskwright.randomness import hashed
from maskwright.tokenizer.tokenizer import Tokenizer

MARGIN = 128  # tokens past a row's length, so that those which a cut through a word changes are never kept
_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 1024, 1 << 20  # the library takes up to hundreds of bytes for a character
_BATCHES_IN_A_POOL = 50  # enough to save most padding, and few enough that batches differ each epoch
RowTargets = Callable[[np.ndarray, int], np.ndarray]  # what the loss takes for some rows, in a batch of some width
_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True)
class Rows:
    """What the model reads. A task may make several rows of one example."""

    ids: np.ndarray  # [tokens], of one row after another
    type_ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [rows]
    starts: np.ndarray  # [rows]
    truncated: np.ndarray  # [rows]
    examples: np.ndarray  # [rows], the example that each is of

    @property
    def truncated_examples(self) -> int:
        return len(np.unique(self.examples[self.truncated]))

    def batch(self, rows: np.ndarray, size: int, width: int, pad_id: int) -> dict[str, np.ndarray]:
        """`[size, width]` arrays. Spare rows are all padding."""
        lengths, starts = (
            np.pad(values[rows], (0, size - len(rows)))[:, None] for values in (self.lengths, self.starts)
        )
        real = np.arange(width) < lengths
        at = (starts + np.arange(width)) * real
        batch = {"ids": np.where(real, self.ids[at], pad_id), "segment_ids": real}
        batch |= {name: values[at] * real for name, values in self.beside_ids().items()}
        return {name: array.astype(np.int32) for name, array in batch.items()}

    def beside_ids(self) -> dict[str, np.ndarray]:
        """What else the model takes for each token."""
        return {"type_ids": self.type_ids}


@dataclasses.dataclass(frozen=True)
class RowEncoder:
    tokenizer: Tokenizer
    length: int
    truncation: str = "head"
    overlap: int = 0  # of windows, in tokens

    def __call__(self, texts: Sequence[Text]) -> Rows:
        ids, type_ids, lengths, truncated = [], [], [], []
        frames = {count: self.tokenizer.frame(count) for count in (1, 2)}
        for group in in_groups(texts, parts_of):
            some_ids: list[int] = []
            some_types: list[int] = []
            clipped = [tuple(map(self._clipped, parts_of(text))) for text in group]
            counts, found = self.tokenizer.spans([part for parts in clipped for part in parts])
            stream, sizes = iter(found[:, 0].tolist()), iter(counts.tolist())
            for text, short in zip(map(parts_of, group), clipped, strict=True):
                whole, frame = [list(itertools.islice(stream, next(sizes))) for _ in short], frames[len(short)]
                kept, start = self._kept(whole, text, self.length - len(frame) + len(whole)), len(some_ids)
                for id_, type_id, number in frame:
                    some_ids += (own := [id_] if number is None else kept[number])
                    some_types += [type_id] * len(own)
                lengths.append(len(some_ids) - start)
                truncated.append(kept != whole or short != tuple(text))
            ids.append(np.array(some_ids, np.int32))
            type_ids.append(np.array(some_types, np.int8))
        starts = np.cumsum([0, *lengths[:-1]])
        tokens = np.concatenate(ids), np.concatenate(type_ids)
        return Rows(*tokens, np.array(lengths), starts, np.array(truncated), np.arange(len(texts)))

    def cached(self, texts: Sequence[Text], folder: str | None) -> Rows:
        """A file is named for everything that decides its content, so it cannot go stale."""
        if not folder:
            return self(texts)
        key = repr((tokenizers.__version__, self.tokenizer.definition, self.length, self.truncation, texts))
        path = storage.join(folder, f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz")
        if storage.exists(path):
            try:
                return Rows(**np.load(io.BytesIO(storage.read(path))))
            except (zipfile.BadZipFile, ValueError, TypeError, EOFError):
                pass  # damaged or of another version, so it is made again
        encoded, buffer = self(texts), io.BytesIO()
        np.savez(buffer, **vars(encoded))
        storage.write(path, buffer.getvalue())
        return encoded

    @property
    def long_text(self) -> int:
        """Bytes, past which only the ends of a text are tokenized."""
        return 16 * (self.length + MARGIN)

    def _clipped(self, text: str) -> str:
        if len(text) <= self.long_text:
            return text
        head = self._enough(lambda size: text[:size], len(text))
        if self.truncation == "head":
            return head
        tail = self._enough(lambda size: text[-size:], len(text))
        return f"{head} {tail}" if len(head) + len(tail) < len(text) else text

    def _enough(self, end: Callable[[int], str], whole: int) -> str:
        """As much of one end of a text as fills a row."""
        size = self.long_text // 2
        while size < min(whole, _CHARACTERS_AT_ONCE):
            if len(self.tokenizer.backend.encode(end(size))) > self.length + MARGIN:
                break
            size = min(4 * size, _CHARACTERS_AT_ONCE)
        return end(size)

    def _kept(self, parts: list[list[int]], texts: Sequence[str], room: int) -> list[list[int]]:
        """Of a pair, the longer text is cut first, as in Transformers. Long ones are compared by their bytes."""
        if len(parts) == 1 or sum(map(len, parts)) <= room:
            return [self._cut(part, room) for part in parts]
        sizes, counts = [len(text.encode()) for text in texts], list(map(len, parts))
        first, second = sizes if max(sizes) > self.long_text and min(counts) > room // 2 else counts
        order = 1 if first <= second else -1
        shorter, longer = parts[::order]
        shorter = self._cut(shorter, room // 2)
        return [shorter, self._cut(longer, room - len(shorter))][::order]

    def _cut(self, tokens: list[int], room: int) -> list[int]:
        if len(tokens) <= room or self.truncation == "head":
            return tokens[:room]
        head = max(1, room // 4)  # Sun et al. 2019 keep 128 tokens of the head and 382 of the tail
        return tokens[:head] + tokens[len(tokens) - (room - head) :]


def in_groups(
    items: Iterable[_Item], texts_of: Callable[[_Item], Sequence[str]], most: int = _CHARACTERS_AT_ONCE
) -> Iterator[list[_Item]]:
    """As many as can be tokenized at once."""
    group, size = [], 0
    for item in items:
        group.append(item)
        size += sum(map(len, texts_of(item)))
        if len(group) == _TEXTS_AT_ONCE or size > most:
            yield group
            group, size = [], 0
    if group:
        yield group


def best_widths(lengths: np.ndarray, limit: int, compiled: bool, unit: int = 8) -> list[int]:
    """A few widths, each the one that saves most padding. XLA compiles the step for each, so it gets fewer."""
    top = min(limit, -(-int(lengths.max()) // unit) * unit)
    counts = np.bincount(lengths, minlength=top + 1).cumsum()
    widths = [top]
    for _ in range(2 if compiled else 5):
        choices = [widths, *(sorted({*widths, width}) for width in range(unit, top, unit))]
        widths = min(choices, key=lambda choice: np.diff(counts[[0, *choice]]) @ choice)
    return widths


@dataclasses.dataclass(frozen=True)
class Batches:
    """Training's batches, with every row once an epoch."""

    rows: Rows
    targets: RowTargets
    widths: Sequence[int]
    pad_id: int

    @property
    def lengths(self) -> np.ndarray:
        """Of what is dealt into batches."""
        return self.rows.lengths

    @property
    def has_one_shape(self) -> bool:
        return len(self.widths) == 1

    def __call__(
        self, size: int, seed: int, position: Any, worker: int = 0, workers: int = 1
    ) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
        """A worker's part of each batch. The position is the batches given so far."""
        per_epoch = -(-len(self.lengths) // size)
        first_epoch, skip = divmod(position or 0, per_epoch)
        for epoch in itertools.count(first_epoch):
            for index, dealt in enumerate(self.epoch(size, own_seed := hashed(seed, epoch))[skip:], skip):
                yield self.share(dealt, size, worker, workers, own_seed), epoch * per_epoch + index + 1
            skip = 0

    def epoch(self, size: int, seed: int) -> list[np.ndarray]:
        random = np.random.RandomState(seed % 2**32)  # the one NumPy generator whose stream never changes
        order, pool = random.permutation(len(self.lengths)), size * _BATCHES_IN_A_POOL
        batches = [batch for at in range(0, len(order), pool) for batch in self.group(order[at : at + pool], size)]
        return [batches[index] for index in random.permutation(len(batches))]

    def group(self, pool: np.ndarray, size: int) -> list[np.ndarray]:
        """Into batches of like length."""
        return np.split(pool[np.argsort(self.lengths[pool], kind="stable")], range(size, len(pool), size))

    def share(self, dealt: np.ndarray, size: int, worker: int, workers: int, seed: int) -> dict[str, np.ndarray]:
        return self.filled(*self.arrays(dealt, dealt[worker::workers], size // workers, seed))

    @staticmethod
    def filled(batch: dict[str, np.ndarray], targets: np.ndarray) -> dict[str, np.ndarray]:
        """With the targets, which are 0 in spare rows."""
        spare = np.zeros((len(batch["ids"]) - len(targets), *targets.shape[1:]), targets.dtype)
        return batch | {"targets": np.concatenate([targets, spare])}

    def arrays(
        self, dealt: np.ndarray, own: np.ndarray, size: int, seed: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The inputs and targets of our `own` part of what is `dealt`, in a shape that all workers agree on."""
        width = at_least(self.widths, self.lengths[dealt].max())
        return self.rows.batch(own, size, width, self.pad_id), self.targets(own, width)


def at_least(sizes: Sequence[int], needed: int) -> int:
    return next(size for size in sizes if size >= needed)

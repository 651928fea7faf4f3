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
_BATCHES_SORTED_TOGETHER = 50  # enough to save most padding, and few enough that batches differ each epoch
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
        for group in in_groups(texts, parts_of):
            some_ids, some_types = [], []
            clipped = [self._clipped(one) if isinstance(one, str) else tuple(map(self._clipped, one)) for one in group]
            for text, short, encoding in zip(group, clipped, self.tokenizer.encode(clipped), strict=True):  # type: ignore[arg-type]
                own_ids, own_types = encoding.ids, encoding.type_ids
                truncated.append(len(own_ids) > self.length or short != text)
                if len(own_ids) > self.length:
                    kept = self._kept(encoding, [len(part.encode()) for part in parts_of(text)])
                    own_ids, own_types = [own_ids[index] for index in kept], [own_types[index] for index in kept]
                some_ids += own_ids
                some_types += own_types
                lengths.append(len(own_ids))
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

    def _kept(self, encoding: tokenizers.Encoding, sizes: list[int]) -> list[int]:
        """Of a pair, the longer text is cut first, as in Transformers. Long ones are compared by their bytes."""
        owners = np.array([-1 if owner is None else owner for owner in encoding.sequence_ids])
        special, first, second = (np.flatnonzero(owners == owner) for owner in (-1, 0, 1))
        shorter, longer = sorted((first, second), key=len)
        room = self.length - len(special)
        if max(sizes) > self.long_text and len(shorter) > room // 2:
            shorter, longer = (first, second) if sizes[0] <= sizes[1] else (second, first)
        shorter = self._cut(shorter, room // 2)
        return np.sort(np.concatenate([special, shorter, self._cut(longer, room - len(shorter))])).tolist()

    def _cut(self, tokens: np.ndarray, room: int) -> np.ndarray:
        if len(tokens) <= room or self.truncation == "head":
            return tokens[:room]
        head = max(1, room // 4)  # Sun et al. 2019 keep 128 tokens of the head and 382 of the tail
        return np.concatenate([tokens[:head], tokens[len(tokens) - (room - head) :]])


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

    def __call__(
        self, size: int, seed: int, position: Any, worker: int = 0, workers: int = 1
    ) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
        """A worker's part of each batch. The position is the batches given so far."""
        per_epoch = -(-len(self.lengths) // size)
        first_epoch, skip = divmod(position or 0, per_epoch)
        for epoch in itertools.count(first_epoch):
            for index, dealt in enumerate(_epoch(self.lengths, size, hashed(seed, epoch))[skip:], skip):
                batch, wanted = self.arrays(dealt, dealt[worker::workers], size // workers, hashed(seed, epoch))
                padding = [(0, size // workers - len(wanted))] + [(0, 0)] * (wanted.ndim - 1)
                yield batch | {"targets": np.pad(wanted, padding)}, epoch * per_epoch + index + 1
            skip = 0

    def arrays(
        self, dealt: np.ndarray, own: np.ndarray, size: int, seed: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The inputs and targets of our `own` part of what is `dealt`, in a shape that all workers agree on."""
        width = at_least(self.widths, self.lengths[dealt].max())
        return self.rows.batch(own, size, width, self.pad_id), self.targets(own, width)


def at_least(sizes: Sequence[int], needed: int) -> int:
    return next(size for size in sizes if size >= needed)


def _epoch(lengths: np.ndarray, size: int, seed: int) -> list[np.ndarray]:
    random = np.random.RandomState(seed % 2**32)  # the one NumPy generator whose stream never changes
    order = random.permutation(len(lengths))
    pool = size * _BATCHES_SORTED_TOGETHER
    pools = (order[at : at + pool] for at in range(0, len(order), pool))
    order = np.concatenate([rows[np.argsort(lengths[rows], kind="stable")] for rows in pools])
    batches = np.split(order, range(size, len(order), size))
    return [batches[index] for index in random.permutation(len(batches))]

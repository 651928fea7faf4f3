"""Packing documents into full rows. Each segment has its own special tokens, and is kept apart by its number."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from maskwright.tokenizer.tokenizer import Tokenized, Tokenizer

SHORTEST_PART = 6  # tokens; less room than this is padded, unless a whole document fits


@dataclasses.dataclass(frozen=True)
class PackedRow:
    """A row of several documents, before masking. Each array is `[length]`."""

    ids: np.ndarray
    segment_ids: np.ndarray  # from 1, and 0 for padding
    word_starts: np.ndarray


@dataclasses.dataclass
class Packer:
    """Cuts a stream of tokenized blocks into rows. `turn` and `offset` are its whole state."""

    blocks: Callable[[int], Tokenized | None]  # gives the block of each turn, or None when there are no more
    tokenizer: Tokenizer
    length: int
    turn: int = 0  # the number of the current block
    offset: int = 0  # its first token that is in no row yet
    seed: int = 0  # for a subclass that makes random choices
    _block: Tokenized | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        ids = np.full(self.length, self.tokenizer.pad_id, np.int32)
        row = PackedRow(ids, np.zeros(self.length, np.int32), np.ones(self.length, bool))
        used = segment = 0
        while self.length - used > 2 and (block := self._unfinished_block()):
            size = self._part_size(block, room=self.length - used - 2, row_is_empty=not used)
            if not size:
                break
            part, inside = slice(self.offset, self.offset + size), slice(used + 1, used + 1 + size)
            segment += 1
            row.ids[used], row.ids[inside.stop] = self.tokenizer.cls_id, self.tokenizer.sep_id
            row.ids[inside] = block.ids[part]
            row.word_starts[inside] = block.word_starts[part]
            row.word_starts[inside.start] = True
            row.segment_ids[used : inside.stop + 1] = segment
            used, self.offset = inside.stop + 1, part.stop
        if not used:
            raise StopIteration
        return row

    def _unfinished_block(self) -> Tokenized | None:
        self._block = self._block or self.blocks(self.turn)
        while self._block and self.offset >= len(self._block.ids):
            self.turn, self.offset = self.turn + 1, 0
            self._block = self.blocks(self.turn)
        return self._block

    def _document(self, block: Tokenized) -> slice:
        """Return where the document at `offset` lies in the block."""
        at = np.searchsorted(block.ends, self.offset, "right")
        return slice(int(block.ends[at - 1]) if at else 0, int(block.ends[at]))

    def _part_size(self, block: Tokenized, room: int, row_is_empty: bool) -> int:
        """Return how many tokens of the current document to take: all of them, or as many whole words as fit."""
        rest = self._document(block).stop - self.offset
        if rest <= room:
            return rest
        cuts = np.flatnonzero(block.word_starts[self.offset + 1 : self.offset + room + 1])
        size = int(cuts[-1]) + 1 if len(cuts) else 0
        if row_is_empty:
            return size or room  # a word longer than a row has to be cut
        return size if size >= SHORTEST_PART else 0


Cutter = Callable[..., Packer]  # makes a `Packer`, or a subclass of it, from a `Packer`'s arguments


def pack_once(blocks: Iterable[list[str]], tokenizer: Tokenizer, length: int, cutter: Cutter = Packer) -> Iterator[Any]:
    """Return the rows of one pass over these blocks of documents."""
    tokens = map(tokenizer.split, filter(None, blocks))
    return cutter(lambda turn: next(tokens, None), tokenizer, length)


def stack(rows: Sequence[Any], first: int, size: int) -> dict[str, np.ndarray]:
    """Return a batch of `size` rows, numbered from `first`, filled up with padding."""
    batch = {"row": np.arange(first, first + size, dtype=np.int64)}
    for field in dataclasses.fields(rows[0]):
        batch[field.name] = np.pad([getattr(row, field.name) for row in rows], ((0, size - len(rows)), (0, 0)))
    return batch

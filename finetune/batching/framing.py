"""What cut texts and windows share: tokenizing a group at a time, and putting special tokens around the result."""

import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from maskwright.tokenizer.tokenizer import Tokenizer

CHARACTERS_AT_ONCE = 1 << 20  # The tokenizers library takes up to hundreds of bytes for a character.
_TEXTS_AT_ONCE = 1024
_Item = TypeVar("_Item")


class Framer:
    """Collects rows, each of which is one text or a pair inside the tokenizer's special tokens."""

    def __init__(self, tokenizer: Tokenizer, length: int) -> None:
        self.frames = {count: tokenizer.frame(count) for count in (1, 2)}
        self.room = {count: length - len(frame) + count for count, frame in self.frames.items()}  # for the texts
        self._ids, self._type_ids, self._lengths = array.array("i"), array.array("b"), array.array("q")

    def add(self, parts: Sequence[list[int]]) -> list[int]:
        """Add a row with these texts' ids, and return the column at which each piece of the frame begins."""
        start, columns = len(self._ids), []
        for id_, type_id, part in self.frames[len(parts)]:
            columns.append(len(self._ids) - start)
            self._ids.fromlist(own := [id_] if part is None else parts[part])
            self._type_ids.frombytes(bytes([type_id]) * len(own))
        self._lengths.append(len(self._ids) - start)
        return columns

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ids, type ids and lengths of the rows so far."""
        return np.array(self._ids), np.array(self._type_ids), np.array(self._lengths)


def in_groups(
    items: Iterable[_Item], texts_of: Callable[[_Item], Sequence[str]], most: int = CHARACTERS_AT_ONCE
) -> Iterator[list[_Item]]:
    """Yield the items in groups that are small enough to be tokenized at once."""
    group, size = [], 0
    for item in items:
        group.append(item)
        size += sum(map(len, texts_of(item)))
        if len(group) == _TEXTS_AT_ONCE or size > most:
            yield group
            group, size = [], 0
    if group:
        yield group

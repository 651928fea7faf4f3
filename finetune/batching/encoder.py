"""From texts to rows, by cutting each text to one row or by reading it in windows."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tokenizers

from finetune.batching.framing import CHARACTERS_AT_ONCE, Framer, in_groups
from finetune.batching.rows import Rows, Windows
from finetune.batching.windows import windows
from finetune.data.texts import Text, parts_of
from maskwright.models.definition import Definition
from maskwright.tokenizer.tokenizer import Tokenizer

MARGIN = 128  # This many tokens are read past a row's end, so that a cut through a word changes none that is kept.


@dataclasses.dataclass(frozen=True)
class RowEncoder:
    tokenizer: Tokenizer
    length: int
    truncation: str = "head"
    overlap: int = 0  # tokens that two windows share
    moving: int | None = None  # the text of a pair that windows move over, if it is not the longer one
    whole_pairs: bool = False  # whether the other text moves too, where it would be cut to half a row
    offsets: bool = True  # whether windows know the characters and the words of their tokens
    definition: Definition | None = dataclasses.field(default=None, hash=False)  # It has an embedder's prompts.
    cache_dir: str | None = dataclasses.field(default=None, compare=False)

    def __call__(self, texts: Sequence[Text]) -> Rows:
        way, in_windows = (self.length, self.overlap, self.moving, self.whole_pairs), self.truncation == "windows"
        kind, cache = Windows if in_windows else Rows, None
        names = [field.name for field in dataclasses.fields(kind) if not field.kw_only]
        if self.cache_dir and not (in_windows and self.offsets):
            from maskwright.storage.cache import CachedArrays  # An export has no cache, and none of its libraries.

            key = (tokenizers.__version__, self.tokenizer.definition, self.truncation, way, texts)
            if stored := (cache := CachedArrays(self.cache_dir, key)).read(names):
                return kind(*stored)
        rows = windows(self.tokenizer, texts, *way, self.offsets) if in_windows else self._truncated(texts)
        if cache:
            cache.write({name: getattr(rows, name) for name in names})
        return rows

    def prompted(self, texts: Sequence[str], role: str | None = None) -> Rows:
        """Return a row for each text, as an embedding model reads a `query`, a `document` or any other text."""
        assert self.definition
        prompt = self.definition.prompt(role)
        rows = self._truncated([prompt + text for text in texts])
        columns = np.arange(len(rows.ids)) - np.repeat(rows.starts, rows.lengths)
        return dataclasses.replace(rows, extra={"unpooled": columns < self.definition.unpooled(self.tokenizer, prompt)})

    @property
    def long_text(self) -> int:
        """The size past which only the ends of a text are tokenized."""
        return 16 * (self.length + MARGIN)

    def _truncated(self, texts: Sequence[Text]) -> Rows:
        framer, truncated = Framer(self.tokenizer, self.length), []
        for group in in_groups(map(parts_of, texts), lambda parts: parts):
            clipped = [tuple(map(self._clipped, parts)) for parts in group]
            counts, found = self.tokenizer.spans([part for parts in clipped for part in parts])
            stream, sizes = iter(found[:, 0].tolist()), iter(counts.tolist())
            for parts, short in zip(group, clipped, strict=True):
                whole = [list(itertools.islice(stream, next(sizes))) for _ in short]
                framer.add(kept := self._kept(whole, parts, framer.room[len(parts)]))
                truncated.append(kept != whole or short != tuple(parts))
        return Rows(*framer.arrays(), np.array(truncated), np.arange(len(texts)))

    def _clipped(self, text: str) -> str:
        """Return the text without characters that are too far from its ends to be kept."""
        if len(text) <= self.long_text:
            return text
        head = self._enough_for_a_row(lambda size: text[:size], len(text))
        if self.truncation == "head":
            return head
        tail = self._enough_for_a_row(lambda size: text[-size:], len(text))
        return f"{head} {tail}" if len(head) + len(tail) < len(text) else text

    def _enough_for_a_row(self, end: Callable[[int], str], whole: int) -> str:
        size = self.long_text // 2
        while size < min(whole, CHARACTERS_AT_ONCE):
            if len(self.tokenizer.backend.encode(end(size))) > self.length + MARGIN:
                break
            size = min(4 * size, CHARACTERS_AT_ONCE)
        return end(size)

    def _kept(self, parts: list[list[int]], texts: Sequence[str], room: int) -> list[list[int]]:
        """Return the tokens that fit. In a pair, the longer text is cut first, as in Transformers."""
        if len(parts) == 1 or sum(map(len, parts)) <= room:
            return [self._cut(part, room) for part in parts]
        # A clipped text's tokens do not tell its length, so long texts are compared by their bytes.
        sizes, counts = [len(text.encode()) for text in texts], list(map(len, parts))
        first, second = sizes if max(sizes) > self.long_text and min(counts) > room // 2 else counts
        order = 1 if first <= second else -1
        shorter, longer = parts[::order]
        shorter = self._cut(shorter, room // 2)
        return [shorter, self._cut(longer, room - len(shorter))][::order]

    def _cut(self, tokens: list[int], room: int) -> list[int]:
        if len(tokens) <= room or self.truncation == "head":
            return tokens[:room]
        head = max(1, room // 4)  # Sun et al. 2019 keep 128 tokens of the head and 382 of the tail.
        return tokens[:head] + tokens[len(tokens) - (room - head) :]

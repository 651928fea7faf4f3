"""Long texts as overlapping windows, each a row, in which every token keeps the characters that it stands for."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from finetune.data.examples import Text, parts_of
from finetune.data.rows import Batches, RowEncoder, Rows, at_least, in_groups
from maskwright.randomness import hashed
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.words import visible_spans, word_bounds

_PIECE = 1 << 13  # characters that are tokenized as one
_LAST_SPACE = re.compile(r"(?s).*\S(?= \S)")


@dataclasses.dataclass(frozen=True)
class Windows(Rows):
    """The tokens are those of the text that the windows move over. The other text of a pair is in every row."""

    first_rows: np.ndarray  # [examples + 1]
    first_tokens: np.ndarray  # [examples + 1]
    spans: np.ndarray  # [tokens, 2], in characters of their own text
    opens: np.ndarray  # [tokens], whether each begins a word
    firsts: np.ndarray  # [rows], the first token of each
    counts: np.ndarray  # [rows], how many it has
    columns: np.ndarray  # [rows], where in the row they begin
    owned: np.ndarray  # [rows, 2], the columns of those that no other window shows with more around them
    summaries: np.ndarray  # [rows], the column of [CLS]

    def rows_of(self, example: int) -> range:
        return range(self.first_rows[example], self.first_rows[example + 1])

    def tokens_of(self, example: int) -> slice:
        return slice(self.first_tokens[example], self.first_tokens[example + 1])

    def words_of(self, example: int) -> np.ndarray:
        """`[words, 2]`, in characters."""
        return word_bounds(self.spans[self.tokens_of(example)], self.opens[self.tokens_of(example)])

    def by_token(self, row_outputs: Sequence[np.ndarray], example: int) -> np.ndarray:
        """`[tokens, ...]`, each from the window that owns it."""
        return np.concatenate([row_outputs[row][slice(*self.owned[row])] for row in self.rows_of(example)])

    def in_rows(self, values: np.ndarray, chosen: np.ndarray, width: int) -> np.ndarray:
        """`[chosen, width, ...]`, from a number or a vector for each token, and 0 elsewhere."""
        within = np.arange(width) - self.columns[chosen, None]
        real = (within >= 0) & (within < self.counts[chosen, None])
        found = np.zeros(real.shape + values.shape[1:], np.int32 if values.ndim == 1 else np.float32)
        found[real] = values[(self.firsts[chosen, None] + within)[real]]
        return found

    def pooled(self, row_outputs: np.ndarray) -> np.ndarray:
        """`[examples, outputs]`: the mean of each one's windows, weighted by their lengths."""
        shares = self.lengths / np.add.reduceat(self.lengths, self.first_rows[:-1])[self.examples]
        return np.add.reduceat(row_outputs * shares[:, None].astype(np.float32), self.first_rows[:-1])


def windows(encoder: RowEncoder, texts: Sequence[Text], moving: int | None = None) -> Windows:
    """Of a pair, they move over the text number `moving`, or else the longer. The other gets at most half a row."""
    tokenizer, frame = encoder.tokenizer, functools.cache(encoder.tokenizer.frame)
    tokenized = _tokenized(tokenizer, [part for text in texts for part in parts_of(text)])
    ids, type_ids, spans, opens, table, total = [], [], [], [], [], 0
    for example, text in enumerate(texts):
        parts = list(itertools.islice(tokenized, len(parts_of(text))))
        own = int(len(parts[-1]) > len(parts[0])) if moving is None else moving
        around, tokens = frame(len(parts)), parts[own]
        room = encoder.length - len(around) + len(parts)
        other = parts[1 - own][: room // 2, 0] if len(parts) > 1 else np.zeros(0, np.int32)
        cut = len(parts) > 1 and len(other) < len(parts[1 - own])
        room -= len(other)
        overlap = min(encoder.overlap, room // 2)
        starts = range(0, max(len(tokens) - overlap, 1), room - overlap)
        for start in starts:
            shown = tokens[start : start + room, 0]
            pieces = [[id_] if part is None else shown if part == own else other for id_, _, part in around]
            sizes = list(map(len, pieces))
            column = sum(sizes[: [part for *_, part in around].index(own)])
            summary = sum(sizes[: next((at for at, (id_, *_) in enumerate(around) if id_ == tokenizer.cls_id), 0)])
            ids.append(np.concatenate(pieces, dtype=np.int32))
            type_ids.append(np.repeat(np.array([type_id for _, type_id, _ in around], np.int8), sizes))
            low, high = overlap // 2 * (start > 0), len(shown) if start == starts[-1] else room - overlap + overlap // 2
            table.append(
                (
                    sum(sizes),
                    cut and not start,
                    example,
                    total + start,
                    len(shown),
                    column,
                    column + low,
                    column + high,
                    summary,
                )
            )
        spans.append(tokens[:, 1:3])
        opens.append(tokens[:, 3] > 0)
        total += len(tokens)
    lengths, truncated, examples, firsts, counts, columns, *owned, summaries = np.array(table).T
    rows = np.concatenate(ids), np.concatenate(type_ids), lengths, np.cumsum(lengths) - lengths, truncated > 0, examples
    first_rows, first_tokens = np.searchsorted(examples, range(len(texts) + 1)), np.cumsum([0, *map(len, spans)])
    places = firsts, counts, columns, np.column_stack(owned), summaries
    return Windows(*rows, first_rows, first_tokens, np.concatenate(spans), np.concatenate(opens), *places)


def _tokenized(tokenizer: Tokenizer, texts: list[str]) -> Iterator[np.ndarray]:
    """`[tokens, 4]` for each: the id, the span, and whether it begins a word."""

    def by_piece() -> Iterator[tuple[int, np.ndarray]]:
        pieces = ((at, start, text[start:end]) for at, text in enumerate(texts) for start, end in _pieces(text))
        for group in in_groups(pieces, lambda piece: piece[2:], most=1 << 17):
            lengths, tokens = tokenizer.spans(strings := [string for *_, string in group])
            shifts = np.repeat(np.cumsum([0, *(len(string) + 1 for string in strings[:-1])]), lengths)[:, None]
            spans, opens = visible_spans("\n".join(strings), tokens[:, 1:] + shifts)
            spans += np.repeat([start for _, start, _ in group], lengths)[:, None] - shifts
            found = np.column_stack([tokens[:, 0], spans, opens]).astype(np.int32)
            yield from zip((at for at, *_ in group), np.split(found, np.cumsum(lengths)[:-1]), strict=True)

    return (
        np.concatenate([tokens for _, tokens in own]) for _, own in itertools.groupby(by_piece(), lambda one: one[0])
    )


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """Cut before a space where there is one, so that each word is tokenized as in the whole text."""
    start = 0
    while len(text) - start > _PIECE:
        found = _LAST_SPACE.match(text, start, start + _PIECE)
        yield start, (start := found.end() if found else start + _PIECE)
    yield start, len(text)


@dataclasses.dataclass(frozen=True)
class PooledBatches(Batches):
    """Of whole examples, `[size, windows, width]`, so that no device or part of a batch has only some of one."""

    rows: Windows
    depths: Sequence[int]  # an example with more windows than the last of these shows other ones each epoch

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.add.reduceat(self.rows.lengths, self.rows.first_rows[:-1])

    @property
    def has_one_shape(self) -> bool:
        return len(self.widths) == len(self.depths) == 1

    def arrays(
        self, dealt: np.ndarray, own: np.ndarray, size: int, seed: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows, firsts = self.rows, self.rows.first_rows
        depth = at_least(self.depths, min((firsts[dealt + 1] - firsts[dealt]).max(), self.depths[-1]))
        width = self.widths[-1] if depth > 1 else at_least(self.widths, rows.lengths[firsts[dealt]].max())
        chosen = [sorted(rows.rows_of(example), key=lambda row: hashed(seed, row))[:depth] for example in own]
        each = [
            rows.batch(np.array(some, int), depth, width, self.pad_id) for some in chosen + [[]] * (size - len(own))
        ]
        return {name: np.stack([one[name] for one in each]) for name in each[0]}, self.targets(firsts[own], width)

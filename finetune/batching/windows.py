"""Cutting long texts into overlapping windows."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from finetune.batching.framing import Framer, in_groups
from finetune.batching.rows import Windows
from finetune.data.examples import Text, parts_of
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.words import visible_spans

_PIECE = 1 << 13  # characters that are tokenized as one
_LAST_SPACE = re.compile(r"(?s).*\S(?= \S)")


def windows(tokenizer: Tokenizer, texts: Sequence[Text], length: int, overlap: int, moving: int | None) -> Windows:
    """In a pair, windows move over text number `moving`, or else the longer. The other gets at most half a row."""
    tokenized = _tokenized(tokenizer, [part for text in texts for part in parts_of(text)])
    framer, spans, opens, table, total = Framer(tokenizer, length), [], [], [], 0
    for example, text in enumerate(texts):
        parts = list(itertools.islice(tokenized, len(parts_of(text))))
        own = int(len(parts[-1]) > len(parts[0])) if moving is None else moving
        frame, room, tokens = framer.frames[len(parts)], framer.room[len(parts)], parts[own]
        place = [part for *_, part in frame].index(own)
        summary = next((at for at, (id_, *_) in enumerate(frame) if id_ == tokenizer.cls_id), 0)
        other = parts[1 - own][:, 0].tolist() if len(parts) > 1 else []
        is_cut, other = len(other) > room // 2, other[: room // 2]
        room -= len(other)
        shared = min(overlap, room // 2)
        starts = range(0, max(len(tokens) - shared, 1), room - shared)
        for start in starts:
            shown = tokens[start : start + room, 0].tolist()
            columns = framer.add([shown if part == own else other for part in range(len(parts))])
            low, high = shared // 2 * (start > 0), len(shown) if start == starts[-1] else room - shared + shared // 2
            table.append((is_cut, example, total + start, len(shown), columns[place], columns[summary], low, high))
        spans.append(tokens[:, 1:3])
        opens.append(tokens[:, 3] > 0)
        total += len(tokens)
    truncated, examples, firsts, counts, begins, summaries, *owned = np.array(table).T
    by_token = np.cumsum([0, *map(len, spans)]), np.concatenate(spans), np.concatenate(opens)
    by_row = firsts, counts, begins, summaries, np.column_stack(owned) + begins[:, None]
    return Windows(*framer.arrays(), truncated > 0, examples, *by_token, *by_row)


def _tokenized(tokenizer: Tokenizer, texts: list[str]) -> Iterator[np.ndarray]:
    """For each text, `[tokens, 4]`: a token's id, its start and end, and whether it begins a word."""

    def by_piece() -> Iterator[tuple[int, np.ndarray]]:
        pieces = ((at, start, text[start:end]) for at, text in enumerate(texts) for start, end in _pieces(text))
        for group in in_groups(pieces, lambda piece: piece[2:], most=1 << 17):
            lengths, tokens = tokenizer.spans(strings := [string for *_, string in group])
            shifts = np.repeat(np.cumsum([0, *(len(string) + 1 for string in strings[:-1])]), lengths)[:, None]
            spans, opens = visible_spans("\n".join(strings), tokens[:, 1:] + shifts)
            spans += np.repeat([start for _, start, _ in group], lengths)[:, None] - shifts
            found = np.column_stack([tokens[:, 0], spans, opens]).astype(np.int32)
            yield from zip((at for at, *_ in group), np.split(found, np.cumsum(lengths)[:-1]), strict=True)

    for _, own in itertools.groupby(by_piece(), lambda one: one[0]):
        yield np.concatenate([tokens for _, tokens in own])


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """The bounds of a text's pieces. Each ends before a space if it can, so that its words tokenize as in the whole."""
    start = 0
    while len(text) - start > _PIECE:
        found = _LAST_SPACE.match(text, start, start + _PIECE)
        yield start, (start := found.end() if found else start + _PIECE)
    yield start, len(text)

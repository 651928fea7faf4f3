"""Cutting long texts into overlapping windows."""

import array
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from finetune.batching.framing import Framer, in_groups
from finetune.batching.rows import Windows
from finetune.data.texts import Text, parts_of
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.words import visible_spans

_PIECE = 1 << 13  # characters that are tokenized as one
_LAST_SPACE = re.compile(r"(?s).*\S(?= \S)")


def windows(
    tokenizer: Tokenizer,
    texts: Sequence[Text],
    length: int,
    overlap: int,
    moving: int | None,
    whole: bool,
    offsets: bool,
) -> Windows:
    """In a pair, windows move over one text, and the other has half a row. If `whole`, that moves in step."""
    ends, tokens = _tokenized(tokenizer, [part for text in texts for part in parts_of(text)], offsets)
    ids = (tokens[start:end, 0].tolist() for start, end in itertools.pairwise(ends.tolist()))
    framer, moves, table, firsts = Framer(tokenizer, length), [], array.array("q"), [0]
    for example, text in enumerate(texts):
        parts = list(itertools.islice(ids, len(parts_of(text))))
        own = int(len(parts[-1]) > len(parts[0])) if moving is None else moving
        frame, room, other = framer.frames[len(parts)], framer.room[len(parts)], parts[1 - own] if parts[1:] else []
        place = [part for *_, part in frame].index(own)
        summary = next((at for at, (id_, *_) in enumerate(frame) if id_ == tokenizer.cls_id), 0)
        # With the larger half of the row, the shorter text never needs more windows than the longer one has.
        beside = min(len(other), (room + whole) // 2)
        room, unseen = room - beside, len(other) - beside
        shared, to_read = min(overlap, room // 2), unseen * whole
        starts = range(0, max(len(parts[own]) - shared, 1), room - shared)
        for number, start in enumerate(starts):
            skipped = min(number * -(-to_read // max(len(starts) - 1, 1)), to_read)
            shown, next_to = parts[own][start : start + room], other[skipped : skipped + beside]
            columns = framer.add([shown if part == own else next_to for part in range(len(parts))])
            low, high = shared // 2 * (start > 0), len(shown) if start == starts[-1] else room - shared + shared // 2
            table.extend((unseen > to_read, example, firsts[-1] + start, len(shown), columns[place], columns[summary]))
            table.extend((columns[place] + low, columns[place] + high))
        moves += [part == own for part in range(len(parts))]
        firsts.append(firsts[-1] + len(parts[own]))
    truncated, examples, shown_first, counts, begins, summaries, *owned = np.reshape(table, (-1, 8)).T
    moved = tokens[np.repeat(moves, np.diff(ends)), 1:]
    by_token = np.array(firsts), moved[:, :2], np.asarray(moved[:, 2:].any(axis=1))
    by_row = shown_first, counts, begins, summaries, np.column_stack(owned)
    return Windows(*framer.arrays(), truncated > 0, examples, *by_token, *by_row)


def _tokenized(tokenizer: Tokenizer, texts: list[str], offsets: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return where each text's tokens end, after a 0, and the tokens of all, `[tokens, 1 or 4]`.

    A token has its id, and with `offsets` its start, its end, and whether it begins a word.
    """
    counts, found = np.zeros(len(texts) + 1, int), []
    pieces = ((at, start, text[start:end]) for at, text in enumerate(texts, 1) for start, end in _pieces(text))
    for group in in_groups(pieces, lambda piece: piece[2:], most=1 << 17):
        owners, starts, strings = map(list, zip(*group, strict=True))
        lengths, tokens = tokenizer.spans(strings)
        np.add.at(counts, owners, lengths)
        columns = [tokens[:, 0]]
        if offsets:
            shifts = np.repeat(np.cumsum([0, *(len(string) + 1 for string in strings[:-1])]), lengths)[:, None]
            spans, opens = visible_spans("\n".join(strings), tokens[:, 1:] + shifts)
            columns += [spans + np.repeat(starts, lengths)[:, None] - shifts, opens]
        found.append(np.column_stack(columns).astype(np.int32))
    return counts.cumsum(), np.concatenate(found)


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """Yield the bounds of a text's pieces. Each ends before a space if it can, so words tokenize as in the whole."""
    start = 0
    while len(text) - start > _PIECE:
        found = _LAST_SPACE.match(text, start, start + _PIECE)
        yield start, (start := found.end() if found else start + _PIECE)
    yield start, len(text)

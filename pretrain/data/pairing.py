"""Queries and their document from raw text: a passage, and its most telling sentences (Lee et al. 2019)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from maskwright.models.definition import Definition
from maskwright.randomness import hashed
from maskwright.tokenizer.tokenizer import Tokenized, Tokenizer
from maskwright.tokenizer.words import STOPS
from maskwright.training.contrast import key_of
from pretrain.data.packing import Packer

QUERIES = 4  # the most in one row; several share the cost of encoding their document
_SHORTEST, _LONGEST = 8, 24  # tokens in a query
_STAYS = 0.7  # the chance that a query is left in its document, so that shared words go on counting


@dataclasses.dataclass(frozen=True)
class PairedRow:
    """A row whose segments 1 to `QUERIES` are queries, and whose next segment is their document."""

    ids: np.ndarray  # [length]
    segment_ids: np.ndarray
    unpooled: np.ndarray
    targets: np.ndarray  # [QUERIES + 1], as `contrast` takes its keys


class Pairer(Packer):
    """Cuts documents into paired rows. A long one gives several rows, and queries are drawn afresh each epoch."""

    def __init__(self, *given: Any, definition: Definition) -> None:
        super().__init__(*given)
        self.openings = [
            (
                self.tokenizer.plain.encode(prompt.strip(), add_special_tokens=False).ids,
                definition.unpooled(self.tokenizer, prompt),
            )
            for prompt in map(definition.prompt, ("query", "document"))
        ]

    def __next__(self) -> PairedRow:
        if not (block := self._unfinished_block()):
            raise StopIteration
        document = self._document(block)
        random = np.random.RandomState(hashed(self.seed, self.turn, self.offset) % 2**32)
        rest = document.stop - self.offset
        stretch = slice(self.offset, self.offset + rest // max(1, round(rest / self.length - 0.25)))
        self.offset = stretch.stop
        queries, passage = self._queries_and_passage(block, stretch, random)
        row = PairedRow(
            np.full(self.length, self.tokenizer.pad_id, np.int32),
            np.zeros(self.length, np.int32),
            np.zeros(self.length, np.int32),
            np.zeros(QUERIES + 1, np.float32),
        )
        used = 0
        for slot, ids in (*enumerate(queries), (QUERIES, passage)):
            prompt, unpooled = self.openings[slot == QUERIES]
            framed = [*[self.tokenizer.cls_id, *prompt, *ids][: self.length - used - 1], self.tokenizer.sep_id]
            place = slice(used, used + len(framed))
            row.ids[place], row.segment_ids[place], row.unpooled[place][:unpooled] = framed, slot + 1, 1
            row.targets[slot] = key_of((block.ids[document][:512] if slot == QUERIES else ids).tolist())
            used = place.stop
        return row

    def _queries_and_passage(
        self, block: Tokenized, stretch: slice, random: np.random.RandomState
    ) -> tuple[Sequence[np.ndarray], np.ndarray]:
        """Return the ids of a stretch's queries, which take at most half of it and of the row, and of its passage."""
        ids, opens = block.ids[stretch], block.word_starts[stretch]
        if len(ids) < 2 * _SHORTEST:
            return [ids[: min(len(ids) // 2 or 1, self.length // 4)]], ids[len(ids) // 2 :]
        sentences = _sentences(_stops(self.tokenizer)[ids], opens)
        queries: list[np.ndarray] = []
        kept, room = np.ones(len(ids), bool), min(len(ids), self.length) // 2
        telling = _informativeness(ids, self.tokenizer.size)
        merits = [telling[start:end].mean() + 1e-6 for start, end in sentences] * random.uniform(0.6, 1, len(sentences))
        for at in np.argsort(-merits, kind="stable")[:QUERIES]:
            if queries and room < 2 * _SHORTEST:
                break
            start, end = _cropped(
                sentences[at], opens, max(1, min(_LONGEST, room - 2 - len(self.openings[0][0]))), random
            )
            queries.append(ids[start:end])
            kept[start:end] = random.random_sample() < _STAYS
            room -= end - start + 2 + len(self.openings[0][0])
        return queries, ids[kept]


def _informativeness(ids: np.ndarray, entries: int) -> np.ndarray:
    """Return how much each token says of this text: more if it is rare, as later entries are, or repeated.

    A query such as "These results are discussed" could be from anywhere, and learning to place it does harm.
    """
    _, kinds, counts = np.unique(ids, return_inverse=True, return_counts=True)
    return np.log(np.maximum(8 * ids / entries, 1)) * np.minimum(counts[kinds], 3)


def _sentences(stops: np.ndarray, opens: np.ndarray) -> list[tuple[int, int]]:
    """Return each sentence's start and end, joining short ones. `stops` is from `_stops`, and `opens` marks words."""
    bounds = [0]
    for end in np.flatnonzero((stops[:-1] > 0) & (stops[1:] >= 0) & opens[1:]) + 1:
        if bounds[-1] + _SHORTEST <= end <= len(stops) - _SHORTEST:
            bounds.append(int(end))
    return list(zip(bounds, [*bounds[1:], len(stops)], strict=True))


def _cropped(sentence: tuple[int, int], opens: np.ndarray, most: int, random: np.random.RandomState) -> tuple[int, int]:
    """Return the bounds of at most `most` tokens from a random place in the sentence, in whole words if any fit."""
    start, end = sentence
    if end - start <= most:
        return start, end
    start += random.choice(np.flatnonzero(np.append(True, opens[start + 1 : end - most + 1])))
    cuts = np.flatnonzero(np.append(opens, True)[start + 1 : start + most + 1])
    return start, start + (cuts[-1] + 1 if len(cuts) else most)


@functools.lru_cache(maxsize=1)
def _stops(tokenizer: Tokenizer) -> np.ndarray:
    """Return, by id, 1 for a token that may end a sentence, -1 for a digit, which continues a number, and else 0."""
    texts = (text.strip() for text in tokenizer.backend.decode_batch([[id_] for id_ in range(tokenizer.size)]))
    return np.array([text.endswith(tuple(STOPS)) - text[:1].isdigit() for text in texts], np.int8)

"""Choosing the pieces that shorten a corpus most when added to a WordPiece vocabulary."""

import bisect
import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from maskwright.text.wordpiece import CONTINUATION, LONGEST_WORD, segment
from vocab.counting import commonest

_MOST_WORDS = 200_000
_LONGEST_RUN = 12  # old pieces that one new piece may replace
_UNKNOWN_COST = 10  # pieces; one unknown character turns its whole word into [UNK]


def useful_pieces(words: Counter[str], entries: Iterable[str]) -> Iterator[str]:
    """Yield new pieces, each time the one that saves most, until none saves anything.

    WordPiece takes the longest match, so a new piece can also make a word longer. Each candidate is therefore tried
    on the words that hold it. Savings mostly fall as pieces are added, so only the leading candidate is tried again.
    """
    vocabulary = set(entries)
    split = Counter(
        {word: count for word, count in words.items() if word not in vocabulary and len(word) <= LONGEST_WORD}
    )
    counts = dict(commonest(split, _MOST_WORDS))
    index = _Index(list(counts))
    costs = {word: _cost(segment(word, vocabulary), vocabulary) for word in counts}
    heap = [(-saving, piece) for piece, saving in _estimates(counts, vocabulary).items()]
    heapq.heapify(heap)
    while heap:
        _, piece = heapq.heappop(heap)
        vocabulary.add(piece)
        changed = {word: _cost(segment(word, vocabulary), vocabulary) for word in index.holding(piece)}
        saving = sum(counts[word] * (costs[word] - cost) for word, cost in changed.items())
        if saving > 0 and (not heap or (-saving, piece) <= heap[0]):
            costs.update(changed)
            yield piece
            continue
        vocabulary.remove(piece)
        if saving > 0:
            heapq.heappush(heap, (-saving, piece))


def _cost(pieces: list[str], vocabulary: set[str]) -> int:
    return sum(1 if piece in vocabulary else _UNKNOWN_COST for piece in pieces)


def _estimates(counts: dict[str, int], vocabulary: set[str]) -> Counter[str]:
    """The candidates are runs of today's pieces. What would each save if nothing else changed?"""
    savings: Counter[str] = Counter()
    for word, count in counts.items():
        pieces = segment(word, vocabulary)
        for start in range(len(pieces)):
            joined, cost = CONTINUATION * (start > 0), 0
            for piece in pieces[start : start + _LONGEST_RUN]:
                joined += piece.removeprefix(CONTINUATION)
                cost += _cost([piece], vocabulary)
                if joined not in vocabulary:
                    savings[joined] += count * (cost - 1)
    return savings


class _Index:
    """Finds the words that a piece could be part of, by searching them all as one string."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.text = "".join(f"\n{word}" for word in words)
        self.starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))

    def holding(self, piece: str) -> set[str]:
        needle = piece.removeprefix(CONTINUATION) if piece.startswith(CONTINUATION) else f"\n{piece}"
        found, at = set(), -1
        while (at := self.text.find(needle, at + 1)) >= 0:
            found.add(self.words[bisect.bisect_right(self.starts, at) - 1])
        return found

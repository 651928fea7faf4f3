"""Learning WordPiece entries by merging the commonest neighbours (Sennrich et al. 2016).

The `tokenizers` trainer settles ties by hash order, so it gives another vocabulary on each run. This one does not.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from maskwright.tokenizer.wordpiece import CONTINUATION, SPECIALS
from vocab.counting import commonest

Pair = tuple[str, str]
_MOST_MERGED_WORDS = 1_000_000  # rarer words barely move a pair's count, and each costs memory


def learn(words: Counter[str], size: int) -> list[str]:
    """Return at most `size` entries: the special tokens, single characters, then merged tokens in the order found."""
    characters: Counter[str] = Counter()
    for word, count in words.items():
        for token in _spell(word):
            characters[token] += count
    alphabet = sorted(token for token, _ in commonest(characters, size - len(SPECIALS)))
    entries = dict.fromkeys([*SPECIALS.values(), *alphabet])
    # A character seen only inside words may begin one in other text, and the reverse.
    letters = sorted({token[-1] for token in alphabet if token[-1].isalpha() and token[-1] < "\u3400"})
    other_forms = [form for letter in letters for form in (letter, CONTINUATION + letter) if form not in entries]
    spare = other_forms if len(other_forms) <= (size - len(entries)) // 10 else []
    kept = commonest(words, _MOST_MERGED_WORDS)
    merged = (_joined(*pair) for pair in merges([(_spell(word), count) for word, count in kept], _joined))
    for token in itertools.chain(spare, merged):
        if len(entries) >= size:
            break
        entries[token] = None
    return list(entries)


def merges(words: list[tuple[list[str], int]], join: Callable[[str, str], str | None]) -> Iterator[Pair]:
    """Yield the commonest pair that `join` takes, again and again. The words' tokens are merged in place."""
    counts: defaultdict[Pair, int] = defaultdict(int)
    places: defaultdict[Pair, list[int]] = defaultdict(list)
    for index, (tokens, count) in enumerate(words):
        for pair in itertools.pairwise(tokens):
            counts[pair] += count
            places[pair].append(index)
    heap = [(-count, pair) for pair, count in counts.items()]
    heapq.heapify(heap)
    while heap:
        queued, pair = heapq.heappop(heap)
        if -queued != counts[pair]:  # it has fallen since it was queued
            if counts[pair] > 0:
                heapq.heappush(heap, (-counts[pair], pair))
            continue
        left, right = pair
        if (merged := join(left, right)) is None:
            continue
        yield pair
        risen = set()
        for index in places.pop(pair, ()):
            tokens, count = words[index]
            at = 0
            while at < len(tokens) - 1:
                if tokens[at] == left and tokens[at + 1] == right:
                    tokens[at : at + 2] = [merged]
                    changes = [((tokens[at - 1], left), (tokens[at - 1], merged))] if at else []
                    if at + 1 < len(tokens):
                        changes.append(((right, tokens[at + 1]), (merged, tokens[at + 1])))
                    for old, new in changes:
                        counts[old] -= count
                        counts[new] += count
                        places[new].append(index)
                        risen.add(new)
                at += 1
        counts[pair] = 0
        for new in risen:
            if counts[new] > 0:
                heapq.heappush(heap, (-counts[new], new))


def _joined(left: str, right: str) -> str:
    return left + right.removeprefix(CONTINUATION)


def _spell(word: str) -> list[str]:
    return [word[0], *(CONTINUATION + character for character in word[1:])]

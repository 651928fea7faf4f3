"""Add a corpus's most useful missing tokens to a WordPiece or byte-level BPE tokenizer. Old entries keep their ids."""

import bisect
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from maskwright import outputs
from maskwright.cli import Command
from maskwright.console import counted, say
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.tokenizer.extending import extended, keeping
from maskwright.tokenizer.loading import BareVocabulary, load_tokenizer, save_tokenizer
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.wordpiece import CONTINUATION, LONGEST_WORD, segment
from vocab.counting import Coverage, LearningSettings, commonest, count_mixture
from vocab.trainer import Pair, merges

_MOST_WORDS = 200_000
_LONGEST_RUN = 12  # old tokens that one new token may replace
_UNKNOWN_COST = 10  # tokens; one unknown character turns its whole word into [UNK]


class ExtendSettings(BareVocabulary, LearningSettings):
    essentials = ("tokenizer", "corpus", "output_dir", "add")

    tokenizer: str = flag(REQUIRED, "The tokenizer to extend: a folder, a vocab.txt or a hub name.")
    add: int = flag(1000, "The most entries to add.", at_least=1)


def extend(settings: ExtendSettings) -> None:
    before = load_tokenizer(settings.tokenizer, settings.cased, settings.strip_accents)
    if not before.is_extendable:
        raise UserError(
            f"--tokenizer={settings.tokenizer} is {type(before.backend.model).__name__}, and only WordPiece and "
            "byte-level BPE can be extended. Continue pretraining with the model's own tokenizer instead."
        )
    start = keeping(before, settings.kept)
    with outputs.locked(settings.output_dir):
        words = count_mixture(settings, start)
        found: Iterator[Any] = (
            useful_tokens(words, start.vocabulary) if start.is_wordpiece else useful_merges(words, start)
        )
        best = itertools.islice(found, settings.add)
        added = list(counted(best, total=settings.add, desc="Choosing tokens", unit="token"))
        after = extended(start, added) if start.is_wordpiece else extended(start, list(map("".join, added)), added)
        save_tokenizer(after, settings.output_dir)
    if len(added) < settings.add:
        say(f"Only {len(added):,} new tokens shorten this corpus.")
    old, new = Coverage.of(before, words), Coverage.of(after, words)
    print(f"Added {after.size - before.size:,} entries to {before.size:,}, and wrote them to {settings.output_dir}")
    print(f"Tokens per word: {old.tokens_per_word:.3f} before, {new.tokens_per_word:.3f} after")
    print(f"Unknown words: {old.unknown:.3%} before, {new.unknown:.3%} after")


def useful_merges(words: Counter[str], tokenizer: Tokenizer) -> Iterator[Pair]:
    """Yield the merges that BPE's own training would find next. They come last, so they only join existing tokens."""
    entries, tokenize = set(tokenizer.vocabulary), tokenizer.backend.model.tokenize
    split = [([token.value for token in tokenize(word)], count) for word, count in commonest(words, _MOST_WORDS)]
    # A second way to an old entry would let old merges act again, on text that the model never saw so.
    for pair in merges(split, lambda left, right: None if left + right in entries else left + right):
        entries.add("".join(pair))
        yield pair


def useful_tokens(words: Counter[str], entries: Iterable[str]) -> Iterator[str]:
    """Yield new tokens, each time the one that saves most, until none saves anything.

    WordPiece takes the longest match, so a new token can also make a word longer. Each candidate is therefore tried
    on the words that hold it. Savings mostly fall as tokens are added, so only the leading candidate is tried again.
    """
    vocabulary = set(entries)
    split = {word: count for word, count in words.items() if word not in vocabulary and len(word) <= LONGEST_WORD}
    counts = dict(commonest(Counter(split), _MOST_WORDS))
    holding = _finder(list(counts))
    costs = {word: _cost(segment(word, vocabulary), vocabulary) for word in counts}
    heap = [(-saving, token) for token, saving in _estimates(counts, vocabulary).items()]
    heapq.heapify(heap)
    while heap:
        _, token = heapq.heappop(heap)
        vocabulary.add(token)
        changed = {word: _cost(segment(word, vocabulary), vocabulary) for word in holding(token)}
        saving = sum(counts[word] * (costs[word] - cost) for word, cost in changed.items())
        if saving > 0 and (not heap or (-saving, token) <= heap[0]):
            costs.update(changed)
            yield token
            continue
        vocabulary.remove(token)
        if saving > 0:
            heapq.heappush(heap, (-saving, token))


def _cost(tokens: list[str], vocabulary: set[str]) -> int:
    return sum(1 if token in vocabulary else _UNKNOWN_COST for token in tokens)


def _estimates(counts: dict[str, int], vocabulary: set[str]) -> Counter[str]:
    """Return each candidate, a run of existing tokens, with the tokens that it would save if nothing else changed."""
    savings: Counter[str] = Counter()
    for word, count in counts.items():
        tokens = segment(word, vocabulary)
        for start in range(len(tokens)):
            joined, cost = CONTINUATION * (start > 0), 0
            for token in tokens[start : start + _LONGEST_RUN]:
                joined += token.removeprefix(CONTINUATION)
                cost += _cost([token], vocabulary)
                if joined not in vocabulary:
                    savings[joined] += count * (cost - 1)
    return savings


def _finder(words: list[str]) -> Callable[[str], set[str]]:
    """Return a function that finds the words that a token could be part of, by searching them all as one string."""
    text = "".join(f"\n{word}" for word in words)
    starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))

    def holding(token: str) -> set[str]:
        needle = token.removeprefix(CONTINUATION) if token.startswith(CONTINUATION) else f"\n{token}"
        found, at = set(), -1
        while (at := text.find(needle, at + 1)) >= 0:
            found.add(words[bisect.bisect_right(starts, at) - 1])
        return found

    return holding


COMMAND = Command(ExtendSettings, extend, __doc__)

if __name__ == "__main__":
    COMMAND.main()

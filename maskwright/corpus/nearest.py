"""Finding the passages of a corpus that are most like a task's texts, in one pass and in fixed memory.

A passage scores by how much likelier its words are in the task than in the corpus (Moore and Lewis 2010).
"""

import dataclasses
import heapq
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from maskwright.console import counted
from maskwright.corpus.corpus import Corpus
from maskwright.tokenizer.words import plain_words

MOST_SEARCHED = 250_000_000  # bytes; a fair sample of this size stands for a larger corpus
MOST_NEAREST = 20_000  # passages that adapting to a task takes
_SAMPLE, _AT_ONCE = 20_000, 2000  # texts that words are counted in, and that are scored together
_LEAST_TYPICAL = 5  # A passage is not alike if it scores below this percentage of the task's own texts.
_SENTENCE_END = re.compile(r"[.!?؟।۔]\s+(?![a-z\d])|[。！？]")


@dataclasses.dataclass(frozen=True)
class Nearest:
    alike: list[str]  # Their words do not tell them from the task's own texts.
    others: list[str]  # the next best, in order


def nearest(
    corpus: Corpus,
    texts: Sequence[str],
    most: int,
    is_barred: Callable[[str], bool] = lambda passage: False,
    searched: float = MOST_SEARCHED,
) -> Nearest:
    """Return up to `most` distinct passages that are none of the `texts`, from `searched` bytes of the corpus."""
    blocks, sample = corpus.blocks_in(searched), texts[:: len(texts) // _SAMPLE + 1]
    likeness = _Likeness(sample, list(itertools.islice(passages(corpus.scattered(), sample), _SAMPLE)))
    least, usual = np.percentile(likeness.of_the_task(), [_LEAST_TYPICAL, 50])
    read = counted(itertools.islice(corpus.scattered(), blocks), total=blocks, desc="Searching", unit="block")
    stream, known, numbers = passages(read, sample), set(texts), itertools.count()
    best: list[tuple[float, int, str]] = []
    while group := list(itertools.islice(stream, _AT_ONCE)):
        # Beyond the usual, a higher score only means that a passage repeats the task's words, and so adds less.
        for score, passage in zip(np.minimum(likeness(group), usual).tolist(), group, strict=True):
            if (len(best) < most or score > best[0][0]) and passage not in known and not is_barred(passage):
                known.add(passage)
                heapq.heappush(best, (score, -next(numbers), passage))
                if len(best) > most:
                    known.remove(heapq.heappop(best)[2])
    best.sort(reverse=True)
    # Half of the task's texts reach the usual score, and hardly any other text does. So twice as many are of its kind.
    alike = min(2 * sum(one[0] >= usual for one in best), sum(one[0] >= least for one in best))
    return Nearest([one[2] for one in best[:alike]], [one[2] for one in best[alike:]])


class _Likeness:
    def __init__(self, task: Sequence[str], corpus: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer

        self._counted = HashingVectorizer(analyzer=_words, norm=None, alternate_sign=False).transform
        self._task = self._counted(task)
        self._in_task, in_corpus = (np.ravel(one.sum(axis=0)) for one in (self._task, self._counted([*corpus, ""])))
        self._expected = (in_corpus + 1) * self._in_task.sum() / in_corpus.sum()  # each word's count by chance

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self._scores(self._counted(texts), own=False)

    def of_the_task(self) -> np.ndarray:
        """Return the score that each of the task's texts would have if it were not one of them."""
        return self._scores(self._task, own=True)

    def _scores(self, counts: Any, own: bool) -> np.ndarray:
        weighted, ratios = counts.copy(), self._in_task[counts.indices] - own * counts.data
        weighted.data *= np.log((1 + ratios / self._expected[counts.indices]) / 2)
        # The three more words keep a scrap of text from coming first by chance.
        return (np.ravel(weighted.sum(axis=1)) - 3 * math.log(2)) / (np.ravel(counts.sum(axis=1)) + 3)


def _words(text: str) -> list[str]:
    return plain_words(text) or [""]


def passages(blocks: Iterable[list[str]], like: Sequence[str]) -> Iterator[str]:
    """Yield the documents of these blocks, with any that is longer than nearly all the texts cut to their size."""
    usual, longest = np.percentile(list(map(len, like)), [50, 99]).astype(int)
    return (piece for block in blocks for document in block for piece in pieces(document, usual, longest))


def pieces(document: str, usual: int, longest: int) -> Iterator[str]:
    """Yield a document in pieces of about the `usual` length. It is cut after a sentence, or else at a space."""
    start = 0
    while start < len(document):
        end = len(document)
        if end - start > longest or start:
            stop = _SENTENCE_END.search(document, start + usual // 2, start + 2 * longest)
            if stop or end - start > 2 * longest:
                end = stop.end() if stop else document.rfind(" ", start, start + longest) + 1 or start + max(longest, 1)
        if piece := document[start:end].strip():
            yield piece
        start = end


def as_corpus(texts: Iterable[str]) -> Iterator[bytes]:
    """Yield the lines of a .jsonl file that has each of these texts as a document."""
    return (json.dumps({"text": text}).encode() + b"\n" for text in texts)

"""What a sample shows of a corpus before any compute is spent on it."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from maskwright.text.corpus import Corpus
from maskwright.text.tokenizer import Pieces, Tokenizer
from pretrain.holdout import Holdout
from pretrain.packing import pack_once

# UTF-8 that was once read as Windows-1252, and characters that were lost on the way.
_GARBLED = re.compile(
    "[ÂÃ][\x80-\x9f\xa0-\xbf€‚ƒ„†‡ˆ‰Š‹ŒŽ˜™š›œžŸ]|â€|([ÐÑØÙ][^\x00-\x7f\xc0-\xff]){2}|[à-é][\xa1-\xba\xbc-\xbf][\x80-\xbf]|\ufffd"
)


@dataclasses.dataclass(frozen=True)
class Sample:
    documents: list[str]
    share: float  # of the training text
    tokenizer: Tokenizer

    @classmethod
    def draw(cls, holdout: Holdout, tokenizer: Tokenizer, characters: int) -> "Sample":
        documents: list[str] = []
        blocks = 0
        for block in up_to(map(holdout.training, holdout.corpus.scattered()), characters):
            documents += block
            blocks += 1
        return cls(documents, holdout.coverage * blocks / holdout.corpus.blocks, tokenizer)

    @functools.cached_property
    def pieces(self) -> Pieces:
        return self.tokenizer.split(self.documents)

    @property
    def lengths(self) -> np.ndarray:
        """Of each document, with its two special tokens."""
        return np.diff(self.pieces.ends, prepend=0) + 2

    @property
    def tokens(self) -> float:
        """In all of the training text."""
        return len(self.pieces.ids) / self.share

    @property
    def unknown(self) -> float:
        return float(np.mean(self.pieces.ids == self.tokenizer.unk_id))

    @property
    def pieces_per_word(self) -> float:
        return len(self.pieces.ids) / self.pieces.word_starts.sum()

    @property
    def garbled(self) -> list[str]:
        """The first such stretch of each document that has one."""
        found = filter(None, map(_GARBLED.search, self.documents))
        return [match.string[max(0, match.start() - 10) : match.end() + 10] for match in found]

    def rows_per_epoch(self, length: int) -> float:
        """Exact to a row or so if the sample is the whole corpus."""
        groups = (self.documents[at : at + 64] for at in range(0, len(self.documents), 64))
        return sum(1 for _ in pack_once(groups, self.tokenizer, length)) / self.share

    def unknown_words(self) -> list[str]:
        words: dict[str, None] = {}
        for document in self.documents:
            encoding = self.tokenizer.plain.encode(document, add_special_tokens=False)
            for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if id_ == self.tokenizer.unk_id:
                    words[document[start:end][:30]] = None
            if len(words) >= 5:
                break
        return list(words)[:5]


@dataclasses.dataclass(frozen=True)
class Repeats:
    """From a far larger sample, since it is only hashed. What lies outside it is missed, so these are lower bounds."""

    share: float  # of the training text that was read
    duplicates: float  # the share of its documents that repeat another
    overlap: float | None  # the share of the evaluation documents that are among them

    @classmethod
    def count(cls, holdout: Holdout, evaluation: Corpus | None, characters: int) -> "Repeats":
        blocks = [_hashes(block) for block in up_to(map(holdout.training, holdout.corpus.scattered()), characters)]
        distinct = np.unique(hashes := np.concatenate(blocks))
        overlap = None
        if evaluation:
            theirs = np.concatenate([_hashes(block) for block in up_to(evaluation.scattered(), characters // 4)])
            overlap = float(np.isin(theirs, distinct).mean())
        return cls(holdout.coverage * len(blocks) / holdout.corpus.blocks, 1 - len(distinct) / len(hashes), overlap)


def _hashes(documents: list[str]) -> np.ndarray:
    return np.fromiter(map(hash, documents), np.int64, len(documents))


def up_to(blocks: Iterable[list[str]], characters: int) -> Iterator[list[str]]:
    for block in blocks:
        yield block
        if (characters := characters - sum(map(len, block))) <= 0:
            return

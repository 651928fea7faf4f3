"""One source of a mixture: a corpus, with the slice of it that is held out of training."""

import zlib
from collections.abc import Iterator, Sequence

from maskwright.corpus.corpus import Corpus
from maskwright.errors import UserError

# The held-out share aims at this many bytes. Its lower bound limits how much is read to find them.
_WANTED_BYTES, _LEAST_SHARE, _MOST_SHARE = 500_000, 0.005, 0.05
_LEAST_LIMIT = int(_LEAST_SHARE * 2**32)
_KEPT_BLOCKS = 1 << 17  # the most blocks whose held-out documents stay in memory, about 10 MB


class Source:
    """A hash of its text decides whether a document is held out, so its duplicates go with it, whatever the seed."""

    coverage = 1.0  # the share of the training text that `corpus` holds

    def __init__(self, corpus: Corpus, enabled: bool = True) -> None:
        self.corpus = corpus
        self._kept: list[
            list[str]
        ] = []  # held-out documents by block; finding them again would read up to 200 times as much
        self._held_elsewhere: set[str] = set()
        share = min(max(_WANTED_BYTES / corpus.size, _LEAST_SHARE), _MOST_SHARE)
        self._limit = int(share * 2**32) if enabled else 0
        if not any(map(self.training, corpus.scattered())):  # so few documents that all were drawn
            self._limit = 0

    def fingerprint(self) -> str:
        return self.corpus.fingerprint()

    def training(self, documents: list[str]) -> list[str]:
        """Return those of the documents that may be trained on."""
        return [one for one in documents if not self._holds_out(one) and one not in self._held_elsewhere]

    def keep_apart(self, others: Sequence["Source"]) -> None:
        """Train on nothing that another source holds out. Only a smaller one can hold out more, so little is read."""
        smaller = (other for other in others if other._limit > max(self._limit, _LEAST_LIMIT))
        self._held_elsewhere = {document for other in smaller for block in other.blocks() for document in block}
        if not any(map(self.training, self.corpus.scattered())):
            raise UserError(f"All of {self.corpus.flag} is in another source's held-out slice. Leave it out.")

    def blocks(self) -> Iterator[list[str]]:
        """Yield the held-out documents of each block, in a fixed random order."""
        yield from (kept := self._kept[:])
        for index, documents in enumerate(self.corpus.scattered(len(kept)), len(kept)):
            held_out = list(filter(self._holds_out, documents))
            if len(self._kept) == index < _KEPT_BLOCKS:
                self._kept.append(held_out)
            yield held_out

    def _holds_out(self, document: str) -> bool:
        return zlib.crc32(document.encode()) < self._limit


def is_always_held_out(document: str) -> bool:
    """Whether a source of any size would hold this document out."""
    return zlib.crc32(document.encode()) < _LEAST_LIMIT

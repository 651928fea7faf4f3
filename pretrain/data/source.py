"""One source of a mixture: a corpus, with the slice of it that is held out of training."""

import zlib
from collections.abc import Iterator

from maskwright.corpus.corpus import Corpus
from maskwright.errors import UserError
from pretrain.data.overlap import Passages

# The held-out share aims at this many bytes. Its lower bound limits how much is read to find them.
_WANTED_BYTES, _LEAST_SHARE, _MOST_SHARE = 500_000, 0.005, 0.05
_KEPT_BLOCKS = 1 << 17  # the most blocks whose held-out documents stay in memory, about 10 MB


class Source:
    """A hash of its text decides whether a document is held out, so its duplicates go with it, whatever the seed."""

    coverage = 1.0  # the share of the training text that `corpus` holds

    def __init__(self, corpus: Corpus, enabled: bool = True) -> None:
        self.corpus = corpus
        self._kept: list[list[str]] = []  # held-out documents by block, which take 200 times as much reading to find
        self._scored = Passages()
        self._characters = self._characters_cut = 0
        share = min(max(_WANTED_BYTES / corpus.size, _LEAST_SHARE), _MOST_SHARE)
        self._limit = int(share * 2**32) if enabled else 0
        if not any(map(self.training, corpus.scattered())):  # so few documents that all were drawn
            self._limit = 0

    def fingerprint(self) -> str:
        return self.corpus.fingerprint()

    def training(self, documents: list[str]) -> list[str]:
        """Return what may be trained on of these documents."""
        whole = [one for one in documents if not self._holds_out(one)]
        kept = self._scored.cut_from(whole)
        self._characters += (characters := sum(map(len, whole)))
        self._characters_cut += characters - sum(map(len, kept))
        return kept

    @property
    def overlap(self) -> float:
        """The share of the training text read so far that was cut for repeating held-out text."""
        return self._characters_cut / max(self._characters, 1)

    def keep_apart(self, scored: Passages) -> None:
        """Train on none of the text that the run is scored on, from now on."""
        self._scored, self._characters, self._characters_cut = scored, 0, 0
        if not any(map(self.training, self.corpus.scattered())):
            raise UserError(f"All of {self.corpus.flag} repeats text that is held out. Give other text.")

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

"""The order of the training data: row `r` is a function of the sources, the seed and `r`.

Each epoch's blocks are permuted and dealt to the lanes in turn, and row `r` comes from lane `r mod lanes`. So a batch
mixes far-apart text without a shuffle buffer, and resuming is a seek. Each source of a mixture has lanes of its own.
"""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from maskwright.randomness import hashed, permuted
from maskwright.tokenizer.tokenizer import Tokenized, Tokenizer
from pretrain.data.packing import Cutter, Packer, stack
from pretrain.data.source import Source

LANES = 96  # unless a run needs more; the usual numbers of workers divide it
_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, whose multiples spread most evenly


@dataclasses.dataclass
class Lanes:
    """The endless stream of training rows from the text of some sources."""

    sources: Sequence[Source]
    shares: Sequence[float]
    tokenizer: Tokenizer
    length: int
    seed: int
    lanes: int = LANES
    cutter: Cutter = Packer

    def source_of(self, row: int) -> int:
        """Return the source of a row. Every stretch of rows has each source's share, to within a row or two."""
        return bisect.bisect_right(list(itertools.accumulate(self.shares[:-1])), row * _GOLDEN % 2**64 / 2**64)

    def documents(self, source: int, dealt: int) -> list[str]:
        """Return the shuffled training documents of a source's `dealt`th block, counted through all epochs."""
        documents = self.sources[source].training(self.sources[source].corpus.read(self._block(source, dealt)))
        return [documents[at] for at in sorted(range(len(documents)), key=lambda at: hashed(self.seed, dealt, at))]

    def _block(self, source: int, dealt: int) -> int:
        epoch, index = divmod(dealt, blocks := self.sources[source].corpus.blocks)
        return permuted(index, blocks, self.seed, epoch)

    def batches(
        self, size: int, position: Any = None, worker: int = 0, workers: int = 1
    ) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
        """Yield a worker's rows of each batch, with the position after it, without end. It reads only its own lanes."""
        position = position or {"row": 0, "cursors": [[[0, 0]] * self.lanes] * len(self.sources)}
        count = len(position["cursors"][0])

        def packer(source: int, lane: int, cursor: list[int]) -> Packer:
            def expect(turn: int) -> None:
                self.sources[source].corpus.expect(self._block(source, lane + turn * count))

            def block(turn: int) -> Tokenized:
                expect(turn + 2)  # the next may be empty, or within a long line
                return self.tokenizer.split(self.documents(source, lane + turn * count))

            if lane % workers == worker:
                expect(cursor[0])
                expect(cursor[0] + 1)
            place = cursor if lane % workers == worker else (0, 0)
            return self.cutter(block, self.tokenizer, self.length, *place, hashed(self.seed, source, lane))

        packers = [[packer(source, *lane) for lane in enumerate(own)] for source, own in enumerate(position["cursors"])]
        for first in itertools.count(position["row"], size):
            numbers = np.arange(first + worker, first + size, workers)
            rows = [next(packers[self.source_of(row)][row % count]) for row in numbers.tolist()]
            cursors = [[[packer.turn, packer.offset] for packer in own] for own in packers]
            yield stack(rows, first, len(rows)) | {"row": numbers}, {"row": first + size, "cursors": cursors}

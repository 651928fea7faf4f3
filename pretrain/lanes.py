"""The order of the training data: row `r` is a function of the corpus, the seed and `r`.

Each epoch's blocks are permuted and dealt to the lanes in turn, and row `r` comes from lane `r mod LANES`. So a batch
mixes far-apart text without a shuffle buffer, and resuming is a seek.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from maskwright.text.permutation import hashed, permuted
from maskwright.text.tokenizer import Pieces, Tokenizer
from pretrain.holdout import Holdout
from pretrain.packing import Packer, stack

LANES = 96  # divisible by the usual numbers of workers


class Lanes:
    def __init__(self, holdout: Holdout, tokenizer: Tokenizer, length: int, seed: int) -> None:
        self.holdout = holdout
        self.corpus = holdout.corpus
        self.tokenizer = tokenizer
        self.length = length
        self.seed = seed

    def documents(self, dealt: int) -> list[str]:
        """The shuffled training documents of the `dealt`th block, counted through all epochs."""
        epoch, index = divmod(dealt, self.corpus.blocks)
        documents = self.holdout.training(self.corpus.read(permuted(index, self.corpus.blocks, self.seed, epoch)))
        return [documents[at] for at in sorted(range(len(documents)), key=lambda at: hashed(self.seed, dealt, at))]

    def batches(self, size: int, position: Any = None) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
        """Batches without end, each with the position after it."""
        position = position or {"row": 0, "cursors": [[0, 0]] * LANES}
        count = len(position["cursors"])

        def block(lane: int, turn: int) -> Pieces:
            return self.tokenizer.split(self.documents(lane + turn * count))

        packers = [
            Packer(functools.partial(block, lane), self.tokenizer, self.length, *cursor)
            for lane, cursor in enumerate(position["cursors"])
        ]
        for first in itertools.count(position["row"], size):
            rows = [next(packers[row % count]) for row in range(first, first + size)]
            cursors = [[packer.turn, packer.offset] for packer in packers]
            yield stack(rows, first, size), {"row": first + size, "cursors": cursors}

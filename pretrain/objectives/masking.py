"""The whole-word masking collator. It compiles under XLA, and a row's mask depends on its number and the seed alone."""

from __future__ import annotations

import dataclasses
import math
from typing import Self

import numpy as np

from maskwright import randomness
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Batch
from pretrain.settings import PretrainSettings

IGNORED = -100
MASK_SHARE, RANDOM_SHARE = 0.8, 0.1  # of the chosen words; the rest stay as they are
_BUDGET, _ORDER, _FATE, _RANDOM_WORD = range(4)  # independent streams of random numbers
_FILL_ROUNDS = 3  # after three, the budget is all but always spent


@dataclasses.dataclass(frozen=True)
class Masking:
    """How much is masked, and by which seed. The defaults are the papers', and evaluation always uses them."""

    rate: float = 0.15
    seed: int = 0
    final_rate: float | None = None

    @classmethod
    def of(cls, settings: PretrainSettings) -> Self:
        return cls(settings.mask_rate, settings.seed, settings.final_mask_rate)

    @property
    def max_rate(self) -> float:
        return max(self.rate, self.final_rate or 0)


@dataclasses.dataclass(frozen=True)
class Collator:
    """Chooses whole words of each row, and hides them."""

    tokenizer: Tokenizer
    seed: int
    max_rate: float  # fixes the number of slots
    mask_share: float = MASK_SHARE
    random_share: float = RANDOM_SHARE

    def __call__(self, batch: Batch, rate: tf.Tensor | float) -> Batch:
        """Add to a batch of packed rows:

        `inputs` `[batch, length]`: the ids after masking.
        `positions` `[batch, slots]`: distinct columns, the chosen ones first.
        `labels` `[batch, slots]`: the true ids there, and -100 in the slots left over.
        """
        ids, ordinary = batch["ids"], self.tokenizer.ordinary
        length = ids.shape[1]
        slots = min(length, math.ceil(self.max_rate * length))
        row = row_seeds(batch, self.seed)
        columns = tf.range(length)
        real = (batch["segment_ids"] > 0) & tf.gather(ordinary, ids)
        word = tf.maximum(tf.cumsum(tf.cast(batch["word_starts"], tf.int32), axis=1) - 1, 0)

        # Rounding at random keeps the mean rate true on short rows.
        wanted = rate * tf.reduce_sum(tf.cast(real, tf.float32), axis=1, keepdims=True)
        budget = tf.clip_by_value(tf.cast(wanted + randomness.uniform(row, _BUDGET), tf.int32), 1, slots)
        chosen = real & _choose_words(word, real, budget, randomness.uniform(row, _ORDER, columns))

        fate = randomness.uniform(row, _FATE, word)  # one draw a word, so no token gives away a hidden neighbour
        draw = tf.cast(tf.bitwise.right_shift(randomness.bits(row, _RANDOM_WORD, columns), 1), tf.int32)
        random_ids = tf.gather(np.flatnonzero(ordinary).astype(np.int32), draw % int(ordinary.sum()))
        unmasked = tf.where(fate < self.mask_share + self.random_share, random_ids, ids)
        inputs = tf.where(chosen, tf.where(fate < self.mask_share, self.tokenizer.mask_id, unmasked), ids)

        positions = tf.math.top_k(tf.where(chosen, length, 0) - columns, slots).indices
        labels = tf.gather(tf.where(chosen, ids, IGNORED), positions, batch_dims=1)
        return batch | {"inputs": inputs, "positions": positions, "labels": labels}


def row_seeds(batch: Batch, seed: int) -> tf.Tensor:
    """Return a `[batch, 1]` seed for each row, from its number and the run's seed."""
    return randomness.bits(seed, batch["row"] // 2**32, batch["row"] % 2**32)[:, None]


def _choose_words(word: tf.Tensor, real: tf.Tensor, budget: tf.Tensor, priority: tf.Tensor) -> tf.Tensor:
    """Go through the words in random order and take each that still fits the budget, as BERT does.

    `word` numbers each token's word, and `priority` is by word number. Returns the choice by token.
    """
    rows, length = word.shape
    flat = word + tf.range(rows)[:, None] * length
    sizes = tf.reshape(tf.math.unsorted_segment_sum(tf.cast(real, tf.int32), flat, rows * length), [rows, length])
    order = tf.math.top_k(priority, length).indices
    sizes = tf.gather(sizes, order, batch_dims=1)
    taken = tf.zeros_like(sizes, tf.bool)
    for _ in range(_FILL_ROUNDS):
        left = budget - tf.reduce_sum(tf.where(taken, sizes, 0), axis=1, keepdims=True)
        candidate = ~taken & (sizes <= left)
        taken |= candidate & (tf.cumsum(tf.where(candidate, sizes, 0), axis=1) <= left)
    rank = tf.math.top_k(-order, length).indices
    return tf.gather(taken, tf.gather(rank, word, batch_dims=1), batch_dims=1)

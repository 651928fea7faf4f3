"""Cutting held-out text out of the training text as it is read, so that nothing has to scan a corpus beforehand.

Only the shared passage goes, and not the document round it. Otherwise one footer could remove a whole corpus.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from maskwright.corpus import minhash, sentences
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Batch

_RUN = 16  # tokens


class Passages:
    """Held-out documents, their near copies, and their longer sentences."""

    def __init__(self) -> None:
        self._keys: set[int] = set()
        self._documents = minhash.Index()

    def add(self, documents: Iterable[str]) -> None:
        self._documents.add(own := list(documents))
        for document in own:
            self._keys.update(filter(None, sentences.keys(document)))

    def fingerprint(self) -> int:
        return sum(self._keys)

    def cut_from(self, documents: list[str]) -> list[str]:
        """Return the documents without their held-out sentences, and without those that are themselves held out."""
        if not self._keys:
            return documents
        others = itertools.compress(documents, ~self._documents.has_near(documents))
        return [text for one in others if (text := sentences.without(one, self._keys))]


def cut_from_rows(documents: list[str], tokenizer: Tokenizer, length: int) -> Callable[[Batch], Batch]:
    """Return what cuts these documents out of a batch of records, which have tokens and no text, in TensorFlow alone.

    It cuts each run of over 16 tokens that they have, and each shorter segment that is the start or the end of one.
    A run's hash is the sum of those of its pairs of neighbours, so one cumulative sum gives that of every run.
    """
    left, right = np.random.RandomState(0).randint(1, 2**23, (2, tokenizer.size), np.int64)
    tokens, run, found = tokenizer.split(documents), min(_RUN, length // 2), [np.array([-1])]
    for ids in np.split(tokens.ids, tokens.ends[:-1]):
        sums = np.cumsum(np.append(0, left[ids[:-1]] * right[ids[1:]]))
        found += [sums[run:] - sums[:-run], sums[1:run], sums[-1] - sums[-run:-1]]
    known = np.unique(np.concatenate(found))

    def is_known(keys: tf.Tensor) -> tf.Tensor:
        nearest = tf.searchsorted(table := tf.constant(known), tf.reshape(keys, [-1]), side="right") - 1
        return tf.reshape(tf.gather(table, nearest), keys.shape) == keys

    def cut(batch: Batch) -> Batch:
        ids, segments = batch["ids"], batch["segment_ids"]
        pairs = tf.gather(left, ids[:, :-1]) * tf.gather(right, ids[:, 1:])
        sums = tf.cumsum(tf.pad(pairs, [(0, 0), (1, 0)]), axis=1)
        starts = tf.cast(is_known(sums[:, run:] - sums[:, :-run]), tf.int32)
        begun = tf.cumsum(tf.pad(starts, [(0, 0), (run + 1, run)]), axis=1)
        inner = (segments > 0) & (ids != tokenizer.cls_id) & (ids != tokenizer.sep_id)
        numbers = segments + tf.range(ids.shape[0])[:, None] * length
        own = pairs * tf.cast(inner[:, :-1] & inner[:, 1:], tf.int64)
        wholes = tf.gather(tf.math.unsorted_segment_sum(own, numbers[:, 1:], ids.shape[0] * length), numbers)
        gone = inner & ((begun[:, run + 1 :] > begun[:, :length]) | is_known(wholes))
        order = tf.argsort(tf.cast(gone, tf.int32), axis=1, stable=True)
        padding = {"ids": tokenizer.pad_id, "segment_ids": 0, "word_starts": True}
        return batch | {
            name: tf.gather(tf.where(gone, value, batch[name]), order, batch_dims=1) for name, value in padding.items()
        }

    return cut

"""The tags that a model is taught for its words, and their loss."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from finetune.batching.rows import RowTargets, Windows
from finetune.inference.tags import OUTSIDE, Entity
from finetune.scoring import probes
from finetune.tasks.tagging.reading import Annotation, without_overlaps
from finetune.tasks.task import Loss
from maskwright.runtime import tf
from maskwright.tokenizer.words import touched

_ENOUGH_WORDS = 20_000  # for fitting the output layer


class TagLoss(Loss):
    def row_targets(self, rows: Windows, soft_labels: Sequence[np.ndarray] | None = None) -> RowTargets:
        """The first token of each word has its tag plus one, or with a teacher a share of each tag. Others have 0."""
        ids, targets = self.decoder.ids, self.examples.targets
        by_word = [taught_tags(ids, rows.words_of(at), one) + 1 for at, one in enumerate(targets)]
        if soft_labels is not None:
            inside = np.eye(len(ids))[[ids[re.sub("^B-", "I-", label)] for label in ids]]
            each = enumerate(itertools.zip_longest(soft_labels, by_word))
            by_word = [_shares(rows.words_of(at), theirs, true, inside) for at, (theirs, true) in each]
        by_token = np.zeros((len(rows.opens), *by_word[0].shape[1:]), np.int32 if soft_labels is None else np.float32)
        by_token[rows.opens] = np.concatenate(by_word)
        return functools.partial(rows.in_rows, by_token)

    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        chosen = targets if targets.shape.rank > 2 else tf.one_hot(targets - 1, len(self.decoder.labels))
        return -tf.reduce_sum(chosen * tf.nn.log_softmax(outputs), axis=(1, 2))

    def counts(self, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        taught = tf.reduce_any(batch["targets"] > 0, list(range(2, batch["targets"].shape.rank)))
        return tf.reduce_sum(tf.cast(taught, tf.float32), axis=1)

    def linear(self, features: np.ndarray) -> probes.Linear:
        """Each of `features` is a `Tagged`, with its words' states in place of their logits."""
        ids, each = self.decoder.ids, zip(features, self.examples.targets, strict=True)
        tags = np.concatenate([taught_tags(ids, one.words, target) for one, target in each])
        some = np.flatnonzero(tags >= 0)[:: len(tags) // _ENOUGH_WORDS + 1]
        return probes.softmax(np.concatenate([one.logits for one in features])[some], tags[some], len(ids))


def tags_of(ids: dict[str, int], words: np.ndarray, entities: list[Entity]) -> np.ndarray:
    """Return the id of each word's IOB2 tag, or -1 where the model has no such tag."""
    tags = np.full(len(words), ids.get(OUTSIDE, -1), np.int32)
    for start, end, label in without_overlaps(entities):
        own = tags[touched(words, start, end)]
        own[:1], own[1:] = ids.get(f"B-{label}", -1), ids.get(f"I-{label}", -1)
    return tags


def taught_tags(ids: dict[str, int], words: np.ndarray, target: Annotation) -> np.ndarray:
    """As `tags_of`, but -1 for a word that is not known to be outside of all entities.

    Such are the rest of an entity that overlaps a longer one, and the later parts of a given word such as `anti-HIV`.
    """
    tags = tags_of(ids, words, target.entities)
    for start, end, _ in set(target.entities) - set(without_overlaps(target.entities)):
        own = tags[touched(words, start, end)]
        own[own == ids.get(OUTSIDE)] = -1
    if target.words:
        firsts = np.searchsorted(words[:, 1], np.transpose(target.words)[0], "right")
        tags[(tags == ids.get(OUTSIDE)) & ~np.isin(np.arange(len(words)), firsts)] = -1
    return tags


def _shares(words: np.ndarray, theirs: np.ndarray, true: np.ndarray | None, inside: np.ndarray) -> np.ndarray:
    """Each of our words learns from the teacher's word that it starts in, and as much from a true tag if it has one."""
    if not len(theirs):
        return np.zeros((len(words), len(inside)))
    within = np.maximum(np.searchsorted(theirs[:, 0], words[:, 0], "right") - 1, 0)
    shares, later = theirs[within, 1:], np.diff(within, prepend=-1) == 0
    shares[later] = shares[later] @ inside  # A later part of the teacher's word cannot begin an entity.
    if true is not None:
        shares[true > 0] = (shares[true > 0] + (true[true > 0, None] - 1 == np.arange(len(inside)))) / 2
    return shares

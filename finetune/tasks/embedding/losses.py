"""The losses of vectors. A row holds several texts, and a loss takes a whole batch's `[rows, segments, width]`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows, RowTargets
from finetune.tasks.embedding.reading import PairReader, document_text
from finetune.tasks.task import Loss
from maskwright.errors import UserError
from maskwright.models.heads import Config
from maskwright.models.model import Model
from maskwright.models.weights import Tensors
from maskwright.runtime import tf
from maskwright.training.contrast import FAST_TABLE, TEMPERATURE, contrast, key_of

_TABLE_SIZE = 0.016  # the standard deviation of an embedding table that the usual rate suits


class _VectorLoss(Loss):
    def start(self, model: Model, tensors: Tensors, before: Config) -> Tensors:
        """A plain encoder's embeddings learn faster, since Adam's usual steps would hardly move large ones."""
        if model.spec.config.get(FAST_TABLE):
            table = tensors.get(model.stored_names("words.weight")[0], model.variables["words.weight"])
            model.paces["words.weight"] = max(1.0, round(float(np.std(table)) / _TABLE_SIZE, 1))
        return tensors


class ContrastiveLoss(_VectorLoss):
    """Each query must tell its own document from all the others in the batch."""

    @functools.cached_property
    def triples(self) -> list[tuple[int, str, str]]:
        """A query's number, a right document, and a wrong one or "". Each document of a query is in at least one."""
        triples, text = [], functools.partial(document_text, self.examples)
        for at, one in enumerate(self.examples.targets):
            right, wrong = (list(filter(text, ids)) for ids in (one.gains, one.wrong))
            turns = range(max(len(right), len(wrong)) if right else 0)
            triples += [(at, right[turn % len(right)], wrong[turn] if turn < len(wrong) else "") for turn in turns]
        return triples

    def training_rows(self, encoder: RowEncoder) -> Rows:
        examples, triples = self.examples, self.triples
        ids = {one: at for at, one in enumerate(dict.fromkeys(one for _, *own in triples for one in own if one))}
        if len(ids) < 2:
            raise UserError(f"{examples.path} has under two documents to tell apart. Add examples, or check the ids.")
        documents = encoder.prompted([document_text(examples, one) for one in ids], "document")
        asked, right, wrong = np.array([(at, ids[right], ids.get(wrong, -1)) for at, right, wrong in triples]).T
        queries = encoder.prompted([row.parts[0] for row in examples.rows], "query")
        return side_by_side([(queries, asked), (documents, right), (documents, wrong)], asked)

    def row_targets(self, rows: Rows, soft_labels: object = None) -> RowTargets:
        keys = [[key_of(at), *(key_of(one) if one else 0 for one in own)] for at, *own in self.triples]
        targets = np.array(keys, np.float32)
        return lambda chosen, width: targets[chosen]

    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return contrast(outputs, targets, queries=1)[0][:, 0]


class RankingLoss(_VectorLoss):
    """CoSENT (Su 2022): a pair with a higher score should have a higher similarity."""

    def training_rows(self, encoder: RowEncoder) -> Rows:
        halves, each = PairReader().rows(encoder, self.examples.texts), np.arange(len(self.examples))
        return side_by_side([(halves, 2 * each), (halves, 2 * each + 1)], each)

    def row_targets(self, rows: Rows, soft_labels: object = None) -> RowTargets:
        """A target is a 1, which a row of padding lacks, and then the score."""
        return lambda chosen, width: np.pad(self.examples.targets[chosen], [(0, 0), (1, 0)], constant_values=1)

    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Each row bears the loss of the whole batch."""
        found = tf.reduce_sum(outputs[:, 0] * outputs[:, 1], axis=1) / TEMPERATURE
        real, scores = targets[:, 0] > 0, targets[:, 1]
        is_lower = real[:, None] & real & (scores[:, None] < scores)
        excess = tf.reshape(tf.where(is_lower, found[:, None] - found, -1e30), [-1])
        return tf.reduce_logsumexp(tf.pad(excess, [(1, 0)])) * targets[:, 0]


def side_by_side(parts: Sequence[tuple[Rows, np.ndarray]], examples: np.ndarray) -> Rows:
    """Return rows with a segment from each part. A part is some rows, and which one each new row takes, or -1."""
    lengths = np.column_stack([np.where(at >= 0, rows.lengths[at], 0) for rows, at in parts])
    shifts = np.cumsum([0, *(len(rows.ids) for rows, _ in parts)])
    starts = np.column_stack([rows.starts[at] + shift for (rows, at), shift in zip(parts, shifts, strict=False)])
    sizes = lengths.ravel()
    source = np.repeat(starts.ravel() - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
    columns = zip(*((rows.ids, rows.type_ids, rows.extra["unpooled"]) for rows, _ in parts), strict=True)
    ids, type_ids, unpooled = (np.concatenate(column)[source] for column in columns)
    segment_ids = np.repeat(np.tile(np.arange(1, len(parts) + 1, dtype=np.int8), len(examples)), sizes)
    truncated = np.any([rows.truncated[at] & (at >= 0) for rows, at in parts], axis=0)
    extra = {"segment_ids": segment_ids, "unpooled": unpooled}
    return Rows(ids, type_ids, lengths.sum(axis=1), truncated, examples, extra=extra)

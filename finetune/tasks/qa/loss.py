"""The loss of an answer's first and last token (Devlin et al. 2019, section 4.2)."""

from __future__ import annotations

import numpy as np

from finetune.batching.rows import RowTargets, Windows
from finetune.inference.spans import NEVER
from finetune.tasks.qa.reading import answer_tokens
from finetune.tasks.task import Loss
from maskwright.models.heads import SPANS, Config
from maskwright.models.model import Model
from maskwright.models.weights import Tensors
from maskwright.runtime import tf

_CANDIDATE, _START, _END = 1, 2, 4  # the bits of a token's target


class SpanLoss(Loss):
    def row_targets(self, rows: Windows, soft_labels: object = None) -> RowTargets:
        """Return each window's targets. One that lacks all or part of the answer points at [CLS]."""
        tokens, candidates = answer_tokens(rows, self.examples), np.full(len(rows.opens), _CANDIDATE, np.int8)

        def of_rows(chosen: np.ndarray, width: int) -> np.ndarray:
            wanted, each = rows.in_rows(candidates, chosen, width), np.arange(len(chosen))
            within = tokens[rows.examples[chosen]] - rows.firsts[chosen, None]
            holds = (within[:, :1] >= 0) & (within[:, 1:] < rows.counts[chosen, None])
            start, end = np.where(holds, within + rows.columns[chosen, None], rows.summaries[chosen, None]).T
            wanted[each, rows.summaries[chosen]] = _CANDIDATE
            wanted[each, start] |= _START
            wanted[each, end] |= _END
            return wanted

        return of_rows

    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """The softmax is over the context and [CLS] alone, so that neither padding nor the question counts."""
        chances = tf.nn.log_softmax(tf.transpose(outputs, [0, 2, 1]) + tf.where(targets > 0, 0.0, NEVER)[:, None])
        true = tf.bitwise.bitwise_and(targets[:, None], [[_START], [_END]]) > 0
        return -tf.reduce_sum(tf.where(true, chances, 0.0), axis=(1, 2)) / 2

    def start(self, model: Model, tensors: Tensors, before: Config) -> Tensors:
        """Another task's output layer is left out, since in ModernBERT it has the same name as ours."""
        own = {stored for leaf in ("weight", "bias") for stored in model.stored_names(f"classifier.{leaf}")}
        is_ours = SPANS.suffix in str(before.get("architectures"))
        return {name: tensor for name, tensor in tensors.items() if is_ours or name not in own}

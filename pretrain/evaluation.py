"""Held-out evaluation. Its masks are fixed, so results compare across steps, runs and batch sizes."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from maskwright.models.dropout import Dropout
from maskwright.training.loop import Evaluation
from maskwright.training.objective import Batch, Objective, Sums
from pretrain.masking import IGNORED
from pretrain.mlm import MaskedLanguageModelling, masked_logits
from pretrain.packing import Row, stack

RATE, SEED = 0.15, 0
_EXAMPLES = 4


class Evaluator:
    def __init__(
        self, objective: MaskedLanguageModelling, rows: Callable[[], Iterator[Row]], batch_size: int, xla: bool
    ) -> None:
        """`objective` masks with `RATE` and `SEED`. `rows` starts a new pass, so that none needs to be kept."""
        self.objective: Objective = objective
        self.model = objective.models[""]
        self.rows = rows
        self.batch_size = batch_size
        self._measure = tf.function(self._totals, jit_compile=xla, autograph=False)

    def __call__(self) -> Evaluation:
        totals: Counter[str] = Counter()
        examples: list[str] = []
        rows = self.rows()
        for first in itertools.count(0, self.batch_size):
            if not (some := list(itertools.islice(rows, self.batch_size))):
                break
            sums, batch = self._measure(stack(some, first, self.batch_size))
            totals.update({name: float(value) for name, value in sums.items()})
            examples += [self._show(batch, row) for row in range(min(len(some), _EXAMPLES - len(examples)))]
        metrics = {name: float(value) for name, value in self.objective.means(totals).items()}
        legend = "Masked pieces are shown as [truth -> guess], or [truth] if the guess was right."
        return Evaluation(metrics, -metrics["loss"], "\n\n".join([legend, *examples]))

    def _totals(self, batch: Batch) -> tuple[Sums, Batch]:
        batch = self.objective.prepare(batch)
        guesses = tf.argmax(masked_logits(self.model, batch, Dropout()), axis=-1)  # the compiler shares the pass
        totals = self.objective.sums(batch, Dropout()) | self.objective.counts(batch)
        return totals, batch | {"guesses": tf.reshape(guesses, batch["labels"].shape)}

    def _show(self, batch: Batch, row: int) -> str:
        tokenizer = self.model.blueprint.tokenizer
        values = {name: np.asarray(tensor)[row] for name, tensor in batch.items()}
        pieces = [tokenizer.piece(id_) for id_ in values["ids"][values["segment_ids"] > 0]]
        for position, label, guess in zip(values["positions"], values["labels"], values["guesses"], strict=True):
            if label != IGNORED:
                pieces[position] = f"[{pieces[position]}{'' if guess == label else ' -> ' + tokenizer.piece(guess)}]"
        return textwrap.fill(" ".join(pieces).replace(" ##", ""), 110)

"""Held-out evaluation. Its masks are fixed, so results compare across steps, runs and batch sizes."""

import dataclasses
import functools
import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from maskwright.console import say
from maskwright.hardware.devices import Devices
from maskwright.models.dropout import Dropout
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.loop import Evaluation
from maskwright.training.objective import Batch, Sums, Totals, add
from pretrain.data.mixture import Mixture
from pretrain.data.packing import Row, pack_once, stack
from pretrain.objectives.masking import IGNORED
from pretrain.objectives.mlm import MaskedLanguageModelling, masked_logits

_EXAMPLES = 4


@dataclasses.dataclass(frozen=True)
class HeldOutRows:
    """Packed rows that are read again for each pass, so that none needs to be kept."""

    blocks: Callable[[], Iterable[list[str]]]
    tokenizer: Tokenizer
    length: int
    most: int  # 0 for all

    def __iter__(self) -> Iterator[Row]:
        return itertools.islice(pack_once(self.blocks(), self.tokenizer, self.length), self.most or None)

    def any_word(self) -> bool:
        return any(self.tokenizer.ordinary[row.ids].any() for row in self)


class Evaluator:
    def __init__(self, objective: MaskedLanguageModelling, rows_at_once: int, devices: Devices) -> None:
        self.objective = objective
        self.model = objective.masked_lm
        self.batch_size = rows_at_once * devices.local_replicas
        self.cluster = devices.cluster
        self._measure = devices.forward(tf.function(self._totals, jit_compile=devices.xla, autograph=False))

    def __call__(self, held_out: Iterable[Row]) -> Evaluation:
        totals: Totals = {}
        examples: list[str] = []
        rows = iter(held_out)
        for first in itertools.count(0, self.batch_size):
            if not (some := list(itertools.islice(rows, self.batch_size))):
                break
            if first // self.batch_size % self.cluster.size != self.cluster.index:
                continue
            for sums, batch in self._measure(stack(some, first, self.batch_size)):
                totals = add(totals, sums)
                shown = np.flatnonzero(batch["segment_ids"].any(axis=1))[: _EXAMPLES - len(examples)]
                examples += [show_row(self.model.spec.tokenizer, batch, row, batch["guesses"][row]) for row in shown]
        shares = self.cluster.gather({name: total.tolist() for name, total in totals.items()})
        metrics = self.objective.report(functools.reduce(lambda some, more: some | add(some, more), shares))
        legend = "Masked tokens are shown as [truth -> guess], or [truth] if the guess was right."
        return Evaluation(metrics, self.objective.score(metrics), "\n\n".join([legend, *examples]))

    def mixed(self, sources: Mapping[str, tuple[HeldOutRows, float]], given: HeldOutRows | None) -> Evaluation:
        """Each source's loss, beside the figures of the `given` rows or else the sources' mean by their shares."""
        each = {name: self(rows) for name, (rows, _) in sources.items()}
        main = self(given) if given else next(iter(each.values()))
        metrics = dict(main.metrics)
        if not given:
            shares = [share for _, share in sources.values()]
            metrics = {
                name: float(np.average([one.metrics[name] for one in each.values()], weights=shares))
                for name in metrics
            }
        losses = {f"loss_{name}": one.metrics["loss"] for name, one in each.items()}
        return Evaluation(metrics | losses, self.objective.score(metrics), main.examples)

    def _totals(self, batch: Batch) -> tuple[Sums, Batch]:
        batch = self.objective.prepare(batch)
        logits = masked_logits(self.model, batch, Dropout())
        totals = self.objective.sums_after(logits, batch, Dropout()) | self.objective.counts(batch)
        return totals, batch | {"guesses": tf.reshape(tf.argmax(logits, axis=-1), batch["labels"].shape)}


def held_out_evaluation(
    evaluator: Evaluator, mixture: Mixture, length: int, most_rows: int
) -> Callable[[], Evaluation] | None:
    """What a run is measured on: `--eval_corpus`, the sources' held-out slices, or both. None if they are empty."""
    rows = functools.partial(HeldOutRows, tokenizer=evaluator.model.spec.tokenizer, length=length, most=most_rows)
    given = rows(mixture.evaluation.scattered) if mixture.evaluation else None
    if len(mixture.sources) == 1:
        only = given or rows(mixture.sources[0].blocks)
        return functools.partial(evaluator, only) if only.any_word() else None
    sources = {}
    for number, (source, share) in enumerate(zip(mixture.sources, mixture.shares, strict=True), 1):
        usable = (held_out := rows(source.blocks)).any_word()
        lacking = "" if usable else " and too little text to hold any out"
        say(f"source_{number} is {source.corpus.flag}, with {share:.1%} of the rows{lacking}.")
        if usable:
            sources[f"source_{number}"] = (held_out, share)
    given = given if given and given.any_word() else None
    return functools.partial(evaluator.mixed, sources, given) if sources or given else None


def show_row(tokenizer: Tokenizer, batch: Batch, row: int, others: np.ndarray) -> str:
    """Each chosen token is in brackets, with the one of `others` `[slots]` after an arrow if that differs."""
    values = {name: np.asarray(tensor)[row] for name, tensor in batch.items()}
    tokens = [tokenizer.token(id_) for id_ in values["ids"][values["segment_ids"] > 0]]
    for position, label, other in zip(values["positions"], values["labels"], others, strict=True):
        if label != IGNORED:
            tokens[position] = f"[{tokens[position]}{'' if other == label else ' -> ' + tokenizer.token(other)}]"
    text = "".join(token[2:] if token.startswith("##") else " " + token for token in tokens)
    return textwrap.fill(text.lstrip(), 110)

"""Held-out evaluation. Its masks and pairs are fixed, so results compare across steps, runs and batch sizes."""

import dataclasses
import functools
import itertools
import textwrap
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from maskwright.console import say
from maskwright.hardware.devices import Devices
from maskwright.models.dropout import Dropout
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.loop import Evaluation
from maskwright.training.objective import Batch, Sums, Totals, add
from pretrain.data.mixture import Mixture
from pretrain.data.packing import Cutter, PackedRow, Packer, pack_once, stack
from pretrain.data.pairing import QUERIES, PairedRow
from pretrain.objectives.contrastive import Contrastive
from pretrain.objectives.masking import IGNORED
from pretrain.objectives.mlm import MaskedLanguageModelling, masked_logits
from pretrain.objectives.objective import Pretraining
from pretrain.settings import PretrainSettings

_EXAMPLES = 4
_COMPARED = 1024  # rows whose documents a held-out query is tried on


@dataclasses.dataclass(frozen=True)
class HeldOutRows:
    """Packed rows that are read again for each pass, so that none needs to be kept."""

    blocks: Callable[[], Iterable[list[str]]]
    tokenizer: Tokenizer
    length: int
    most: int  # 0 for all
    cutter: Cutter = Packer

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(pack_once(self.blocks(), self.tokenizer, self.length, self.cutter), self.most or None)

    def any_word(self) -> bool:
        """Return whether the rows hold any token that could be masked."""
        return any(self.tokenizer.ordinary[row.ids].any() for row in self)


class Evaluator:
    """Scores a masked-LM or RTD objective on held-out rows, which the workers share among them."""

    def __init__(self, objective: MaskedLanguageModelling, rows_at_once: int, devices: Devices) -> None:
        self.objective = objective
        self.model = objective.masked_lm
        self.batch_size = rows_at_once * devices.local_replicas
        self.cluster = devices.cluster
        self._measure = devices.forward(tf.function(self._totals, jit_compile=devices.xla, autograph=False))

    def __call__(self, held_out: Iterable[PackedRow]) -> Evaluation:
        totals: Totals = {}
        examples: list[str] = []
        for first, some in _in_groups(held_out, self.batch_size):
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

    def _totals(self, batch: Batch) -> tuple[Sums, Batch]:
        batch = self.objective.prepare(batch)
        logits = masked_logits(self.model, batch, Dropout())
        totals = self.objective.sums_after(logits, batch, Dropout()) | self.objective.counts(batch)
        return totals, batch | {"guesses": tf.reshape(tf.argmax(logits, axis=-1), batch["labels"].shape)}


class PairEvaluator:
    """Scores each held-out query against the documents of a fixed number of rows, whatever the batch size."""

    def __init__(self, objective: Contrastive, rows_at_once: int, devices: Devices) -> None:
        self.objective, self.cluster = objective, devices.cluster
        self.batch_size = rows_at_once * devices.local_replicas
        vectors = functools.partial(objective.vectors, dropout=Dropout())
        self._embed = devices.forward(tf.function(vectors, jit_compile=devices.xla, autograph=False))

    def __call__(self, held_out: Iterable[PairedRow]) -> Evaluation:
        totals: Totals = {}
        cluster, examples = self.cluster, ""
        for _, rows in _in_groups(held_out, _COMPARED):
            batches = [stack(some, first, self.batch_size) for first, some in _in_groups(rows, self.batch_size)]
            own = (np.concatenate(self._embed(batch)) for batch in batches[cluster.index :: cluster.size])
            vectors = np.concatenate([one for share in cluster.gather_arrays(own) for one in share])
            ordered = [batch for worker in range(cluster.size) for batch in batches[worker :: cluster.size]]
            whole = {name: tf.concat([batch[name] for batch in ordered], axis=0) for name in ordered[0]}
            sums = self.objective.joint_sums(tf.constant(vectors), whole["targets"])
            totals = add(totals, sums | self.objective.counts(whole))
            tokenizer = self.objective.models[""].spec.tokenizer
            examples = examples or "\n\n".join(show_pair(tokenizer, whole, row) for row in range(len(rows))[:_EXAMPLES])
        metrics = self.objective.report(totals)
        return Evaluation(metrics, self.objective.score(metrics), examples)


def _in_groups(rows: Iterable[Any], size: int) -> Iterator[tuple[int, list[Any]]]:
    """Return the rows in groups of `size`, each with the number of its first row."""
    left = iter(rows)
    return zip(itertools.count(0, size), iter(lambda: list(itertools.islice(left, size)), []), strict=False)


def held_out_evaluation(
    objective: Pretraining, settings: PretrainSettings, mixture: Mixture, devices: Devices
) -> Callable[[], Evaluation] | None:
    """Return what scores a run on `--eval_corpus`, its sources' held-out slices, or both. None if they are empty."""
    spec, at_once = objective.models[""].spec, devices.rows_at_once(settings)
    evaluator: Callable[[HeldOutRows], Evaluation]
    if isinstance(objective, Contrastive):
        evaluator = PairEvaluator(objective, at_once, devices)
    else:
        evaluator = Evaluator(typing.cast(MaskedLanguageModelling, objective).for_evaluation(), at_once, devices)

    def rows(blocks: Callable[[], Iterable[list[str]]]) -> HeldOutRows:
        return HeldOutRows(blocks, spec.tokenizer, settings.seq_length or 0, settings.eval_rows, objective.cutter(spec))

    given = rows(mixture.evaluation.scattered) if mixture.evaluation else None
    if len(mixture.sources) == 1:
        only = given or rows(mixture.sources[0].blocks)
        return functools.partial(evaluator, only) if only.any_word() else None
    sources, shares = {}, []
    for number, (source, share) in enumerate(zip(mixture.sources, mixture.shares, strict=True), 1):
        usable = (held_out := rows(source.blocks)).any_word()
        lacking = "" if usable else " and too little text to hold any out"
        say(f"source_{number} is {source.corpus.flag}, with {share:.1%} of the rows{lacking}.")
        if usable:
            sources[f"loss_source_{number}"] = held_out
            shares.append(share)
    given = given if given and given.any_word() else None

    def evaluate() -> Evaluation:
        """Give each source's loss, beside the scores on `--eval_corpus` or else the sources' mean by their shares."""
        each = [evaluator(own) for own in sources.values()]
        main, weights = ([evaluator(given)], [1.0]) if given else (each, shares)
        means = {key: float(np.average([one.metrics[key] for one in main], weights=weights)) for key in main[0].metrics}
        losses = {name: one.metrics["loss"] for name, one in zip(sources, each, strict=True)}
        return Evaluation(means | losses, objective.score(means), main[0].examples)

    return evaluate if sources or given else None


def show_row(tokenizer: Tokenizer, batch: Batch, row: int, others: np.ndarray) -> str:
    """Return a row as text, with each chosen token in brackets, and its entry in `others` `[slots]` if it differs."""
    values = {name: np.asarray(tensor)[row] for name, tensor in batch.items()}
    tokens = [tokenizer.token(id_) for id_ in values["ids"][values["segment_ids"] > 0]]
    for position, label, other in zip(values["positions"], values["labels"], others, strict=True):
        if label != IGNORED:
            tokens[position] = f"[{tokens[position]}{'' if other == label else ' -> ' + tokenizer.token(other)}]"
    text = "".join(token[2:] if token.startswith("##") else " " + token for token in tokens)
    return textwrap.fill(text.lstrip(), 110)


def show_pair(tokenizer: Tokenizer, batch: Batch, row: int) -> str:
    """Return a paired row as text: its queries, and then their document."""
    ids, segments = (np.asarray(batch[name])[row] for name in ("ids", "segment_ids"))
    texts = {number: tokenizer.backend.decode(ids[segments == number].tolist()) for number in set(segments) - {0}}
    lines = (f"{'Query' if number <= QUERIES else 'Document'}: {texts[number]}" for number in sorted(texts))
    return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)

"""The span of a context that answers a question, if any does (Devlin et al. 2019, section 4.2)."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from finetune.data.examples import Examples, Splits, Tables, Text
from finetune.data.rows import RowTargets
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.data.windows import Windows
from finetune.reporting import plots
from finetune.reporting.metrics import Measure
from finetune.tasks.by_offsets import ByOffsets, in_context, objects
from finetune.tasks.qa import reading
from finetune.tasks.qa.reading import Answers
from finetune.tasks.qa.scoring import by_word_overlap, merits
from finetune.tasks.task import Targets
from maskwright.console import say
from maskwright.models.heads import SPANS, Config
from maskwright.models.model import Model
from maskwright.models.weights import Tensors
from maskwright.runtime import tf

LONGEST = 30  # tokens in an answer, unless the user says otherwise
_CANDIDATE, _START, _END = 1, 2, 4  # the bits of a row's targets
_NEVER = -1e30


class Found(NamedTuple):
    """The best span of a context, before any threshold."""

    answer: str
    start: int
    end: int
    score: float
    spans: np.ndarray | None = None  # [tokens, 2], in characters
    logits: np.ndarray | None = None  # [tokens + 1, 2], with those for no answer last


@dataclasses.dataclass(frozen=True)
class QuestionAnswering(ByOffsets):
    """A target is `Answers`, and an output is `Found`."""

    longest: int = LONGEST

    name, head, usual_length, overlap, baseline_name = "qa", SPANS, 384, 1 / 3, "word overlap"
    metrics = ("f1", "exact_match", "answerable_f1", "unanswerable_accuracy")
    flags = ("threshold", "max_answer_length", "unlabelled=keep")
    columns: ClassVar[dict[str, str]] = {"text_column": "question", "text_pair_column": "context"}
    moving: ClassVar[int | None] = 1

    @classmethod
    def saved(cls, labels: list[str], remembered: dict[str, Any]) -> Self:
        return cls(["start", "end"], remembered.get("threshold"), longest=remembered.get("max_answer_length", LONGEST))

    @classmethod
    def read(
        cls, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        columns = {flag: getattr(settings, flag) or columns.get(flag, usual) for flag, usual in cls.columns.items()}
        return {name: reading.read(own, columns, settings, name == "train") for name, own in tables.items()}, columns

    @classmethod
    def parse(cls, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Self, Targets]:
        targets = {name: objects(map(reading.answers, split.rows)) for name, split in splits.items()}
        return cls(["start", "end"], longest=settings.max_answer_length or LONGEST), targets

    def strata(self, targets: np.ndarray) -> Strata:
        return [[int(bool(one.accepted))] for one in targets]

    def misfits(self, rows: Windows, examples: Examples, show_text: bool) -> None:
        first, last = _answer_tokens(rows, examples.targets).T
        holds = (rows.firsts <= first[rows.examples]) & (last[rows.examples] < rows.firsts + rows.counts)
        unseen = (first >= 0) & ~np.logical_or.reduceat(holds, rows.first_rows[:-1])
        problems = {
            "fit in no window. Raise --window_overlap or --seq_length": unseen,
            f"have over {self.longest} tokens, which no prediction can. Raise --max_answer_length": last - first
            >= self.longest,
        }
        for problem, which in problems.items():
            if which.any():
                where = examples.where(examples.rows[at] for at in np.flatnonzero(which))
                say(f"{'warning: ' * int(which.mean() > 0.02)}{where}: {which.sum():,} answer(s) {problem}.")

    def row_targets(self, rows: Windows, targets: np.ndarray) -> RowTargets:
        """A window that lacks all or part of the answer points at [CLS]."""
        tokens, candidates = _answer_tokens(rows, targets), np.full(len(rows.opens), _CANDIDATE, np.int8)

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

    def outputs(self, rows: Windows, row_outputs: Sequence[np.ndarray], texts: Sequence[Text]) -> np.ndarray:
        def best_in(row: int) -> tuple[float, int, int, float]:
            """Its summed logits, its first and last token, and its probability among the window's spans and none."""
            own = row_outputs[row][rows.columns[row] : rows.columns[row] + rows.counts[row]]
            ends = np.concatenate([own[:, 1], np.full(self.longest - 1, _NEVER, np.float32)])
            sums = own[:, :1] + np.lib.stride_tricks.sliding_window_view(ends, self.longest)
            first, more = divmod(sums.argmax(), self.longest)
            total = np.logaddexp(_log_sum(own), row_outputs[row][rows.summaries[row]]).sum()
            return sums.max(), rows.firsts[row] + first, rows.firsts[row] + first + more, math.exp(sums.max() - total)

        def found(example: int, context: str) -> Found:
            if not rows.counts[rows.first_rows[example]]:
                return Found("", 0, 0, 0.0)
            _, first, last, score = max(map(best_in, rows.rows_of(example)), key=lambda best: best[0])
            start, end = int(rows.spans[first, 0]), int(rows.spans[last, 1])
            none = min((row_outputs[row][rows.summaries[row]] for row in rows.rows_of(example)), key=sum)
            logits = np.vstack([rows.by_token(row_outputs, example), none])
            return Found(context[start:end], start, end, round(score, 7), rows.spans[rows.tokens_of(example)], logits)

        return objects(found(at, text[1]) for at, text in enumerate(texts))

    def config(self) -> Config:
        return {}

    def start_head(self, model: Model, tensors: Tensors, before: Config, targets: np.ndarray) -> Tensors:
        """In ModernBERT, another task's output layer has the same name."""
        own = {stored for leaf in ("weight", "bias") for stored in model.stored_names(f"classifier.{leaf}")}
        is_reader = SPANS.suffix in str(before.get("architectures"))
        return {name: tensor for name, tensor in tensors.items() if is_reader or name not in own}

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
        """Over the context and [CLS] alone, so that neither padding nor the question counts."""
        chances = tf.nn.log_softmax(tf.transpose(outputs, [0, 2, 1]) + tf.where(targets > 0, 0.0, _NEVER)[:, None])
        true = tf.bitwise.bitwise_and(targets[:, None], [[_START], [_END]]) > 0
        return -tf.reduce_sum(tf.where(true, chances, 0.0), axis=(1, 2)) / 2

    def unweighted_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Over the whole context."""

        def loss(output: Found, target: Answers) -> float:
            if output.logits is None or output.spans is None or (target.accepted and not target.span):
                return 0.0
            return (_log_sum(output.logits) - output.logits[_tokens(output.spans, target.span), [0, 1]]).mean()

        return np.array(list(map(loss, outputs, targets)))

    def tuned(self, outputs: np.ndarray, targets: np.ndarray, metric: str) -> Self:
        """Only if some questions have no answer. It lies halfway between two scores."""
        if self.threshold or all(one.accepted for one in targets):
            return self
        scores, which = np.array([one.score for one in outputs]), int(metric != "exact_match")
        gains = [
            merits(one.answer, target.accepted)[which] - merits("", target.accepted)[which]
            for one, target in zip(outputs, targets, strict=True)
        ]
        levels, at = np.unique(scores, return_inverse=True)
        best = np.append(np.cumsum(np.bincount(at, gains)[::-1])[::-1], 0).argmax()  # the lowest level that is answered
        return dataclasses.replace(
            self, threshold=float(np.clip(np.array([0, *levels, 1])[best : best + 2].mean(), 1e-9, 1 - 1e-9))
        )

    def measure(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        exact, f1 = np.transpose(
            [merits(one, target.accepted) for one, target in zip(self.decisions(outputs), targets, strict=True)]
        )
        answerable = np.array([bool(one.accepted) for one in targets])
        parts = {"answerable_f1": answerable, "unanswerable_accuracy": ~answerable} if np.ptp(answerable + 0) else {}

        def measure(weights: np.ndarray) -> dict[str, float]:
            scores = {"f1": np.average(f1, weights=weights), "exact_match": np.average(exact, weights=weights)}
            return scores | {
                name: f1[own] @ weights[own] / (weights[own].sum() or math.nan) for name, own in parts.items()
            }

        return measure

    def defined_metrics(self, targets: np.ndarray) -> list[str]:
        return ["loss", *self.metrics[: 2 * len({bool(one.accepted) for one in targets})]]

    def baseline(self, splits: Splits) -> dict[str, np.ndarray] | None:
        def found(question: str, context: str) -> Found:
            start, end, score = by_word_overlap(question, context)
            return Found(context[start:end], start, end, score)

        return {
            name: objects(found(*row.parts) for row in split.rows) for name, split in splits.items() if name != "train"
        }

    def answers(self, targets: np.ndarray) -> list[Any]:
        return [one.accepted for one in targets]

    def picture(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[str, bytes]:
        f1 = np.array([merits(one.answer, target.accepted)[1] for one, target in zip(outputs, targets, strict=True)])
        return "confidence", plots.by_confidence(np.array([one.score for one in outputs]), f1, self.threshold)

    def mistakes(
        self, outputs: np.ndarray, examples: Examples, show_text: bool
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        predictions = self.predictions(outputs)
        for at in np.argsort(-self.unweighted_losses(outputs, examples.targets), kind="stable"):
            (accepted, span), (question, context), own = examples.targets[at], examples.rows[at].parts, predictions[at]
            if (f1 := merits(own["answer"], accepted)[1]) < 1:
                texts = {"true": accepted[:1], "predicted": own["answer"] or [], "question": question}
                texts["context"] = in_context(context, *(span or (outputs[at].start, outputs[at].end)))
                yield at, {"f1": round(float(f1), 4), "score": own["score"], **(texts if show_text else {})}

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[dict[str, Any]]:
        """Below the threshold the answer is empty, and the score is still that of the best span."""
        kept = (one if one.score >= (self.threshold or 0) else Found("", 0, 0, one.score) for one in outputs)
        return [{"answer": one.answer, "start": one.start, "end": one.end, "score": one.score} for one in kept]

    def sample(self, top_n: int | None = None) -> dict[str, Any]:
        return self.predictions(objects([Found("", 0, 0, 0.0)]))[0]

    def served(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"start_logits": outputs[..., 0], "end_logits": outputs[..., 1]}

    def served_windows(self, windows: Any, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        within = tf.range(tf.shape(outputs)[1]) - windows.columns[:, None]
        own = tf.where(((within >= 0) & (within < windows.counts[:, None]))[..., None], outputs, _NEVER)
        ends = tf.signal.frame(own[..., 1], self.longest, 1, pad_end=True, pad_value=_NEVER)
        sums = tf.reshape(own[..., :1] + ends, [-1, tf.shape(outputs)[1] * self.longest])
        best, place = tf.reduce_max(sums, axis=1), tf.argmax(sums, axis=1, output_type=tf.int32)
        none = tf.gather(outputs, windows.summaries, batch_dims=1)
        totals = tf.reduce_sum(tf.reduce_logsumexp(tf.concat([own, none[:, None]], axis=1), axis=1), axis=1)
        is_best = best >= tf.gather(tf.math.segment_max(best, windows.examples), windows.examples)
        row = tf.math.segment_min(tf.where(is_best, tf.range(tf.size(best)), tf.size(best)), windows.examples)
        first = tf.gather(windows.firsts - windows.columns + place // self.longest, row)
        score = tf.gather(tf.exp(best - totals), row)
        given = (score >= (self.threshold or 0)) & (tf.gather(windows.counts, row) > 0)
        # Token 0 of these stands for no answer.
        start = tf.gather(tf.pad(windows.starts, [(1, 0)]), tf.where(given, first + 1, 0))
        end = tf.gather(
            tf.pad(windows.ends, [(1, 0)]), tf.where(given, first + tf.gather(place, row) % self.longest + 1, 0)
        )
        return {"answer": windows.cut(tf.range(windows.count), start, end), "start": start, "end": end, "score": score}


def _log_sum(logits: np.ndarray) -> np.ndarray:
    """Over the tokens. SciPy's takes ten times as long on arrays this small."""
    top = logits.max(axis=0)
    return top + np.log(np.exp(logits - top).sum(axis=0))


def _tokens(spans: np.ndarray, span: tuple[int, int] | None) -> list[int]:
    """The first and last that some characters touch, or -1."""
    first, after = (
        (np.searchsorted(spans[:, 1], span[0], "right"), np.searchsorted(spans[:, 0], span[1])) if span else (0, 0)
    )
    return [int(first), int(after - 1)] if first < after else [-1, -1]


def _answer_tokens(rows: Windows, targets: np.ndarray) -> np.ndarray:
    """`[examples, 2]`, among the tokens of all."""
    own = np.array([_tokens(rows.spans[rows.tokens_of(at)], one.span) for at, one in enumerate(targets)])
    return np.where(own < 0, -1, own + rows.first_tokens[:-1, None])

"""Answers that are the span of a context which answers a question (Devlin et al. 2019, section 4.2)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.batching.rows import Windows
from finetune.inference.decoder import Decoder, Prediction, log_sum_exp

NEVER = -1e30  # the logit of a token that cannot be part of an answer
_LONGEST = 30  # tokens in an answer, unless the model remembers another limit


class Found(NamedTuple):
    """The best span of a context, before any threshold."""

    answer: str = ""
    start: int = 0
    end: int = 0
    score: float = 0.0
    spans: np.ndarray | None = None  # [tokens, 2], in characters
    logits: np.ndarray | None = None  # [tokens + 1, 2], of which the last stand for no answer


class Span(Decoder):
    takes_threshold = True

    @property
    def longest(self) -> int:
        return self.max_answer_length or _LONGEST

    def outputs(self, rows: Windows, logits: Sequence[np.ndarray], texts: Sequence[Any]) -> np.ndarray:
        def best_in(row: int) -> tuple[float, int, int, float]:
            """Return a window's best span: its summed logits, its first and last token, and its probability."""
            own = logits[row][rows.columns[row] : rows.columns[row] + rows.counts[row]]
            ends = np.concatenate([own[:, 1], np.full(self.longest - 1, NEVER, np.float32)])
            sums = own[:, :1] + np.lib.stride_tricks.sliding_window_view(ends, self.longest)
            first, more = divmod(sums.argmax(), self.longest)
            total = np.logaddexp(log_sum_exp(own, axis=0), logits[row][rows.summaries[row]]).sum()
            return sums.max(), rows.firsts[row] + first, rows.firsts[row] + first + more, math.exp(sums.max() - total)

        def found(example: int, context: str) -> Found:
            if not rows.counts[rows.first_rows[example]]:
                return Found()
            _, first, last, score = max(map(best_in, rows.rows_of(example)), key=lambda best: best[0])
            start, end = int(rows.spans[first, 0]), int(rows.spans[last, 1])
            none = min((logits[row][rows.summaries[row]] for row in rows.rows_of(example)), key=sum)
            own = np.vstack([rows.by_token(logits, example), none])
            return Found(context[start:end], start, end, round(score, 7), rows.spans[rows.tokens_of(example)], own)

        return np.fromiter((found(at, context) for at, (_, context) in enumerate(texts)), object)

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[Prediction]:
        """Below the threshold the answer is empty, and the score is still that of the best span."""
        kept = (one if one.score >= (self.threshold or 0) else Found(score=one.score) for one in outputs)
        return [{"answer": one.answer, "start": one.start, "end": one.end, "score": one.score} for one in kept]

    def uncertainty(self, outputs: np.ndarray) -> np.ndarray:
        return np.array([-abs(one.score - (self.threshold or 0)) for one in outputs])

    def sample(self, top_n: int | None = None) -> Prediction:
        return self.predictions(np.fromiter([Found()], object))[0]

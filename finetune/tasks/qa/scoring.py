"""Exact match and F1 as SQuAD's script has them (Rajpurkar et al. 2018), and a baseline that needs no model."""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from finetune.data.cells import in_context
from finetune.data.examples import Splits
from finetune.inference.decoder import log_sum_exp
from finetune.inference.spans import Found, Span
from finetune.inference.tags import Entity
from finetune.scoring import plots
from finetune.scoring.calibration import Sureness
from finetune.scoring.metrics import Measure, Share
from finetune.tasks.qa.reading import WORD, Answers, likeness, tokens_of
from finetune.tasks.task import BySplit, Case, Excerpt, Mistake, Scorecard
from maskwright.tokenizer.words import is_unspaced

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_LATIN = re.compile("[\0-\u036f\u2000-\u206f]")  # SQuAD's script keeps the punctuation here that is not ASCII.
_LONGEST_GUESS = 4  # words


class AnswerScores(Scorecard):
    metrics, baseline_name = ("f1", "exact_match", "answerable_f1", "unanswerable_accuracy"), "word overlap"

    @classmethod
    def baseline(cls, splits: Splits, decoder: Span) -> BySplit:
        held_out = {name: split.rows for name, split in splits.items() if name != "train"}
        return {name: np.fromiter((by_word_overlap(*row.parts) for row in held_out[name]), object) for name in held_out}

    def true(self) -> list[list[str]]:
        return [one.accepted for one in self.examples.targets]

    def losses(self) -> np.ndarray:
        """The softmax here is over the whole context."""

        def loss(output: Found, target: Answers) -> float:
            if output.logits is None or output.spans is None or (target.accepted and not target.span):
                return 0.0
            return (log_sum_exp(output.logits, 0) - output.logits[tokens_of(output.spans, target.span), [0, 1]]).mean()

        return np.array(list(map(loss, self.outputs, self.examples.targets)))

    def measure(self) -> Measure:
        (exact, f1), answerable = self._merits(self.decisions()), np.array(list(map(bool, self.true())))
        parts = dict(zip(self.defined_metrics()[2:], (answerable, ~answerable), strict=False))

        def measure(weights: np.ndarray) -> dict[str, float]:
            by_part = {name: Share(np.average(f1, weights=weights * own), weights @ own) for name, own in parts.items()}
            return {"f1": np.average(f1, weights=weights), "exact_match": np.average(exact, weights=weights)} | by_part

        return measure

    def defined_metrics(self) -> Sequence[str]:
        return self.metrics if any(self.true()) and not all(self.true()) else self.metrics[:2]

    def best_threshold(self, metric: str) -> float | None:
        """There is one only if some questions have no answer. It lies halfway between two scores."""
        if all(self.true()):
            return None
        gains = self._merits([one.answer for one in self.outputs]) - self._merits([""] * len(self.outputs))
        levels, at = np.unique([one.score for one in self.outputs], return_inverse=True)
        by_level = np.bincount(at, gains[int(metric != "exact_match")])
        lowest_answered = np.append(np.cumsum(by_level[::-1])[::-1], 0).argmax()
        return float(np.clip(np.array([0, *levels, 1])[lowest_answered : lowest_answered + 2].mean(), 1e-9, 1 - 1e-9))

    @functools.cached_property
    def sureness(self) -> Sureness:
        """It is of each best span, whatever the threshold. Only an exact match is right."""
        exact, _ = self._merits([one.answer for one in self.outputs])
        return Sureness(np.arange(len(exact)), np.array([one.score for one in self.outputs]), exact)

    def pictures(self) -> dict[str, bytes]:
        _, f1 = self._merits([one.answer for one in self.outputs])
        return {"confidence": plots.by_confidence(self.sureness.confidence, f1, self.decoder.threshold)}

    def cases(self, chosen: Iterable[int], show_text: bool) -> Iterator[Case]:
        predicted = self.decisions()
        for at in chosen:
            (accepted, span), (question, context) = self.examples.targets[at], self.examples.rows[at].parts
            spans = {"given": span, "model": predicted[at] and (self.outputs[at].start, self.outputs[at].end)}
            marks = [Entity(own[0], own[1], whose) for whose, own in spans.items() if own]
            passages = [Excerpt("Question", question), Excerpt("Context", context, marks)]
            yield Case("".join(accepted[:1]) * show_text, predicted[at] * show_text, passages)

    def mistakes(self, show_text: bool) -> Iterator[Mistake]:
        _, f1 = self._merits(predicted := self.decisions())
        for at in filter(lambda at: f1[at] < 1, np.argsort(-self.losses(), kind="stable")):
            (accepted, span), (question, context) = self.examples.targets[at], self.examples.rows[at].parts
            found, texts = self.outputs[at], {"true": accepted[:1], "predicted": predicted[at] or []}
            texts |= {"question": question, "context": in_context(context, *(span or (found.start, found.end)))}
            yield at, {"f1": round(float(f1[at]), 4), "score": found.score, **(texts if show_text else {})}

    def warnings(self, split: str, show_text: bool) -> Iterator[str]:
        return self.finding_nothing(split)

    def _merits(self, answers: list[str]) -> np.ndarray:
        """Return the exact match and the F1 of an answer for each example, `[2, examples]`."""
        return np.transpose(list(map(merits, answers, self.true())))


def words(answer: str, unspaced: bool) -> list[str]:
    """Return what answers are compared by. An unspaced script counts by characters, as in MLQA (Lewis et al. 2020)."""
    kept = (
        f" {one} " if is_unspaced(one) else one
        for one in answer.lower().translate(_NO_PUNCTUATION)
        if not unicodedata.category(one).startswith("P") or (not unspaced and _LATIN.match(one))
    )
    return ("".join(kept) if unspaced else re.sub(r"\b(a|an|the)\b", " ", "".join(kept))).split()


def merits(answer: str, accepted: list[str]) -> tuple[float, float]:
    """Return the exact match and F1 against the closest accepted answer. Without one, only an empty answer is right."""
    unspaced = any(map(is_unspaced, "".join([answer, *accepted])))
    own, rights = words(answer, unspaced), list(filter(None, (words(one, unspaced) for one in accepted))) or [[]]
    shared = [(Counter(own) & Counter(right)).total() for right in rights]
    sizes = [len(own) + len(right) for right in rights]
    return float(own in rights), max(2 * count / size if size else 1 for count, size in zip(shared, sizes, strict=True))


def by_word_overlap(question: str, context: str) -> Found:
    """Return the baseline's guess: a run of new words, names and numbers first, in the sentence most like the question.

    Its score is the share of the question's words that the sentence has.
    """
    asked = set(re.findall(WORD, question.lower()))
    shared, sentence = max(likeness(question, context), key=lambda pair: pair[0])
    runs: list[list[re.Match[str]]] = [[]]
    for word in re.finditer(rf"{WORD}|[^\w\s]", sentence[0]):
        if word[0].lower() in asked or not word[0].isalnum():
            runs.append([])
        else:
            runs[-1].append(word)
    parts = [run[at : at + _LONGEST_GUESS] for run in runs for at in range(len(run))]
    if not parts:
        return Found()
    best = max(parts, key=lambda part: (sum(not word[0].islower() for word in part), len(part)))
    start, end = sentence.start() + best[0].start(), sentence.start() + best[-1].end()
    return Found(context[start:end], start, end, shared / (len(asked) + 1))

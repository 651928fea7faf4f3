"""Scoring whole entities, as conlleval does."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from finetune.data.cells import in_context
from finetune.data.examples import Splits
from finetune.inference.decoder import log_sum_exp, softmax
from finetune.inference.entities import Entities, Tagged
from finetune.inference.tags import OUTSIDE, Entity
from finetune.scoring import metrics, plots
from finetune.scoring.calibration import Sureness
from finetune.scoring.metrics import Measure
from finetune.tasks.tagging.dictionary import Dictionary
from finetune.tasks.tagging.loss import tags_of, taught_tags
from finetune.tasks.tagging.reading import Annotation, overlap
from finetune.tasks.task import BySplit, Case, Excerpt, Mistake, Scorecard
from maskwright.tokenizer.words import touched, words_of


class EntityScores(Scorecard):
    metrics, baseline_name = ("f1", "precision", "recall", "macro_f1"), "dictionary"

    @classmethod
    def baseline(cls, splits: Splits, decoder: Entities) -> BySplit:
        dictionary = Dictionary.of(splits["train"])

        def tagged(text: Any) -> Tagged:
            tags = tags_of(decoder.ids, words := words_of(text), dictionary.entities(text, words))
            return Tagged(text, words, tags[:, None] == np.arange(len(decoder.labels)))

        return {name: np.fromiter(map(tagged, splits[name].texts), object) for name in splits if name != "train"}

    def true(self) -> list[list[tuple[Entity, str]]]:
        """Return each entity with its words, since other names at the same offsets are another answer."""
        each = zip(self.examples.rows, self.examples.targets, strict=True)
        return [[(one, row.parts[0][one.start : one.end]) for one in own.entities] for row, own in each]

    def losses(self) -> np.ndarray:
        each = map(self._by_word, range(len(self.examples)))
        return np.array([losses.sum() / max(np.sum(tags >= 0), 1) for tags, losses in each])

    def doubts(self) -> np.ndarray:
        return np.array([self._by_word(at)[1].max(initial=0) for at in range(len(self.examples))])

    @functools.cached_property
    def sureness(self) -> Sureness | None:
        """It is of the entities that are found, by the score that `finetune.predict` gives them."""
        answers = []
        for at, (output, target) in enumerate(zip(self.outputs, self.examples.targets, strict=True)):
            chances, true = softmax(output.logits).max(axis=1), set(target.entities)
            for one in self._found(output, target):
                own = touched(output.words, one.start, one.end)
                answers.append((at, chances[own.start : max(own.stop, own.start + 1)].mean(), one in true))
        return Sureness(*map(np.array, zip(*answers, strict=True))) if answers else None

    def cases(self, chosen: Iterable[int], show_text: bool) -> Iterator[Case]:
        """Their answers are the tags of the most doubtful word."""
        for at in chosen:
            (tags, losses), output, target = self._by_word(at), self.outputs[at], self.examples.targets[at]
            found = {"Given": target.entities, "Model": self._found(output, target)}
            passages = [Excerpt(whose, output.text, entities) for whose, entities in found.items()]
            if not losses.any():
                yield Case("", "", passages)
                continue
            (start, end), names = output.words[word := losses.argmax()].tolist(), self.decoder.labels
            about = ({"word": output.text[start:end]} if show_text else {}) | {"start": start}
            yield Case(names[tags[word]], names[output.logits[word].argmax()], passages, about)

    def measure(self) -> Measure:
        whole = self._counts(np.ones(len(self.examples)))
        macro = metrics.macro_f1(whole) if whole[1].any() or whole[2].any() else lambda counts: 0.0

        def measure(weights: np.ndarray) -> dict[str, float]:
            counts = self._counts(weights)
            return metrics.f1_precision_recall(*(count.sum() for count in counts)) | {"macro_f1": macro(counts)}

        return measure

    def per_label(self) -> list[dict[str, Any]]:
        each = zip(self._cells[0], *self._counts(np.ones(len(self.examples))), strict=True)
        return [{"label": name, "examples": int(own[1]), **metrics.f1_precision_recall(*own)} for name, *own in each]

    def remarks(self) -> dict[str, Any]:
        return {"by_type": {row.pop("label"): row for row in self.per_label()}}

    def pictures(self) -> dict[str, bytes]:
        return {"f1": plots.bars(self.per_label(), "f1", "F1")}

    def mistakes(self, show_text: bool) -> Iterator[Mistake]:
        """There is one for each entity that is missed, or is found where there is none."""
        for at in np.argsort(-self.losses(), kind="stable"):
            output, target = self.outputs[at], self.examples.targets[at]
            true, found, text = set(target.entities), set(self._found(output, target)), output.text
            missed, spurious = sorted(true - found), sorted(found - true)
            paired = ((one, next((other for other in spurious if overlap(one, other)), None)) for one in missed)
            alone = ((None, other) for other in spurious if not any(overlap(one, other) for one in missed))
            for pair in itertools.chain(paired, alone):
                shown = [one.label + f": {text[one.start : one.end]}" * show_text if one else OUTSIDE for one in pair]
                start, end, _ = next(filter(None, pair))
                context = {"text": in_context(text, start, end)} if show_text else {}
                yield at, {"true": shown[0], "predicted": shown[1], "start": start, **context}

    def warnings(self, split: str, show_text: bool) -> Iterator[str]:
        return self.finding_nothing(split)

    def _by_word(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each of an example's words' tag, and its loss. They are -1 and 0 where the tag is not known."""
        _, words, logits = self.outputs[at]
        tags = taught_tags(self.decoder.ids, words, self.examples.targets[at])
        return tags, (log_sum_exp(logits, axis=1)[:, 0] - logits[np.arange(len(tags)), tags]) * (tags >= 0)

    def _found(self, output: Tagged, target: Annotation) -> list[Entity]:
        """Return the predicted entities. Each word that the file gives has its first token's tag, as in conlleval."""
        tags, scheme = output.logits.argmax(axis=1), self.decoder.scheme
        if not target.words:
            return scheme.entities(scheme.chunks(tags), output.words)
        starts, ends = np.transpose(target.words)
        at = np.searchsorted(output.words[:, 1], starts, "right")
        own_starts = np.append(output.words[:, 0], len(output.text) + 1)[at]
        tags = np.where(own_starts < ends, np.append(tags, -1)[at], -1)  # A word of invisible characters has no token.
        return scheme.entities(scheme.chunks(tags, glued=own_starts < starts), target.words)

    @functools.cached_property
    def _cells(self) -> tuple[list[str], list[np.ndarray]]:
        """The types, and for right, true and found entities in turn, `[2, entities]` with their examples and types."""
        true = [set(one.entities) for one in self.examples.targets]
        found = list(map(set, map(self._found, self.outputs, self.examples.targets)))
        types = list(dict.fromkeys([*self.decoder.scheme.types, *sorted(one.label for own in true for one in own)]))
        ids = {name: at for at, name in enumerate(types)}
        return types, [
            np.array([(at, ids[one.label]) for at, own in enumerate(sets) for one in own], int).reshape(-1, 2).T
            for sets in (map(set.intersection, true, found), true, found)
        ]

    def _counts(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return the weighted numbers of right, true and found entities, by type."""
        types, cells = self._cells
        return [np.bincount(kinds, weights[examples], len(types)) for examples, kinds in cells]

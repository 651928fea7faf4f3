"""Entities in a text. The model tags the first token of each word, and whole entities are scored."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, softmax

from finetune.data.examples import Examples, Splits, Tables
from finetune.data.labels import MOST_CLASSES
from finetune.data.rows import RowTargets
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.data.windows import Windows
from finetune.reporting import metrics, plots
from finetune.reporting.metrics import Measure
from finetune.tasks.by_offsets import ByOffsets, in_context, objects
from finetune.tasks.tagging import reading
from finetune.tasks.tagging.dictionary import Dictionary
from finetune.tasks.tagging.tags import OUTSIDE, Annotation, Entity, Scheme, iob2
from finetune.tasks.task import Targets
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.models.heads import TAGGER
from maskwright.runtime import tf
from maskwright.tokenizer.words import words_of
from maskwright.training.objective import Batch


class Tagged(NamedTuple):
    text: str
    words: np.ndarray  # [words, 2], in characters
    logits: np.ndarray  # [words, labels]


class Tagging(ByOffsets):
    """A target is an `Annotation`, and an output is `Tagged`."""

    name, head, overlap, baseline_name = "tagging", TAGGER, 1 / 4, "dictionary"
    metrics = ("f1", "precision", "recall", "macro_f1")
    flags = ("label_names", "unlabelled=keep", "teacher")

    @classmethod
    def read(
        cls, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        if settings.text_pair_column:
            raise UserError("--text_pair_column means nothing in tagging. Drop it.")
        read = {name: reading.read(own, settings) for name, own in tables.items()}
        return {name: examples for name, (examples, _) in read.items()}, next(iter(read.values()))[1]

    @classmethod
    def labels_for(cls, names: list[str]) -> list[str]:
        return iob2(Scheme.of(names).types)

    @classmethod
    def parse(cls, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Self, Targets]:
        targets = {name: objects(map(reading.annotation, split.rows)) for name, split in splits.items()}
        types = sorted({entity.label for one in next(iter(targets.values())) for entity in one.entities})
        if not names and not 0 < len(types) <= MOST_CLASSES // 2:
            path = next(iter(splits.values())).path
            raise UserError(
                f"{path} has {len(types):,} types of entity, and needs from 1 to {MOST_CLASSES // 2:,}. "
                "Check --label_column."
            )
        task = cls(names or iob2(types))
        for name, split in splits.items():
            known, own = set(task.scheme.types), targets[name]
            unknown = [[one for one in entities if one.label not in known] for entities, _ in own]
            _warn(split, unknown, "are of a type that the model does not have, and count as missed", settings.show_text)
            overlapping = [sorted(set(entities) - set(_apart(entities))) for entities, _ in own]
            _warn(
                split, overlapping, "overlap a longer one. They are not trained on, but are scored", settings.show_text
            )
        return task, targets

    @functools.cached_property
    def scheme(self) -> Scheme:
        return Scheme.of(self.labels)

    def strata(self, targets: np.ndarray) -> Strata:
        ids = {name: at for at, name in enumerate(self.scheme.types)}
        return [sorted({ids.get(entity.label, -1) for entity in one.entities}) or [-1] for one in targets]

    def misfits(self, rows: Windows, examples: Examples, show_text: bool) -> None:
        def cutting(at: int, entities: list[Entity]) -> list[Entity]:
            starts, ends = map(set, rows.words_of(at).T.tolist()) if entities else (set(), set())
            return [entity for entity in entities if entity.start not in starts or entity.end not in ends]

        found = [cutting(at, one.entities) for at, one in enumerate(examples.targets)]
        _warn(
            examples,
            found,
            "cut a token or a word. They are trained as the whole of it, and scored as they stand",
            show_text,
        )

    def row_targets(self, rows: Windows, targets: np.ndarray) -> RowTargets:
        """One more than the tag at the first token of each word, and 0 elsewhere."""
        tags = np.zeros(len(rows.opens), np.int32)
        tags[rows.opens] = np.concatenate([self._taught(rows.words_of(at), one) for at, one in enumerate(targets)]) + 1
        return functools.partial(rows.in_rows, tags)

    def outputs(self, rows: Windows, row_outputs: Sequence[np.ndarray], texts: Sequence[Any]) -> np.ndarray:
        return objects(
            Tagged(text, rows.words_of(at), rows.by_token(row_outputs, at)[rows.opens[rows.tokens_of(at)]])
            for at, text in enumerate(texts)
        )

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
        chosen = targets if targets.shape.rank > 2 else tf.one_hot(targets - 1, len(self.labels))
        return -tf.reduce_sum(chosen * tf.nn.log_softmax(outputs), axis=(1, 2))

    def loss_counts(self, batch: Batch) -> tf.Tensor:
        taught = tf.reduce_any(batch["targets"] > 0, list(range(2, batch["targets"].shape.rank)))
        return tf.reduce_sum(tf.cast(taught, tf.float32), axis=1)

    def check_teaching(self, flag: str) -> None:
        if set(self.labels) != set(iob2(self.scheme.types)):
            raise UserError(
                f"{flag} lacks a B- or an I- tag, or has others. Fine-tune it here first, and give that run."
            )

    def soft_labels(self, outputs: np.ndarray) -> list[np.ndarray]:
        """`[words, 1 + labels]`: where each word starts, and its tags' probabilities."""
        return [np.column_stack([one.words[:, 0], softmax(one.logits, axis=1)]) for one in outputs]

    def taught_targets(self, rows: Windows, soft: Sequence[np.ndarray], targets: np.ndarray) -> RowTargets:
        """Each of our words learns from the teacher's word that it starts in."""
        inside = np.eye(len(self.labels))[[self._ids[re.sub("^B-", "I-", label)] for label in self.labels]]

        def of_words(at: int, theirs: np.ndarray) -> np.ndarray:
            words = rows.words_of(at)
            if not len(theirs):
                return np.zeros((len(words), len(self.labels)))
            within = np.maximum(np.searchsorted(theirs[:, 0], words[:, 0], "right") - 1, 0)
            shares, later = theirs[within, 1:], np.diff(within, prepend=-1) == 0
            shares[later] = shares[later] @ inside
            if at < len(targets):
                known = (tags := self._taught(words, targets[at])) >= 0
                shares[known] = (shares[known] + (tags[known, None] == np.arange(len(self.labels)))) / 2
            return shares

        by_token = np.zeros((len(rows.opens), len(self.labels)), np.float32)
        by_token[rows.opens] = np.concatenate(list(itertools.starmap(of_words, enumerate(soft))))
        return functools.partial(rows.in_rows, by_token)

    def unweighted_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        def loss(output: Tagged, target: Annotation) -> float:
            tags = self._taught(output.words, target)
            return -log_softmax(output.logits, axis=1)[tags >= 0, tags[tags >= 0]].mean() if (tags >= 0).any() else 0

        return np.array(list(map(loss, outputs, targets)))

    def measure(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        types, cells = self._counts(outputs, targets)

        def counted(weights: np.ndarray) -> list[np.ndarray]:
            return [np.bincount(kinds, weights[examples], len(types)) for examples, kinds in cells]

        whole = counted(np.ones(len(targets)))
        macro = metrics.macro_f1(whole) if whole[1].any() or whole[2].any() else lambda counts: 0.0

        def measure(weights: np.ndarray) -> dict[str, float]:
            counts = counted(weights)
            return _scores(*(count.sum() for count in counts)) | {"macro_f1": macro(counts)}

        return measure

    def defined_metrics(self, targets: np.ndarray) -> list[str]:
        return ["loss", *self.metrics]

    def baseline(self, splits: Splits) -> dict[str, np.ndarray] | None:
        dictionary = Dictionary.of(splits["train"])

        def tagged(text: Any) -> Tagged:
            tags = self._tags(words := words_of(text), dictionary.entities(text, words))
            return Tagged(text, words, tags[:, None] == np.arange(len(self.labels)))

        return {name: objects(map(tagged, split.texts)) for name, split in splits.items() if name != "train"}

    def per_label(self, outputs: np.ndarray, targets: np.ndarray) -> list[dict[str, Any]]:
        types, cells = self._counts(outputs, targets)
        counts = zip(types, *(np.bincount(kinds, minlength=len(types)) for _, kinds in cells), strict=True)
        return [
            {"label": name, "examples": int(true), **_scores(right, true, found)} for name, right, true, found in counts
        ]

    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return {"by_type": {row.pop("label"): row for row in self.per_label(outputs, targets)}}

    def picture(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[str, bytes]:
        return "f1", plots.bars(self.per_label(outputs, targets), "f1", "F1")

    def mistakes(
        self, outputs: np.ndarray, examples: Examples, show_text: bool
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """One for each entity that is missed, or is found where there is none."""
        for at in np.argsort(-self.unweighted_losses(outputs, examples.targets), kind="stable"):
            true, found = set(examples.targets[at].entities), set(self._found(outputs[at], examples.targets[at]))
            missed, spurious, text = sorted(true - found), sorted(found - true), outputs[at].text
            paired = ((one, next((other for other in spurious if _overlap(one, other)), None)) for one in missed)
            alone = ((None, other) for other in spurious if not any(_overlap(one, other) for one in missed))
            for pair in itertools.chain(paired, alone):
                shown = [
                    f"{one.label}{f': {text[one.start : one.end]}' * show_text}" if one else OUTSIDE for one in pair
                ]
                place = pair[0] or pair[1]
                assert place
                context = {"text": in_context(text, place.start, place.end)} if show_text else {}
                yield at, {"true": shown[0], "predicted": shown[1], "start": place.start, **context}

    def answers(self, targets: np.ndarray) -> list[Any]:
        return [one.entities for one in targets]

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[dict[str, Any]]:
        """An entity's score is the mean probability of its words' tags."""

        def entities(output: Tagged) -> Iterator[dict[str, Any]]:
            chunks = self.scheme.chunks(output.logits.argmax(axis=1))
            for (first, after, _), entity in zip(chunks, self.scheme.entities(chunks, output.words), strict=True):
                score = round(float(softmax(output.logits[first:after], axis=1).max(axis=1).mean()), 7)
                if score >= (self.threshold or 0):
                    yield entity._asdict() | {"text": output.text[entity.start : entity.end], "score": score}

        return [{"entities": list(entities(output))} for output in outputs]

    def sample(self, top_n: int | None = None) -> dict[str, Any]:
        return {"entities": [{"start": 0, "end": 0, "label": "", "text": "", "score": 0.0}]}

    def blank(self) -> dict[str, Any]:
        return {"entities": []}

    def served(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        tags = tf.gather(self.labels, tf.argmax(outputs, axis=2))
        return {"tags": tags, "scores": tf.nn.softmax(outputs), "label_names": self.label_rows(outputs)}

    def served_windows(self, windows: Any, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """As `Scheme.chunks`, over the words of all texts at once. Texts with fewer entities are padded."""
        owners, starts, ends = windows.words()
        scores = tf.nn.softmax(tf.boolean_mask(windows.by_token(outputs), windows.opens))
        tags = tf.argmax(scores, axis=1)
        kinds, begins, closes = (
            tf.gather(table, tags) for table in (self.scheme.kinds, self.scheme.begins, self.scheme.ends)
        )
        goes_on = (kinds[1:] == kinds[:-1]) & (owners[1:] == owners[:-1]) & ~begins[1:] & ~closes[:-1]
        opening, closing = ((kinds >= 0) & ~tf.pad(goes_on, [side])[: tf.size(tags)] for side in ((1, 0), (0, 1)))
        numbers = tf.where(kinds >= 0, tf.cumsum(tf.cast(opening, tf.int32)) - 1, -1)
        owner, start, kind = (tf.boolean_mask(values, opening) for values in (owners, starts, kinds))
        end = tf.boolean_mask(ends, closing)
        found = {
            "start": start,
            "end": end,
            "label": tf.gather(self.scheme.types, kind),
            "text": windows.cut(owner, start, end),
        }
        found["score"] = tf.math.unsorted_segment_mean(tf.reduce_max(scores, axis=1), numbers, tf.size(start))
        return {
            name: tf.RaggedTensor.from_value_rowids(values, owner, windows.count).to_tensor()
            for name, values in found.items()
        }

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self.labels)}

    def _tags(self, words: np.ndarray, entities: list[Entity]) -> np.ndarray:
        """IOB2 for these words, with -1 where the model has no such tag."""
        tags = np.full(len(words), self._ids.get(OUTSIDE, -1), np.int32)
        starts, ends = np.ascontiguousarray(words.T)
        for start, end, label in _apart(entities):
            first, after = np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)
            tags[first:after] = self._ids.get(f"I-{label}", -1)
            tags[first : min(first + 1, after)] = self._ids.get(f"B-{label}", -1)
        return tags

    def _taught(self, words: np.ndarray, target: Annotation) -> np.ndarray:
        """That a given word such as `@paris` or `anti-HIV` is no entity says nothing of its later parts."""
        tags = self._tags(words, target.entities)
        if target.words:
            firsts = np.searchsorted(words[:, 1], np.transpose(target.words)[0], "right")
            tags[(tags == self._ids.get(OUTSIDE)) & ~np.isin(np.arange(len(words)), firsts)] = -1
        return tags

    def _found(self, output: Tagged, target: Annotation) -> list[Entity]:
        """Where the words are given, each has the tag of its first token, as conlleval would be given it."""
        tags = output.logits.argmax(axis=1)
        if not target.words:
            return self.scheme.entities(self.scheme.chunks(tags), output.words)
        starts, ends = np.transpose(target.words)
        at = np.searchsorted(output.words[:, 1], starts, "right")
        own_starts = np.append(output.words[:, 0], len(output.text) + 1)[at]
        tags = np.where(own_starts < ends, np.append(tags, -1)[at], -1)  # a word of invisible characters has no token
        return self.scheme.entities(self.scheme.chunks(tags, glued=own_starts < starts), target.words)

    def _counts(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[list[str], list[np.ndarray]]:
        """The types, and `[2, entities]` with the example and type of those that are right, true and found."""
        true, found = [set(one.entities) for one in targets], list(map(set, map(self._found, outputs, targets)))
        ids = {
            name: at
            for at, name in enumerate(
                dict.fromkeys([*self.scheme.types, *sorted(one.label for own in true for one in own)])
            )
        }
        return list(ids), [
            np.array([(at, ids[one.label]) for at, own in enumerate(sets) for one in own], int).reshape(-1, 2).T
            for sets in (map(set.intersection, true, found), true, found)
        ]


def _scores(right: Any, true: Any, found: Any) -> dict[str, float]:
    both = {"precision": metrics.ratio(right, found), "recall": metrics.ratio(right, true)}
    return {name: float(value) for name, value in ({"f1": metrics.f1(right, true, found)} | both).items()}


def _overlap(one: Entity, other: Entity) -> bool:
    return one.start < other.end and other.start < one.end


def _apart(entities: list[Entity]) -> list[Entity]:
    """A word has one tag, so of entities that overlap only the longest stays. They are in order."""
    if not any(itertools.starmap(_overlap, itertools.pairwise(entities))):
        return entities
    kept, taken = [], np.zeros(max(entity.end for entity in entities), bool)
    for entity in sorted(entities, key=lambda one: one.start - one.end):
        if not taken[entity.start : entity.end].any():
            taken[entity.start : entity.end] = True
            kept.append(entity)
    return sorted(kept)


def _warn(examples: Examples, found: list[list[Entity]], problem: str, show_text: bool) -> None:
    if rows := [(row, own) for row, own in zip(examples.rows, found, strict=True) if own]:
        row, (first, *_) = rows[0]
        quoted = f", {first.label} {row.parts[0][first.start : first.end][:50]!r}" * show_text
        say(
            f"warning: {examples.where(row for row, _ in rows)}: {sum(map(len, found)):,} span(s) {problem}. "
            f"The first is from {first.start} to {first.end}{quoted}."
        )

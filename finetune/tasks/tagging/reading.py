"""From annotated texts to the entities that a model learns and is scored on."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.batching.rows import Windows
from finetune.data.examples import Example, Examples, Splits, Tables
from finetune.data.labels import MOST_CLASSES, indices_among, usual_spellings
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.inference.entities import Entities
from finetune.inference.tags import Entity, Scheme, iob2
from finetune.tasks.tagging.annotations import read_annotations
from finetune.tasks.task import BySplit, Reader
from maskwright.console import say
from maskwright.errors import UserError


class Annotation(NamedTuple):
    entities: list[Entity]  # in characters
    words: list[tuple[int, int]] | None = None  # if the text came cut into words


class EntityReader(Reader):
    label_column, exact = "entities", True

    def read(
        self, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        if settings.text_pair_column:
            raise UserError("--text_pair_column means nothing in tagging. Drop it.")
        read = {name: read_annotations(own, settings) for name, own in tables.items()}
        return {name: examples for name, (examples, _) in read.items()}, next(iter(read.values()))[1]

    def labels_for(self, names: list[str]) -> list[str]:
        return iob2(Scheme.of(names).types)

    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Entities, BySplit]:
        """A target is an `Annotation`."""
        given = {name: list(map(annotation, split.rows)) for name, split in splits.items()}
        spellings = [[[entity.label for entity in one.entities] for one in own] for own in given.values()]
        path, shown = next(iter(splits.values())).path, settings.show_text
        types = Scheme.of(names).types if names else sorted(usual_spellings(path, spellings[0], shown))
        if not names and not 0 < len(types) <= MOST_CLASSES // 2:
            raise UserError(
                f"{path} has {len(types):,} types of entity, and needs from 1 to {MOST_CLASSES // 2:,}. "
                "Check --label_column."
            )
        ids = indices_among(types, {label for own in spellings for row in own for label in row})
        usual = {label: types[at] for label, at in sorted(ids.items()) if label != types[at]}
        for label, name in usual.items():
            say(f"The type {label!r} is read as {name!r}." if shown else "Two spellings are read as one type.")
        targets = {name: np.fromiter((_respelled(one, usual) for one in own), object) for name, own in given.items()}
        decoder = Entities(names or iob2(types))
        for name, split in splits.items():
            known, own = set(types), [entities for entities, _ in targets[name]]
            unknown = [[one for one in entities if one.label not in known] for entities in own]
            _count(split, unknown, "are of a type that the model does not have, and count as missed", shown)
            overlapping = [sorted(set(entities) - set(without_overlaps(entities))) for entities in own]
            _count(split, overlapping, "overlap a longer one. They are not trained on, but are scored", shown)
        return decoder, targets

    def strata(self, targets: np.ndarray, labels: list[str]) -> Strata:
        ids = {name: at for at, name in enumerate(Scheme.of(labels).types)}
        return [sorted({ids.get(entity.label, -1) for entity in one.entities}) or [-1] for one in targets]

    def check_rows(self, rows: Windows, examples: Examples, decoder: Entities, show_text: bool) -> None:
        def cutting(at: int, entities: list[Entity]) -> list[Entity]:
            starts, ends = map(set, rows.words_of(at).T.tolist()) if entities else (set(), set())
            return [entity for entity in entities if entity.start not in starts or entity.end not in ends]

        problem = "cut a token or a word. They are trained as the whole of it, and scored as they stand"
        _count(examples, [cutting(at, one.entities) for at, one in enumerate(examples.targets)], problem, show_text)


def annotation(row: Example) -> Annotation:
    entities, words = json.loads(row.cells[0]) if row.cells[0] else ([], None)
    return Annotation(list(itertools.starmap(Entity, entities)), words)


def _respelled(target: Annotation, usual: dict[str, str]) -> Annotation:
    entities = (Entity(start, end, usual.get(label, label)) for start, end, label in target.entities)
    return Annotation(sorted(set(entities)), target.words)


def overlap(one: Entity, other: Entity) -> bool:
    return one.start < other.end and other.start < one.end


def without_overlaps(entities: list[Entity]) -> list[Entity]:
    """A word has only one tag, so of these sorted entities, the longest stays wherever some overlap."""
    if not any(itertools.starmap(overlap, itertools.pairwise(entities))):
        return entities
    kept, taken = [], np.zeros(max(entity.end for entity in entities), bool)
    for entity in sorted(entities, key=lambda one: one.start - one.end):
        if not taken[entity.start : entity.end].any():
            taken[entity.start : entity.end] = True
            kept.append(entity)
    return sorted(kept)


def _count(examples: Examples, found: list[list[Entity]], problem: str, show_text: bool) -> None:
    if rows := [(row, own) for row, own in zip(examples.rows, found, strict=True) if own]:
        row, (first, *_) = rows[0]
        quoted = f", {first.label} {row.parts[0][first.start : first.end][:50]!r}" * show_text
        say(
            f"{examples.where(row for row, _ in rows)}: {sum(map(len, found)):,} span(s) {problem}. "
            f"The first is from {first.start} to {first.end}{quoted}."
        )

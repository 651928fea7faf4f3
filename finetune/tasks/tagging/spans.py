"""From the character spans that annotation tools export to entities."""

import dataclasses
import itertools
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from finetune.data.cells import Bounds, Mark, located, mostly_misfit, offset
from finetune.data.examples import Example, Examples
from finetune.data.settings import DataSettings
from finetune.data.texts import is_empty
from finetune.inference.tags import Entity
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.storage.text_file import UNDECODED, suffix
from maskwright.tables.formats.format import as_text
from maskwright.tables.formats.json_lines import whole_text
from maskwright.tables.table import Table


class GivenSpan(NamedTuple):
    start: int
    end: int
    label: str
    quoted: str | None = None  # its characters, if the tool saved them
    continues: bool = False  # whether it is a later part of the span before it

    def in_text(self, text: str) -> Mark:
        return Mark(text, self.start, self.end, self.quoted)


Spans = list[GivenSpan] | None  # None is for a text that nobody has annotated.


def spans_in(value: Any, where: str) -> Spans:
    """Return the spans in a cell, as doccano, Prodigy, spaCy and Label Studio write them."""
    try:
        kept = [one for one in annotations_in(value) if not one.get("was_cancelled")]
        versions = {frozenset(_each(one)) for one in kept} if annotations_in(value) else {frozenset(_each(value))}
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise UserError(
            f'{where}: these are not spans. Write each as [0, 7, "DRUG"], or give it a start, an end and a label.'
        ) from None
    if len(versions) > 1:
        raise UserError(
            f"{where}: this text has {len(versions)} annotations that differ. Export one, agreed, for each."
        )
    return sorted(versions.pop(), key=lambda span: span[:3]) if versions else None


def annotations_in(value: Any) -> list[dict[str, Any]]:
    """Return each annotator's work on a text, if the cell lists that as Label Studio does."""
    return [one for one in value if isinstance(one, dict) and "result" in one] if isinstance(value, list) else []


def _each(value: Any) -> Iterator[GivenSpan]:
    if not isinstance(value, dict | list | tuple):
        raise TypeError
    if not isinstance(value, dict):
        if len(value) == 3 and not isinstance(value[0], list | tuple | dict):
            yield GivenSpan(offset(value[0]), offset(value[1]), as_text(value[2]).strip())
        else:
            yield from itertools.chain.from_iterable(map(_each, value))
    elif inner := next((key for key in ("entities", "result", "value") if key in value), None):
        yield from _each(value[inner])
    elif not {"choices", "from_id"} & value.keys():  # These mark no span.
        start, end = (offset(value[end] if end in value else value[f"{end}_offset"]) for end in ("start", "end"))
        label = next(value[key] for key in ("label", "labels", "type", "entity", "tag") if key in value)
        for one in (label or [""]) if isinstance(label, list) else [label]:
            yield GivenSpan(start, end, as_text(one).strip(), as_text(value.get("text")) or None)


def with_entities(examples: Examples, spans: list[Spans], settings: DataSettings) -> Examples:
    """Return one file's examples with their entities. A text with an impossible span is refused, or has no label.

    The whole text goes, since its words would otherwise teach that the lost entity is none.
    """
    # A text that is empty is left to --empty_text.
    each = [(row, [] if own and is_empty(row.text) else own) for row, own in zip(examples.rows, spans, strict=True)]
    marks = [span.in_text(row.parts[0]) for row, own in each for span in own or ()]
    if mostly_misfit(marks, bounds := located(marks, examples.path)):
        raise UserError(
            f"Most spans of {examples.path} cut a word or do not fit their texts. Check --text_column, and that the "
            "offsets count its characters and not its words."
        )
    found = iter(bounds)
    rows, lost = [], []
    for row, own in each:
        text, places = row.parts[0], [(span, next(found)) for span in own or ()]
        if wrong := next((span for span, place in places if not _can_be_right(text, span, place)), None):
            lost.append((row, wrong))
        cell = "" if wrong or own is None else json.dumps([_entities(text, places), None])
        rows.append(dataclasses.replace(row, cells=[cell]))
    if lost and (settings.unlabelled != "skip" or len(lost) > len(rows) / 2):
        row, span = lost[0]
        remedy = ", or give --unlabelled=skip" * (len(lost) <= len(rows) / 2)
        raise UserError(
            f"{examples.where(row for row, _ in lost)}: the span from {span.start} to {span.end} has no type, or does "
            f"not fit its text of {len(row.parts[0]):,} characters. Offsets count characters from 0, and the end is "
            f"not included. Correct it{remedy}."
        )
    if lost:
        say(f"{examples.where(row for row, _ in lost)}: {len(lost):,} text(s) have a span that cannot be right.")
    return dataclasses.replace(examples, rows=rows)


def _can_be_right(text: str, span: GivenSpan, place: Bounds | None) -> bool:
    """A span may be a word's stem or its ending. One such as `irin an` needs its quoted words to be believed."""
    if not place or not span.label:
        return False
    within = [at > 0 and text[at : at + 1].islower() and text[at - 1].swapcase() != text[at - 1] for at in place]
    return bool(span.quoted) or not (within[0] and (within[1] or " " in text[slice(*place)]))


def _entities(text: str, places: list[tuple[GivenSpan, Any]]) -> list[Entity]:
    """The parts of a span are one entity where only spaces or a line break stand between them."""
    entities: list[Entity] = []
    for span, (start, end) in places:
        if span.continues and entities[-1].end <= start and not text[entities[-1].end : start].strip():
            start = entities.pop().start
        entities.append(Entity(start, end, span.label))
    return sorted(set(entities))


def of_brat(tables: Sequence[Table], settings: DataSettings) -> Examples:
    """Read each text from its .txt, and its entities from the .ann beside it."""
    notes = {table.path: table for table in tables if table.path.endswith(".ann")}
    rows, spans = [], []
    for table in (table for table in tables if suffix(table.path) == ".txt"):
        if UNDECODED.search(text := whole_text(table.file)):
            raise UserError(f"{table.path}: {table.file.undecoded}.")
        own = notes.pop(table.path[:-4] + ".ann", None)
        rows.append(Example(text, [""], "", 0, table.path))
        spans.append(list(_brat_spans(own)) if own else None)
    if notes:
        raise UserError(f"{min(notes)} has no .txt beside it. Give the folder that holds both.")
    return with_entities(Examples(posixpath.dirname(rows[0].file) or ".", ["entities"], rows), spans, settings)


def _brat_spans(table: Table) -> Iterator[GivenSpan]:
    for line in filter(lambda line: line.startswith("T"), table.file.records()):
        if not (found := re.fullmatch(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)\s*", line)):
            raise UserError(f"{table.path}: {line.split()[0]} needs a type, a start, an end and the words.")
        for at, (start, end) in enumerate(parts := [part.split() for part in found[2].split(";")]):
            yield GivenSpan(int(start), int(end), found[1], None if parts[1:] else found[3], continues=at > 0)

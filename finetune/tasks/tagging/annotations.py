"""Annotated texts: CoNLL, tables of words and tags, and the character spans that annotation tools export."""

import functools
import itertools
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from finetune.data.cells import nearest, offset, structured, trimmed
from finetune.data.examples import Example, Examples, column_among, group_of, in_few_groups
from finetune.data.labels import read_names
from finetune.data.settings import DataSettings
from finetune.inference.tags import OUTSIDE, PREFIXED, Entity, Scheme
from finetune.tasks.tagging import conll
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tables.damage import Tally
from maskwright.tables.formats.format import Nested, as_text
from maskwright.tables.formats.json_lines import whole_text
from maskwright.tables.table import Row, Table
from maskwright.tables.text_file import UNDECODED, suffix
from maskwright.tokenizer.words import is_unspaced

_LABELS = ("ner_tags", "tags", "entities", "spans", "labels", "label", "ner", "annotations")
_WORDS, _TEXTS = ("tokens", "words"), ("text", "sentence", "content", "data")
Span = tuple[int, int, str, str | None]  # its ends, its type, and the characters if the tool saved them


def read_annotations(tables: Sequence[Table], settings: DataSettings) -> tuple[Examples, dict[str, str]]:
    """A split's examples, each with its entities as JSON, and the column of its texts if they came whole."""
    if notes := {table.path: table for table in tables if table.path.endswith(".ann")}:
        return _of_brat([table for table in tables if suffix(table.path) == ".txt"], notes), {}
    each = [(_of_conll(one, settings), {}) if conll.is_conll(one) else _of_table(one, settings) for one in tables]
    return Examples.joined([examples for examples, _ in each]), each[0][1]


def _of_conll(table: Table, settings: DataSettings) -> Examples:
    if settings.group_column:
        raise UserError(
            f"--group_column is for a table, and {table.path} is CoNLL. Mark its documents with -DOCSTART-."
        )
    found = list(conll.sentences(table, settings))
    tags = _Tags(table, settings, None)
    rows = [
        Example(*tags.sentence(one.words, one.tags, one.line), f"{table.path} {one.document}", one.line)
        for one in found
    ]
    examples = tags.checked(rows)
    return examples.regrouped(lambda row: "") if in_few_groups(examples) else examples


def _of_table(table: Table, settings: DataSettings) -> tuple[Examples, dict[str, str]]:
    columns = {"label_column": settings.label_column or column_among(table, _LABELS) or "tags"}
    columns |= {"group_column": settings.group_column} if settings.group_column else {}
    cells = (row.text("label_column") for row in table.select(columns, settings.header))
    first = next((items for cell in cells if (items := _items(cell))), None)
    by_words = not isinstance(first[0], list | tuple | dict) if first else bool(column_among(table, _WORDS))
    columns["text_column"] = settings.text_column or column_among(table, _WORDS * by_words + _TEXTS) or "text"
    # Prodigy keeps the texts that an annotator rejected.
    columns |= {"answer": "answer"} if not by_words and column_among(table, ["answer"]) else {}
    selection = table.select(columns, settings.header)
    tags = _Tags(table, settings, table.class_names(selection.names[selection.at["label_column"][0]]))
    rows, moved, rejected = [], Tally(), Tally()
    for line, fields in selection.records:
        row, where = Row(line, fields, selection.at), f"{table.path}, line {line}"
        text, cell = row.text("text_column", exact=True), row.text("label_column")
        if row.cells("answer") in (["reject"], ["ignore"]):
            rejected.add(line)
        elif by_words:
            words = list(map(as_text, _items(text.strip())))
            labelled = tags.sentence(words, list(map(as_text, _items(cell))), line) if cell else (" ".join(words), [""])
            rows.append(Example(*labelled, group_of(row), line))
        else:
            text = _whole_text(text, where)
            entities = cell and _entities(text, _spans(structured(cell), where), where, moved, line)
            rows.append(Example(text, [cell and json.dumps([entities, None])], group_of(row), line))
    if moved:
        say(f"warning: {table.path}, {moved}: {moved.count:,} span(s) are not at their offsets, and were found nearby.")
    if rejected:
        say(f"{table.path}, {rejected}: {rejected.count:,} row(s) were rejected or ignored, and are skipped.")
    whole = not by_words and columns["text_column"] != "data"
    return tags.checked(rows), {"text_column": columns["text_column"]} if whole else {}


def _items(cell: str) -> list[Any]:
    """The items of a cell that holds a list, one object, or words between spaces."""
    found = structured(cell)
    return found if isinstance(found, list) else [found] if isinstance(found, dict) else cell.split()


def _whole_text(cell: str, where: str) -> str:
    """The text in a cell, which Label Studio nests within a task's `data`."""
    if not isinstance(cell, Nested):
        return cell
    if isinstance(data := json.loads(cell), dict) and isinstance(
        text := data.get("text", [*data.values(), None][0]), str
    ):
        return text
    raise UserError(
        f"{where}: spans count the characters of a text, and this is a list. Give the text's --text_column."
    )


def _spans(value: Any, where: str) -> list[Span]:
    """The spans in a cell, as doccano, Prodigy, spaCy and Label Studio write them."""

    def each(value: Any) -> Iterator[Span]:
        if isinstance(value, dict) and (
            inner := next((key for key in ("entities", "result", "value") if key in value), None)
        ):
            yield from each(value[inner])
        elif isinstance(value, dict) and not ({"choices", "from_id"} & value.keys()):  # These mark no span.
            ends = (offset(value[end] if end in value else value[f"{end}_offset"]) for end in ("start", "end"))
            label = next(value[key] for key in ("label", "labels", "type", "entity", "tag") if key in value)
            start, end = ends
            yield from (
                (start, end, as_text(one), value.get("text")) for one in (label if isinstance(label, list) else [label])
            )
        elif isinstance(value, list | tuple) and len(value) == 3 and not isinstance(value[0], list | tuple | dict):
            yield offset(value[0]), offset(value[1]), as_text(value[2]), None
        elif not isinstance(value, dict):
            if isinstance(value, str):
                raise TypeError
            rounds = [one for one in value if isinstance(one, dict) and "result" in one]
            if len(kept := [one for one in rounds if not one.get("was_cancelled")]) != 1 and rounds:
                raise UserError(f"{where}: this text has {len(kept)} annotations. Export one, agreed, for each.")
            yield from itertools.chain.from_iterable(map(each, kept or value))

    try:
        return list(each(value))
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise UserError(
            f'{where}: these are not spans. Write each as [0, 7, "DRUG"], or give it a start, an end and a label.'
        ) from None


def _entities(text: str, spans: list[Span], where: str, moved: Tally, line: object) -> list[Entity]:
    entities = set()
    for start, end, label, quoted in spans:
        found: tuple[int, int] | None = (start, end) if 0 <= start < end <= len(text) else None
        if isinstance(quoted, str) and quoted.split() and text[start:end].split() != quoted.split():
            found = nearest(text, quoted.strip(), start)  # A browser counts an emoji twice.
            moved.add(line)
        if not found or not text[slice(*found)].strip() or not label.strip():
            raise UserError(
                f"{where}: the span from {start} to {end} has no type, or does not fit its text of {len(text):,} "
                "characters. Offsets count characters from 0, and the end is not included."
            )
        entities.add(Entity(*trimmed(text, *found), label.strip()))
    return sorted(entities)


def _of_brat(texts: list[Table], notes: dict[str, Table]) -> Examples:
    """A .txt for each text, and its entities in the .ann beside it. Each part of a broken span is an entity."""
    rows, moved = [], Tally()
    for table in texts:
        if UNDECODED.search(text := whole_text(table.file)):
            raise UserError(f"{table.path}: {table.file.undecoded}.")
        cell, spans = "", []
        if own := notes.pop(table.path[:-4] + ".ann", None):
            for line in filter(lambda line: line.startswith("T"), own.file.records()):
                if not (found := re.fullmatch(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)\s*", line)):
                    raise UserError(f"{own.path}: {line.split()[0]} needs a type, a start, an end and the words.")
                parts = [part.split() for part in found[2].split(";")]
                spans += [(int(start), int(end), found[1], None if parts[1:] else found[3]) for start, end in parts]
            cell = json.dumps([_entities(text, spans, own.path, moved, own.path), None])
        rows.append(Example(text, [cell], "", 0, table.path))
    if notes:
        raise UserError(f"{min(notes)} has no .txt beside it. Give the folder that holds both.")
    if moved:
        say(f"warning: {moved.count:,} span(s) are not at their offsets, and were found nearby.")
    return Examples(posixpath.dirname(texts[0].path) or ".", ["entities"], rows)


class _Tags:
    """Turns a file's words and tags into texts and entities, and keeps what it has met for one check at the end."""

    def __init__(self, table: Table, settings: DataSettings, declared: list[str] | None) -> None:
        self.path, self.show_text = table.path, settings.show_text
        self.names = declared or (read_names(settings.label_names) if settings.label_names else [])
        self.lines: dict[str, int] = {}  # where each tag first stands
        self.longest = 0
        self._scheme = functools.cache(Scheme.of)

    def sentence(self, words: list[str], tags: list[str], line: int) -> tuple[str, list[str]]:
        """A sentence's text and label cell. Words are joined by spaces, except in scripts that have none."""
        if len(words) != len(tags):
            raise UserError(
                f"{self.path}, line {line}: {len(words):,} word(s) have {len(tags):,} tag(s). Give one for each."
            )
        tags = [self._named(tag.strip(), line) for tag in tags]
        self.lines |= dict.fromkeys(set(tags) - self.lines.keys(), line)
        self.longest = max(self.longest, len(words))
        bounds: list[tuple[int, int]] = []
        parts, end, last = [], 0, ""
        for word in words:
            space = "" if not bounds or (is_unspaced(last) and is_unspaced(word[:1])) else " "
            parts.append(space + word)
            bounds.append((end + len(space), end := end + len(space + word)))
            last = word[-1:]
        scheme = self._scheme(known := tuple(sorted({OUTSIDE, *tags})))
        entities = scheme.entities(scheme.chunks(np.searchsorted(known, tags).astype(int)), bounds)
        return "".join(parts), [json.dumps([entities, bounds])]

    def _named(self, tag: str, line: int) -> str:
        if not re.fullmatch(r"-?\d+", tag):
            return tag
        if not 0 <= int(tag) < len(self.names):
            raise UserError(
                f"{self.path}, line {line}: the tag {tag} is a number without a name. Correct it, or give "
                "--label_names a file with a tag on each line, in their order."
            )
        return self.names[int(tag)]

    def checked(self, rows: list[Example]) -> Examples:
        if not rows:
            raise UserError(f"{self.path} has no rows. Give texts with their tags or spans.")
        bare = [tag for tag in self.lines if tag != OUTSIDE and not PREFIXED.fullmatch(tag)]
        if bare and (OUTSIDE not in self.lines or "" in bare or any("-" in tag for tag in self.lines.keys() - bare)):
            tag = min(bare, key=self.lines.__getitem__)
            raise UserError(
                f"{self.path}, the sentence at line {self.lines[tag]}: the tag{f' {tag[:30]!r}' * self.show_text} is "
                "neither O nor a prefix and a type, such as B-DRUG. Correct it, or check --label_column."
            )
        if self.longest == 1 and len(rows) > 1:
            raise UserError(
                f"Every sentence of {self.path} is one word. Give a list of words in each row, or else a word on each "
                "line of a .conll file, with a blank line only between sentences."
            )
        return Examples(self.path, ["entities"], rows)

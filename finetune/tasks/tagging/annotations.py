"""Annotated texts: which layout a file has, and which of a table's columns hold what."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from finetune.data.cells import fit, structured
from finetune.data.examples import Example, Examples, column_among, group_of, in_few_groups
from finetune.data.settings import DataSettings
from finetune.data.unlabelled import means_none
from finetune.inference.tags import OUTSIDE
from finetune.tasks.tagging import conll
from finetune.tasks.tagging.spans import Spans, annotations_in, of_brat, spans_in, with_entities
from finetune.tasks.tagging.words import Sentence, of_sentences
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.storage.damage import SkippedErrors, Tally
from maskwright.storage.text_file import suffix
from maskwright.tables.columns import fold
from maskwright.tables.formats.format import Fields, Nested, as_text, is_filled
from maskwright.tables.formats.json_lines import JsonLines, whole_text
from maskwright.tables.table import Row, Table

_LABELS = ("ner_tags", "tags", "entities", "spans", "labels", "label", "ner", "annotations", "ner_tag", "tag")
_WORDS, _TEXTS = ("tokens", "words", "token", "word"), ("text", "sentence", "content")
_BEFORE_PAIRS = re.compile(r'(?s)\s*(\{\s*"classes".*?"annotations"\s*:\s*)?(\[\s*)?(?=\[\s*")')
_BETWEEN_PAIRS = re.compile(r"(?:[\s,]|null)*+([\]}\s]*\Z)?")


def read_annotations(tables: Sequence[Table], settings: DataSettings) -> tuple[Examples, dict[str, str]]:
    """Return a split's examples, each with its entities as JSON, and the column of its texts if they came whole."""
    if any(table.path.endswith(".ann") for table in tables):
        return of_brat(tables, settings), {}
    each = [_of_file(table, settings, alone=len(tables) == 1) for table in tables]
    if empty := next((examples for examples, _ in each if not examples.rows), None):
        raise UserError(f"{empty.path} has no rows. Give texts with their tags or spans.")
    return Examples.joined([examples for examples, _ in each]), each[0][1]


def _of_file(table: Table, settings: DataSettings, alone: bool) -> tuple[Examples, dict[str, str]]:
    if isinstance(table.format, JsonLines) and (before := _BEFORE_PAIRS.match(table.file.head)):
        rows, spans = map(list, zip(*_pairs(table, before.end()), strict=True))
        return with_entities(Examples(table.path, ["entities"], rows), spans, settings), {}
    if conll.is_conll(table):
        return _of_conll(table, conll.lines_of(table), settings, alone), {}
    if not (label := settings.label_column or column_among(table, _LABELS)) and (lines := conll.rows_of(table)):
        return _of_conll(table, lines, settings, alone), {}
    columns = {"label_column": label or "tags"}
    columns |= {"group_column": settings.group_column} if settings.group_column else {}
    cells = (row.text("label_column") for row in table.select(columns, settings.header))
    first = next(
        (items[0] for cell in cells if not means_none(cell, settings, or_may=True) and (items := _items(cell))), None
    )
    by_words = bool(column_among(table, _WORDS)) if first is None else not isinstance(first, list | tuple | dict)
    if not by_words:
        return _of_texts(table, columns, settings)
    columns["text_column"] = settings.text_column or column_among(table, _WORDS + _TEXTS) or "text"
    return _of_words(table, columns, settings, alone), {}


def _of_conll(table: Table, lines: list[Fields], settings: DataSettings, alone: bool) -> Examples:
    examples = of_sentences(table, _checked(conll.read(table, lines, settings), table, alone), settings, None)
    return examples.grouped([""] * len(examples)) if in_few_groups(examples) and not settings.group_column else examples


def _items(cell: str) -> list[Any]:
    """Return the items of a cell that holds a list, one object, or words between spaces."""
    found = structured(cell)
    return found if isinstance(found, list) else [found] if isinstance(found, dict) else cell.split()


def _of_words(table: Table, columns: dict[str, str], settings: DataSettings, alone: bool) -> Examples:
    """Read a table with a sentence's words and tags in each row, or else with one word and its tag."""
    selection = table.select(columns, settings.header, every_field=True)
    rows = [Row(line, fields, selection.at, selection.names) for line, fields in selection.records]
    (word_at, *_), (tag_at, *_) = selection.at["text_column"], selection.at["label_column"]
    single_words = sum(not re.search(r"\s|\[.", row.text("text_column") + row.text("label_column")) for row in rows)
    if single_words > 0.9 * len(rows):
        rows = [row for row in rows if is_filled((row.line, row.fields))]
        # A blank row shows as a gap in the rows' numbers, except where an object may take several lines.
        gaps = {at for at in range(1, len(rows)) if rows[at].line > rows[at - 1].line + 1}
        words = [(row.line, [field.strip() for field in row.fields]) for row in rows]
        found = conll.sentences(
            words, gaps if len(gaps) < len(rows) - 1 else set(), word_at, tag_at, [*map(group_of, rows)]
        )
        given = _checked(list(found), table, alone)
    else:
        given = [_sentence(row, table, settings) for row in rows]
    return of_sentences(table, given, settings, table.class_names(selection.names[tag_at]))


def _sentence(row: Row, table: Table, settings: DataSettings) -> Sentence:
    text, cell = row.text("text_column"), row.text("label_column")
    if any(re.match(r"""\[['"]""", one) and structured(one) is None for one in (text, cell)):
        raise UserError(
            f"{table.path}, line {row.line}: a list is broken, or was shortened with `...`. Save it as JSON."
        )
    tags = [] if means_none(cell, settings, or_may=True) else _items(cell)
    return Sentence(list(map(as_text, _items(text))), list(map(as_text, tags)), group_of(row), row.line, row)


def _checked(found: list[Sentence], table: Table, alone: bool) -> list[Sentence]:
    """Refuse a file with a word in each row whose sentences cannot be told apart. One of several may be one text."""
    if (alone and len(found) == 1) or (len(found) > 1 and all(len(one.words) == 1 for one in found)):
        fault = "is one word" if found[1:] else "runs into the next"
        raise UserError(
            f"Every sentence of {table.path} {fault}. Put a blank line between sentences and nowhere else, or add a "
            "column that numbers them."
        )
    return found


def _of_texts(table: Table, columns: dict[str, str], settings: DataSettings) -> tuple[Examples, dict[str, str]]:
    """Read a table with a text and its spans in each row."""
    asked = settings.text_column or column_among(table, _TEXTS)
    # Prodigy keeps the texts that an annotator rejected, and may save no spans for one that has none.
    columns = columns | ({"answer": "answer"} if column_among(table, ["answer"]) else {})
    selection = table.select(columns, settings.header, every_field=True)
    rows, spans, rejected, listed = [], [], Tally(), {"data", "annotations"} <= set(selection.names)
    for row in (Row(line, fields, selection.at, selection.names) for line, fields in selection.records):
        if row.text("answer") in ("reject", "ignore"):
            rejected.add(row.line)
            continue
        cell = row.text("label_column") or "[]" * (row.text("answer") == "accept")
        value, is_blank = structured(cell), means_none(cell, settings, or_may=True)
        rows.append(row)
        spans.append(None if is_blank else spans_in(value, f"{table.path}, line {row.line}"))
        listed = listed or bool(annotations_in(value))
    if rejected:
        say(f"{table.path}, {rejected}: {rejected.count:,} row(s) were rejected or ignored, and are skipped.")
    if listed:  # An empty list then means that there is no annotation, and not that there is no entity.
        spans = [None if row.text("label_column") == "[]" else own for row, own in zip(rows, spans, strict=True)]
    name, texts = _texts(table, selection.names, rows, spans, asked, settings)
    examples = [Example.of(table, row, text, [""]) for row, text in zip(rows, texts, strict=True)]
    return with_entities(Examples(table.path, ["entities"], examples), spans, settings), {"text_column": name}


def _texts(
    table: Table, names: list[str], rows: list[Row], spans: list[Spans], asked: str | None, settings: DataSettings
) -> tuple[str, list[str]]:
    """Return the texts' column and its cells. Unless its name tells, it is the one that the spans fit, at any depth."""
    found: defaultdict[str, list[str]] = defaultdict(lambda: [""] * len(rows))
    for at, row in enumerate(rows):
        for name, cell in zip(names, row.fields, strict=True):
            inner = json.loads(cell) if isinstance(cell, Nested) and cell.startswith("{") else {}
            for key, value in [(name, cell), *((f"{name}.{key}", as_text(one)) for key, one in inner.items())]:
                if not isinstance(value, Nested):
                    found[key][at] = value

    def fitting(name: str) -> int:
        each = zip(found[name], spans, strict=True)
        return sum(
            fit(span.in_text(text), span[:2]) for text, own in each for span in own or () if span.end <= len(text)
        )

    named = [name for name in found if fold(name.rpartition(".")[2]) in map(fold, [asked] if asked else _TEXTS)]
    named = [name for name in found if fold(name) == fold(asked or "")] or named
    within = [name for name in found if asked and name.startswith(f"{asked}.")]
    if asked and not (named or within):
        chosen = table.locate({"text_column": asked}, names, names != list(map(str, range(len(names)))))
        return asked, [Row(row.line, row.fields, chosen).text("text_column", exact=True) for row in rows]
    best = max(named or within or found, key=lambda name: (fitting(name), sum(map(len, found[name]))), default="")
    if not named and fitting(best) < sum(len(own or ()) for own in spans):
        raise UserError(f"{table.path} has spans, and no column of text that they fit. Give its --text_column.")
    return best if best in names else best.rpartition(".")[2], found[best]


def _pairs(table: Table, at: int) -> Iterator[tuple[Example, Spans]]:
    """spaCy's `[text, {"entities": spans}]`, one on each line or all in an array. The first begins at `at`."""
    whole, line, counted = whole_text(table.file), 1, 0
    while at < len(whole):
        line, counted = line + whole.count("\n", counted, at), at
        try:
            (text, value), at = json.JSONDecoder(strict=False).raw_decode(whole, at)
            table.file.is_decoded(text, line, table.errors)
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{table.path}, line {line}: this is not a text and its spans as JSON. Fix it.") from None
        spans = None if value in ({}, None) else spans_in(value, f"{table.path}, line {line}")
        yield Example(as_text(text), [""], "", line), spans
        at = _BETWEEN_PAIRS.match(whole, at).end()  # type: ignore[union-attr]


def is_for_tagging(table: Table, settings: DataSettings) -> bool:
    """Return whether a file's labels are plainly tags or spans, which no other task could learn from."""
    if isinstance(table.format, JsonLines) and _BEFORE_PAIRS.match(table.file.head):
        return '"entities"' in table.file.head
    if conll.is_conll(table):
        return suffix(table.path) in conll.SUFFIXES or any(map(_are_tags, zip(*conll.sample(table), strict=True)))
    rows = conll.regular(table.format.top(200, SkippedErrors()))
    columns = {fold(name): cells for name, *cells in zip(*rows, strict=True)}
    names = map(fold, [settings.label_column] if settings.label_column else ("label", *_LABELS))
    items = [item for cell in next((columns[one] for one in names if one in columns), ()) for item in _items(cell)]
    with contextlib.suppress(UserError):
        return _are_tags(list(map(as_text, items))) or any(spans_in([item], "") for item in items)
    return False


def _are_tags(cells: Sequence[str]) -> bool:
    return (
        OUTSIDE in cells and any(map(conll.TYPED.fullmatch, cells)) and sum(map(conll.is_tag, cells)) > 0.9 * len(cells)
    )

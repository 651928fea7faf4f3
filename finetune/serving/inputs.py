"""The texts that a saved model is to be run on, read as its training read them. No row is ever dropped."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from finetune.data.examples import column_among
from finetune.tasks.choosing import task_of
from maskwright.errors import UserError
from maskwright.flags import Topic, flag
from maskwright.models.heads import Config
from maskwright.models.spec import remembered_in
from maskwright.storage.text_file import suffix
from maskwright.tables.columns import fold, names_in
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.formats.format import Fields, as_text, names_found
from maskwright.tables.frames import is_missing
from maskwright.tables.headers import has_header
from maskwright.tables.settings import Reading
from maskwright.tables.sources import open_tables
from maskwright.tables.table import Row, Selection, Table

COLUMNS = ("text_column", "text_pair_column")


class InputSettings(Reading):
    input: str | None = flag(
        None,
        "A table, a .txt with one text a line, a folder with one a file, or PDF, Word, HTML and Markdown files.",
        group="texts",
        topic=Topic.DATA,
    )
    documents: str | None = flag(
        None,
        "What one text is in a PDF, Word, HTML or Markdown file. Default: a paragraph, unless training read files.",
        choices=("paragraph", "file"),
        topic=Topic.FORMATS,
    )
    text: str | None = flag(None, "One text.", group="texts", literal=True)
    text_pair: str | None = flag(None, "The second text of a pair, or a question's context.", literal=True)
    text_column: str | None = flag(None, "Header names or indices from 0. Default: as in training.", literal=True)
    text_pair_column: str | None = flag(None, "The second text of a pair. Default: as in training.", literal=True)

    def idle(self) -> dict[str, str | None]:
        of_files = ("text_column", "text_pair_column", "header", "delimiter", "quote", "sheet", "encoding")
        return super().idle() | dict.fromkeys(of_files, "on a --text" if self.text else None)


def columns_of(config: Config) -> dict[str, str]:
    """Return the column in which a model finds its text, or the two in which it finds a pair."""
    trained = task_of(config)[0].reader.columns | remembered_in(config)
    return {flag: trained[flag] for flag in COLUMNS if trained.get(flag)}


def takes_pairs(config: Config) -> bool:
    return len(columns_of(config)) > 1


def may_take_pairs(config: Config) -> bool:
    """Return whether a model may have seen pairs. One that was trained elsewhere does not say."""
    return takes_pairs(config) or not (task_of(config)[0].reader.exact or "text_column" in remembered_in(config))


def selector(
    settings: InputSettings,
    config: Config,
    keep: contextlib.ExitStack,
    every_field: bool = False,
    flag: str = "input",
    usual: Sequence[str] = (),
) -> Callable[[], Selection]:
    """Return a function that makes a pass over the input, for the model with this config. See `Table.select`.

    `flag` is what the user called the input, and `usual` are names that its column may have in place of the model's.
    """
    exact = task_of(config)[0].reader.exact
    if (settings.text_pair or settings.text_pair_column) and not may_take_pairs(config):
        raise UserError(
            "This model was fine-tuned on single texts, and takes no pair. "
            "Drop the second text, or join two columns as in --text_column=title,body."
        )
    if settings.text:
        if takes_pairs(config) and not settings.text_pair:
            raise UserError("This model takes pairs of texts. Give the second as --text_pair.")
        texts = [text.encode(errors="replace").decode() for text in (settings.text, settings.text_pair) if text]
        at = {flag: [index] for index, flag in enumerate(COLUMNS[: len(texts)])}
        return lambda: Selection("--text", ["text", "text_pair"][: len(texts)], at, iter([(1, texts)]))
    if not settings.input or settings.text_pair:
        raise UserError("Give --input with a file of texts, or --text with one. --text_pair goes with --text.")
    columns = columns_of(config) | {flag: getattr(settings, flag) for flag in COLUMNS if getattr(settings, flag)}
    by_paragraph = (settings.documents or remembered_in(config).get("documents")) != "file"
    options: dict[str, Any] = {"every_row": True, "exact": exact, "columns": list(columns.values())}
    tables = open_tables(settings.input, flag, settings, keep, by_paragraph=by_paragraph, **options)
    if usual and not settings.text_column and (named := column_among(tables[0], usual)):
        columns["text_column"] = named
    return lambda: _joined([_select(table, settings, columns, config, every_field) for table in tables], every_field)


def given_rows(settings: InputSettings, config: Config, texts: Any, may_be_pairs: bool = True) -> tuple[list[Row], str]:
    """Return the rows of the table in `--input`, or else of Python's strings or pairs, with a name for their source."""
    if settings.input:
        with contextlib.ExitStack() as keep:
            return list(selection := selector(settings, config, keep)()), selection.path
    pairs, either = takes_pairs(config), may_be_pairs and may_take_pairs(config)
    given = [texts] if isinstance(texts, str) else list(texts.to_pylist() if hasattr(texts, "to_pylist") else texts)
    rows = []
    for index, one in enumerate(given):
        parts = list(one) if (is_pair := isinstance(one, tuple | list)) else [one]
        parts = ["" if is_missing(part) else part for part in parts]
        if len(parts) != 1 + (pairs or (either and is_pair)) or not all(isinstance(part, str) for part in parts):
            wanted = "a pair of strings, as this model takes" if pairs else "a string"
            raise UserError(f"texts[{index}] is a {type(one).__name__}. Give {wanted}.")
        rows.append(Row(index + 1, list(map(as_text, parts)), {COLUMNS[at]: [at] for at in range(len(parts))}))
    return rows, "texts"


def _select(
    table: Table, settings: InputSettings, columns: dict[str, str], config: dict[str, Any], every_field: bool
) -> Selection:
    if not (settings.text_column or len(columns) > 1):
        if table.format.text_column:
            return table.select({"text_column": table.format.text_column})
        if not (settings.header or settings.delimiter) and _is_lines(table, columns):
            return table.lines()
    likely = remembered_in(config).get("header") is not False
    header = has_header(table, columns, config.get("label2id", {}), likely)
    return table.select(columns, header, every_field)


def _is_lines(table: Table, columns: dict[str, str]) -> bool:
    """A .txt has one text a line, unless it is a table with tabs in which the model's column can be found."""
    if suffix(table.path) != ".txt" or not isinstance(table.format, Delimited):
        return False
    lines = list(filter(None, map(str.strip, table.file.head.splitlines()[:200]))) or [""]
    if "\t" in lines[0] and names_found(names_in(columns.values()), lines[0].split("\t")):
        return False
    tabs, count = Counter(line.count("\t") for line in lines).most_common(1)[0]
    if not tabs or count <= len(lines) / 2:
        return True
    if names_in(columns.values()):
        raise UserError(
            f"{table.path} looks like a table, since most of its lines have {tabs} tab(s). Give --text_column: the "
            f"text's index from 0, or 0:{tabs} for the whole line."
        )
    return False


def _joined(parts: list[Selection], every_field: bool) -> Selection:
    """Several tables as one, whose rows are numbered through and have the first table's columns."""
    first, *others = parts
    if not others:
        return first
    for one in others:
        alike = list(map(fold, one.names)) == list(map(fold, first.names))
        if (every_field and not alike) or list(map(len, one.at.values())) != list(map(len, first.at.values())):
            raise UserError(f"{first.path} and {one.path} have different columns. Give them one at a time.")

    def records(one: Selection) -> Iterator[list[str]]:
        for _, fields in one.records:
            moved = list(fields) if every_field else [""] * len(first.names)
            for source, target in zip(*(itertools.chain(*own.at.values()) for own in (one, first)), strict=True):
                moved[target] = fields[source]
            yield moved

    rows: Iterator[Fields] = enumerate(itertools.chain.from_iterable(map(records, parts)), 1)
    return dataclasses.replace(first, path=f"{first.path} and {len(others):,} more, as one table", records=rows)

"""The texts that a saved model is to be run on, read as its training read them. No row is ever dropped."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from finetune.serving.predictor import columns_of, takes_pairs
from finetune.tasks import task_of
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import flag
from maskwright.hub import Repo
from maskwright.models.heads import Config
from maskwright.tables.columns import fold, names_in
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.formats.format import Fields, as_text, names_found
from maskwright.tables.frames import is_missing
from maskwright.tables.layout import starts_with_header
from maskwright.tables.settings import Reading
from maskwright.tables.sources import open_tables
from maskwright.tables.table import Row, Selection, Table
from maskwright.tables.text_file import suffix

COLUMNS = ("text_column", "text_pair_column")


class InputSettings(Reading):
    input: str | None = flag(None, "A table, a .txt with one text a line, or a folder with one a file.", group="texts")
    text: str | None = flag(None, "One text.", group="texts", literal=True)
    text_pair: str | None = flag(None, "The second text of a pair, or a question's context.", literal=True)
    text_column: str | None = flag(None, "Header names or indices from 0. Default: as in training.", literal=True)
    text_pair_column: str | None = flag(None, "The second text of a pair. Default: as in training.", literal=True)

    def idle(self) -> dict[str, str | None]:
        of_files = ("text_column", "text_pair_column", "header", "delimiter", "quote", "sheet", "encoding")
        return super().idle() | dict.fromkeys(of_files, "on a --text" if self.text else None)


def selector(
    settings: InputSettings,
    repo: Repo,
    keep: contextlib.ExitStack,
    every_field: bool = False,
    config: Config | None = None,
) -> Callable[[], Selection]:
    """Each call is a pass over the input. `every_field` is as for `Table.select`. A `config` replaces the model's."""
    config = repo.json("config.json") if config is None else config
    trained, by_offsets = config.get("maskwright", {}), task_of(config).by_offsets
    if (settings.text_pair or settings.text_pair_column) and by_offsets and not takes_pairs(config):
        raise UserError("This model finds parts of one text, and takes no pair. Drop the second text.")
    if (settings.text_pair or settings.text_pair_column) and "text_column" in trained and not takes_pairs(config):
        say(f"warning: {repo.flag} was fine-tuned on single texts, so it has never seen a pair.")
    if settings.text:
        if takes_pairs(config) and not settings.text_pair:
            raise UserError("This model takes pairs of texts. Give the second as --text_pair.")
        texts = [text.encode(errors="replace").decode() for text in (settings.text, settings.text_pair) if text]
        at = {flag: [index] for index, flag in enumerate(COLUMNS[: len(texts)])}
        return lambda: Selection("--text", ["text", "text_pair"][: len(texts)], at, iter([(1, texts)]))
    if not settings.input or settings.text_pair:
        raise UserError("Give --input with a file of texts, or --text with one. --text_pair goes with --text.")
    columns = columns_of(config) | {flag: getattr(settings, flag) for flag in COLUMNS if getattr(settings, flag)}
    tables = open_tables(
        settings.input, "input", settings, keep, every_row=True, exact=by_offsets, columns=list(columns.values())
    )
    return lambda: _joined([_select(table, settings, columns, config, every_field) for table in tables], every_field)


def rows_of_texts(texts: Any, pairs: bool | None) -> list[Row]:
    """From Python's strings, or `pairs` of them. With None, either will do."""
    given = [texts] if isinstance(texts, str) else list(texts.to_pylist() if hasattr(texts, "to_pylist") else texts)
    rows = []
    for index, one in enumerate(given):
        parts = list(one) if (is_pair := isinstance(one, tuple | list)) else [one]
        parts = ["" if is_missing(part) else part for part in parts]
        if len(parts) != 1 + (is_pair if pairs is None else pairs) or not all(isinstance(part, str) for part in parts):
            wanted = "a pair of strings, as this model takes" if pairs else "a string"
            raise UserError(f"texts[{index}] is a {type(one).__name__}. Give {wanted}.")
        rows.append(Row(index + 1, list(map(as_text, parts)), {COLUMNS[at]: [at] for at in range(len(parts))}))
    return rows


def _select(
    table: Table, settings: InputSettings, columns: dict[str, str], config: dict[str, Any], every_field: bool
) -> Selection:
    if not (settings.text_column or len(columns) > 1):
        if table.format.text_column:
            return table.select({"text_column": table.format.text_column})
        if not (settings.header or settings.delimiter) and _is_lines(table, columns):
            return table.lines()
    header = settings.header
    if header is None and not table.format.always_named and not names_in(columns.values()):
        likely = config.get("maskwright", {}).get("header") is not False
        header = starts_with_header(table, config.get("label2id", {}), likely)
    return table.select(columns, header, every_field)


def _is_lines(table: Table, columns: dict[str, str]) -> bool:
    """A .txt has one text a line, unless it is a table whose header names the model's column."""
    if suffix(table.path) != ".txt" or not isinstance(table.format, Delimited):
        return False
    lines = [line.strip() for line in table.file.head.splitlines()[:200]] or [""]
    if "\t" in lines[0] and names_found(names_in(columns.values()), lines[0].split("\t")):
        return False
    if sum("\t" in line for line in lines) > len(lines) / 2:
        table.errors.note(
            f"warning: each line of {table.path} is read as one text, tabs and all. For a table, give --text_column."
        )
    return True


def _joined(parts: list[Selection], every_field: bool) -> Selection:
    """One after another, numbered through, with the first one's columns."""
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

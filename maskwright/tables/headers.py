"""Deciding whether a table starts with a header, and which row that is if a title stands above it."""

from __future__ import annotations

import re
import statistics
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from maskwright.storage.damage import SkippedErrors
from maskwright.tables.columns import fold, is_number, label_key, names_in

if TYPE_CHECKING:
    from maskwright.tables.table import Table

Rows = list[list[str]]
_TEXT_NAMES = {"text", "content", "body", "abstract", "sentence", "document", "title", "note", "message", "review"}
_LABEL_NAMES = {"label", "labels", "class", "category", "target"}
_SENTENCE_END = re.compile(r"[.!?。]\s*$")


def has_header(
    table: Table, columns: Mapping[str, str], labels: Iterable[str] = (), likely: bool = False, rows: Rows | None = None
) -> bool:
    """Return whether the table has a header. A notice says so if that had to be judged from its first row.

    `columns` maps flags such as label_column to their values. `labels` are known from a model, --label_names or
    other files (see `labels_in`). A header is `likely` if, say, the model's training file had one. `rows` are the
    table's first rows from the possible header on, if the caller has found them already.
    """
    if (declared := _declared(table, columns)) is not None:
        return declared
    if not (rows := rows or _first_rows(table, labelled="label_column" in columns)):
        return False
    header = _is_header(rows, table.locate(columns, rows[0], header=False), set(labels), likely)
    if header or likely:
        taken, other = ("a header", "an example") if header else ("an example", "a header")
        table.errors.note(
            f"The first row of {table.path} is taken for {taken}. "
            f"If it is {other}, give --header={str(not header).lower()}."
        )
    return header


def labels_in(table: Table, columns: Mapping[str, str]) -> set[str]:
    """Return the labels below a table's first row, for judging other files. It is empty if a header is declared."""
    if _declared(table, columns) is not None or not (rows := _first_rows(table, labelled=True)):
        return set()
    below = _columns_below(rows)
    return {cell for index in table.locate(columns, rows[0], header=False)["label_column"] for cell in below[index]}


def starts_with_names(line: str, text_column: str | None, or_usual: bool) -> bool:
    """Return whether a file's first line, at any delimiter, names --text_column `or_usual` text columns."""
    cells = {fold(cell.strip('" ')) for cell in re.split("[\t,;|]", line)}
    is_usual = or_usual and len(line) < 100 and any(map(is_text_name, cells))
    return is_usual or bool(names_in([text_column or "0"]) & cells)


def first_below_title(rows: Rows) -> int:
    """Return the index of the row that is the header, if the table has one. A title fills only one cell."""
    filled = [[index for index, field in enumerate(row) if field.strip()] for row in rows]
    at = next((index for index, own in enumerate(filled) if len(own) > 1), 0)
    # A title starts at the table's left edge. pandas leaves that very cell empty, above its index.
    return at if filled[0][0] <= filled[at][0] and could_be_names(rows[at]) else 0


def could_be_names(row: list[str]) -> bool:
    return all(len(cell) <= 40 and len(cell.split()) <= 4 and not is_number(cell) for cell in row)


def is_text_name(cell: str) -> bool:
    """Return whether this is a usual name for a column of texts, such as `Sentence` or `notes`."""
    return fold(cell.strip('"\r\n')).removesuffix("s") in _TEXT_NAMES


def _declared(table: Table, columns: Mapping[str, str]) -> bool | None:
    """Return what the format, --header or a column's name says, or None if only the rows can tell."""
    if table.format.always_named:
        return True
    if table.reading.header is not None:
        return table.reading.header
    return True if names_in(columns.values()) else None


def _first_rows(table: Table, labelled: bool) -> Rows:
    """Return the rows from the possible header on. A label may recur anywhere, so all labelled rows are read."""
    if not (rows := table.format.top(sys.maxsize if labelled else 200, SkippedErrors())):
        return []
    if labelled:
        return rows[first_below_title(rows[:10]) :]
    width = statistics.median_high(map(len, rows))
    return [row for row in rows if len(row) >= width]


def _is_header(rows: Rows, chosen: Mapping[str, list[int]], labels: set[str], likely: bool) -> bool:
    """Judge the first of the rows by the strongest evidence that there is. `chosen` has column indices by flag."""
    first, below = rows[0], _columns_below(rows)
    # A corpus chooses its column later, and is judged by the last test alone, on which its fingerprint rests.
    if chosen:
        if (filled := list(filter(None, first)))[1:] and filled == list(map(str, range(len(filled)))):
            return True  # pandas numbers the columns that have no names
        if indices := chosen.get("label_column"):
            own = _single_labels(first[index] for index in indices)
            known = _single_labels(labels.union(*(below[index] for index in indices)))
            return bool(own) and not own & known and not any(re.fullmatch(r"[-+−\d. e]*\d", one) for one in own)
        if any(is_text_name(cell) and cell not in column for cell, column in zip(first, below, strict=True)):
            return True
        if any(cell in labels or cell in column for cell, column in zip(first, below, strict=True)):
            return False
    return could_be_names(first) and (
        any(map(_stands_out, first, below if rows[1:] else [[cell] for cell in first]))
        or (likely and all(len(cell.split()) <= 2 and not _SENTENCE_END.search(cell) for cell in first))
    )


def _columns_below(rows: Rows) -> list[list[str]]:
    """Return each column's filled cells below the first row, without the headers that joined files repeat."""
    first, *rest = rows
    if any(is_text_name(cell) or fold(cell) in _LABEL_NAMES for cell in first):
        rest = [row for row in rest if row != first] or rest
    return [[row[index] for row in rest if index < len(row) and row[index]] for index in range(len(first))]


def _stands_out(cell: str, column: list[str]) -> bool:
    """Return whether a cell is a usual name, a word above numbers, or a few words above much longer texts."""
    if not (cell and column):
        return False
    if is_text_name(cell) or all(map(is_number, column)):
        return True
    return not _SENTENCE_END.search(cell) and statistics.median(map(len, column)) > 4 * len(cell)


def _single_labels(cells: Iterable[str]) -> set[str]:
    """Return the labels in cells that may each list several, as in `a;b` or `['a', 'b']`."""
    return set(map(label_key, re.findall(r"[^,;|\[\]'\" ][^,;|\[\]'\"]*", ",".join(map(str.strip, cells)))))

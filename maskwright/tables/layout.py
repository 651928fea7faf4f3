"""Judging from a table's first rows what no flag has said: whether it has a header, and which column is the text."""

import re
import statistics
from collections import Counter
from collections.abc import Container

from maskwright.errors import UserError
from maskwright.tables.columns import could_be_names, fold, is_number
from maskwright.tables.damage import SkippedErrors
from maskwright.tables.formats.format import Nested
from maskwright.tables.table import Table

_CLEAR_LEAD = 10  # times the length of any other column of prose
_USUAL_NAMES = {"text", "content", "body", "abstract", "sentence", "document", "title", "note", "message", "review"}


def choose_text_column(table: Table, given: str | None) -> tuple[str, bool | None] | None:
    """What --text_column and --header would say, or None if it has no rows."""
    reading, rows = table.reading, table.format.top(200, SkippedErrors())
    if not any(rows):
        return None
    if given and not re.fullmatch(r"[\d,: ]+", given):
        return given, reading.header
    width = max(Counter(map(len, rows)).most_common(2), key=lambda item: (item[1], item[0]))[0]
    filled = statistics.median_low(sum(map(bool, row)) for row in rows)
    rows = rows if table.format.always_named else [row for row in rows if len(row) >= width]
    first, *rest = next(
        (rows[at:] for at in range(min(10, len(rows))) if sum(map(bool, rows[at])) >= min(filled, 2)), rows
    )
    if (
        not table.format.always_named
        and len(rest) > 1
        and all(map(could_be_names, (first, rest[0])))
        and not any(map(could_be_names, rest[1:20]))
    ):
        first, *rest = rest  # the first of two header rows only groups the columns
    columns = [[row[index] for row in rest or [first] if row[index]] for index in range(width)]
    header = table.format.always_named or (_is_header(first, columns) if reading.header is None else reading.header)
    if given:
        if header and reading.header is None and not table.format.always_named:
            table.errors.note(about_the_first_row(table, header))
        return given, header
    if header and not rest:
        return None
    names = [name if header and name.strip() else str(index) for index, name in enumerate(first[:width])]
    candidates = [index for index, name in enumerate(names) if fold(name) == "text"] or _candidates(columns)
    shown = ", ".join(repr(names[index][:30]) for index in candidates or range(min(width, 20)))
    if not candidates:
        raise UserError(
            f"{table.path} seems to hold no text. Leave it out, by naming the other files or with a glob. "
            f"If it does hold text, give --text_column, such as one of {shown}."
        )
    if len(candidates) > 1:
        raise UserError(
            f"{table.path}: it is not clear which column is the text. Give --text_column, such as one of {shown}."
        )
    name = names[candidates[0]]
    table.errors.note(f"The text of {table.path} is taken from the column {name!r}. --text_column chooses another.")
    return name, header


def starts_with_header(table: Table, labels: Container[str], likely: bool) -> bool:
    """For texts to predict, whose columns are given by index. It is `likely` if the model's training file had one."""
    rows = table.format.top(200, SkippedErrors())
    width = max(map(len, rows), default=0)
    first, *rest = [row for row in rows if len(row) == width] or [[]]
    columns = [[row[index] for row in rest if row[index]] for index in range(width)]
    is_data = any(cell in labels or cell in column for cell, column in zip(first, columns, strict=True))
    header = any(map(is_column_name, first)) or (
        not is_data and (_is_header(first, columns) or (likely and all(map(_is_bare_name, first))))
    )
    if header or likely:
        table.errors.note(about_the_first_row(table, header))
    return header


def about_the_first_row(table: Table, header: bool) -> str:
    taken, other = ("a header", "an example") if header else ("an example", "a header")
    return (
        f"The first row of {table.path} is taken for {taken}. "
        f"If it is {other}, give --header={str(not header).lower()}."
    )


def _is_bare_name(cell: str) -> bool:
    return could_be_names([cell]) and len(cell.split()) <= 2 and not re.search(r"[.!?。]\s*$", cell)


def is_column_name(cell: str) -> bool:
    return fold(cell.strip('"\r\n')).removesuffix("s") in _USUAL_NAMES


def _is_header(first: list[str], columns: list[list[str]]) -> bool:
    """One of its names is unlike the values below it."""
    if not could_be_names(first):
        return False

    def stands_out(cell: str, column: list[str]) -> bool:
        if is_column_name(cell) or all(map(is_number, column)):
            return True
        return not re.search(r"[.!?。]\s*$", cell) and statistics.median(map(len, column)) > 4 * len(cell)

    return any(stands_out(cell, column) for cell, column in zip(first, columns, strict=False) if cell and column)


def _candidates(columns: list[list[str]]) -> list[int]:
    """The columns of prose, or else of anything but numbers and labels. One far longer than the rest stands alone."""
    textual = {
        index: column
        for index, column in enumerate(columns)
        if column and not any(isinstance(cell, Nested) for cell in column) and not all(map(is_number, column))
    }
    prose = {index: column for index, column in textual.items() if sum(map(_is_prose, column)) > len(column) / 2}
    varied = {index: column for index, column in textual.items() if len(set(column)) > len(column) / 2}
    sizes = {index: sum(map(len, column)) for index, column in (prose or varied).items()}
    return [index for index, size in sizes.items() if size * _CLEAR_LEAD > max(sizes.values())]


def _is_prose(cell: str) -> bool:
    letters = sum(map(str.isalpha, cell[:200]))
    return letters >= 8 and (len(cell.split(maxsplit=3)) > 2 or len(cell[:200].encode()) > 2 * len(cell[:200]))

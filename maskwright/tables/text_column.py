"""Finding the column of a table that holds a corpus's text, when --text_column does not name it."""

import re
import statistics
from collections import Counter

from maskwright.errors import UserError
from maskwright.tables.columns import fold, is_number
from maskwright.tables.damage import SkippedErrors
from maskwright.tables.formats.format import Nested
from maskwright.tables.headers import Rows, could_be_names, has_header
from maskwright.tables.table import Selection, Table

_CLEAR_LEAD = 10  # The text column must be this many times as long as any other column of prose.


def select_text(table: Table, given: str | None) -> Selection | None:
    """Returns a pass over the table's text column, or None if it has no rows. `given` is --text_column."""
    if not any(top := table.format.top(200, SkippedErrors())):
        return None
    if given and not re.fullmatch(r"[\d,: ]+", given):
        return table.select({"text_column": given}, table.reading.header)
    rows = _without_titles(top, table.format.always_named)
    header = has_header(table, {}, rows=rows)
    if not given and header and len(rows) == 1:
        return None
    return table.select({"text_column": given or _clear_column(table, rows, header)}, header)


def _without_titles(rows: Rows, named: bool) -> Rows:
    """Returns the rows from the header on, or from the first row of data, cut to the table's usual width."""
    width = max(Counter(map(len, rows)).most_common(2), key=lambda item: (item[1], item[0]))[0]
    filled = min(statistics.median_low(sum(map(bool, row)) for row in rows), 2)
    rows = [row[:width] for row in rows if len(row) >= width]
    rows = rows[next((at for at, row in enumerate(rows[:10]) if sum(map(bool, row)) >= filled), 0) :]
    # The first of two header rows only groups the columns.
    two_headers = len(rows) > 2 and all(map(could_be_names, rows[:2])) and not any(map(could_be_names, rows[2:21]))
    return rows[1:] if two_headers and not named else rows


def _clear_column(table: Table, rows: Rows, header: bool) -> str:
    """Returns the name or index of the column that is called `text`, or else of the only one that could be."""
    names = [name if header and name.strip() else str(index) for index, name in enumerate(rows[0])]
    columns = [list(filter(None, column)) for column in zip(*rows[1:] or rows, strict=True)]
    candidates = [index for index, name in enumerate(names) if fold(name) == "text"] or _candidates(columns)
    shown = ", ".join(repr(names[index][:30]) for index in candidates or range(min(len(names), 20)))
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
    return name


def _candidates(columns: list[list[str]]) -> list[int]:
    """Returns the columns of prose, or else those of varied strings. One far longer than the rest stands alone."""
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
    """Returns whether a cell has three words or more, or is in a script whose characters take three bytes."""
    letters = sum(map(str.isalpha, cell[:200]))
    return letters >= 8 and (len(cell.split(maxsplit=3)) > 2 or len(cell[:200].encode()) > 2 * len(cell[:200]))

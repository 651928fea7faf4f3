"""Finding a corpus's text in a table: the column that holds it, and the words within a list or an object."""

import contextlib
import json
import re
import statistics
from collections import Counter
from typing import Any

from maskwright.errors import UserError
from maskwright.storage.damage import SkippedErrors
from maskwright.tables.columns import fold, is_number
from maskwright.tables.formats.format import Nested, as_text
from maskwright.tables.headers import Rows, could_be_names, has_header, is_text_name
from maskwright.tables.table import Selection, Table

_CODE = re.compile(
    r"""(?a:(?=\S*[\d/])[\w.:/#-]++|[\d\s,.\[\]-]++)|https?://\S++|(\[\s*)*+(\{\s*)?(?<=[\[{\s])["'].*[\]}]"""
)
_STRING = r"""'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)\""""
_PRINTED_LIST = re.compile(rf"\[(?:[\s,\[\]]*+(?:{_STRING}))++[\s\]]+")  # as Python or NumPy prints one
_CLEAR_LEAD = 10  # The text column must be this many times as long as any other column of prose.


def select_text(table: Table, given: str | None, every_field: bool = False) -> Selection | None:
    """Return a pass over the table's text column, or None if it has no rows. `given` is --text_column."""
    if not any(top := table.format.top(200, SkippedErrors())):
        return None
    if given and not re.fullmatch(r"[\d,: ]+", given):
        return table.select({"text_column": given}, table.reading.header, every_field)
    rows = _without_titles(top, table.format.always_named)
    header = has_header(table, {}, rows=rows)
    if not given and header and len(rows) == 1:
        return None
    return table.select({"text_column": given or _clear_column(table, rows, header)}, header, every_field)


def words_in(cell: str) -> str:
    """Return a cell's text. That of a list is its items, and that of an object is its prose, at any depth."""
    if isinstance(cell, Nested) or re.match(r'\s*(\[\s*)*[\[{]\s*"', cell):
        with contextlib.suppress(ValueError, RecursionError):
            return as_text(_words(json.loads(cell, strict=False)))
    if not _PRINTED_LIST.fullmatch(cell.strip()):
        return cell
    items = " ".join(map("".join, re.findall(_STRING, cell)))
    return re.sub(r"""\\(['"\\])|\\([nrt]|xa0)""", lambda found: found[1] or " ", items)


def _words(value: Any) -> str:
    if isinstance(value, dict):
        value = [text for key, item in value.items() if _is_prose(text := _words(item)) or is_text_name(key)]
    if isinstance(value, list):
        return " ".join(filter(None, map(_words, value)))
    return value.strip() if isinstance(value, str) else ""


def is_code(text: str) -> bool:
    """Return whether this is an id, an address, numbers or JSON, and so has no words to learn."""
    return bool(_CODE.fullmatch(text))


def _without_titles(rows: Rows, named: bool) -> Rows:
    """Return the rows from the header on, or from the first row of data, cut to the table's usual width."""
    width = max(Counter(map(len, rows)).most_common(2), key=lambda item: (item[1], item[0]))[0]
    filled = min(statistics.median_low(sum(map(bool, row)) for row in rows), 2)
    rows = [row[:width] for row in rows if len(row) >= width]
    rows = rows[next((at for at, row in enumerate(rows[:10]) if sum(map(bool, row)) >= filled), 0) :]
    return rows[1:] if not named and len(rows) > 2 and _groups_the_columns(*rows) else rows


def _groups_the_columns(first: list[str], second: list[str], *below: list[str]) -> bool:
    """Return whether the first row stands above the header. The second must show that it is no short row of data."""
    if any(map(is_text_name, first)) or not (could_be_names(first) and could_be_names(second)):
        return False
    return any(
        name and (is_text_name(name) or (at and not group) or all(is_number(row[at]) for row in below))
        for at, (group, name) in enumerate(zip(first, second, strict=True))
    )


def _clear_column(table: Table, rows: Rows, header: bool) -> str:
    """Return the name or index of the column that is called `text`, or else of the only one that could be."""
    names = [name if header and name.strip() else str(index) for index, name in enumerate(rows[0])]
    columns = [list(filter(None, map(words_in, column))) for column in zip(*rows[1:] or rows, strict=True)]
    candidates = [index for index, name in enumerate(names) if fold(name) == "text"] or _candidates(columns)
    shown = ", ".join(repr(names[index][:30]) for index in candidates or range(min(len(names), 20)))
    if not candidates:
        raise UserError(
            f"{table.path} seems to hold no text. Leave it out, by naming the other files or with a glob. "
            f"If it does hold text, give --text_column, such as one of {shown}."
        )
    if len(candidates) > 1:
        cause = "it is not clear which column is the text" if rows[1:] else "its only row may be a header"
        raise UserError(f"{table.path}: {cause}. Give --text_column, such as one of {shown}.")
    name = names[candidates[0]]
    table.errors.note(f"The text of {table.path} is taken from the column {name!r}. --text_column chooses another.")
    return name


def _candidates(columns: list[list[str]]) -> list[int]:
    """Return the columns of prose, or else those of varied strings. One far longer than the rest stands alone."""
    textual = {
        index: column
        for index, column in enumerate(columns)
        if sum(is_number(cell) or is_code(cell) for cell in column) < len(column) / 2
    }
    prose = {index: column for index, column in textual.items() if sum(map(_is_prose, column)) > len(column) / 2}
    varied = {index: column for index, column in textual.items() if len(set(column)) > len(column) / 2}
    sizes = {index: sum(map(len, column)) for index, column in (prose or varied).items()}
    return [index for index, size in sizes.items() if size * _CLEAR_LEAD > max(sizes.values())]


def has_more_than_prose(rows: Rows) -> bool:
    """Return whether nearly all rows have one width, with prose in some columns and something else in others."""
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    columns = zip(*(row for row in rows if len(row) == width), strict=True)
    return count >= 0.95 * len(rows) and len({sum(map(_is_prose, one)) > count / 2 for one in columns}) > 1


def _is_prose(cell: str) -> bool:
    """Return whether a cell has three words or more, or is in a script whose characters take three bytes."""
    letters = sum(map(str.isalpha, cell[:200]))
    return letters >= 8 and (len(cell.split(maxsplit=3)) > 2 or len(cell[:200].encode()) > 2 * len(cell[:200]))

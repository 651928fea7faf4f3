"""What a file format gives a table."""

import abc
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from maskwright.storage.damage import StrictErrors, Tally
from maskwright.storage.text_file import TextFile
from maskwright.tables import columns, headers
from maskwright.tables.settings import Reading

ROWS_ABOVE_HEADER = 10  # A header is sought among this many rows, which leaves room for a title.
Fields = tuple[int, list[str]]  # the line that a row starts on, and its fields
Contents = tuple[list[str], Iterator[Fields]]  # the column names, or without a header the first row; and the data
_SURROGATE = re.compile("[\ud800-\udfff]")


class Nested(str):
    """A cell that holds a list or an object, as JSON text."""


def as_text(value: Any) -> str:
    """Return any value as a table's cell."""
    if isinstance(value, list | dict):
        return Nested(as_text(json.dumps(value, ensure_ascii=False, default=str)))
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return _SURROGATE.sub("\ufffd", text)  # JSON allows half an emoji.


@dataclasses.dataclass
class Format(abc.ABC):
    """A file in one format. Its columns have names, unless it is a `Grid`."""

    path: str
    reading: Reading
    file: TextFile | None  # Only the formats that are text have one.
    bare_tabs: bool = False  # The file is known to be TSV in which a quote is just a character.
    every_row: bool = False  # Each row needs an answer, so an empty one or a repeated header is kept too.
    exact: bool = False  # Offsets count a text's characters, so spaces before it are part of it.
    columns: Sequence[str] = ()  # The columns that will be asked for help to tell some formats apart.

    flags: ClassVar[tuple[str, ...]] = ()  # the flags of `Reading` that it acts on
    is_text: ClassVar[bool] = False
    always_named: ClassVar[bool] = True
    text_column: ClassVar[str | None] = None  # Some formats say themselves which column is the text.

    @abc.abstractmethod
    def recognized(self) -> bool:
        """Return whether the file is of this format."""

    @abc.abstractmethod
    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        """Return the names and the rows. The arguments are those of `Table.select`."""

    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        """Return about `count` rows from the file's start, including its names and any title."""
        names, rows = self.read({}, True, True, errors)
        return [names, *(row for _, row in itertools.islice(rows, count))]

    def class_names(self, column: str) -> list[str] | None:
        """Return the names that the file declares a column's numbers to stand for."""
        return None

    @property
    def origins(self) -> tuple[str, ...]:
        """The columns that every answer must repeat, since the user has no table in which to look its row up."""
        return ()

    def file_of(self, line: int) -> str | None:
        """Return what messages call a row, in a format whose rows are not lines."""
        return None


class Grid(Format):
    """A format whose rows are all alike, so that a header and any title above it have to be found among them."""

    always_named = False

    @abc.abstractmethod
    def rows(self, names: set[str], errors: StrictErrors) -> Iterator[Fields]:
        """Yield every row, an empty line as one without fields. `names` are those of the wanted columns, folded."""

    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        return [row for _, row in itertools.islice(filter(is_filled, self.rows(set(), errors)), count)]

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        rows, ahead = itertools.tee(self.rows(names := columns.names_in(wanted.values()), errors))
        if not (top := list(itertools.islice(filter(is_filled, ahead), ROWS_ABOVE_HEADER))):
            return [], iter(())
        if header and names:
            at = max(range(len(top)), key=lambda index: names_found(names, top[index][1]))
        else:
            at = headers.first_below_title([row for _, row in top]) if header else 0
        first_line, first = top[at]
        if at:
            errors.note(f"{self.path}: line {first_line} is taken for the header, and what is above it for a title.")
        rows = itertools.dropwhile(lambda row: header and row[0] <= first_line, rows)
        return first, self._checked(_without_empty_lines(rows, len(first)), top[at], header, errors)

    def _checked(self, rows: Iterator[Fields], top: Fields, header: bool, errors: StrictErrors) -> Iterator[Fields]:
        """Yield the rows at the width of the `top` one, and report those that are too wide, empty or headers."""
        first_line, first = top
        empty, repeats = Tally(), Tally()  # Files joined with `cat` repeat their header.
        for line, row in rows:
            if any(field.strip() for field in row[len(first) :]):
                errors.damaged(
                    f"{self.path}, line {line}",
                    f"{len(row)} fields, where line {first_line} has {len(first)}. Put quotes around a text that "
                    "holds the delimiter, or give the file's own --delimiter and --quote",
                )
                continue
            tally = repeats if header and row == first else None if is_filled((line, row)) else empty
            if tally is not None:
                tally.add(line)
            if tally is None or self.every_row:
                yield line, row[: len(first)] + [""] * (len(first) - len(row))
        if empty and not self.every_row:
            errors.note(f"{self.path}, {empty}: {empty.count:,} empty row(s) are skipped.")
        if repeats:
            fate = "answered like any other" if self.every_row else "skipped"
            errors.note(f"{self.path}, {repeats}: {repeats.count:,} row(s) repeat the header, and are {fate}.")


def is_filled(row: Fields) -> bool:
    return any(field.strip() for field in row[1])


def _without_empty_lines(rows: Iterator[Fields], width: int) -> Iterator[Fields]:
    """Drop empty lines, except between the rows of a single column, where they are a spreadsheet's empty cells."""
    waiting = range(0)
    for line, row in rows:
        if is_filled((line, row)) or len(row) >= min(width, 2):
            yield from ((number, [""]) for number in waiting)
            yield line, row
            waiting = range(0)
        elif width == 1:
            waiting = range(waiting.start if waiting else line, line + 1)


def names_found(names: set[str], row: list[str]) -> int:
    """Return how many of these folded names are cells of the row."""
    return len(names & set(map(columns.fold, row)))

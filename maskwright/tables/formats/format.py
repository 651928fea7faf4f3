"""What a file format gives a table."""

import abc
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from maskwright.tables import columns, headers
from maskwright.tables.damage import StrictErrors, Tally
from maskwright.tables.settings import Reading
from maskwright.tables.text_file import TextFile

ROWS_ABOVE_HEADER = 10  # room for a title
Fields = tuple[int, list[str]]  # the line that a row starts on, and its fields
_SURROGATE = re.compile("[\ud800-\udfff]")


class Nested(str):
    """A list or an object, as JSON text."""


def as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return Nested(as_text(json.dumps(value, ensure_ascii=False, default=str)))
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return _SURROGATE.sub("\ufffd", text)  # JSON allows half an emoji


@dataclasses.dataclass
class Format(abc.ABC):
    path: str
    reading: Reading
    file: TextFile | None  # for the formats that are text
    bare_tabs: bool = False  # it is known to be TSV in which a quote is just a character
    every_row: bool = False  # each row needs an answer, so an empty one or a repeated header is kept too
    exact: bool = False  # offsets count a text's characters, so spaces before it are part of it
    columns: Sequence[str] = ()  # those that will be asked for

    flags: ClassVar[tuple[str, ...]] = ()  # those of `Reading` that it acts on
    is_text: ClassVar[bool] = False
    always_named: ClassVar[bool] = False  # its columns have names, and no header to find
    text_column: ClassVar[str | None] = None  # if the format itself says which it is

    @abc.abstractmethod
    def recognized(self) -> bool:
        """Whether the file is of this format."""

    @abc.abstractmethod
    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        """The first rows, from any title, header or names on."""

    @abc.abstractmethod
    def read(
        self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors
    ) -> tuple[list[str], Iterator[Fields]]:
        """The names or else the first row, and the rows of data. See `Table.select`."""

    def class_names(self, column: str) -> list[str] | None:
        """What the file declares a column's numbers to stand for."""
        return None

    def file_of(self, line: int) -> str | None:
        """Where each row is a whole file of its own."""
        return None


class Grid(Format):
    """A format whose rows are all alike, so that a header and any title above it have to be found among them."""

    @abc.abstractmethod
    def rows(self, names: set[str], errors: StrictErrors) -> Iterator[Fields]:
        """An empty line has no fields. `names` are the folded names of the columns that are sought."""

    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        return [row for _, row in itertools.islice(filter(is_filled, self.rows(set(), errors)), count)]

    def read(
        self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors
    ) -> tuple[list[str], Iterator[Fields]]:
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
        return first, self._records(_without_empty_lines(rows, len(first)), first_line, first, header, errors)

    def _records(
        self, rows: Iterator[Fields], first_line: int, first: list[str], header: bool, errors: StrictErrors
    ) -> Iterator[Fields]:
        empty, repeats = Tally(), Tally()  # files joined with `cat` repeat their header
        for line, row in rows:
            if any(field.strip() for field in row[len(first) :]):
                errors.damaged(
                    f"{self.path}, line {line}",
                    f"{len(row)} fields, where line {first_line} has {len(first)}. Put quotes around a text that "
                    "holds the delimiter, or give the file's own --delimiter and --quote",
                )
                continue
            odd = repeats if header and row == first else None if is_filled((line, row)) else empty
            if odd is not None:
                odd.add(line)
            if odd is None or self.every_row:
                yield line, row[: len(first)] + [""] * (len(first) - len(row))
        if empty and not self.every_row:
            errors.note(f"{self.path}, {empty}: {empty.count:,} empty row(s) are skipped.")
        if repeats:
            fate = "answered like any other" if self.every_row else "skipped"
            errors.note(f"{self.path}, {repeats}: {repeats.count:,} row(s) repeat the header, and are {fate}.")


def is_filled(row: Fields) -> bool:
    return any(field.strip() for field in row[1])


def _without_empty_lines(rows: Iterator[Fields], width: int) -> Iterator[Fields]:
    """Except among the rows of one column, where that is how a spreadsheet writes an empty cell."""
    waiting = range(0)
    for line, row in rows:
        if is_filled((line, row)) or len(row) >= min(width, 2):
            yield from ((number, [""]) for number in waiting)
            yield line, row
            waiting = range(0)
        elif width == 1:
            waiting = range(waiting.start if waiting else line, line + 1)


def names_found(names: set[str], row: list[str]) -> int:
    return len(names & set(map(columns.fold, row)))


class OwnColumns(Format):
    """A format that has no header, since its columns are always the same."""

    always_named, text_column = True, "text"
    names: ClassVar[list[str]]

    @abc.abstractmethod
    def _rows(self, errors: StrictErrors) -> Iterator[Fields]: ...

    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        return [self.names, *(row for _, row in itertools.islice(self._rows(errors), count))]

    def read(
        self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors
    ) -> tuple[list[str], Iterator[Fields]]:
        return self.names, self._rows(errors)

"""Reading chosen columns of a table as text."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.storage.damage import StrictErrors
from maskwright.storage.text_file import LARGE_SAMPLE, TextFile, guess_warning
from maskwright.tables import columns as naming
from maskwright.tables.datasets import class_names_beside
from maskwright.tables.formats import FORMATS
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.formats.format import Fields, Format, Nested
from maskwright.tables.settings import Reading

_SMALL = 1 << 24  # bytes


@dataclasses.dataclass(frozen=True)
class Row:
    """One row of a table, with the columns that flags chose."""

    line: int
    fields: list[str]  # every column, not stripped
    at: Mapping[str, list[int]]  # the chosen columns' indices, by flag
    names: Sequence[str] = ()  # of all the columns
    origins: Sequence[str] = ()  # as for `Format`

    def origin(self) -> dict[str, str | int]:
        """Return the keys that an answer in JSON adds to say which text it is about."""
        cells = {name: self.fields[self.names.index(name)] for name in self.origins}
        return {name: int(cell) if name == "page" else cell for name, cell in cells.items() if cell}

    def cells(self, flag: str) -> list[str]:
        return [self.fields[index].strip() for index in self.at.get(flag, ())]

    def text(self, flag: str, exact: bool = False) -> str:
        """Return a flag's cells joined by spaces. With `exact`, a single cell keeps the spaces around it."""
        if exact and len(self.at[flag]) == 1:
            return self.fields[self.at[flag][0]]
        return " ".join(filter(None, self.cells(flag)))


@dataclasses.dataclass(frozen=True)
class Selection:
    """One pass over a table."""

    path: str
    names: list[str]  # every column's name, or without a header its index
    at: dict[str, list[int]]  # the chosen columns' indices, by flag
    records: Iterator[Fields]
    errors: StrictErrors = dataclasses.field(default_factory=StrictErrors)
    origins: Sequence[str] = ()

    def __iter__(self) -> Iterator[Row]:
        texts = [index for flag, indices in self.at.items() if flag.startswith("text") for index in indices]
        for line, fields in self.records:
            if nested := [self.names[index] for index in texts if isinstance(fields[index], Nested)]:
                self.errors.damaged(
                    f"{self.path}, line {line}", f"{nested[0]!r} holds a list or an object. It must be text"
                )
                continue
            yield Row(line, fields, self.at, self.names, self.origins)


class Table:
    """The file of a `flag`, in the first format that recognizes it. `options` are fields of `Format`.

    `sample` is as for `TextFile`. `kinds` replaces the usual formats, for a table that is not one file.
    """

    def __init__(
        self,
        path: str,
        flag: str,
        reading: Reading,
        errors: StrictErrors | None = None,
        sample: int = LARGE_SAMPLE,
        kinds: Sequence[Callable[..., Format]] = (),
        **options: Any,
    ) -> None:
        if not kinds and (not storage.exists(path) or storage.is_folder(path)):
            raise UserError(f"--{flag}={path}: there is no such file. Check the path.")
        if not kinds and storage.is_pipe(path):
            raise UserError(f"--{flag}={path} is a pipe. Save the rows to a file and give that.")
        path = path if kinds else storage.listed(path)
        self.path, self.reading, self.errors = path, reading, errors or StrictErrors()
        self._is_one_file, file = not kinds, None
        for kind in kinds or FORMATS:
            file = file or (TextFile(path, reading.encoding, sample) if getattr(kind, "is_text", False) else None)
            self.format = kind(path, reading, file, **options)
            if self.format.recognized():
                break
        if file and file.is_guessed:
            self.errors.note(guess_warning(path, file.encoding))
        for name in sorted({name for kind in FORMATS for name in kind.flags} - set(self.format.flags)):
            if reading.is_changed(name):
                self.errors.note(f"warning: --{name} has no effect on {path}, given its format.")

    def class_names(self, column: str) -> list[str] | None:
        """Return the names that the file, or its data set, declares a column's numbers to stand for."""
        return self.format.class_names(column) or class_names_beside(self.path, column)

    @functools.cached_property
    def is_small(self) -> bool:
        """Whether all its columns may be kept in memory, and not only those that are needed."""
        return not self._is_one_file or storage.size(self.path) <= _SMALL

    @property
    def file(self) -> TextFile:
        assert self.format.file
        return self.format.file

    def lines(self) -> Selection:
        """Return a pass over the file as one text a line, including blank lines."""
        records = (
            (number, [line.rstrip("\r\n") if self.format.exact else line.strip()])
            for number, line in enumerate(self.file.records(), 1)
            if self.file.is_decoded(line, number, StrictErrors())
        )
        return Selection(self.path, ["text"], {"text_column": [0]}, records)

    def select(self, columns: Mapping[str, str], header: bool | None = None, every_field: bool = False) -> Selection:
        """Return a pass over the table. `columns` maps flags to their values, and a name among them implies `header`.

        Other columns may come out empty, unless `every_field` is set. That costs JSON a pass to find all its keys.
        """
        header = self.format.always_named or (bool(naming.names_in(columns.values())) if header is None else header)
        first, records = self.format.read(columns, header, every_field, self.errors)
        if not first:
            raise UserError(f"{self.path} has no rows. Give a table with a text in each row.")
        at = self.locate(columns, first, header)
        names = first if header else [str(index) for index in range(len(first))]
        if at and isinstance(self.format, Delimited) and not names[-1].strip():
            records = self._unspilled(records, names, at, self.format.delimiter)
        return Selection(self.path, names, at, records, self.errors, self.format.origins)

    def locate(self, columns: Mapping[str, str], first: list[str], header: bool) -> dict[str, list[int]]:
        """Return the indices of each flag's columns, given the table's first row."""
        shown = self.reading.show_text
        hint = " If its fields are cut wrongly, give --delimiter and --quote." * ("quote" in self.format.flags)
        hint += " For a label, a space and a text, give --delimiter=space." * (bool(hint) and len(first) == 1)
        return {
            flag: naming.find(flag, value, first, header, self.path, shown, hint) for flag, value in columns.items()
        }

    def _unspilled(
        self, records: Iterator[Fields], names: list[str], at: Mapping[str, list[int]], delimiter: str
    ) -> Iterator[Fields]:
        """Yield the rows with their texts whole. A spreadsheet spills a misquoted one into nameless columns."""
        last = max(itertools.chain(*at.values(), (index for index, name in enumerate(names) if name.strip())))
        is_text = any(last in indices for flag, indices in at.items() if flag.startswith("text"))
        top, count, first = list(itertools.islice(records, 200)), 0, 0
        # What most rows fill is a column that only lacks a name.
        is_column = sum(any(map(str.strip, fields[last + 1 :])) for _, fields in top) > max(len(top) / 2, 1)
        for line, fields in itertools.chain(top, records):
            if not is_column and any(map(str.strip, rest := fields[last + 1 :])):
                if not is_text:
                    problem = "this row goes on in a nameless column, so its cells may have shifted"
                    remedy = "Put quotes around a text that holds the delimiter, or give that column a name"
                    self.errors.damaged(f"{self.path}, line {line}", f"{problem}. {remedy}")
                    continue
                count, first = count + 1, first or line
                fields[last:] = [delimiter.join(fields[last:]).rstrip(delimiter), *[""] * len(rest)]
            yield line, fields
        if count:
            self.errors.note(
                f"{count:,} text(s) of {self.path}, from line {first}, go on in nameless columns, and are read whole."
            )

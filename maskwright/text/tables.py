"""Reading chosen columns of a table as text, a row at a time."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.text import columns as naming
from maskwright.text import encodings
from maskwright.text.records import Delimited, Nested, json_records

Record = tuple[int, list[str]]  # the line number, and every field
_ROWS_ABOVE_HEADER = 10  # room for a title


@dataclasses.dataclass(frozen=True)
class Row:
    line: int
    fields: list[str]  # all of them, as they stand
    chosen: dict[str, list[str]]  # by flag, stripped

    def text(self, flag: str) -> str:
        return " ".join(filter(None, self.chosen[flag]))


@dataclasses.dataclass(frozen=True)
class Selection:
    """One pass over a table."""

    path: str
    names: list[str]  # of all columns; without a header, their indices
    at: dict[str, list[int]]  # the chosen columns, by flag
    records: Iterator[Record]

    def __iter__(self) -> Iterator[Row]:
        texts = [index for flag, indices in self.at.items() if flag.startswith("text") for index in indices]
        for line, fields in self.records:
            if nested := [self.names[index] for index in texts if isinstance(fields[index], Nested)]:
                raise UserError(f"{self.path}, line {line}: {nested[0]!r} holds a list or an object. It must be text.")
            yield Row(line, fields, {flag: [fields[i].strip() for i in indices] for flag, indices in self.at.items()})


class Table:
    def __init__(self, path: str, flag: str, show_text: bool = True, bare_tabs: bool = False) -> None:
        self.path = path
        if not storage.exists(self.path) or storage.is_folder(self.path):
            raise UserError(f"--{flag}={path}: there is no such file. Check the path.")
        if not storage.is_remote(self.path) and not os.path.isfile(self.path):
            raise UserError(f"--{flag}={path} is a pipe. Save the rows to a file and give that.")
        self.show_text = show_text
        self.bare_tabs = bare_tabs
        self.encoding = encodings.detect(self.path)
        with encodings.open_text(self.path, self.encoding) as file:
            start = file.read(4096).lstrip()
        self.is_json = path.lower().endswith((".jsonl", ".ndjson", ".json")) or start.startswith('{"')

    def lines(self) -> Selection:
        """The file as one text a line, blank ones too."""

        def records() -> Iterator[Record]:
            with encodings.open_text(self.path, self.encoding) as file:
                yield from ((number, [line.strip()]) for number, line in enumerate(file, 1))

        return Selection(self.path, ["text"], {"text_column": [0]}, records())

    def select(self, columns: Mapping[str, str], header: bool | None = None, every_key: bool = False) -> Selection:
        """`columns` maps flags to their values. Unless told, there is a header if a column is given by name.

        JSON objects need not all have the same keys, and `every_key` spends a pass on finding them all.
        """
        wanted = naming.names_in(columns.values())
        if self.is_json:
            header, (first, records) = True, self._objects(columns, every_key)
        else:
            header = bool(wanted) if header is None else header
            first, records = self._grid(wanted, header)
        if not first:
            raise UserError(f"{self.path} has no rows. Give a table with a text in each row.")
        at = {
            flag: naming.find(flag, value, first, header, self.path, self.show_text) for flag, value in columns.items()
        }
        names = first if header else [str(index) for index in range(len(first))]
        return Selection(self.path, names, at, self._noting_strays(records, names, at))

    def _grid(self, wanted: set[str], header: bool) -> tuple[list[str], Iterator[Record]]:
        rows = iter(Delimited(self.path, self.encoding, self.bare_tabs))
        if not (top := list(itertools.islice(rows, _ROWS_ABOVE_HEADER))):
            return [], iter(())
        # The header is the row with most of the names, and the first of those.
        at = max(range(len(top)), key=lambda i: len(wanted & set(map(naming.fold, top[i][1])))) if header else 0
        first_line, first = top[at]

        def records() -> Iterator[Record]:
            for line, row in itertools.chain(top[at + header :], rows):
                if any(field.strip() for field in row[len(first) :]):
                    raise UserError(
                        f"{self.path}, line {line}: {len(row)} fields, where line {first_line} has {len(first)}. "
                        "Put quotes around a text that holds the delimiter."
                    )
                if not (header and row == first):  # files joined with `cat` repeat their header
                    yield line, row[: len(first)] + [""] * (len(first) - len(row))

        return first, records()

    def _objects(self, columns: Mapping[str, str], every_key: bool) -> tuple[list[str], Iterator[Record]]:
        keys: dict[str, str] = {}  # as first spelled
        for _, record in json_records(self.path, self.encoding):
            keys |= {key: naming.fold(key) for key in record if naming.fold(key) not in keys.values()}
            if not every_key and all(naming.present(value, set(keys.values())) for value in columns.values()):
                break

        def records() -> Iterator[Record]:
            for line, record in json_records(self.path, self.encoding):
                if not keys.keys() <= record.keys():
                    folded = {naming.fold(key): value for key, value in record.items()}
                    record = {key: record.get(key, folded.get(plain, "")) for key, plain in keys.items()}
                yield line, [record[key] for key in keys]

        return list(keys), records()

    def _noting_strays(self, records: Iterator[Record], names: list[str], at: dict[str, list[int]]) -> Iterator[Record]:
        """A spreadsheet spills a text with a broken quote into nameless columns at the right."""
        used = [index for indices in at.values() for index in indices]
        beyond = 1 + max(used + [index for index, name in enumerate(names) if name.strip()])
        count = first = 0
        for line, fields in records:
            if any(field.strip() for field in fields[beyond:]):
                count, first = count + 1, first or line
            yield line, fields
        if count:
            say(
                f"warning: {count:,} rows of {self.path}, from line {first}, go on in nameless columns, which are "
                f"not read. To join them to the text, add their indices ({beyond}:{len(names) - 1}) to --text_column."
            )

"""Reading chosen columns of a table as text, a row at a time."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text import encodings
from maskwright.text.records import Delimited, json_records

Row = tuple[int, list[str]]  # the line number, and the chosen fields
_ROWS_ABOVE_HEADER = 10  # room for a title


class Table:
    def __init__(self, path: str, flag: str, show_text: bool = True) -> None:
        self.path = path
        if not storage.exists(self.path) or storage.is_folder(self.path):
            raise UserError(f"--{flag}={path}: there is no such file. Check the path.")
        if not storage.is_remote(self.path) and not os.path.isfile(self.path):
            raise UserError(f"--{flag}={path} is a pipe. Save the rows to a file and give that.")
        self.show_text = show_text
        self.encoding = encodings.detect(self.path)
        with encodings.open_text(self.path, self.encoding) as file:
            start = file.read(4096).lstrip()
        self.is_json = path.lower().endswith((".jsonl", ".ndjson", ".json")) or start.startswith('{"')

    def lines(self) -> Iterator[Row]:
        """The file as one text a line, blank ones too."""
        with encodings.open_text(self.path, self.encoding) as file:
            yield from ((number, [line.strip()]) for number, line in enumerate(file, 1))

    def rows(self, columns: Mapping[str, str], header: bool | None = None) -> Iterator[Row]:
        """`columns` maps each flag to a name or a 0-based index. Unless told, there is a header if one is a name."""
        return self._json_rows(columns) if self.is_json else self._delimited_rows(columns, header)

    def _delimited_rows(self, columns: Mapping[str, str], header: bool | None) -> Iterator[Row]:
        rows = iter(Delimited(self.path, self.encoding))
        top = list(itertools.islice(rows, _ROWS_ABOVE_HEADER))
        if not top:
            return
        names = {_fold(column) for column in columns.values() if not column.isdecimal()}
        header = bool(names) if header is None else header
        # The header is the row with most of the names, and the first of those.
        at = max(range(len(top)), key=lambda index: len(names & set(map(_fold, top[index][1])))) if header else 0
        first = top[at][1]
        indices = [self._find(flag, column, first, header) for flag, column in columns.items()]
        for line, row in itertools.chain(top[at + header :], rows):
            if any(field.strip() for field in row[len(first) :]):
                raise UserError(
                    f"{self.path}, line {line}: {len(row)} fields, where line {top[at][0]} has {len(first)}. "
                    "Put quotes around a text that holds the delimiter."
                )
            if not (header and row == first):  # files joined with `cat` repeat their header
                yield line, [row[index].strip() if index < len(row) else "" for index in indices]

    def _json_rows(self, columns: Mapping[str, str]) -> Iterator[Row]:
        keys: list[str] = []
        for line, record in json_records(self.path, self.encoding):
            names = list(record)
            keys = keys or [names[self._find(flag, column, names, True)] for flag, column in columns.items()]
            folded = {_fold(name): value for name, value in record.items()}
            yield line, [self._as_text(record.get(key, folded.get(_fold(key))), key, line) for key in keys]

    def _as_text(self, value: Any, key: str, line: int) -> str:
        if isinstance(value, list | dict):
            raise UserError(f"{self.path}, line {line}: {key!r} holds a list or an object. It must be one value.")
        text = "" if value is None else str(value).lower() if isinstance(value, bool) else value.strip()
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON allows half an emoji

    def _find(self, flag: str, column: str, first: list[str], named: bool) -> int:
        if named:
            found = [index for index, name in enumerate(first) if name == column] or [
                index for index, name in enumerate(first) if _fold(name) == _fold(column)
            ]
            if len(found) > 1:
                raise UserError(
                    f"--{flag}={column}: {self.path} has {len(found)} such columns. Give one's index: {found}."
                )
            if found:
                return found[0]
        if column.isdecimal() and int(column) < len(first):
            return int(column)
        # Without a header, the first row is somebody's text.
        listing = f" ({', '.join(repr(name[:30]) for name in first[:20])})" if self.show_text else ""
        raise UserError(
            f"--{flag}={column}: {self.path} has no such column among its {len(first)}{listing}. "
            "Give a name from its header, or an index from 0."
        )


def _fold(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()

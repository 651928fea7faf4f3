"""Labelled examples, and reading them from tables."""

import dataclasses
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from finetune.data.settings import DataSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tables.columns import fold, names_in
from maskwright.tables.damage import SkippedErrors, Tally
from maskwright.tables.formats.format import ROWS_ABOVE_HEADER
from maskwright.tables.layout import about_the_first_row
from maskwright.tables.table import Row, Table

Text = str | tuple[str, str]
_FEWEST_GROUPS = 10
_VISIBLE = re.compile(r"[^\s\x00-\x1f\xad\u200b-\u200f\u2060\ufeff]")


def parts_of(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def is_empty(text: Text) -> bool:
    """Whether it, or either half of a pair, has nothing but spaces and invisible characters."""
    return not all(map(_VISIBLE.search, parts_of(text)))


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    text: Text
    cells: list[str]  # of the label columns
    group: str
    line: int  # 0 if it is a whole file
    file: str = ""  # if its split has several

    @property
    def parts(self) -> tuple[str, ...]:
        return parts_of(self.text)

    def key(self, composed: bool = True) -> str:
        """What duplicates share. An accent is `composed` with its letter, however it was saved."""
        parts = (unicodedata.normalize("NFC", part) if composed else part for part in self.parts)
        return "\t".join(" ".join(part.casefold().split()) for part in parts)


@dataclasses.dataclass(frozen=True)
class Examples:
    path: str
    label_columns: list[str]
    rows: list[Example]
    targets: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # one for each, from the task
    class_names: list[str] | None = None  # what its file declares the labels' numbers to stand for
    documents: Mapping[str, str] | None = None  # by id, if its labels name those of a collection

    @classmethod
    def read(cls, table: Table, columns: Mapping[str, str], header: bool | None) -> "Examples":
        selection = table.select(columns, header)
        rows = [
            Example(text_of(row), row.cells("label_column"), group_of(row), *place_of(table, row)) for row in selection
        ]
        if not rows:
            raise UserError(f"{table.path} has no rows. Give a table with a text and a label in each row.")
        labels = [selection.names[index] for index in selection.at["label_column"]]
        return cls(table.path, labels, rows, class_names=table.class_names(labels[0]) if len(labels) == 1 else None)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Those of several files, which must agree on what their labels mean."""
        first, *others = parts
        if not others:
            return first
        declaring = next((one for one in parts if one.class_names), first)
        for one in parts:
            if len(first.label_columns) > 1 and list(map(fold, one.label_columns)) != list(
                map(fold, first.label_columns)
            ):
                raise UserError(f"{first.path} and {one.path} have different label columns. Give them by name.")
            if one.class_names not in (None, declaring.class_names):
                raise UserError(f"{declaring.path} and {one.path} declare different classes. Make them agree.")
        rows = [dataclasses.replace(row, file=row.file or one.path) for one in parts for row in one.rows]
        return cls(
            f"{first.path} and {len(others):,} more", first.label_columns, rows, class_names=declaring.class_names
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def texts(self) -> list[Text]:
        return [row.text for row in self.rows]

    def take(self, indices: Sequence[int]) -> "Examples":
        targets = self.targets[list(indices)] if len(self.targets) else self.targets
        return dataclasses.replace(self, rows=[self.rows[index] for index in indices], targets=targets)

    def relabelled(self, change: Callable[[list[str]], list[str]]) -> "Examples":
        """With each row's label cells changed."""
        return dataclasses.replace(self, rows=[dataclasses.replace(row, cells=change(row.cells)) for row in self.rows])

    def where(self, rows: Iterable[Example]) -> str:
        """Such as `dev.csv, lines 2, 7`."""
        files: defaultdict[str, Tally] = defaultdict(Tally)
        for row in rows:
            files[row.file or self.path].add(row.line)
        whole = bool(self.rows) and not self.rows[0].line
        places = [file if whole else f"{file}, {lines}" for file, lines in itertools.islice(files.items(), 3)]
        return "; ".join(places) + f" and {len(files) - 3:,} more files" * (len(files) > 3)


Splits = dict[str, Examples]
Tables = Mapping[str, Sequence[Table]]  # by split


def read_tables(
    tables: Tables, columns: dict[str, str], settings: DataSettings, labels: Sequence[str] = ()
) -> tuple[Splits, dict[str, Any]]:
    """The examples, and the columns and header that they were read by.

    Flags override the given `columns`. `labels` are those that are known beforehand.
    """
    flags = ("text_column", "text_pair_column", "label_column", "group_column")
    columns = columns | {flag: value for flag in flags if (value := getattr(settings, flag))}
    every = [table for own in tables.values() for table in own]
    headers = dict.fromkeys(every, settings.header)
    if settings.header is None and not names_in(columns.values()):
        headers |= _headers([table for table in every if not table.format.always_named], columns, labels)
    first = headers[every[0]]
    read = {name: [Examples.read(table, columns, headers[table]) for table in own] for name, own in tables.items()}
    return {name: Examples.joined(parts) for name, parts in read.items()}, columns | {"header": first}


def column_among(table: Table, usual: Sequence[str]) -> str | None:
    """The first of these names that the table has."""
    names = set(map(fold, column_names(table)))
    return next((name for name in usual if fold(name) in names), None)


def column_names(table: Table) -> list[str]:
    """Where titles may stand above the header, it is any cell that could be one."""
    top = table.format.top(200 if table.format.always_named else ROWS_ABOVE_HEADER, SkippedErrors())
    return list(dict.fromkeys(name.strip() for row in (top[:1] if table.format.always_named else top) for name in row))


def in_few_groups(examples: Examples) -> bool:
    """Too few for a split to follow them."""
    return len({row.group for row in examples.rows}) < _FEWEST_GROUPS


def group_of(row: Row) -> str:
    return " ".join(row.cells("group_column"))


def place_of(table: Table, row: Row) -> tuple[int, str]:
    """Its line and file, as an `Example` has them."""
    return (0, file) if (file := table.format.file_of(row.line)) else (row.line, "")


def text_of(row: Row, exact: bool = False) -> Text:
    first = row.text("text_column", exact and "text_pair_column" not in row.at)  # offsets count in the last
    return (first, row.text("text_pair_column", exact)) if "text_pair_column" in row.at else first


def _headers(tables: Sequence[Table], columns: Mapping[str, str], labels: Sequence[str]) -> dict[Table, bool]:
    """Columns given by index leave it open. A first label that is no number and is met nowhere else is a name."""

    def parts(cells: Iterable[str]) -> set[str]:
        return set(map(label_key, re.findall(r"[^,;|\[\]'\" ][^,;|\[\]'\"]*", ",".join(cells))))

    firsts, known = {}, parts(labels)
    for table in tables:
        rows = (tuple(row.cells("label_column")) for row in table.select(columns, header=False))
        first = firsts[table] = next(rows)
        later = set(rows)
        # Files that were joined repeat their header, which does not make it a label.
        known = known.union(*map(parts, later - {first} if _are_usual_names(first) else later))
    headers = {}
    for table, first in firsts.items():
        own = parts(first)
        headers[table] = bool(own) and not own & known and not any(re.fullmatch(r"[-+−\d. e]*\d", one) for one in own)
        if headers[table]:
            say(about_the_first_row(table, True))
    return headers


def _are_usual_names(cells: Iterable[str]) -> bool:
    return all(re.fullmatch("labels?|class|category|target", cell.casefold()) for cell in cells)


def label_key(label: str) -> str:
    """`Spam.` and `spam` are one class, as are `1` and `1.0`."""
    return re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", " ".join(unicodedata.normalize("NFKC", label).split()).casefold())

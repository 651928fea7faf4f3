"""Labelled examples, and reading them from tables."""

import dataclasses
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from finetune.data.cells import structured
from finetune.data.settings import DataSettings
from finetune.data.texts import Text, parts_of
from maskwright.errors import UserError
from maskwright.storage.damage import SkippedErrors, Tally
from maskwright.tables.columns import fold
from maskwright.tables.formats.format import ROWS_ABOVE_HEADER, as_text
from maskwright.tables.headers import has_header, labels_in
from maskwright.tables.table import Row, Table

_FEWEST_GROUPS = 10
_OBJECT = re.compile(r"""\[?\s*\{\s*["']""")


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    text: Text
    cells: list[str] = dataclasses.field(default_factory=list)  # of the label columns
    group: str = ""
    line: int = 0  # It is 0 if the example is a whole file.
    file: str = ""  # if its split has several files
    source: Row | None = dataclasses.field(default=None, compare=False)  # with all its columns, if its table is small

    @classmethod
    def of(cls, table: Table, row: Row, text: Text, cells: list[str]) -> "Example":
        """Return an example with the group, line and file of a table's row."""
        file = table.format.file_of(row.line)
        return cls(text, cells, group_of(row), 0 if file else row.line, file or "", row if table.is_small else None)

    @property
    def parts(self) -> tuple[str, ...]:
        return parts_of(self.text)

    @property
    def place(self) -> dict[str, Any]:
        """Where it stands, as the columns of a report."""
        return {name: place for name, place in (("file", self.file), ("line", self.line)) if place}

    def key(self) -> str:
        """Return the text without differences of case, spacing or Unicode form, which is equal for duplicates."""
        return "\t".join(" ".join(unicodedata.normalize("NFC", part).casefold().split()) for part in self.parts)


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
        verdict = {"answer": "answer"} if table.format.always_named and column_among(table, ["answer"]) else {}
        selection = table.select({**columns, **verdict}, header, every_field=table.is_small)
        rows = [Example.of(table, row, text_of(row), _labels_of(table, row)) for row in selection]
        if not rows:
            raise UserError(f"{table.path} has no rows. Give a table with a text and a label in each row.")
        labels = [selection.names[index].strip() for index in selection.at["label_column"]]
        return cls(table.path, labels, rows, class_names=table.class_names(labels[0]) if len(labels) == 1 else None)

    @classmethod
    def without_labels(cls, texts: Iterable[Text]) -> "Examples":
        return cls("", [], list(map(Example, texts)))

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Return the examples of several files as one split. The files must agree on what their labels mean."""
        first, *others = parts
        if not others:
            return first
        declaring, columns = next((one for one in parts if one.class_names), first), [*map(fold, first.label_columns)]
        for one in parts:
            if len(columns) > 1 and list(map(fold, one.label_columns)) != columns:
                raise UserError(f"{first.path} and {one.path} have different label columns. Give them by name.")
            if one.class_names not in (None, declaring.class_names):
                raise UserError(f"{declaring.path} and {one.path} declare different classes. Make them agree.")
        rows = [dataclasses.replace(row, file=row.file or one.path) for one in parts for row in one.rows]
        path = f"{first.path} and {len(others):,} more"
        return cls(path, first.label_columns, rows, class_names=declaring.class_names)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def texts(self) -> list[Text]:
        return [row.text for row in self.rows]

    def take(self, indices: Sequence[int]) -> "Examples":
        targets = self.targets[list(indices)] if len(self.targets) else self.targets
        return dataclasses.replace(self, rows=[self.rows[index] for index in indices], targets=targets)

    def relabelled(self, change: Callable[[list[str]], list[str]]) -> "Examples":
        """Return the examples with this change made to each one's label cells."""
        return dataclasses.replace(self, rows=[dataclasses.replace(row, cells=change(row.cells)) for row in self.rows])

    def grouped(self, groups: Iterable[str]) -> "Examples":
        rows = [dataclasses.replace(row, group=group) for row, group in zip(self.rows, groups, strict=True)]
        return dataclasses.replace(self, rows=rows)

    def where(self, rows: Iterable[Example]) -> str:
        """Return where some examples stand, for a message: `dev.csv, lines 2, 7`."""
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
    """Return the examples, and the columns and header that they were read by.

    Flags override the given `columns`. `labels` are those that are known beforehand.
    """
    flags = ("text_column", "text_pair_column", "label_column", "group_column")
    columns = columns | {flag: value for flag in flags if (value := getattr(settings, flag))}
    columns = {flag: value for flag, value in columns.items() if (flag, value) != ("text_pair_column", "none")}
    every = [table for own in tables.values() for table in own]
    known = set(labels).union(*(labels_in(table, columns) for table in every))
    headers = {table: has_header(table, columns, known) for table in every}
    read = {name: [Examples.read(table, columns, headers[table]) for table in own] for name, own in tables.items()}
    return {name: Examples.joined(parts) for name, parts in read.items()}, columns | {"header": headers[every[0]]}


def label_in(cell: str) -> str:
    """Return the cell, or if it holds an object, what that calls its label or its score, or its only value."""
    if not (_OBJECT.match(cell) and isinstance(found := structured(cell), dict)):
        return cell
    keys = [key for name in ("label", "labels", "score") for key in found if fold(str(key)) == name]
    return label_in(as_text(found[[*keys, *found][0]]).strip()) if keys or len(found) == 1 else cell


def _labels_of(table: Table, row: Row) -> list[str]:
    """Return a row's label cells. They are empty if an annotator rejected them, which Prodigy notes as `answer`."""
    cells = list(map(label_in, row.cells("label_column")))
    if any(map(_OBJECT.match, cells)):
        raise UserError(
            f"{table.path}, line {row.line}: the label is an object, in which no one value is called `label`. Save the "
            "label in a column of its own, and give that as --label_column."
        )
    return (
        [""] * len(cells) if row.cells("answer") in (["reject"], ["ignore"]) and cells != row.cells("answer") else cells
    )


def column_among(table: Table, usual: Sequence[str]) -> str | None:
    """Return the first of these names that the table has."""
    names = set(map(fold, column_names(table)))
    return next((name for name in usual if fold(name) in names), None)


def column_names(table: Table) -> list[str]:
    """Return the table's column names. Where a title may stand above the header, any cell near the top counts."""
    top = table.format.top(200 if table.format.always_named else ROWS_ABOVE_HEADER, SkippedErrors())
    return list(dict.fromkeys(name.strip() for row in (top[:1] if table.format.always_named else top) for name in row))


def in_few_groups(examples: Examples) -> bool:
    """Return whether the groups are too few for a split to keep each one whole."""
    return len({row.group for row in examples.rows}) < _FEWEST_GROUPS


def group_of(row: Row) -> str:
    return " ".join(row.cells("group_column"))


def text_of(row: Row, exact: bool = False) -> Text:
    first = row.text("text_column", exact and "text_pair_column" not in row.at)  # Offsets count in the last text.
    return (first, row.text("text_pair_column", exact)) if "text_pair_column" in row.at else first

"""The rows of one labelled table."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from maskwright.console import say
from maskwright.errors import UserError
from maskwright.text.tables import Row, Table

Text = str | tuple[str, str]


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    text: Text
    cells: list[str]  # of the label columns
    group: str
    line: int

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.text,) if isinstance(self.text, str) else self.text

    @property
    def key(self) -> str:
        """What duplicates share."""
        return "\t".join(" ".join(part.casefold().split()) for part in self.parts)


@dataclasses.dataclass(frozen=True)
class Examples:
    path: str
    label_columns: list[str]
    rows: list[Example]
    targets: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # once the labels are parsed

    @classmethod
    def read(cls, table: Table, columns: Mapping[str, str], header: bool | None) -> "Examples":
        selection = table.select(columns, header)
        rows = [
            Example(text_of(row), row.chosen["label_column"], " ".join(row.chosen.get("group_column", ())), row.line)
            for row in selection
        ]
        if not rows:
            raise UserError(f"{table.path} has no rows. Give a table with a text and a label in each row.")
        return cls(table.path, [selection.names[index] for index in selection.at["label_column"]], rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def texts(self) -> list[Text]:
        return [row.text for row in self.rows]

    def take(self, indices: Sequence[int]) -> "Examples":
        targets = self.targets[list(indices)] if len(self.targets) else self.targets
        return dataclasses.replace(self, rows=[self.rows[index] for index in indices], targets=targets)

    def where(self, rows: Iterable[Example]) -> str:
        """Such as `dev.csv, lines 2, 7`."""
        lines = [row.line for row in rows]
        more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
        return f"{self.path}, line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"


def text_of(row: Row) -> Text:
    first = row.text("text_column")
    return (first, row.text("text_pair_column")) if "text_pair_column" in row.chosen else first


def guess_header(table: Table, columns: Mapping[str, str]) -> bool | None:
    """Columns given by index leave it open. A first label that is no number and never comes again is a name."""
    if table.always_named or not all(re.fullmatch(r"[\d,: ]+", value) for value in columns.values()):
        return None
    labels = (
        set(re.findall(r"[^,;|\[\]'\" ][^,;|\[\]'\"]*", ",".join(row.chosen["label_column"]).casefold()))
        for row in table.select(columns, header=False)
    )
    first = next(labels)
    if (
        not first
        or any(re.fullmatch(r"[-+−\d. e]*\d", label) for label in first)
        or any(first & later for later in labels)
    ):
        return False
    say(f"The first row of {table.path} is taken for a header. If it is an example, give --header=false.")
    return True

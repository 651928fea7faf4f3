"""Writing predictions: as JSON Lines, or as a table beside the input's own columns. The user's text stays text."""

import dataclasses
import functools
import itertools
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from finetune.reporting.tables import csv_bytes, distinct
from maskwright.errors import UserError
from maskwright.tables.table import Row, Selection

Answered = tuple[Row, dict[str, Any]]
_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 1_048_575, 16_384, 32_767  # of a workbook, below its header
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")  # A workbook spells these as _x000D_.
_OTHER_FORMATS = re.compile(r"\.(xlsm?|ods|arrow|feather|npy|html|xml|zip|gz|bz2|xz|zst)")


@dataclasses.dataclass(frozen=True)
class Sheet:
    """The columns of a table of predictions."""

    given: list[str]  # the input's
    sample: dict[str, Any]  # any prediction
    ranked: bool  # whether the scores are the highest few
    has_header: bool = True

    def added(self, prediction: dict[str, Any]) -> dict[str, Any]:
        added = {f"predicted_{name}": value for name, value in prediction.items() if name != "scores"}
        for rank, (label, score) in enumerate(prediction.get("scores", {}).items(), 1):
            added |= {f"label_{rank}": label, f"score_{rank}": score} if self.ranked else {f"score_{label}": score}
        return added

    @property
    def header(self) -> list[str]:
        return [*self.given, *distinct(self.added(self.sample), self.given)]

    def lines(self, answered: Iterable[Answered]) -> Iterator[list[Any]]:
        return itertools.chain([self.header] * self.has_header, self.rows(answered))

    def rows(self, answered: Iterable[Answered]) -> Iterator[list[Any]]:
        width = len(self.header)
        for row, prediction in answered:
            cells = [*row.fields, *self.added(prediction).values()]
            yield cells + [None] * (width - len(cells))


@dataclasses.dataclass(frozen=True)
class Writer:
    write: Callable[[IO[bytes], Sheet, Iterable[Answered]], None]
    has_columns: bool = True
    check: Callable[[Selection], None] | None = None  # of the input, before anything is predicted


def writer_for(path: str) -> Writer:
    ending = posixpath.splitext(path.lower())[1]
    if _OTHER_FORMATS.fullmatch(ending):
        raise UserError(f"--output={path}: a {ending} file cannot be written. Choose {', '.join(_WRITERS)} or .jsonl.")
    return _WRITERS.get(ending, Writer(_json_lines, has_columns=False))


def json_line(row: Row, prediction: dict[str, Any]) -> str:
    return json.dumps(prediction | row.origin(), ensure_ascii=False) + "\n"


def _json_lines(file: IO[bytes], sheet: Sheet, answered: Iterable[Answered]) -> None:
    file.writelines(json_line(*one).encode() for one in answered)


def _delimited(delimiter: str, file: IO[bytes], sheet: Sheet, answered: Iterable[Answered]) -> None:
    file.writelines(csv_bytes([row], delimiter) for row in sheet.lines(answered))


def _parquet(file: IO[bytes], sheet: Sheet, answered: Iterable[Answered]) -> None:
    import pyarrow.parquet

    def kind(value: Any) -> Any:
        return pyarrow.array([[""] if value == [] else value]).type

    sample = [*sheet.given, *sheet.added(sheet.sample).values()]
    schema = pyarrow.schema(zip(sheet.header, map(kind, sample), strict=True))
    rows = sheet.rows(answered)
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while some := list(itertools.islice(rows, max(64, (1 << 17) // len(schema)))):
            writer.write_table(pyarrow.table(list(map(list, zip(*some, strict=True))), schema=schema))


def _workbook(file: IO[bytes], sheet: Sheet, answered: Iterable[Answered]) -> None:
    import openpyxl

    if len(sheet.header) > _MOST_COLUMNS:
        raise UserError(f"A workbook has at most {_MOST_COLUMNS:,} columns. Give --top_n, or a .csv as --output.")
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet("Predictions")

    def cell(value: Any) -> Any:
        value = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
        if not isinstance(value, str):
            return value
        made = openpyxl.cell.WriteOnlyCell(page, _escaped(value))
        made.data_type = "s"  # never a formula or an error
        return made

    for row in sheet.lines(answered):
        page.append(list(map(cell, row)))
    book.save(file)


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _fits_a_workbook(selection: Selection) -> None:
    for count, row in enumerate(selection, 1):
        if count > _MOST_ROWS or any(len(_escaped(field)) > _LONGEST_CELL for field in row.fields):
            raise UserError(
                f"{selection.path}, line {row.line}: a workbook holds {_MOST_ROWS:,} rows, and {_LONGEST_CELL:,} "
                "characters in a cell. Give a .csv or a .parquet as --output."
            )


_WRITERS = {
    ".csv": Writer(functools.partial(_delimited, ",")),
    ".tsv": Writer(functools.partial(_delimited, "\t")),
    ".xlsx": Writer(_workbook, check=_fits_a_workbook),
    ".parquet": Writer(_parquet),
}

"""The rows of an .xlsx workbook's sheets, as text."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.storage.damage import StrictErrors
from maskwright.storage.text_file import suffix
from maskwright.tables.columns import names_in
from maskwright.tables.formats.format import ROWS_ABOVE_HEADER, Fields, Grid, as_text, names_found

LARGEST = 1 << 31  # bytes, unpacked
_MOST_PADDING = 256  # Rows are padded to at most this many cells, since a sheet may claim any width.


class Workbook(Grid):
    flags = ("header", "sheet")

    def recognized(self) -> bool:
        return suffix(self.path) in (".xlsx", ".xlsm")

    def rows(self, names: set[str], errors: StrictErrors) -> Iterator[Fields]:
        with _opened(self.path) as book:
            sheets = {one.title: one for one in sorted(book.worksheets, key=lambda one: one.sheet_state != "visible")}
            if (asked := self.reading.sheet) and asked not in sheets:
                raise UserError(
                    f"--sheet={asked}: {self.path} has no such sheet. Choose from {', '.join(map(repr, sheets))}."
                )
            widths = {title: min(sheet.max_column or 0, _MOST_PADDING) for title, sheet in sheets.items()}
            tops = {title: list(itertools.islice(_rows(sheets[title]), ROWS_ABOVE_HEADER)) for title in sheets}
            chosen = asked or self._sheet_with(names or names_in(self.columns), tops, errors)
            last = None
            for number, row in _rows(sheets[chosen]):
                yield from ((empty, ["", ""]) for empty in range((last or number) + 1, number))
                yield (last := number), row + [""] * (widths[chosen] - len(row))

    def _sheet_with(self, names: set[str], tops: dict[str, list[Fields]], errors: StrictErrors) -> str:
        """Return the title of the one sheet whose first rows have these columns, or else of the first table."""

        def fit(title: str) -> tuple[int, bool]:
            found = ((names_found(names, row), sum(map(bool, row)) > 1) for _, row in tops[title])
            return max(found, default=(-1, False))

        chosen = max(tops, key=fit)
        others = [title for title in tops if tops[title] and title != chosen]
        for title in others:
            if fit(title) == fit(chosen) and (0 < len(names) == fit(title)[0] or tops[title][0] == tops[chosen][0]):
                raise UserError(f"{self.path}: both {chosen!r} and {title!r} have the columns. Give one as --sheet.")
        if others:
            errors.note(f"{self.path} has several sheets, and only {chosen!r} is read. --sheet chooses another.")
        return chosen


def _rows(sheet: Any) -> Iterator[Fields]:
    """Yield a sheet's filled rows. A formula gives its saved result, and is never run."""
    sheet.reset_dimensions()  # Some programs write too small a size, which would hide rows.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if any(map(str.strip, row := [_text(cell) for cell in cells])):
            yield number, row


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles and extensions, which hold no text.
    with storage.open_bytes(path) as file:
        try:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > LARGEST:
                raise UserError(f"{path} unpacks to over {LARGEST >> 30} GB. Save the sheet as CSV.")
            yield openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError, SyntaxError, OSError) as error:
            raise UserError(
                f"{path} is truncated, or no .xlsx workbook ({type(error).__name__}). Save it again as .xlsx or CSV."
            ) from None


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":  # an error, such as #N/A
        return ""
    if isinstance(value, str):
        return as_text(re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), value))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and float(value).is_integer():
        digits = cell.number_format
        return str(int(value)).zfill(len(digits) if set(digits) == {"0"} else 0)  # 7 may be shown as 007.
    return as_text(value)

"""The rows of an .xlsx workbook's sheets, as text."""

import contextlib
import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text.delimited import Record
from maskwright.text.json_records import as_text

LARGEST = 1 << 31  # bytes, unpacked
_MOST_PADDING = 256  # a sheet may claim any number of columns


def sheet_names(path: str) -> list[str]:
    """The visible ones first."""
    with _opened(path) as book:
        return [sheet.title for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")]


def rows(path: str, name: str) -> Iterator[Record]:
    """Those that are not empty, with their numbers. A formula gives its saved result, and is never run."""
    with _opened(path) as book:
        sheet = book[name]
        width = min(sheet.max_column or 0, _MOST_PADDING)
        sheet.reset_dimensions()  # some programs write too small a size, which would hide rows
        for number, cells in enumerate(sheet.iter_rows(), 1):
            row = [_text(cell) for cell in cells]
            if any(map(str.strip, row)):
                yield number, row + [""] * (width - len(row))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which hold no text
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
    if cell.data_type == "e":  # such as #N/A
        return ""
    if isinstance(value, str):
        return as_text(re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), value))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and float(value).is_integer():
        digits = cell.number_format
        return str(int(value)).zfill(len(digits) if set(digits) == {"0"} else 0)  # as 007 is shown
    return as_text(value)

"""Opening a text file in the encoding that it was saved in."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from typing import TextIO

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError

_CHUNK = 1 << 20
_MARKS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")


def is_binary(head: bytes) -> bool:
    """About a tenth of compressed data is control bytes. Text may hold a stray one."""
    return len(_CONTROL.findall(head)) > 0.03 * len(head)


def detect(path: str) -> str:
    """UTF-8, UTF-16 with its mark, or Windows-1252 where nothing suggests otherwise."""
    head = storage.read(path, 0, _CHUNK)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if is_binary(head):
        raise UserError(f"{path} is not plain text. Save it as UTF-8 CSV, TSV or JSON Lines.")
    if (line := _first_bad_line(path)) is None:
        return "utf-8-sig"
    high = len(head) - len(head.decode("ascii", "ignore"))
    damaged_utf8 = head.startswith(codecs.BOM_UTF8) or 2 * len(_UTF8_SEQUENCE.findall(head)) > high / 2
    if damaged_utf8 or high > len(head) / 5:  # Western text is mostly ASCII
        raise UserError(f"{path}, line {line}: this is not UTF-8. Mend that line, or save the file as UTF-8.")
    say(f"{path} is not UTF-8, so it is read as Windows-1252.")
    return "cp1252"


@contextlib.contextmanager
def open_text(path: str, encoding: str) -> Iterator[TextIO]:
    """Line ends are left as they are, as the csv module needs."""
    # Five bytes have no meaning in Windows-1252.
    errors = "replace" if encoding == "cp1252" else "strict"
    with storage.open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding, errors, newline="")
        except UnicodeError:
            raise UserError(f"{path} is damaged {encoding.upper()}. Save it again as UTF-8.") from None


def _first_bad_line(path: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder("utf-8")(), 1
    with storage.open_bytes(path) as file:
        while True:
            chunk = file.read(_CHUNK)
            try:
                line += decoder.decode(chunk, final=not chunk).count("\n")
            except UnicodeDecodeError as error:
                return line + error.object[: error.start].count(b"\n")
            if not chunk:
                return None

"""A text file, in whatever encoding and compression it was saved."""

import codecs
import io
import re
from collections.abc import Iterator

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text import archives, encodings

LONGEST_RECORD = 1 << 26  # characters in a line of a table
_CHUNK = 1 << 15
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a]")
_NOT_TEXT = {
    rb"%PDF-": "a PDF. Extract its text",
    rb"PK\x03\x04": "a zip archive or an Office document. Unpack it, or save it as text or .xlsx",
    rb"(?s).{257}ustar": "a tar archive. Unpack it",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office document. Save it as text or .xlsx",
}


class TextFile:
    def __init__(self, path: str, encoding: str | None = None, sample: int | None = None) -> None:
        """The encoding is judged on about `sample` bytes, or on all. A byte order mark overrides `encoding`."""
        self.path = path
        self.compressed = bool(archives.compression(path))
        with archives.opened(path) as file:
            head = file.read(2 * _CHUNK)
        for mark, what in _NOT_TEXT.items():
            if re.match(mark, head):
                raise UserError(f"{path} is not plain text but {what}.")
        given = encodings.marked(head) or encoding
        wide = given or encodings.unmarked_utf16(head)
        # About a tenth of compressed data is control bytes. Text may hold a stray one.
        if len(_CONTROL.findall(text := head.decode(wide or "latin-1", "ignore"))) > max(0.03 * len(text), 1):
            raise UserError(f"{path} is not plain text but binary. Convert it to text, or leave it out.")
        self.encoding = codecs.lookup(wide or encodings.detect(self._chunks(sample))).name.removesuffix("-sig")
        self.head = head.decode(self.encoding, "ignore").removeprefix("\ufeff")
        self.note = None
        if not given and self.encoding != "utf-8":
            self.note = f"{path} is not UTF-8, and is read as {self.encoding}. If that is wrong, give --encoding."
        self.undecoded = f"this is not {self.encoding.upper()}. Mend it, or give the file's --encoding"

    def lines(self, longest: int) -> Iterator[str]:
        """With their ends, as the csv module needs. A longer one comes in parts. Bad bytes become `UNDECODED`."""
        # Windows reads the five bytes that cp1252 leaves open as invisible characters.
        errors = "ignore" if self.encoding == "cp1252" else "maskwright"
        with archives.opened(self.path) as file:
            text = io.TextIOWrapper(file, self.encoding, errors, newline="")
            try:
                while line := text.readline(longest):
                    yield line.removeprefix("\ufeff")  # files joined with `cat` have one at the start of each part
            except UnicodeError as error:
                raise UserError(f"{self.path}: {error}. Give the file's --encoding, such as utf-16-le.") from None

    def records(self) -> Iterator[str]:
        """Whole lines."""
        for number, line in enumerate(self.lines(LONGEST_RECORD + 1), 1):
            if len(line) > LONGEST_RECORD:
                raise UserError(f"{self.path}, line {number}: this is over {LONGEST_RECORD:,} characters. Split it.")
            yield line

    def _chunks(self, sample: int | None) -> Iterator[bytes]:
        size = storage.size(self.path)
        if sample and size > sample and not self.compressed:
            count = max(2, sample // _CHUNK)
            for start in (index * (size - _CHUNK) // (count - 1) for index in range(count)):
                yield _whole_lines(storage.read(self.path, max(0, start), _CHUNK), start <= 0)
            return
        was_cut = False
        with archives.opened(self.path) as file:
            for _ in range(-(-(sample or 1 << 62) // _CHUNK)):
                if not (chunk := file.read(_CHUNK)):
                    return
                rest = file.readline(_CHUNK)
                chunk, cut = chunk + rest, len(rest) == _CHUNK
                yield _whole_lines(chunk, not was_cut) if cut or was_cut else chunk
                was_cut = cut


def _whole_lines(chunk: bytes, at_start: bool) -> bytes:
    """Or, within a very long line, whole characters of UTF-8."""
    first, last = 0 if at_start else chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
    return chunk[first:last] if first < last else re.sub(rb"\A[\x80-\xbf]+|[\xc0-\xff][\x80-\xbf]*\Z", b"", chunk)

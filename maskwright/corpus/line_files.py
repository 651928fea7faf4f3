"""A UTF-8 file with a document on each line, read in place and in blocks."""

import codecs
import dataclasses
import re
from collections.abc import Iterable

from maskwright import storage
from maskwright.corpus import markup
from maskwright.corpus.settings import CorpusSettings
from maskwright.documents.kinds import is_page
from maskwright.errors import UserError
from maskwright.storage.text_file import LONGEST_RECORD
from maskwright.tables.columns import value_of
from maskwright.tables.formats import json_lines
from maskwright.tables.formats.format import Nested
from maskwright.tables.text_column import words_in

LONGEST_LINE = 1 << 16  # A line of more bytes is read as several documents, so memory stays bounded.
_REACH = 2048  # Most lines end within this many bytes past a block's end.
_COUNTED_UP_TO, _COUNTED_IN_A_BUCKET = 1 << 28, 1 << 21  # Past this many bytes, a line's number takes long to find.
_LINE_END = re.compile(rb"[\r\n]")
_PART = re.compile(rf".{{1,{LONGEST_LINE}}}\S{{0,1000}}")
_CHARACTER_START = re.compile(rb"[^\x80-\xbf]|\Z")


@dataclasses.dataclass
class Block:
    """The documents in a block, and the lines in it that could not be read."""

    documents: list[str] = dataclasses.field(default_factory=list)  # stripped, and never blank
    damaged: list[tuple[int, str]] = dataclasses.field(default_factory=list)  # each line's offset and problem


class _Window:
    """A file's bytes from `start` on. One read serves a block and its two ends, and only a long line needs more."""

    def __init__(self, path: str, size: int, start: int, length: int) -> None:
        self.path, self.size, self.start = path, size, start
        self.data = storage.read(path, start, length)

    def read(self, start: int, length: int) -> bytes:
        if (lacking := min(start + length, self.size) - (end := self.start + len(self.data))) > 0:
            self.data += storage.read(self.path, end, lacking)
        return self.data[start - self.start : start - self.start + length]


class LineFile:
    """Plain text. Block `i` holds the lines that start in its `i`th run of `block_size` bytes."""

    def __init__(self, path: str, block_size: int) -> None:
        self.path = storage.listed(path)
        self.size = storage.size(self.path)
        self.block_size = block_size
        self.blocks = -(-self.size // block_size)
        self._ending = self._read_ending()

    def fetch(self, block: int, page: int) -> tuple[int, bytes]:
        """Return where a block really starts, and its bytes. `page` is as for `storage.listed`."""
        start = max(block * self.block_size - 1, 0)
        window = _Window(storage.listed(self.path, page), self.size, start, self.block_size + 1 + _REACH)
        if self._read_ending() != self._ending or len(window.data) < min(self.block_size, self.size - start):
            raise UserError(
                f"{self.path} has been cut short or changed while in use. Restore it, and run the command again."
            )
        return self._bytes(block, window)

    def _read_ending(self) -> bytes:
        """Return what were a local file's last bytes. They change if it is cut or rewritten, but not if it grows."""
        length = 0 if storage.is_remote(self.path) else min(self.size, 256)
        return storage.read(self.path, self.size - length, length)

    def parse(self, offset: int, data: bytes) -> Block:
        found = Block()
        for line in data.splitlines(keepends=True):
            try:
                # Files joined with `cat` carry a byte order mark at the start of each part.
                if text := line.removeprefix(codecs.BOM_UTF8).decode().strip():
                    found.documents += self._documents(text)
            except UnicodeDecodeError:
                found.damaged.append((offset, "this is not UTF-8. Fix it, or give the file's --encoding"))
            except ValueError as problem:
                found.damaged.append((offset, str(problem)))
            offset += len(line)
        return found

    def where(self, offset: int) -> str:
        """Return the file and the line at this byte, for a message."""
        if offset > (_COUNTED_IN_A_BUCKET if storage.is_remote(self.path) else _COUNTED_UP_TO):
            return f"{self.path}, the line at byte {offset:,}"
        ends = {b"\n": 0, b"\r": 0}
        for at in range(0, offset, 1 << 20):
            chunk = storage.read(self.path, at, min(1 << 20, offset - at))
            ends = {end: count + chunk.count(end) for end, count in ends.items()}
        return f"{self.path}, line {1 + max(ends.values())}"

    def _documents(self, line: str) -> list[str]:
        return [line]

    def _bytes(self, block: int, window: _Window) -> tuple[int, bytes]:
        start, end = (self._cut(at * self.block_size, window) for at in (block, block + 1))
        return start, window.read(start, end - start)

    def _cut(self, offset: int, window: _Window) -> int:
        """Return the next place where a block can start: a line's end, or else a space, or else a character."""
        if offset <= 0 or offset >= self.size:
            return min(offset, self.size)
        for reach in (_REACH, 4 * _REACH, 12 * _REACH, LONGEST_LINE):
            ahead = window.read(offset, reach)
            if ends := [at for end in (b"\n", b"\r") if (at := ahead.find(end)) >= 0]:
                return offset + min(ends)
            if len(ahead) < reach:
                return offset + len(ahead)
        found = re.search(rb"[ \t]", ahead) or _CHARACTER_START.search(ahead)
        return offset + (found.start() if found else 0)


class JsonFile(LineFile):
    """JSON Lines. A line cannot be cut, so a block that lies within a long one is empty."""

    def __init__(self, path: str, block_size: int, keys: list[str], settings: CorpusSettings) -> None:
        super().__init__(path, block_size)
        self.keys, self.settings = keys, settings

    def _documents(self, line: str) -> list[str]:
        if len(line) > LONGEST_RECORD // 2 and not line.endswith("}"):
            raise ValueError(f"this is over {LONGEST_RECORD:,} bytes. Split it")
        record = json_lines.parse(line)
        values = [value_of(record, key) for key in self.keys]
        text = document_of(filter(None, values), self.settings)
        if not text and (all(value is None for value in values) or any(isinstance(one, Nested) for one in values)):
            raise ValueError(f"there is no text under {self.keys[0]!r}. Fix it, or give another --text_column")
        return [part for found in _PART.finditer(text) if (part := found[0].strip())]

    def _bytes(self, block: int, window: _Window) -> tuple[int, bytes]:
        start = block * self.block_size
        if start:
            if not (found := _LINE_END.search(window.read(start - 1, self.block_size))):
                return start, b""
            start += found.start()
        # The last line that starts in the block runs on to its end.
        own = min((block + 1) * self.block_size, self.size) - start
        reach = _REACH
        while True:
            data = window.read(start, own + reach)
            if (found := _LINE_END.search(data, max(own - 1, 0))) or len(data) < own + reach or reach >= LONGEST_RECORD:
                return start, data[: found.start() if found else None]
            reach *= 8


def document_of(cells: Iterable[str], settings: CorpusSettings) -> str:
    """Return a row's text cells as one line. A page loses its scripts here, before it may be cut within one."""
    as_it_is = settings.strip_markup is False
    texts = (cell if as_it_is and not isinstance(cell, Nested) else words_in(cell) for cell in cells)
    texts = (text if as_it_is or not is_page(text) else markup.words_of_page(text) for text in texts)
    return re.sub(r"[\r\n]+", " ", " ".join(filter(None, map(str.strip, texts))))

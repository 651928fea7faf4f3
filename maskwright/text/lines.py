"""Plain text, one document a line, read in blocks that need nothing before them."""

import codecs
import re

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text.encodings import is_binary

LONGEST_LINE = 1 << 16  # bytes; a longer line is read as several documents, so memory stays bounded
_LINE_END = re.compile(rb"[\r\n]")
_CHARACTER_START = re.compile(rb"[^\x80-\xbf]|\Z")


class LineFile:
    """A UTF-8 file. Block `i` holds the lines that start in its `i`th run of `block_size` bytes."""

    def __init__(self, path: str, size: int, block_size: int) -> None:
        self.path = path
        self.size = size
        self.block_size = block_size
        self.blocks = -(-size // block_size)

    def check(self) -> None:
        """Refuse a file whose first bytes show that it is not UTF-8 text."""
        head = storage.read(self.path, 0, 4096)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UserError(f"{self.path} is UTF-16. Convert it with `iconv -f UTF-16 -t UTF-8`.")
        if is_binary(head):
            raise UserError(f"{self.path} is not plain text. Unpack or convert it, or leave it out of the corpus.")

    def read(self, block: int) -> list[str]:
        start, end = self._cut(block * self.block_size), self._cut((block + 1) * self.block_size)
        data = storage.read(self.path, start, end - start)
        try:
            text = data.decode()
        except UnicodeDecodeError as error:
            raise UserError(
                f"{self.path}, line {self._line_at(start + error.start)}: this is not UTF-8. "
                "Convert the file, for example with `iconv -f WINDOWS-1252 -t UTF-8`."
            ) from None
        # Files joined with `cat` carry a byte order mark at the start of each part.
        lines = (line.removeprefix("\ufeff").strip() for line in text.replace("\r", "\n").split("\n"))
        return [line for line in lines if line]

    def _cut(self, offset: int) -> int:
        """Where the block that nominally starts at `offset` really does: at a line end, a space or a character."""
        if offset <= 0 or offset >= self.size:
            return min(offset, self.size)
        for reach in (2048, LONGEST_LINE):
            ahead = storage.read(self.path, offset, reach)
            if found := _LINE_END.search(ahead):
                return offset + found.start()
            if len(ahead) < reach:
                return offset + len(ahead)
        found = re.search(rb"[ \t]", ahead) or _CHARACTER_START.search(ahead)
        return offset + (found.start() if found else 0)

    def _line_at(self, offset: int) -> int:
        chunk = 1 << 20
        starts = range(0, offset, chunk)
        return 1 + sum(storage.read(self.path, at, min(chunk, offset - at)).count(b"\n") for at in starts)

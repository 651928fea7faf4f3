"""UTF-8 files with a document on each line, read in blocks that need nothing before them."""

import codecs
import dataclasses
import re

from maskwright import storage
from maskwright.text import json_records
from maskwright.text.columns import value_of
from maskwright.text.text_file import LONGEST_RECORD

LONGEST_LINE = 1 << 16  # bytes; a longer line is read as several documents, so memory stays bounded
_COUNTED_UP_TO = 1 << 28  # bytes; further in, finding a line's number would take long
_LINE_END = re.compile(rb"[\r\n]")
_PART = re.compile(rf".{{1,{LONGEST_LINE}}}\S{{0,1000}}")
_CHARACTER_START = re.compile(rb"[^\x80-\xbf]|\Z")


@dataclasses.dataclass
class Block:
    documents: list[str] = dataclasses.field(default_factory=list)  # stripped, and never blank
    damaged: list[tuple[int, str]] = dataclasses.field(default_factory=list)  # each line's offset and problem


class LineFile:
    """Plain text. Block `i` holds the lines that start in its `i`th run of `block_size` bytes."""

    def __init__(self, path: str, block_size: int) -> None:
        self.path = path
        self.size = storage.size(path)
        self.block_size = block_size
        self.blocks = -(-self.size // block_size)

    def read(self, block: int) -> Block:
        offset, data = self._bytes(block)
        found = Block()
        for line in data.splitlines(keepends=True):
            try:
                # Files joined with `cat` carry a byte order mark at the start of each part.
                if text := line.removeprefix(codecs.BOM_UTF8).decode().strip():
                    found.documents += self._documents(text)
            except UnicodeDecodeError:
                found.damaged.append((offset, "this is not UTF-8. Mend it, or give the file's --encoding"))
            except ValueError as problem:
                found.damaged.append((offset, str(problem)))
            offset += len(line)
        return found

    def where(self, offset: int) -> str:
        if offset > _COUNTED_UP_TO:
            return f"{self.path}, the line at byte {offset:,}"
        ends = {b"\n": 0, b"\r": 0}
        for at in range(0, offset, 1 << 20):
            chunk = storage.read(self.path, at, min(1 << 20, offset - at))
            ends = {end: count + chunk.count(end) for end, count in ends.items()}
        return f"{self.path}, line {1 + max(ends.values())}"

    def _documents(self, line: str) -> list[str]:
        return [line]

    def _bytes(self, block: int) -> tuple[int, bytes]:
        start, end = self._cut(block * self.block_size), self._cut((block + 1) * self.block_size)
        return start, storage.read(self.path, start, end - start)

    def _cut(self, offset: int) -> int:
        """Where the block that nominally starts at `offset` really does: at a line end, a space or a character."""
        if offset <= 0 or offset >= self.size:
            return min(offset, self.size)
        for reach in (2048, LONGEST_LINE):
            ahead = storage.read(self.path, offset, reach)
            if ends := [at for end in (b"\n", b"\r") if (at := ahead.find(end)) >= 0]:
                return offset + min(ends)
            if len(ahead) < reach:
                return offset + len(ahead)
        found = re.search(rb"[ \t]", ahead) or _CHARACTER_START.search(ahead)
        return offset + (found.start() if found else 0)


class JsonFile(LineFile):
    """JSON Lines. A line cannot be cut, so a block that lies within a long one is empty."""

    def __init__(self, path: str, block_size: int, keys: list[str]) -> None:
        super().__init__(path, block_size)
        self.keys = keys

    def _documents(self, line: str) -> list[str]:
        if len(line) > LONGEST_RECORD // 2 and not line.endswith("}"):
            raise ValueError(f"this is over {LONGEST_RECORD:,} bytes. Split it")
        record = json_records.parse(line)
        values = [value_of(record, key) for key in self.keys]
        if all(value is None for value in values) or any(isinstance(value, json_records.Nested) for value in values):
            raise ValueError(f"there is no text under {self.keys[0]!r}. Mend it, or give another --text_column")
        text = on_one_line(" ".join(filter(None, (value and value.strip() for value in values))))
        return [part for found in _PART.finditer(text) if (part := found[0].strip())]

    def _bytes(self, block: int) -> tuple[int, bytes]:
        start = block * self.block_size
        if start:
            if not (found := _LINE_END.search(storage.read(self.path, start - 1, self.block_size))):
                return start, b""
            start += found.start()
        # The last line that starts in the block runs on to its end.
        own = min((block + 1) * self.block_size, self.size) - start
        reach = 2048
        while True:
            data = storage.read(self.path, start, own + reach)
            if (found := _LINE_END.search(data, max(own - 1, 0))) or len(data) < own + reach or reach >= LONGEST_RECORD:
                return start, data[: found.start() if found else None]
            reach *= 8


def on_one_line(text: str) -> str:
    return re.sub(r"[\r\n]+", " ", text)

"""A file's documents, in blocks. UTF-8 with a document a line is read in place, and the rest is converted to that."""

import codecs
import dataclasses
import functools
import hashlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from maskwright import storage
from maskwright.console import progress_bar, say
from maskwright.corpus import markup
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.locks import file_lock
from maskwright.storage.overlap import overlapped
from maskwright.tables.columns import value_of
from maskwright.tables.damage import SkippedErrors, Tally
from maskwright.tables.files import ArchiveFiles
from maskwright.tables.formats import json_lines
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.formats.format import Nested
from maskwright.tables.headers import starts_with_names
from maskwright.tables.table import Table
from maskwright.tables.text_column import has_more_than_prose, select_text, words_in
from maskwright.tables.text_file import HEAD, LONGEST_RECORD, TextFile, compression, suffix

LONGEST_LINE = 1 << 16  # A line of more bytes is read as several documents, so memory stays bounded.
_REACH = 2048  # Most lines end within this many bytes past a block's end.
_COUNTED_UP_TO, _COUNTED_IN_A_BUCKET = 1 << 28, 1 << 21  # Past this many bytes, a line's number takes long to find.
_LINE_END = re.compile(rb"[\r\n]")
_PART = re.compile(rf".{{1,{LONGEST_LINE}}}\S{{0,1000}}")
_CHARACTER_START = re.compile(rb"[^\x80-\xbf]|\Z")
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
_VERSION = 3  # Raise this to have every cached conversion made again.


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
        """Returns where a block really starts, and its bytes. `page` is as for `storage.listed`."""
        start = max(block * self.block_size - 1, 0)
        window = _Window(storage.listed(self.path, page), self.size, start, self.block_size + 1 + _REACH)
        if self._read_ending() != self._ending or len(window.data) < min(self.block_size, self.size - start):
            raise UserError(
                f"{self.path} has been cut short or changed while in use. Restore it, and run the command again."
            )
        return self._bytes(block, window)

    def _read_ending(self) -> bytes:
        """Returns what were a local file's last bytes. They change if it is cut or rewritten, but not if it grows."""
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
        """Returns the file and the line at this byte, for a message."""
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
        """Returns the next place where a block can start: a line's end, or else a space, or else a character."""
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
        text = _document(filter(None, values), self.settings)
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


def _document(cells: Iterable[str], settings: CorpusSettings) -> str:
    """Returns a row's text cells as one line. A page loses its scripts here, before it may be cut within one."""
    as_it_is = settings.strip_markup is False
    texts = (cell if as_it_is and not isinstance(cell, Nested) else words_in(cell) for cell in cells)
    texts = (text if as_it_is or not markup.is_page(text) else next(markup.visible([text])) for text in texts)
    return re.sub(r"[\r\n]+", " ", " ".join(filter(None, map(str.strip, texts))))


def in_place(path: str, settings: CorpusSettings, errors: SkippedErrors) -> Callable[[int], LineFile] | None:
    """Returns a function that opens the file with a block size, or None if the file has to be converted."""
    if storage.is_on_hub(path):  # The Hub allows too few requests.
        return None
    table, is_plain = _opened(path, settings, errors)
    if not table.format.file or table.file.encoding != "utf-8" or compression(table.path) or table.file.fences:
        return None
    if is_plain:
        return (
            functools.partial(LineFile, path)
            if settings.documents == "line" and not _is_page(table, settings)
            else None
        )
    is_json_lines = isinstance(table.format, json_lines.JsonLines) and not json_lines.is_array(table.file)
    if not (is_json_lines and (selection := select_text(table, settings.text_column))):
        return None
    keys = [selection.names[index] for index in selection.at["text_column"]]
    return functools.partial(JsonFile, path, keys=keys, settings=settings)


def as_plain_text(path: str, settings: CorpusSettings, errors: SkippedErrors) -> Iterator[tuple[str, int]]:
    """Yields the file as text with a document a line, in parts, each with how many lines or rows it came from."""
    table, is_plain = _opened(path, settings, errors)
    if is_plain and _is_page(table, settings):
        errors.note(f"{path} is a web page, and only its words are read. --strip_markup=false reads all of it.")
        yield from _joined(table.file, markup.visible(table.file.records()), settings.documents, errors)
    elif is_plain:
        yield from _joined(table.file, table.file.lines(LONGEST_LINE), settings.documents, errors)
    elif selection := select_text(table, settings.text_column):
        empty = Tally()
        for line, fields in selection.records:
            if not (text := _document((fields[index] for index in selection.at["text_column"]), settings)):
                empty.add(line)
            yield text + "\n", 1
        if empty:
            errors.note(f"{path}, {empty}: {empty.count:,} row(s) without text are skipped.")
    elif isinstance(table.format, json_lines.JsonLines):
        list(json_lines.objects(table.file, errors))  # Any lines that it has are damaged, and this reports them.


def _opened(path: str, settings: CorpusSettings, errors: SkippedErrors) -> tuple[Table, bool]:
    """Returns the file as a table, and whether it is just plain text. Flags that it has no use for get a warning."""
    table = Table(path, "corpus", settings, errors, sample=HEAD, columns=[settings.text_column or "text"])
    is_plain = isinstance(table.format, Delimited) and _is_plain(table, settings)
    kind, unused = ("plain text", ["text_column", "delimiter", "quote"]) if is_plain else ("a table", ["documents"])
    for name in filter(settings.is_changed, unused):
        errors.note(f"warning: --{name} has no effect on {path}, which is {kind}.")
    return table, is_plain


def _is_page(table: Table, settings: CorpusSettings) -> bool:
    is_html = suffix(table.path) in markup.PAGE_SUFFIXES or markup.is_page(table.file.head)
    return is_html and settings.strip_markup is not False


def _is_plain(table: Table, settings: CorpusSettings) -> bool:
    """Returns whether a file is just lines, whatever its name: it has one column, no header and no quoting."""
    lines = [line for line in re.split("[\r\n]+", table.file.head) if line.strip()][:200]
    if not lines:
        return True
    if settings.separator and settings.separator in lines[0]:
        return False
    tabbed = sum("\t" in line.strip() for line in lines) > len(lines) / 2
    is_delimited = suffix(table.path) in _DELIMITED_SUFFIXES
    if not (is_delimited or settings.text_column):
        is_asked = settings.strip_markup is not None or settings.documents != "line"
        may_be_table = (tabbed or markup.start_with_ids(lines)) and not (is_asked or _is_page(table, settings))
        return not (may_be_table and has_more_than_prose(table.format.top(200, SkippedErrors())))
    if tabbed or settings.header or starts_with_names(lines[0], settings.text_column, or_usual=is_delimited):
        return False
    if not is_delimited or (suffix(table.path) != ".csv" and not any("\t" in line.strip() for line in lines[:10])):
        return True
    # Commas in prose give rows of every width.
    widths = Counter(map(len, table.format.top(200, faults := SkippedErrors())))
    width, rows = widths.most_common(1)[0] if widths else (1, 0)
    return rows < 0.6 * widths.total() or (
        width == 1 and (len(widths) > 1 or faults.count > 0 or suffix(table.path) != ".csv")
    )


def _joined(file: TextFile, parts: Iterable[str], documents: str, errors: SkippedErrors) -> Iterator[tuple[str, int]]:
    """Works as `as_plain_text` does, for plain text whose `documents` are lines, paragraphs or the whole file."""
    number, at_start = 1, True
    for part in parts:
        ends = part.endswith(("\n", "\r"))
        if not file.is_decoded(part, number, errors):
            yield "\n" * (documents == "line"), 0
        elif at_start and ends and not part.strip():
            yield "\n" * (documents == "paragraph"), 0
        elif ends:
            yield (part.strip() if at_start else part.rstrip()) + ("\n" if documents == "line" else " "), 1
        else:
            yield part, at_start
        number, at_start = number + ends, ends
    yield "\n", 0


def converted(paths: Sequence[str | ArchiveFiles], settings: CorpusSettings, errors: SkippedErrors) -> tuple[str, int]:
    """Returns the cached UTF-8 file with a line for each document, and how many lines or rows it came from."""
    folder = settings.cache_dir or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "maskwright"
    )
    if not storage.is_remote(folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)  # It holds the user's text.
    stem = storage.join(folder, _cache_name(paths, settings))
    text, record = f"{stem}.txt", f"{stem}.json"
    # Workers on one host, or with one home folder, all come here at once.
    with file_lock(folder, wait=True):
        made = storage.read_json(record) if storage.exists(record) and storage.exists(text) else None
        if made is None or made["size"] != storage.size(text):
            say(f"Converting {len(paths):,} file(s) to plain text, once, in {text}")
            made = _convert(paths, settings, text)
            storage.write(record, storage.json_bytes(made))
    # What was said while converting holds for every run.
    for note in made["notes"]:
        errors.note(note)
    errors.places += made["places"]
    errors.count += made["damaged"]
    return text, made["lines"]


def _convert(paths: Sequence[str | ArchiveFiles], settings: CorpusSettings, target: str) -> dict:
    """Writes the documents to `target`, and returns the counts and notices that are kept beside it."""
    errors, lines = SkippedErrors(), 0
    with storage.creating(target) as file, progress_bar(desc="Converting", unit="B", unit_scale=True) as bar:
        for path in itertools.chain.from_iterable([one] if isinstance(one, str) else one.files() for one in paths):
            for part, count in as_plain_text(path, settings, errors) if storage.size(path) else ():
                file.write(data := part.encode())
                bar.update(len(data))
                lines += count
    found = {"notes": errors.notes, "places": errors.places, "damaged": errors.count}
    return found | {"lines": lines, "size": storage.size(target)}


def _cache_name(found: Sequence[str | ArchiveFiles], settings: CorpusSettings) -> str:
    """Returns a name that changes when the files do, or the flags for reading them."""
    options = (settings.text_column, settings.documents, settings.encoding, settings.header, settings.sheet)
    dialect = (settings.delimiter, settings.quote, settings.strip_markup)
    paths = [one if isinstance(one, str) else one.path for one in found]
    members = [one for one in found if isinstance(one, ArchiveFiles)]
    digest = hashlib.sha256(repr((_VERSION, options, dialect, *members)).encode())

    def marks(path: str) -> bytes:
        size = storage.size(path)
        # Some file systems have no dates. An archive's last bytes hold a checksum.
        return repr((path, size, storage.modified(path), storage.read(path, max(0, size - 256), 256))).encode()

    digest.update(b"".join(overlapped(marks, paths, any(map(storage.is_remote, paths)))))
    return digest.hexdigest()[:24]

"""A text file, in whatever encoding and compression it was saved."""

import codecs
import contextlib
import io
import posixpath
import re
from collections.abc import Iterator
from typing import IO

import fsspec.compression

from maskwright import storage
from maskwright.errors import UserError
from maskwright.storage.damage import StrictErrors

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".feather", ".xlsx")
LONGEST_RECORD = 1 << 26  # characters in a line or a cell of a table
HEAD = 1 << 16  # A file's format, and a corpus's encoding, are judged by this many bytes at its start.
LARGE_SAMPLE = 1 << 24  # A labelled table's encoding is judged by this many.
_LEAST_CONFIDENCE = 0.1  # One sentence of Czech or Turkish reaches this, and English with a stray £ does not.
UNDECODED = re.compile("[\udc80-\udcff]")  # `TextFile.lines` puts these in place of bytes that it cannot decode.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "mac_roman", "iso8859_2", "koi8_r"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_BYTE_ORDER_MARKS = {
    "utf-8": rb"\xef\xbb\xbf",
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
}
_COMPRESSIONS = {  # They are told by their first bytes, since downloads often have the wrong name.
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY|\x17rE)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a]")
_NOT_TEXT = {
    "a PDF. Extract its text": rb"%PDF-",
    "an Office document or an archive. Save it as text or .xlsx": rb"PK\x03\x04",
    "a tar archive. Unpack it": rb"(?s).{257}ustar",
    "an old or encrypted Office document. Save it as text or .xlsx": rb"\xd0\xcf\x11\xe0",
}
codecs.register_error("maskwright", lambda error: ("\udcff", error.end))


class Truncated(UserError):
    """A compressed file is cut short or damaged."""


def suffix(path: str) -> str:
    """Return the suffix that tells a file's format: `.csv` for `notes.CSV.gz`."""
    return posixpath.splitext(re.sub(r"\.(gz|gzip|bz2|xz|zstd?)$", "", path.lower()))[1]


def compression(path: str) -> str | None:
    return _first_match(_COMPRESSIONS, storage.read(path, 0, 8))


def _first_match(patterns: dict[str, bytes], start: bytes) -> str | None:
    return next((name for name, pattern in patterns.items() if re.match(pattern, start)), None)


@contextlib.contextmanager
def decompressed(path: str) -> Iterator[IO[bytes]]:
    kind = compression(path)
    with storage.open_bytes(path) as file:
        try:
            yield fsspec.compression.compr[kind](file, mode="rb")
        except Exception as error:  # Each decompressor has errors of its own.
            if not kind or isinstance(error, UserError):
                raise
            raise Truncated(f"{path} is a truncated or damaged {kind} archive ({error}). Copy it again.") from None


def _detected(data: bytes) -> str:
    """Return chardet's choice. It allows UTF-8 no damaged line, and without evidence it would read £5 as Ł5."""
    import chardet

    found = chardet.detect(data, max_bytes=LARGE_SAMPLE, include_encodings=_ENCODINGS, compat_names=False)
    name, text = found["encoding"] or "", data.decode(errors="replace")
    if not name.startswith("utf") and 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    return name if name and found["confidence"] >= _LEAST_CONFIDENCE else "cp1252"


def decoded(data: bytes, encoding: str | None) -> tuple[str, str | None]:
    """Return a whole file's text as `TextFile` reads it, and its encoding if that is a guess."""
    name, is_guessed = _encoding_of(data[:LARGE_SAMPLE], encoding)
    if _is_binary((text := data.decode(name, "replace").removeprefix("\ufeff"))[:HEAD]):
        raise ValueError("this is not text")
    return text, name if is_guessed else None


def _encoding_of(start: bytes, given: str | None) -> tuple[str, bool]:
    declared = _first_match(_BYTE_ORDER_MARKS, start) or given
    name = codecs.lookup(declared or _detected(start)).name.removesuffix("-sig")
    return name, not declared and name != "utf-8"


def _is_binary(head: str) -> bool:
    """About a tenth of compressed data is control bytes. Text may hold a stray one."""
    return len(_CONTROL.findall(head)) > max(0.03 * len(head), 1)


def guess_warning(files: str, encoding: str) -> str:
    return f"warning: {files}: this is not UTF-8, and is read as {encoding}. If that is wrong, give --encoding."


class TextFile:
    """A file's text. `head` is its start, and `is_guessed` says that it is neither UTF-8 nor of a declared encoding.

    Without an `encoding`, the first `sample` bytes decide. A byte order mark overrides `encoding`.
    """

    def __init__(self, path: str, encoding: str | None = None, sample: int = LARGE_SAMPLE) -> None:
        with decompressed(path) as file:
            start = file.read(sample)
        if what := _first_match(_NOT_TEXT, start):
            raise UserError(f"{path} is not plain text but {what}.")
        self.path, (self.encoding, self.is_guessed) = path, _encoding_of(start, encoding)
        self.undecoded = f"this is not {self.encoding.upper()}. Fix it, or give the file's --encoding"
        self.head = start[:HEAD].decode(self.encoding, "ignore").removeprefix("\ufeff")
        # A table that was copied from a chat or a README stands between two lines of Markdown, which read as blank.
        fence = re.match(r"\s*(```+)\w*(?=[\r\n])", self.head) if suffix(path) in TABLE_SUFFIXES else None
        self.fences = {fence[0].strip(), fence[1]} if fence else set()
        self.head = self.head[fence.end() :] if fence else self.head
        if _is_binary(self.head):
            raise UserError(f"{path} is not plain text but binary. Convert it to text, or leave it out.")

    def lines(self, longest: int) -> Iterator[str]:
        """Yield the lines with their ends, cut into parts of at most `longest` characters."""
        # Windows reads the five bytes that cp1252 leaves open as invisible characters.
        errors = "ignore" if self.encoding == "cp1252" else "maskwright"
        with decompressed(self.path) as file:
            text = io.TextIOWrapper(file, self.encoding, errors, newline="")
            try:
                while line := text.readline(longest):
                    line = line.removeprefix("\ufeff")  # Files joined with `cat` have one at the start of each part.
                    yield "\n" if self.fences and line.strip() in self.fences else line
            except UnicodeError as error:
                raise UserError(f"{self.path}: {error}. Give the file's --encoding, such as utf-16-le.") from None

    def whole(self, longest: int = LONGEST_RECORD, remedy: str = "Split it") -> str:
        """Return all the text, and refuse a file of more than `longest` characters."""
        text = io.StringIO()
        for part in self.lines(1 << 20):
            text.write(part)
            if text.tell() > longest:
                raise UserError(f"{self.path} is over {longest:,} characters. {remedy}.")
        return text.getvalue()

    def records(self) -> Iterator[str]:
        """Yield whole lines with their ends, and refuse one that is too long for a table."""
        for number, line in enumerate(self.lines(LONGEST_RECORD + 1), 1):
            if len(line) > LONGEST_RECORD:
                raise UserError(f"{self.path}, line {number}: this is over {LONGEST_RECORD:,} characters. Split it.")
            yield line

    def is_decoded(self, text: str, line: int, errors: StrictErrors) -> bool:
        """Return whether this text of the file was decoded in full. If not, its line is reported as damaged."""
        if found := UNDECODED.search(text):
            errors.damaged(f"{self.path}, line {line}", self.undecoded)
        return not found

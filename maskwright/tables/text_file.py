"""A text file, in whatever encoding and compression it was saved."""

import codecs
import contextlib
import io
import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import IO

import fsspec.compression

from maskwright import storage
from maskwright.errors import UserError
from maskwright.storage.overlap import overlapped

LONGEST_RECORD = 1 << 26  # characters in a line of a table
UNDECODED = re.compile("[\udc80-\udcff]")  # what `lines` leaves of bytes that are not of the encoding
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac_roman", "iso8859_2", "koi8_r"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_CHUNK, _EVIDENCE = 1 << 15, 200_000  # bytes
_FEWEST_LETTERS, _FEWEST_KINDS = 20, 4  # beyond ASCII; fewer tell no language, and chardet would read £5 as Ł5
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_JUNK = re.compile(rb"[\x00-\x08\x81\x8d\x8f\x90\x9d\xff]|[\x80-\xff]{4}")  # unlike a stray accent
_COMPRESSIONS = {  # by content, since downloads often have the wrong name
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY|\x17rE)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a]")
_NOT_TEXT = {
    rb"%PDF-": "a PDF. Extract its text",
    rb"PK\x03\x04": "an Office document or an archive. Save it as text or .xlsx",
    rb"(?s).{257}ustar": "a tar archive. Unpack it",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office document. Save it as text or .xlsx",
}
codecs.register_error("maskwright", lambda error: ("\udcff", error.end))


def suffix(path: str) -> str:
    """`.csv` for `notes.CSV.gz`."""
    return posixpath.splitext(re.sub(r"\.(gz|gzip|bz2|xz|zstd?)$", "", path.lower()))[1]


def compression(path: str) -> str | None:
    mark = storage.read(path, 0, 8)
    return next((kind for kind, pattern in _COMPRESSIONS.items() if re.match(pattern, mark)), None)


@contextlib.contextmanager
def decompressed(path: str) -> Iterator[IO[bytes]]:
    kind = compression(path)
    with storage.open_bytes(path) as file:
        try:
            yield fsspec.compression.compr[kind](file, mode="rb")
        except UserError:
            raise
        except Exception as error:  # each decompressor has errors of its own
            if not kind:
                raise
            raise UserError(f"{path} is a truncated or damaged {kind} archive ({error}). Copy it again.") from None


class TextFile:
    def __init__(self, path: str, encoding: str | None = None, sample: int | None = None) -> None:
        """The encoding is judged on about `sample` bytes, or on all. A byte order mark overrides `encoding`."""
        self.path, self.note, self.compression = path, None, compression(path)
        with decompressed(self.path) as file:
            head = file.read(2 * _CHUNK)
        for pattern, what in _NOT_TEXT.items():
            if re.match(pattern, head):
                raise UserError(f"{path} is not plain text but {what}.")
        marked = head.startswith(_MARKS)
        if marked or not encoding:
            if marked or head.count(0) > max(1, len(head) / 200):  # UTF-16 has a zero byte beside each space
                encoding = _guess(head)
            else:
                encoding = self._code_page(sample) or "utf-8"
            if encoding != "utf-8" and not marked:
                self.note = f"{path} is not UTF-8, and is read as {encoding}. If that is wrong, give --encoding."
        self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        self.head = head.decode(self.encoding, "ignore").removeprefix("\ufeff")
        # About a tenth of compressed data is control bytes. Text may hold a stray one.
        if len(_CONTROL.findall(self.head)) > max(0.03 * len(self.head), 1):
            raise UserError(f"{path} is not plain text but binary. Convert it to text, or leave it out.")
        self.undecoded = f"this is not {self.encoding.upper()}. Fix it, or give the file's --encoding"

    def lines(self, longest: int) -> Iterator[str]:
        """With their ends, as the csv module needs. A longer one comes in parts. Bad bytes become `UNDECODED`."""
        # Windows reads the five bytes that cp1252 leaves open as invisible characters.
        errors = "ignore" if self.encoding == "cp1252" else "maskwright"
        with decompressed(self.path) as file:
            text = io.TextIOWrapper(file, self.encoding, errors, newline="")
            try:
                while line := text.readline(longest):
                    yield line.removeprefix("\ufeff")  # files joined with `cat` have one at the start of each part
            except UnicodeError as error:
                raise UserError(f"{self.path}: {error}. Give the file's --encoding, such as utf-16-le.") from None

    def whole(self, longest: int) -> str | None:
        """None if it has more characters than that."""
        parts, size = [], 0
        for part in self.lines(1 << 20):
            parts.append(part)
            if (size := size + len(part)) > longest:
                return None
        return "".join(parts)

    def records(self) -> Iterator[str]:
        """Whole lines."""
        for number, line in enumerate(self.lines(LONGEST_RECORD + 1), 1):
            if len(line) > LONGEST_RECORD:
                raise UserError(f"{self.path}, line {number}: this is over {LONGEST_RECORD:,} characters. Split it.")
            yield line

    def _code_page(self, sample: int | None) -> str | None:
        """None for UTF-8, also with a few damaged lines, which chardet would take for a code page."""
        count = valid = size = 0
        invalid = []
        for chunk in self._chunks(sample):
            count += len(lines := chunk.splitlines())
            for line in itertools.filterfalse(bytes.isascii, lines):
                if UNDECODED.search(line.decode(errors="surrogateescape")):
                    invalid.append(line)
                    size += len(line)
                else:
                    valid += 1
            if size > _EVIDENCE:
                break
        evidence = b"\n".join(invalid)
        junk = _JUNK.search(evidence)
        if len(invalid) <= 4 * valid or (junk and len(invalid) <= count / 100):
            return None
        letters = evidence.translate(None, bytes(range(128)))
        if len(set(letters)) < _FEWEST_KINDS or (len(letters) < _FEWEST_LETTERS and not junk):
            return None if junk else "cp1252"
        return _guess(evidence)

    def _chunks(self, sample: int | None) -> Iterator[bytes]:
        size = storage.size(self.path)
        if sample and size > sample and not self.compression:
            count = max(2, sample // _CHUNK)
            yield from overlapped(
                lambda start: _whole_lines(storage.read(self.path, max(0, start), _CHUNK), start <= 0),
                (index * (size - _CHUNK) // (count - 1) for index in range(count)),
                storage.is_remote(self.path),
            )
            return
        was_cut, unbroken = False, 0
        with decompressed(self.path) as file:
            for _ in range(-(-(sample or 1 << 62) // _CHUNK)):
                if not (chunk := file.read(_CHUNK)):
                    return
                rest = file.readline(_CHUNK)
                chunk, cut = chunk + rest, len(rest) == _CHUNK
                yield _whole_lines(chunk, not was_cut) if cut or was_cut else chunk
                was_cut, unbroken = cut, 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
                if unbroken > LONGEST_RECORD:  # a table is about to be refused for it
                    return


def _guess(evidence: bytes) -> str:
    import chardet

    return chardet.detect(evidence, include_encodings=ENCODINGS, compat_names=False)["encoding"] or "utf-8"


def _whole_lines(chunk: bytes, at_start: bool) -> bytes:
    """Or, within a very long line, whole characters of UTF-8."""
    first, last = 0 if at_start else chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
    return chunk[first:last] if first < last else re.sub(rb"\A[\x80-\xbf]+|[\xc0-\xff][\x80-\xbf]*\Z", b"", chunk)

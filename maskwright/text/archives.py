"""Opening a file's bytes, compressed or not. Its content decides, and not its name."""

import bz2
import contextlib
import gzip
import io
import lzma
import posixpath
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from maskwright import storage
from maskwright.errors import UserError


def _open_zstd(file: IO[bytes]) -> IO[bytes]:
    import pyarrow  # its reader notices a cut-off stream, which the zstandard package's does not

    return io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))


_KINDS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d(1AY|\x17rE)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _open_zstd),
}


def compression(path: str) -> str | None:
    head = storage.read(path, 0, 8)
    return next((kind for kind, (mark, _) in _KINDS.items() if re.match(mark, head)), None)


def suffix(path: str) -> str:
    """`.csv` for `notes.CSV.gz`."""
    return posixpath.splitext(re.sub(r"\.(gz|gzip|bz2|xz|zstd?)$", "", path.lower()))[1]


@contextlib.contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    kind = compression(path)
    with storage.open_bytes(path) as file:
        if not kind:
            yield file
            return
        try:
            with _KINDS[kind][1](file) as unpacked:
                yield unpacked
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"{path} is a truncated or damaged {kind} archive ({error}). Copy it again.") from None

"""The files in tar and zip archives. Each is read from a temporary file that has nothing of the member's name."""

import contextlib
import functools
import os
import re
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterator
from typing import IO, Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.tables.text_file import compression, decompressed, suffix

ANY_SIZE, MOST_TIMES = 1 << 28, 100  # an archive may expand to this many bytes, or this many times its own size
DEEPEST = 3  # archives within one another
_PER_MEMBER = 4096  # bytes that each counts for at least, since an empty one takes time too
_LONGEST_HEADER = 1 << 20  # bytes
_OFFICE = {"[Content_Types].xml", "mimetype"}
Member = tuple[str, Callable[[], Any] | None]  # a name, and what opens it unless it is a link or a device


def is_archive(path: str) -> bool:
    if suffix(path) in (".xlsx", ".xlsm"):
        return False
    if _is_zip(path):
        with _opened(path), storage.open_bytes(path) as file:
            return not _OFFICE.intersection(zipfile.ZipFile(file).namelist())
    with decompressed(path) as file:
        return file.read(263)[257:] in (b"ustar\0", b"ustar ")


class Allowance:
    """What an archive, with all that is packed within it, may still expand to."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.limit = self.left = max(ANY_SIZE, MOST_TIMES * storage.size(path))

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise UserError(
                f"{self.path} expands to over {self.limit >> 20:,} MB, and an archive may grow only to "
                f"{ANY_SIZE >> 20} MB or {MOST_TIMES} times its size. If you trust it, unpack it and give the folder."
            )


def names(path: str, allowance: Allowance) -> list[str]:
    """The paths of its files, below its own. Nothing is unpacked, so one that is too large is refused at once."""
    found = dict(listed := list(_members(path, allowance)))
    if len(found) < len(listed):
        ((twice, _),) = Counter(name for name, _ in listed).most_common(1)
        raise UserError(f"{twice} is in its archive twice. Unpack the archive, and give the folder.")
    if links := [name for name, opener in listed if not opener]:
        raise UserError(f"{links[0]} is a link, which is never followed. Unpack the archive, and give the folder.")
    return list(found)


def unpacked(
    path: str, wanted: Container[str], allowance: Allowance, keep: contextlib.ExitStack | None = None, depth: int = 1
) -> Iterator[str]:
    """Each name can be read as a file until the next one is asked for, or else for as long as it is to `keep`."""
    if depth > DEEPEST:
        raise UserError(f"{path} is an archive within {DEEPEST} others. Unpack it, and give the folder.")
    for name, opener in _members(path, None):
        if name not in wanted or not opener:
            continue
        with contextlib.ExitStack() as own:
            with _opened(path), opener() as packed:
                _stand_in(name, packed, keep or own)
            if is_archive(name):
                yield from unpacked(name, set(names(name, allowance)), allowance, keep, depth + 1)
                continue
            if compression(name):
                with decompressed(name) as file:
                    for part in _parts(file):
                        allowance.spend(len(part))
            yield name


def _members(path: str, allowance: Allowance | None) -> Iterator[Member]:
    """Without folders and hidden files. With an `allowance`, it pays for what each member declares."""

    def member(name: str, size: int, is_folder: bool, opener: Callable[[], Any] | None) -> Iterator[Member]:
        if allowance:
            allowance.spend(max(size, _PER_MEMBER))
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
        if parts and not is_folder and not any(part.startswith(".") or part == "__MACOSX" for part in parts):
            shown = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in "/".join(parts))
            yield f"{path}/{shown}", opener

    if _is_zip(path):
        with _opened(path), storage.open_bytes(path) as file:
            for one in (archive := zipfile.ZipFile(file)).infolist():
                opener = None if stat.S_ISLNK(one.external_attr >> 16) else functools.partial(archive.open, one)
                yield from member(_zip_name(one), one.file_size, one.is_dir(), opener)
        return
    with decompressed(path) as file, _opened(path), tarfile.open(fileobj=file, mode="r:", tarinfo=_Header) as tar:
        while entry := tar.next():
            extract = functools.partial(tar.extractfile, entry) if entry.isfile() else None
            yield from member(entry.name, entry.size, entry.isdir(), extract)
            tar.members.clear()  # type: ignore[attr-defined]
        file.read(1 << 20)  # a compressed file's checksum comes after the last member


class _Header(tarfile.TarInfo):
    """The library would end in silence at a damaged header, and would read a name of any length into memory."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the block of zeros that closes a whole archive
                raise
            raise tarfile.TarError(error) from None

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        if not self.isfile() and self.size > _LONGEST_HEADER:
            raise tarfile.TarError("a header is too long")
        return super()._proc_member(tar)  # type: ignore[misc]


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without setting the bit that says so."""
    with contextlib.suppress(UnicodeError):
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    return member.filename


def _is_zip(path: str) -> bool:
    return storage.read(path, 0, 4) in (b"PK\x03\x04", b"PK\x05\x06")


def _stand_in(name: str, packed: IO[bytes], stack: contextlib.ExitStack) -> None:
    handle, local = tempfile.mkstemp(prefix="maskwright-")  # only its owner can read it
    stack.callback(os.remove, local)
    with open(handle, "wb") as file:
        file.writelines(_parts(packed))
    stack.enter_context(storage.standing_in(name, local))


def _parts(file: IO[bytes]) -> Iterator[bytes]:
    return iter(functools.partial(file.read, 1 << 20), b"")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise UserError(
            f"{path} is a truncated, damaged or encrypted archive ({error}). Copy it again, or unpack it yourself."
        ) from None

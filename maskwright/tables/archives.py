"""The files in tar and zip archives. Each is read from a temporary file that has nothing of the member's name.

fsspec's archive file systems are not used: they take a tar file that is cut short for whole, and limit no sizes.
"""

import contextlib
import functools
import os
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from maskwright import storage
from maskwright.documents.kinds import by_name
from maskwright.errors import UserError
from maskwright.storage.text_file import compression, decompressed, suffix

ANY_SIZE, MOST_TIMES = 1 << 28, 100  # An archive may expand to this many bytes, or this many times its own size.
_PER_MEMBER = 4096  # A member counts for at least this many bytes, since an empty one takes time too.
_LONGEST_HEADER = 1 << 20  # bytes
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_OFFICE = {"[Content_Types].xml", "mimetype"}  # A zip file with one of these is a document, and no archive.


def is_archive(path: str) -> bool:
    if suffix(path) in (".xlsx", ".xlsm") or by_name(path):
        return False
    if storage.read(path, 0, 4) in _ZIP_STARTS:
        with _explaining_damage(path), storage.open_bytes(path) as file:
            return not _OFFICE.intersection(zipfile.ZipFile(file).namelist())
    with decompressed(path) as file:
        return file.read(263)[257:] in (b"ustar\0", b"ustar ")


def unpacked(path: str, choose: Callable[[list[str]], list[str]], keep: contextlib.ExitStack | None) -> Iterator[str]:
    """Yield the files that `choose` picks from all, as paths below the archive's own, such as `a.zip/train.csv`.

    Each can be read until the next is asked for, or with `keep` until that closes. Sizes are checked beforehand.
    """
    limit, total = max(ANY_SIZE, MOST_TIMES * storage.size(path)), 0

    def count(size: int) -> None:
        nonlocal total
        if (total := total + size) > limit:
            raise UserError(
                f"{path} expands to over {limit >> 20:,} MB, and an archive may grow only to "
                f"{ANY_SIZE >> 20} MB or {MOST_TIMES} times its size. If you trust it, unpack it and give the folder."
            )

    names: dict[str, None] = {}
    for name, size, opener in _members(path):
        count(max(size, _PER_MEMBER))
        if name and (name in names or not opener):
            fault = "is in its archive twice" if opener else "is a link, which is never followed"
            raise UserError(f"{name} {fault}. Unpack the archive, and give the folder.")
        names[name] = None
    wanted = set(choose(list(filter(None, names))))
    for name, _, opener in (member for member in _members(path) if member[0] in wanted):
        with contextlib.ExitStack() as own:
            handle, local = tempfile.mkstemp(prefix="maskwright-")  # Only its owner can read it.
            (keep or own).callback(os.remove, local)
            with open(handle, "wb") as copy, _explaining_damage(path), opener() as packed:
                shutil.copyfileobj(packed, copy)
            (keep or own).enter_context(storage.standing_in(name, local))
            if is_archive(name):
                raise UserError(f"{name} is an archive within an archive. Unpack {path}, and give the folder.")
            if compression(name):
                with decompressed(name) as file:
                    while part := file.read(1 << 20):
                        count(len(part))
            yield name


def _members(path: str) -> Iterator[tuple[str, int, Any]]:
    """Yield each member's path, its declared size, and a function that opens it, which a link lacks."""
    if storage.read(path, 0, 4) in _ZIP_STARTS:
        with _explaining_damage(path), storage.open_bytes(path) as file:
            for one in (archive := zipfile.ZipFile(file)).infolist():
                opener = None if stat.S_ISLNK(one.external_attr >> 16) else functools.partial(archive.open, one)
                yield _shown(path, _zip_name(one), one.is_dir()), one.file_size, opener
        return
    with decompressed(path) as file, _explaining_damage(path), tarfile.TarFile(fileobj=file, tarinfo=_Header) as tar:
        while entry := tar.next():
            extract = functools.partial(tar.extractfile, entry) if entry.isfile() else None
            yield _shown(path, entry.name, entry.isdir()), entry.size, extract
            tar.members.clear()  # type: ignore[attr-defined]
        file.read(1 << 20)  # A compressed file's checksum comes after the last member.


def _shown(archive: str, name: str, is_folder: bool) -> str:
    """Return a member's printable path below the archive's, or an empty one for a folder or a hidden file."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
    if not parts or is_folder or any(part.startswith(".") or part == "__MACOSX" for part in parts):
        return ""
    return f"{archive}/" + "".join(one if one.isprintable() else ascii(one)[1:-1] for one in "/".join(parts))


class _Header(tarfile.TarInfo):
    """A stricter tar header. The library ends in silence at a damaged one, and reads a name of any length."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # A block of zeros closes a whole archive.
                raise
            raise tarfile.TarError(error) from None

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        if not self.isfile() and self.size > _LONGEST_HEADER:
            raise tarfile.TarError("a header is too long")
        return super()._proc_member(tar)  # type: ignore[misc]


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS and Linux write it in UTF-8 without setting the bit that says so."""
    with contextlib.suppress(UnicodeError):
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    return member.filename


@contextlib.contextmanager
def _explaining_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise UserError(
            f"{path} is a truncated, damaged or encrypted archive ({error}). Copy it again, or unpack it yourself."
        ) from None

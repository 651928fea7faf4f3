"""All file access, through fsspec. Callers count on neither rename nor append, which buckets lack."""

import contextlib
import fnmatch
import glob
import io
import json
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import fsspec

from maskwright.errors import UserError
from maskwright.storage import systems
from maskwright.storage.overlap import Recent, overlapped

join = posixpath.join
Content = bytes | Iterator[bytes]  # a large file comes in parts
SMALL = 1 << 25  # bytes; remote data of this size is fetched whole, and not by the block
_PAGE, _LONGEST_READ = 1 << 17, 1 << 24  # bytes; a page holds all that is read to tell a file's format
_recent = Recent(1 << 28)
_stand_ins: dict[str, str] = {}


class InvalidJson(UserError):
    """A file was read, and is damaged. One that could not be read may be whole."""


class Listed(str):
    """A remote path with what a listing said of it. Asking again costs nothing, and ranges read from it are kept."""

    size: int
    is_folder: bool
    modified: object
    listing: str  # so that nothing kept is taken for a later version of the file
    page = _PAGE  # a shorter read fetches the whole pages that it touches

    @classmethod
    def of(cls, path: str, found: Mapping[str, Any]) -> "Listed":
        made = cls(path)
        made.size, made.is_folder, made.listing = found["size"], found["type"] == "directory", uuid.uuid4().hex
        made.modified = found.get("LastModified") or found.get("mtime") or found.get("blob_id")
        return made


@contextlib.contextmanager
def standing_in(name: str, local: str) -> Iterator[str]:
    """For data that is no file of its own. Reading `name`, which is what messages show, reads the `local` file."""
    outer, _stand_ins[name] = _stand_ins.get(name), local
    try:
        yield name
    finally:
        _stand_ins.pop(name, None)
        _stand_ins.update({name: outer} if outer else {})


def is_stand_in(path: str) -> bool:
    return path in _stand_ins


def _local(path: str) -> str:
    return _stand_ins.get(path, path)


def is_pipe(path: str) -> bool:
    """Or a broken link, or anything else that cannot be read twice."""
    return not (is_remote(path) or os.path.isfile(_local(path)) or os.path.isdir(path))


def is_remote(path: str) -> bool:
    return "://" in path and path not in _stand_ins


def is_on_hub(path: str) -> bool:
    return is_remote(path) and path.startswith("hf://")


def _scheme(path: str) -> str:
    scheme = path.partition("://")[0] if is_remote(path) else "file"
    return {"s3a": "s3", "gcs": "gs"}.get(scheme, scheme)


def _system(path: str) -> contextlib.AbstractContextManager[fsspec.AbstractFileSystem]:
    return systems.reaching(_scheme(path), path)


def listed(path: str, page: int | None = None) -> str:
    """For a file that is read in parts. With a `page` of 0, just the bytes that are asked for are fetched."""
    if not is_remote(path):
        return path
    vars(copy := Listed(path)).update(vars(found := _info(path)), page=found.page if page is None else page)
    return copy


def _info(path: str) -> Listed:
    if isinstance(path, Listed):
        return path
    with _system(path) as system:
        return Listed.of(path, system.info(path))


def _found(path: str) -> Listed | None:
    try:
        return _info(path)
    except FileNotFoundError:
        return None


def exists(path: str) -> bool:
    return bool(_found(path)) if is_remote(path) else os.path.exists(_local(path))


def is_folder(path: str) -> bool:
    return bool((found := _found(path)) and found.is_folder) if is_remote(path) else os.path.isdir(path)


def size(path: str) -> int:
    return _info(path).size if is_remote(path) else os.path.getsize(_local(path))


def modified(path: str) -> object:
    if is_stand_in(path):
        return None
    return _info(path).modified if is_remote(path) else os.stat(path).st_mtime_ns


def entries(folder: str) -> dict[str, str]:
    """The paths in a folder, by sorted name; none if there is no such folder."""
    if not is_remote(folder):
        return {name: join(folder, name) for name in sorted(os.listdir(folder))} if is_folder(folder) else {}
    try:
        with _system(folder) as system:
            return _named(folder, system.ls(folder, detail=True))
    except FileNotFoundError:
        return {}


def children(folder: str) -> list[str]:
    return list(entries(folder))


def _below(folder: str) -> dict[str, str]:
    """The files at any depth of a remote folder, from one listing, by their paths within it."""
    try:
        with _system(folder) as system:
            return _named(folder, system.find(folder, detail=True).values())
    except FileNotFoundError:
        return {}


def _named(folder: str, listing: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    start = systems.connected(_scheme(folder))._strip_protocol(folder).rstrip("/") + "/"
    # Consoles make an empty object with a / at the end to stand for a folder.
    real = (one for one in listing if one["type"] == "directory" or not one["name"].endswith("/"))
    found = {one["name"][len(start) :].rstrip("/"): one for one in real if one["name"].startswith(start)}
    return {name: Listed.of(join(folder, name), found[name]) for name in sorted(found) if name}


def matches(pattern: str) -> list[str]:
    """As `glob`, in a bucket too. There, a folder that a deep pattern matches is given as its files."""
    if exists(pattern):  # a real name may hold brackets
        return [pattern]
    if not is_remote(pattern):
        return sorted(glob.glob(pattern, recursive=True))
    # fsspec's glob takes hidden files, makes a request for each folder, and passes over those that fail.
    parts = pattern.split("/")
    if not (fixed := next((at for at, part in enumerate(parts) if glob.has_magic(part)), 0)):
        return []
    root, parts = "/".join(parts[:fixed]), [part or "*" for part in parts[fixed:]]
    found = _below(root) if len(parts) > 1 or parts == ["**"] else entries(root)
    return [path for name, path in found.items() if fits(name.split("/"), parts)]


def fits(names: list[str], parts: list[str]) -> bool:
    """Whether a pattern matches the file or a folder above it. Only a dot in the pattern matches a hidden name."""
    if not names or not parts:
        return parts in ([], ["**"]) and not any(name.startswith(".") for name in names)
    visible = not names[0].startswith(".")
    if parts[0] == "**":
        return fits(names, parts[1:]) or (visible and fits(names[1:], parts))
    return (visible or parts[0][0] == ".") and fnmatch.fnmatchcase(names[0], parts[0]) and fits(names[1:], parts[1:])


def files_under(path: str) -> Iterator[str]:
    """The path if it is a file, or else the files below it that are not hidden."""
    if not is_folder(path):
        yield path
    elif is_remote(path):
        yield from (file for name, file in _below(path).items() if fits(name.split("/"), []))
    else:
        for name, child in entries(path).items():
            if not name.startswith("."):
                yield from files_under(child)


def open_bytes(path: str) -> IO[bytes]:
    return io.BufferedReader(_Stream(_info(path))) if is_remote(path) else open(_local(path), "rb")


class _Stream(io.RawIOBase):
    """Its requests grow while it is read in order, so a look at the start is cheap and a whole pass takes few."""

    def __init__(self, path: Listed) -> None:
        self._path, self._at = path, 0
        self._start, self._data = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._path.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if not 0 <= (within := self._at - self._start) < len(self._data):
            longer = min(4 * within, _LONGEST_READ) if within == len(self._data) else 0
            self._start, self._data, within = self._at, read(self._path, self._at, max(longer, len(buffer), _PAGE)), 0
        part = self._data[within : within + len(buffer)]
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)


def read(path: str, start: int = 0, length: int | None = None) -> bytes:
    if not is_remote(path):
        with open(_local(path), "rb") as file:
            if start:
                file.seek(start)
            return file.read(length)
    found = _info(path)
    if start >= found.size or length == 0:  # a bucket refuses such a range, or sends everything
        return b""
    if length is None:
        with _system(path) as system:  # without a start, s3fs reads a large file in parts that it does not retry
            return system.cat_file(str(path), start=start)
    end, page = min(start + length, found.size), found.page
    if end - start > page:
        return _range(found, start, end)
    pages = range(start - start % page, end, page)
    return b"".join(_range(found, at, min(at + page, found.size))[max(start - at, 0) : end - at] for at in pages)


def _range(path: Listed, start: int, end: int) -> bytes:
    def fetch() -> bytes:
        with _system(path) as system:
            return system.cat_file(str(path), start=start, end=end)

    return _recent.get((path.listing, start, end), end - start, fetch)


def read_json(path: str) -> dict[str, Any]:
    try:
        value = json.loads(read(path))
    except (ValueError, RecursionError) as error:
        raise InvalidJson(f"{path} is not valid JSON ({error}). Fix it or copy it again.") from None
    if not isinstance(value, dict):
        raise InvalidJson(f"{path} should hold one JSON object. Fix it or copy it again.")
    return value


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def make_folder(folder: str) -> None:
    if _scheme(folder) not in systems.BUCKETS:  # a bucket has no folders, and s3fs would create a mistyped bucket
        with _system(folder) as system:
            system.makedirs(folder or ".", exist_ok=True)


def download(path: str, local: str) -> None:
    found = listed(path)
    write(local, (read(found, at, _LONGEST_READ) for at in range(0, size(found), _LONGEST_READ)))


def upload(local: str, path: str) -> None:
    """An older object stays until this one is complete."""
    make_folder(posixpath.dirname(path))
    with _system(path) as system:
        system.put_file(local, path)


@contextlib.contextmanager
def creating(path: str) -> Iterator[IO[bytes]]:
    """Open a file that appears whole or not at all."""
    if is_remote(path):
        with tempfile.NamedTemporaryFile() as staged:
            yield staged
            staged.flush()
            upload(staged.name, path)
        return
    folder, name = posixpath.split(path)
    make_folder(folder)
    partial = join(folder, f".{name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        remove(partial)
        raise
    os.replace(partial, path)


def parts(data: Content) -> Iterator[bytes]:
    return iter([data]) if isinstance(data, bytes) else data


def write(path: str, data: Content) -> None:
    with creating(path) as file:
        file.writelines(parts(data))


def write_all(folder: str, files: Mapping[str, Content]) -> None:
    for name, data in files.items():
        write(join(folder, name), data)


def append(path: str, data: bytes) -> None:
    """To a local file. A `Mirror` gives one for a bucket."""
    with open(path, "ab") as file:
        file.write(data)


def truncate(path: str, length: int) -> None:
    if size(path) <= length:
        return
    if is_remote(path):
        write(path, read(path, 0, length))
    else:
        os.truncate(path, length)


def remove(path: str) -> None:
    """Remove a file or a whole folder, if it is there."""
    if not (found := _found(path) if is_remote(path) else exists(path) and path):
        return
    if is_folder(found) and _scheme(path) in systems.BUCKETS:
        list(overlapped(remove, _below(path).values()))  # `rm` would take the names for patterns
    elif is_folder(found) and not is_remote(path):
        shutil.rmtree(path)
    else:
        # A request that is made again may find that its first attempt went through.
        with contextlib.suppress(FileNotFoundError), _system(path) as system:
            system.rm(path, recursive=True) if is_folder(found) else system.rm_file(str(path))

"""All file access, local or through fsspec. Callers count on neither rename nor append, which buckets lack."""

import contextlib
import fnmatch
import glob
import json
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from typing import IO, Any

import fsspec.spec

from maskwright.errors import UserError
from maskwright.storage import systems
from maskwright.storage.overlap import Recent, overlapped

join = posixpath.join
Content = bytes | Iterator[bytes]  # A large file comes in parts.
SMALL = 1 << 25  # Remote data of up to this many bytes is fetched whole, and not by the block.
LONGEST_REQUEST = 1 << 24  # bytes
_PAGE = 1 << 17  # This many bytes hold all that is read to tell a file's format.
_recent = Recent(1 << 28)
_stand_ins: dict[str, str] = {}


class InvalidJson(UserError):
    """A JSON file was read and is damaged, as opposed to one that could not be read."""


class _Listed(str):
    """A remote path that carries its size, kind and date, so that asking for them takes no request."""

    size: int
    is_folder: bool
    modified: object
    version: str  # Ranges are cached under it, so a later listing of the file never gets stale bytes.
    page = _PAGE

    @classmethod
    def of(cls, path: str, info: Mapping[str, Any]) -> "_Listed":
        made = cls(path)
        made.size, made.is_folder, made.version = info["size"], info["type"] == "directory", uuid.uuid4().hex
        made.modified = info.get("LastModified") or info.get("mtime") or info.get("blob_id")
        return made


@contextlib.contextmanager
def standing_in(name: str, local: str) -> Iterator[str]:
    """Let a local file be read under the name that messages should show, such as that of an archive's member."""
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
    """Return whether this is a pipe, a broken link, or anything else that cannot be read twice."""
    return not (is_remote(path) or os.path.isfile(_local(path)) or os.path.isdir(path))


def is_remote(path: str) -> bool:
    return "://" in path and path not in _stand_ins


def is_on_hub(path: str) -> bool:
    return is_remote(path) and path.startswith("hf://")


def listed(path: str, page: int | None = None) -> str:
    """Return the path with its size remembered, for a file that will be read in parts.

    A short read of it fetches and caches whole pages of `page` bytes. With 0, it fetches only what is asked for.
    """
    if not is_remote(path):
        return path
    vars(copy := _Listed(path)).update(vars(found := _info(path)), page=found.page if page is None else page)
    return copy


def _info(path: str) -> _Listed:
    if isinstance(path, _Listed):
        return path
    with systems.reaching(path) as system:
        return _Listed.of(path, system.info(path))


def _info_if_there(path: str) -> _Listed | None:
    with contextlib.suppress(FileNotFoundError):
        return _info(path)
    return None


def exists(path: str) -> bool:
    return bool(_info_if_there(path)) if is_remote(path) else os.path.exists(_local(path))


def is_folder(path: str) -> bool:
    return bool((found := _info_if_there(path)) and found.is_folder) if is_remote(path) else os.path.isdir(path)


def size(path: str) -> int:
    return _info(path).size if is_remote(path) else os.path.getsize(_local(path))


def modified(path: str) -> object:
    """Return a value that changes when the file does, or None if there is none."""
    if is_stand_in(path):
        return None
    return _info(path).modified if is_remote(path) else os.stat(path).st_mtime_ns


def entries(folder: str) -> dict[str, str]:
    """Return the paths in a folder, by sorted name. A folder that does not exist has none."""
    if is_remote(folder):
        return _listing(folder, deep=False)
    return {name: join(folder, name) for name in sorted(os.listdir(folder))} if is_folder(folder) else {}


def children(folder: str) -> list[str]:
    return list(entries(folder))


def _listing(folder: str, deep: bool) -> dict[str, str]:
    """Return a remote folder's entries, or if `deep` its files at any depth, by their sorted paths within it."""
    try:
        with systems.reaching(folder) as system:
            infos = system.find(folder, detail=True).values() if deep else system.ls(folder, detail=True)
    except FileNotFoundError:
        return {}
    start = system._strip_protocol(folder).rstrip("/") + "/"
    # Consoles make an empty object with a / at the end to stand for a folder.
    real = (one for one in infos if one["type"] == "directory" or not one["name"].endswith("/"))
    found = {one["name"][len(start) :].rstrip("/"): one for one in real if one["name"].startswith(start)}
    return {name: _Listed.of(join(folder, name), found[name]) for name in sorted(found) if name}


def matches(pattern: str) -> list[str]:
    """Return the sorted paths that a glob matches. In a bucket, a folder below the first level gives its files."""
    if exists(pattern):  # A real name may hold brackets.
        return [pattern]
    if not is_remote(pattern):
        return sorted(glob.glob(pattern, recursive=True))
    # fsspec's glob takes hidden files, makes a request for each folder, and passes over those that fail.
    parts = pattern.split("/")
    if not (fixed := next((at for at, part in enumerate(parts) if glob.has_magic(part)), 0)):
        return []
    root, parts = "/".join(parts[:fixed]), [part or "*" for part in parts[fixed:]]
    found = _listing(root, deep=len(parts) > 1 or parts == ["**"])
    return [path for name, path in found.items() if glob_matches(name.split("/"), parts)]


def glob_matches(names: list[str], parts: list[str]) -> bool:
    """Return whether a glob matches a path or a folder above it, both cut at slashes. Hidden names need a dot."""
    if not names or not parts:
        return parts in ([], ["**"]) and not any(name.startswith(".") for name in names)
    visible = not names[0].startswith(".")
    if parts[0] == "**":
        return glob_matches(names, parts[1:]) or (visible and glob_matches(names[1:], parts))
    first_matches = (visible or parts[0][0] == ".") and fnmatch.fnmatchcase(names[0], parts[0])
    return first_matches and glob_matches(names[1:], parts[1:])


def files_under(path: str) -> Iterator[str]:
    """Yield the path if it is a file, or else the files below it that are not hidden."""
    if not is_folder(path):
        yield path
        return
    for name, child in (_listing(path, deep=True) if is_remote(path) else entries(path)).items():
        if "/." not in f"/{name}":
            yield from files_under(child)


def open_bytes(path: str) -> IO[bytes]:
    if not is_remote(path):
        return open(_local(path), "rb")
    return _RemoteFile(None, found := _info(path), block_size=_PAGE // 2, size=found.size)


class _RemoteFile(fsspec.spec.AbstractBufferedFile):
    """A file whose requests grow while it is read in order: a look at its start is cheap, and a pass takes few."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        self.cache.blocksize = min(4 * self.cache.blocksize, LONGEST_REQUEST) if start == self.cache.end else _PAGE
        return read(self.path, start, end - start)


def read(path: str, start: int = 0, length: int | None = None) -> bytes:
    if not is_remote(path):
        with open(_local(path), "rb") as file:
            if start:
                file.seek(start)
            return file.read(length)
    found = _info(path)

    def fetch(start: int, end: int | None) -> bytes:
        with systems.reaching(path) as system:
            return system.cat_file(str(path), start=start, end=end)

    def cached(start: int, end: int) -> bytes:
        return _recent.get((found.version, start, end), end - start, lambda: fetch(start, end))

    if start >= found.size or length == 0:  # A bucket refuses such a range, or sends everything.
        return b""
    if length is None:
        return fetch(start, None)  # Without a start, s3fs reads a large file in parts that it does not retry.
    end, page = min(start + length, found.size), found.page
    if end - start > page:
        return cached(start, end)
    pages = range(start - start % page, end, page)
    return b"".join(cached(at, min(at + page, found.size))[max(start - at, 0) : end - at] for at in pages)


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
    if not systems.is_bucket(folder):  # A bucket has no folders, and s3fs would create a mistyped bucket.
        with systems.reaching(folder) as system:
            system.makedirs(folder or ".", exist_ok=True)


def upload(local: str, path: str) -> None:
    """Copy a local file to a remote path. An older object stays there until this one is complete."""
    make_folder(posixpath.dirname(path))
    with systems.reaching(path) as system:
        system.put_file(local, path)


@contextlib.contextmanager
def creating(path: str) -> Iterator[IO[bytes]]:
    """Open a file for writing, which then appears whole or not at all."""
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
    """Add to a local file. For a file in a bucket, append to its copy in a `Mirror`."""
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
    if not (found := _info_if_there(path) if is_remote(path) else exists(path) and path):
        return
    if is_folder(found) and systems.is_bucket(path):
        list(overlapped(remove, _listing(path, deep=True).values()))  # `rm` would take the names for patterns.
    elif is_folder(found) and not is_remote(path):
        shutil.rmtree(path)
    else:
        # A request that is made again may find that its first attempt went through.
        with contextlib.suppress(FileNotFoundError), systems.reaching(path) as system:
            system.rm(path, recursive=True) if is_folder(found) else system.rm_file(str(path))

"""How every command writes: alone, whole or not at all, and leaving the old output until the new one is complete."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import IO

from maskwright import storage
from maskwright.errors import UserError
from maskwright.locks import only_writer

_STAGE, _OUTDATED = ".partial", ".outdated"


@contextlib.contextmanager
def new_file(flag: str, path: str) -> Iterator[IO[bytes]]:
    """Open the file that a flag names for writing. It must not exist, and it appears only when it is whole."""
    with only_writer(f"--{flag}={path}", *posixpath.split(path)):
        if storage.exists(path):
            raise UserError(f"--{flag}={path} exists already. Remove it, or choose another name.")
        with storage.creating(path) as file:
            yield file


@contextlib.contextmanager
def locked(output_dir: str, active: bool = True) -> Iterator[None]:
    """Keep other processes out of a command's folder while it works. Of workers, only the chief's is `active`."""
    if (existed := storage.exists(output_dir)) and not storage.is_folder(output_dir):
        raise UserError(f"--output_dir={output_dir} is a file. Choose a new --output_dir.")
    try:
        with only_writer(f"--output_dir={output_dir}", output_dir) if active else contextlib.nullcontext():
            yield
    finally:
        if active and not existed and not storage.is_remote(output_dir):
            with contextlib.suppress(OSError):
                os.rmdir(output_dir)  # if it was made only for the lock


def write_folder(folder: str, files: Iterable[tuple[str, storage.Content]], stale: str | None = None) -> None:
    """Write files into a folder, the last of which marks it as whole, and remove old files whose names match `stale`.

    Local files are all written aside, and then renamed. A bucket has no renaming, but replaces each file at once.
    """
    stage, names = storage.join(folder, _STAGE), []
    aside = folder if storage.is_remote(folder) else stage
    storage.remove(stage)
    try:
        for name, data in files:
            storage.write(storage.join(aside, name), data)
            names.append(name)
        for name in names if aside != folder else ():
            storage.make_folder(posixpath.dirname(target := storage.join(folder, name)))
            os.replace(storage.join(aside, name), target)
    finally:
        storage.remove(stage)
    for name in set(storage.children(folder)).difference(names) if stale else ():
        if re.fullmatch(stale or "", name):
            storage.remove(storage.join(folder, name))
    storage.remove(storage.join(folder, _OUTDATED))


def outdate(folder: str) -> None:
    """Mark a folder as no longer the command's result. Its files stay until `write_folder` replaces them."""
    if storage.exists(folder):
        storage.write(storage.join(folder, _OUTDATED), b"")


def is_outdated(folder: str) -> bool:
    return storage.exists(storage.join(folder, _OUTDATED))


def refuse_others(output_dir: str, ours: str, flag: str = "output_dir") -> None:
    """Refuse a folder that holds anything but names that match `ours`, which an unfinished attempt may have left."""
    for name, path in storage.entries(output_dir).items():
        if not name.startswith(".") and not re.fullmatch(ours, name) and any(storage.files_under(path)):
            raise UserError(f"--{flag}={output_dir} is not empty: it already holds {name}. Choose a new folder.")

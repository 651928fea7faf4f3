"""What is slow to make, kept in files whose names follow from all that decides their content."""

import contextlib
import hashlib
import io
import os
import pathlib
import shutil
import zipfile
from collections.abc import Callable, Iterable

import numpy as np

from maskwright import storage

_MOST_KEPT = 500e6  # bytes in a folder of short cuts


def cache_folder(given: str | None = None) -> str:
    """Return `--cache_dir` or the user's own cache, which only its owner may read, since it holds their text."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not storage.is_remote(folder := given or os.path.join(home, "maskwright")):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder


def short_cuts(name: str, given: str | None = None) -> str | None:
    """Return a local folder for files that only save time, less its oldest, or None if there is no room for one."""
    with contextlib.suppress(OSError):
        if not storage.is_remote(root := cache_folder(given)):
            (folder := pathlib.Path(root, name)).mkdir(mode=0o700, exist_ok=True)
            total = 0
            for path in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
                total += (size := path.stat().st_size)
                if total > _MOST_KEPT or (not size and path.suffix == ".pb"):  # A power cut leaves empty files.
                    path.unlink()
            if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 4 * _MOST_KEPT:
                return str(folder)
    return None


def made_once(key: object, make: Callable[[], np.ndarray], given: str | None) -> np.ndarray:
    """Return the array that `make` gives, or gave in an earlier run with this key."""
    if not (folder := short_cuts("arrays", given)):
        return make()
    cache = CachedArrays(folder, key)
    if found := cache.read(["array"]):
        return found[0]
    cache.write({"array": (made := make())})
    return made


def digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]


class CachedArrays:
    def __init__(self, folder: str, key: object) -> None:
        self.path = storage.join(folder, f"{digest(key)}.npz")

    def read(self, names: Iterable[str]) -> list[np.ndarray]:
        """Return the arrays with these names, or none if the file is missing or damaged."""
        try:
            stored = np.load(io.BytesIO(storage.read(self.path)))
            return [stored[name] for name in names]
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, KeyError, EOFError):
            return []

    def write(self, arrays: dict[str, np.ndarray]) -> None:
        with storage.creating(self.path) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

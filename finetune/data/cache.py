"""Arrays that are slow to make, kept in a file whose name follows from all that decides their content."""

import hashlib
import io
import zipfile
from collections.abc import Iterable

import numpy as np

from maskwright import storage


def digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]


class CachedArrays:
    def __init__(self, folder: str, key: object) -> None:
        self.path = storage.join(folder, f"{digest(key)}.npz")

    def read(self, names: Iterable[str]) -> list[np.ndarray]:
        """The arrays with these names, or none if the file is missing or damaged."""
        try:
            stored = np.load(io.BytesIO(storage.read(self.path)))
            return [stored[name] for name in names]
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, KeyError, EOFError):
            return []

    def write(self, arrays: dict[str, np.ndarray]) -> None:
        with storage.creating(self.path) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

"""A corpus: files, folders and globs seen as one numbered sequence of blocks of documents."""

import bisect
import hashlib
import itertools
import os
from collections.abc import Iterator

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text.lines import LineFile
from maskwright.text.permutation import permuted

# Blocks are the unit of shuffling, so a small corpus gets small ones.
SMALLEST_BLOCK, LARGEST_BLOCK, WANTED_BLOCKS = 256, 16384, 4096


class Corpus:
    def __init__(self, patterns: str, flag: str = "corpus", block_size: int | None = None) -> None:
        self.flag = f"--{flag}={patterns}"
        sizes = {path: storage.size(path) for path in _find_files(patterns, flag)}
        self.size = sum(sizes.values())
        block_size = block_size or min(max(self.size // WANTED_BLOCKS, SMALLEST_BLOCK), LARGEST_BLOCK)
        self.files = [LineFile(path, size, block_size) for path, size in sizes.items() if size]
        self._starts = list(itertools.accumulate((file.blocks for file in self.files), initial=0))
        self.blocks = self._starts[-1]
        for file in self.files:
            file.check()
        if not any(self.read(block) for block in range(self.blocks)):
            raise UserError(f"{self.flag} holds no text. Give files with one document on each line.")

    def read(self, block: int) -> list[str]:
        """The documents of a block, stripped and never blank."""
        index = bisect.bisect_right(self._starts, block) - 1
        return self.files[index].read(block - self._starts[index])

    def scattered(self) -> Iterator[list[str]]:
        """Every block once, in a fixed random order, so that the first few are a fair sample."""
        return (self.read(permuted(index, self.blocks, "scattered")) for index in range(self.blocks))

    def fingerprint(self) -> str:
        """Sizes and sampled text: cheap at any size, and the same after a copy or a move."""
        digest = hashlib.sha256(repr([file.size for file in self.files]).encode())
        for documents in itertools.islice(self.scattered(), 64):
            digest.update("\n".join(documents).encode())
        return digest.hexdigest()[:16]


def _find_files(patterns: str, flag: str) -> list[str]:
    paths: set[str] = set()
    for pattern in [patterns] if storage.exists(patterns) else patterns.strip(", ").split(","):
        found = [path for match in storage.matches(pattern.strip()) for path in storage.files_under(match)]
        if not found:
            raise UserError(f"--{flag}: no file matches {pattern!r}. Give files, folders or globs, split by commas.")
        for path in found:
            if not storage.is_remote(path) and not os.path.isfile(path):
                raise UserError(f"--{flag}: {path} is a pipe or a broken link. Save the text to a file and give that.")
            paths.add(path if storage.is_remote(path) else os.path.abspath(path))
    return sorted(paths)

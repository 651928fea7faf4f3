"""The files that a flag's paths, folders and globs stand for."""

import contextlib
import dataclasses
import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.storage.overlap import overlapped
from maskwright.tables import archives
from maskwright.tables.datasets import data_files, without_saved_state

# What our commands write, by the file that shows a folder to be theirs.
RUN_OUTPUTS = {"model", "checkpoints", "tensorboard", "metrics.jsonl", "metrics.json", "report", "submission"}
_TOKENIZER = {"vocab.txt", "tokenizer.json", "tokenizer_config.json"}
_ARCHIVE = re.compile(r"(.*?\.(?:zip|tar|tgz|gz|bz2|xz|zst))/(.*)", re.IGNORECASE)
_OUTPUTS = {
    "run.flags": RUN_OUTPUTS | {"run.flags", "tokenized", "seeds", "evaluation"},
    "tokenizer.json": _TOKENIZER | {"config.json", "model.safetensors", "README.md", "generator"},
}


def split_patterns(patterns: str) -> list[str]:
    # A real name may hold a comma, but neither a bucket's name nor what stands before :// does.
    whole = not re.search(",.*://|://[^/]*,", patterns) and storage.exists(patterns)
    return [patterns] if whole else [part.strip() for part in patterns.strip(", ").split(",")]


@dataclasses.dataclass(frozen=True)
class ArchiveFiles:
    """Some of an archive's files."""

    path: str
    inside: tuple[str, ...]  # patterns; none for all
    flag: str
    labelled: bool = False

    def files(self, keep: contextlib.ExitStack | None = None) -> Iterator[str]:
        """As `archives.unpacked` gives them."""
        allowance, root = archives.Allowance(self.path), "/".join([self.path, *self.inside[:1]])
        names = archives.names(self.path, allowance)
        if self.inside:
            patterns = [[part for part in pattern.split("/") if part] for pattern in self.inside]
            within = {name: name[len(self.path) + 1 :].split("/") for name in names}
            names = [name for name in names if any(storage.fits(within[name], pattern) for pattern in patterns)]
        if not glob.has_magic("".join(self.inside)) and len(self.inside) < 2:
            names = data_files(names, root, self.flag, self.labelled)
        if not names:
            raise UserError(f"--{self.flag}: no file matches {root!r}. Check the names in the archive.")
        return archives.unpacked(self.path, set(names), allowance, keep)


def find_files(patterns: str, flag: str, labelled: bool = False) -> list[str | ArchiveFiles]:
    """In order, and each once. A path may go on into an archive, as in `reviews.zip/train`."""
    inside: dict[str, list[str]] = {}  # by file; "" for all of it
    for pattern in split_patterns(patterns):
        outer, inner = pattern, ""
        if not (found := _matching(pattern, flag, labelled)) and (cut := _ARCHIVE.fullmatch(pattern)):
            outer, inner = cut.groups()
            found = [path for path in storage.matches(outer) if not storage.is_folder(path)]
        if not found and pattern.startswith(f"<{flag} "):
            raise UserError(f"--{flag} was a Python object, and is no file. Give it again through `maskwright.api`.")
        if not found:
            remedy = "Give files, folders or globs, split by commas"
            remedy = "Check the name, or run `hf auth login` if it is private" if storage.is_on_hub(pattern) else remedy
            raise UserError(f"--{flag}: no file matches {pattern!r}. {remedy}.")
        for path in found:
            if storage.is_pipe(path):
                raise UserError(f"--{flag}: {path} is a pipe or a broken link. Save the text to a file and give that.")
            as_given = labelled or storage.is_remote(path) or storage.is_stand_in(path)
            inside.setdefault(storage.listed(path) if as_given else os.path.abspath(path), []).append(inner)
    paths = sorted(inside)
    packed = overlapped(archives.is_archive, paths, any(map(storage.is_remote, paths)))
    return [
        ArchiveFiles(path, tuple(inside[path]) * all(inside[path]), flag, labelled)
        if is_packed or all(inside[path])
        else path
        for path, is_packed in zip(paths, packed, strict=True)
    ]


def is_there(patterns: str) -> bool:
    outer = (cut[1] if (cut := _ARCHIVE.fullmatch(one)) else one for one in split_patterns(patterns))
    return all(map(storage.matches, outer))


def _matching(pattern: str, flag: str, labelled: bool) -> list[str]:
    exists = functools.cache(storage.exists)
    roots = storage.matches(pattern)
    groups = list(overlapped(list, map(storage.files_under, roots), storage.is_remote(pattern)))
    found: list[str] = list(itertools.chain.from_iterable(groups))
    if ours := {path for path in found if _is_output(path, pattern, exists)}:
        say(f"--{flag}: {len(ours):,} file(s) of a run or a vocabulary are left out, such as {min(ours)}.")
    found = [path for path in found if path not in ours]
    if roots == [pattern]:
        return data_files(found, pattern, flag, labelled)
    return without_saved_state(found)  # what a glob matches is wanted, whatever its split


def _is_output(path: str, pattern: str, exists: Callable[[str], bool]) -> bool:
    """Only what lies below the part of the pattern that the user spelled out is in question."""
    parts = path.split("/")
    spelled = len(list(itertools.takewhile(lambda part: not glob.has_magic(part), pattern.rstrip("/").split("/"))))
    return any(
        parts[at] in _OUTPUTS[mark] and exists("/".join([*parts[:at], mark]))
        for at in range(spelled, len(parts))
        for mark in _OUTPUTS
    )

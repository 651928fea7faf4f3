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

_LOGS = {"tensorboard", "metrics.jsonl", "run.log"}
RUN_OUTPUTS = _LOGS | {"model", "checkpoints", "metrics.json", "report", "submission"}
_TOKENIZER = {"vocab.txt", "tokenizer.json", "tokenizer_config.json"}
_ARCHIVE = re.compile(r"(.*?\.(?:zip|tar|tgz|gz|bz2|xz|zst))/(.*)", re.IGNORECASE)
# These are the files that our commands write, by the file that shows a folder to be theirs.
_OUTPUTS = {
    "run.flags": RUN_OUTPUTS | {"run.flags", "tokenized", "seeds", "folds", "evaluation"},
    "fit.json": RUN_OUTPUTS | {"fit.json", "steps", "text"},
    "retrieve.json": {"retrieve.json", "indexes"},
    "tokenizer.json": _TOKENIZER | {"config.json", "model.safetensors", "README.md", "generator"},
}


def split_patterns(patterns: str) -> list[str]:
    # A real name may hold a comma, but neither a bucket's name nor what stands before :// does.
    whole = not re.search(",.*://|://[^/]*,", patterns) and storage.exists(patterns)
    return [patterns] if whole else [part.strip() for part in patterns.strip(", ").split(",")]


@dataclasses.dataclass(frozen=True)
class ArchiveFiles:
    """The files of an archive that a flag asks for."""

    path: str
    inside: tuple[str, ...]  # Patterns within the archive. Without any, all its files are meant.
    flag: str
    labelled: bool = False

    def files(self, keep: contextlib.ExitStack | None = None, listed: list[str] | None = None) -> Iterator[str]:
        """Yield their paths. Each can be read until the next is asked for, or with `keep` until that closes.

        All the paths are put into `listed` before the first is yielded.
        """

        def choose(names: list[str]) -> list[str]:
            (chosen := [] if listed is None else listed).extend(self._chosen(names))
            return chosen

        return archives.unpacked(self.path, choose, keep)

    def _chosen(self, names: list[str]) -> list[str]:
        root = "/".join([self.path, *self.inside[:1]])
        patterns = [list(filter(None, pattern.split("/"))) for pattern in self.inside or [""]]
        within = {name: name[len(self.path) + 1 :].split("/") for name in names}
        names = [name for name in names if any(storage.glob_matches(within[name], pattern) for pattern in patterns)]
        if not glob.has_magic("".join(self.inside)) and len(self.inside) < 2:
            names = data_files(names, root, self.flag, self.labelled)
        if not names:
            raise UserError(f"--{self.flag}: no file matches {root!r}. Check the names in the archive.")
        return names


def find_files(patterns: str, flag: str, labelled: bool = False) -> list[str | ArchiveFiles]:
    """Return the flag's files, sorted and each once. A path may go on into an archive, as in `a.zip/train`."""
    inside: dict[str, list[str]] = {}  # For each file, the patterns within it, or "" for all of it.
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
    """Return whether each pattern matches something, without looking into archives."""
    outer = (cut[1] if (cut := _ARCHIVE.fullmatch(one)) else one for one in split_patterns(patterns))
    return all(map(storage.matches, outer))


def _matching(pattern: str, flag: str, labelled: bool) -> list[str]:
    """Return the files that one pattern matches, without those that our own commands wrote."""
    exists, roots = functools.cache(storage.exists), storage.matches(pattern)
    groups: Iterator[list[str]] = overlapped(list, map(storage.files_under, roots), storage.is_remote(pattern))
    found = [path for group in groups for path in group]
    if ours := {path for path in found if _is_output(path, pattern, exists)}:
        say(f"--{flag}: {len(ours):,} file(s) of a run, a vocabulary or an index are left out, such as {min(ours)}.")
    found = [path for path in found if path not in ours]
    if roots == [pattern]:
        return data_files(found, pattern, flag, labelled)
    return without_saved_state(found)  # What a glob matches is wanted, whatever its split.


def _is_output(path: str, pattern: str, exists: Callable[[str], bool]) -> bool:
    """Return whether one of our commands wrote this file. What the pattern spells out is wanted all the same."""
    parts = path.split("/")
    spelled = len(list(itertools.takewhile(lambda part: not glob.has_magic(part), pattern.rstrip("/").split("/"))))
    return any(
        parts[at] in _OUTPUTS[mark] and exists("/".join([*parts[:at], mark]))
        for at in range(spelled, len(parts))
        for mark in _OUTPUTS
    )

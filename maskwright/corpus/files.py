"""The files that a flag's paths, folders and globs stand for."""

import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.overlap import overlapped

# What our commands write, by the file that shows a folder to be theirs.
_RUN = {"model", "checkpoints", "tensorboard", "metrics.jsonl", "metrics.json", "report", "submission", "run.flags"}
_TOKENIZER = {"vocab.txt", "tokenizer.json", "tokenizer_config.json"}
_OUTPUTS = {
    "run.flags": _RUN | {"tokenized", "seeds", "evaluation"},
    "tokenizer.json": _TOKENIZER | {"config.json", "model.safetensors", "README.md", "generator"},
}


def split_patterns(patterns: str) -> list[str]:
    # A real name may hold a comma, but neither a bucket's name nor what stands before :// does.
    whole = not re.search(",.*://|://[^/]*,", patterns) and storage.exists(patterns)
    return [patterns] if whole else [part.strip() for part in patterns.strip(", ").split(",")]


def find_files(patterns: str, flag: str, first_edition: bool = False) -> list[str]:
    paths: set[str] = set()
    marks, exists = ["run.flags"] if first_edition else _OUTPUTS, functools.cache(storage.exists)
    for pattern in split_patterns(patterns):
        groups = overlapped(list, map(storage.files_under, storage.matches(pattern)), storage.is_remote(pattern))
        found: list[str] = list(itertools.chain.from_iterable(groups))
        if ours := {path for path in found if _is_output(path, pattern, marks, exists)}:
            say(f"--{flag}: {len(ours):,} file(s) of a run or a vocabulary are left out, such as {min(ours)}.")
        if not (found := [path for path in found if path not in ours]):
            raise UserError(f"--{flag}: no file matches {pattern!r}. Give files, folders or globs, split by commas.")
        for path in found:
            if storage.is_pipe(path):
                raise UserError(f"--{flag}: {path} is a pipe or a broken link. Save the text to a file and give that.")
            paths.add(
                storage.listed(path) if storage.is_remote(path) or storage.is_stand_in(path) else os.path.abspath(path)
            )
    return sorted(paths)


def _is_output(path: str, pattern: str, marks: Iterable[str], exists: Callable[[str], bool]) -> bool:
    """Only what lies below the part of the pattern that the user spelled out is in question."""
    parts = path.split("/")
    spelled = len(list(itertools.takewhile(lambda part: not glob.has_magic(part), pattern.rstrip("/").split("/"))))
    return any(
        parts[at] in _OUTPUTS[mark] and exists("/".join([*parts[:at], mark]))
        for at in range(spelled, len(parts))
        for mark in marks
    )

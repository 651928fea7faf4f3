"""The tables that a flag for labelled data, or for texts to predict, stands for."""

import contextlib
import functools
import os
from typing import Any

from maskwright.tables.damage import SkippedErrors, StrictErrors
from maskwright.tables.files import find_files
from maskwright.tables.formats.class_folders import ClassFolders
from maskwright.tables.formats.labelled_lines import FastText
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table
from maskwright.tables.text_file import TABLE_SUFFIXES, suffix


def open_tables(
    value: str,
    flag: str,
    reading: Reading,
    keep: contextlib.ExitStack,
    errors: StrictErrors | None = None,
    documents: bool = True,
    **options: Any,
) -> list[Table]:
    """Returns a table for each file or, if `documents` allows, one table for a folder with a text in each file.

    Files from an archive can be read until `keep` closes. `options` are fields of `Format`.
    """
    errors, found = errors or StrictErrors(), find_files(value, flag, labelled=True)
    paths = sorted(path for one in found for path in ([one] if isinstance(one, str) else one.files(keep)))
    texts, root = _documents(paths, needs_classes=not options.get("every_row")) if documents else ([], "")
    if not texts or isinstance(Table(texts[0], flag, reading, SkippedErrors()).format, FastText):
        if len(paths) > 1:
            errors.note(f"--{flag}: {len(paths):,} files are read as one table, from {paths[0]} to {paths[-1]}.")
        return [Table(path, flag, reading, errors, **options) for path in paths]
    if others := sorted(set(paths) - set(texts)):
        errors.note(
            f"--{flag}: {len(others):,} file(s) are not texts of a class, and are left out, such as {others[0]}."
        )
    folders = {path.removeprefix(root).split("/")[0] for path in texts if "/" in path.removeprefix(root)}
    errors.note(
        f"--{flag}: each of {len(texts):,} files is a text"
        + (f", and each of the {len(folders):,} folders in {root or './'} a class." if folders else ".")
    )
    return [Table(value, flag, reading, errors, kinds=[functools.partial(ClassFolders, files=texts, root=root)])]


def _documents(paths: list[str], needs_classes: bool) -> tuple[list[str], str]:
    """Returns the files that are one text each, if most are, and the folder that holds them or their classes."""
    texts = [path for path in paths if suffix(path) not in TABLE_SUFFIXES]
    while len(texts) > max(len(paths) / 2, 1):
        root = "".join(os.path.commonprefix(texts).rpartition("/")[:2])  # noqa: RUF071, as commonpath would spoil s3://
        within = [path for path in texts if "/" in path.removeprefix(root)]
        classes = {path.removeprefix(root).split("/")[0] for path in within}
        if not needs_classes or 1 < len(classes) < len(within):
            return within if needs_classes else texts, root
        if len(within) == len(texts):
            break
        texts = within  # A stray file lay above the classes.
    return [], ""

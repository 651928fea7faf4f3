"""The tables that a flag for labelled data, or for texts to predict, stands for."""

import contextlib
import functools
import os
import tempfile
from typing import Any

from maskwright.documents import kinds
from maskwright.documents.extraction import Extraction
from maskwright.errors import UserError
from maskwright.storage.damage import SkippedErrors, StrictErrors
from maskwright.storage.text_file import TABLE_SUFFIXES, suffix
from maskwright.tables.files import find_files
from maskwright.tables.formats.class_folders import ClassFolders, Paragraphs
from maskwright.tables.formats.labelled_lines import FastText
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table


def open_tables(
    value: str,
    flag: str,
    reading: Reading,
    keep: contextlib.ExitStack,
    errors: StrictErrors | None = None,
    documents: bool = True,
    by_paragraph: bool = False,
    **options: Any,
) -> list[Table]:
    """Return a table for each file or, if `documents` allows, one table for a folder with a text in each file.

    `by_paragraph` gives a row to each paragraph of a PDF, Word, HTML or Markdown file.
    Files from an archive can be read until `keep` closes. `options` are fields of `Format`.
    """
    errors, found = errors or StrictErrors(), find_files(value, flag, labelled=True)
    paths = sorted(path for one in found for path in ([one] if isinstance(one, str) else one.files(keep)))
    extraction, paths = _extracted(paths, f"--{flag}={value}", reading, keep, errors) if documents else (None, paths)
    is_input = bool(options.get("every_row"))
    texts, root = _documents(paths, needs_classes=not is_input) if documents else ([], "")
    if extraction and not texts:
        if not is_input or len(paths) > 1:
            remedy = "among tables. Name either with a glob" if is_input else "in no class's folder. Give a table"
            raise UserError(f"--{flag}={value} has documents, such as {extraction.paths[0]}, {remedy}.")
        texts, root = paths, "".join(paths[0].rpartition("/")[:2])
    if not extraction and (not texts or isinstance(Table(texts[0], flag, reading, SkippedErrors()).format, FastText)):
        if len(paths) > 1:
            errors.note(f"--{flag}: {len(paths):,} files are read as one table, from {paths[0]} to {paths[-1]}.")
        return [Table(path, flag, reading, errors, **options) for path in paths]
    if others := sorted(set(paths) - set(texts)):
        errors.note(
            f"--{flag}: {len(others):,} file(s) are not texts of a class, and are left out, such as {others[0]}."
        )
    files = functools.partial(ClassFolders, files=texts, root=root, extraction=extraction)
    if extraction and by_paragraph:
        errors.note(f"--{flag}: each paragraph of a document is a text. --documents=file makes it each file.")
        return [Table(value, flag, reading, errors, kinds=[functools.partial(Paragraphs, **files.keywords)])]
    folders = {path.removeprefix(root).split("/")[0] for path in texts if "/" in path.removeprefix(root)}
    errors.note(
        f"--{flag}: each of {len(texts):,} files is a text"
        + (f", and each of the {len(folders):,} folders in {root or './'} a class." if folders else ".")
    )
    return [Table(value, flag, reading, errors, kinds=[files])]


def _extracted(
    paths: list[str], flag: str, reading: Reading, keep: contextlib.ExitStack, errors: StrictErrors
) -> tuple[Extraction | None, list[str]]:
    """Read the documents among the files, if there are any, and return the files that have text."""
    parts = kinds.parts_of_pages(paths)
    sorts = [kinds.PAGE_PART if path in parts else kinds.by_name(path) for path in paths]
    if not any(sorts):
        return None, paths
    folder = keep.enter_context(tempfile.TemporaryDirectory(prefix="maskwright-"))
    with Extraction(folder, reading.encoding, len(paths)) as extraction:
        for path, kind in zip(paths, sorts, strict=True):
            extraction.add(path, kind)
        extraction.finish()
    for notice in extraction.account.notices(flag):
        errors.note(notice)
    plain = [path for path, kind in zip(paths, sorts, strict=True) if not kind]
    return extraction if extraction.paths else None, sorted(plain + extraction.paths)


def _documents(paths: list[str], needs_classes: bool) -> tuple[list[str], str]:
    """Return the files that are one text each, if most are, and the folder that holds them or their classes."""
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

"""The files that cannot be read in place, converted once to plain text in a cache."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from maskwright import storage
from maskwright.console import progress_bar, say
from maskwright.corpus.plain_text import as_plain_text
from maskwright.corpus.settings import CorpusSettings
from maskwright.documents import kinds
from maskwright.documents.account import Account
from maskwright.documents.extraction import VERSION, Extraction
from maskwright.locks import file_lock
from maskwright.storage.cache import cache_folder
from maskwright.storage.damage import SkippedErrors
from maskwright.storage.overlap import overlapped
from maskwright.tables.files import ArchiveFiles

_VERSION = 4  # Raise this to have every cached conversion made again.
Found = Sequence[str | ArchiveFiles]


def converted(found: Found, settings: CorpusSettings, errors: SkippedErrors) -> tuple[str, int, Account]:
    """Return the cached UTF-8 file with a line for each document, its source's lines or rows, and what was read."""
    stem = storage.join(folder := cache_folder(settings.cache_dir), stamp(found, settings))
    text, record = f"{stem}.txt", f"{stem}.json"
    # Workers on one host, or with one home folder, all come here at once.
    with file_lock(folder, wait=True):
        made = storage.read_json(record) if storage.exists(record) and storage.exists(text) else None
        if made is None or made["size"] != storage.size(text):
            say(f"Converting {len(found):,} file(s) to plain text, once, in {text}")
            made = _convert(found, settings, text)
            storage.write(record, storage.json_bytes(made))
    # What was said while converting holds for every run.
    for note in made["notes"]:
        errors.note(note)
    errors.places += made["places"]
    errors.count += made["damaged"]
    return text, made["lines"], Account(**made["account"])


def extraction_for(found: Found, settings: CorpusSettings) -> Extraction:
    files = len(found) if all(isinstance(one, str) for one in found) else None
    return Extraction(storage.join(cache_folder(settings.cache_dir), "documents"), settings.encoding, files)


def text_files(found: Found, settings: CorpusSettings, extraction: Extraction) -> Iterator[str]:
    """Yield the files of plain text and the tables, each readable until the next. The others go to `extraction`."""
    as_it_is = settings.strip_markup is False
    for path, is_part in _each_file(found):
        extraction.add(path, kind := kinds.PAGE_PART if is_part and not as_it_is else kinds.kind_of(path, as_it_is))
        if not kind and storage.size(path):
            yield path


def _each_file(found: Found) -> Iterator[tuple[str, bool]]:
    """Yield each file, also from within archives, and whether it is a part of a web page."""
    parts = kinds.parts_of_pages([one for one in found if isinstance(one, str)])
    for one in found:
        names: list[str] = []
        for at, path in enumerate([one] if isinstance(one, str) else one.files(listed=names)):
            parts.update(() if at else kinds.parts_of_pages(names))
            yield path, path in parts


def _convert(found: Found, settings: CorpusSettings, target: str) -> dict[str, Any]:
    """Write the documents to `target`, and return the counts and notices that are kept beside it."""
    errors, lines, between = SkippedErrors(), 0, " " if settings.documents == "file" else "\n"
    with storage.creating(target) as file, extraction_for(found, settings) as extraction:
        with progress_bar(desc="Converting", unit="B", unit_scale=True, delay=1) as bar:
            for path in text_files(found, settings, extraction):
                for part, count in as_plain_text(path, settings, errors):
                    bar.update(file.write(part.encode()))
                    lines += count
        extraction.finish()
        for path in extraction.paths:
            paragraphs = [one.text for one in extraction.paragraphs(path)]
            file.write(f"{between.join(paragraphs)}\n".encode())
            lines += len(paragraphs)
    made = {"notes": errors.notes, "places": errors.places, "damaged": errors.count, "lines": lines}
    return made | {"size": storage.size(target), "account": dataclasses.asdict(extraction.account)}


def stamp(found: Found, settings: CorpusSettings) -> str:
    """Return a name that changes when the files do, or the flags for reading them."""
    options = (settings.text_column, settings.documents, settings.encoding, settings.header, settings.sheet)
    dialect = (settings.delimiter, settings.quote, settings.strip_markup)
    paths = [one if isinstance(one, str) else one.path for one in found]
    members = [one for one in found if isinstance(one, ArchiveFiles)]
    digest = hashlib.sha256(repr((_VERSION, VERSION, options, dialect, *members)).encode())

    def marks(path: str) -> bytes:
        size = storage.size(path)
        # Some file systems have no dates. An archive's last bytes hold a checksum.
        return repr((path, size, storage.modified(path), storage.read(path, max(0, size - 256), 256))).encode()

    digest.update(b"".join(overlapped(marks, paths, any(map(storage.is_remote, paths)))))
    return digest.hexdigest()[:24]

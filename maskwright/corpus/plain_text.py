"""Text files and tables as a document a line: in place if they are that already, or else converted."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from maskwright import storage
from maskwright.corpus import markup
from maskwright.corpus.line_files import LONGEST_LINE, JsonFile, LineFile, document_of
from maskwright.corpus.settings import CorpusSettings
from maskwright.documents.kinds import kind_of
from maskwright.storage.damage import SkippedErrors, Tally
from maskwright.storage.text_file import HEAD, TextFile, compression, suffix
from maskwright.tables.formats import json_lines
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.headers import starts_with_names
from maskwright.tables.table import Table
from maskwright.tables.text_column import has_more_than_prose, select_text

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")


def in_place(path: str, settings: CorpusSettings, errors: SkippedErrors) -> Callable[[int], LineFile] | None:
    """Return a function that opens the file with a block size, or None if the file has to be converted."""
    if storage.is_on_hub(path) or kind_of(path, settings.strip_markup is False):  # The Hub allows too few requests.
        return None
    table, is_plain = opened(path, settings, errors)
    if not table.format.file or table.file.encoding != "utf-8" or compression(table.path) or table.file.fences:
        return None
    if is_plain:
        return functools.partial(LineFile, path) if settings.documents == "line" else None
    is_json_lines = isinstance(table.format, json_lines.JsonLines) and not json_lines.is_array(table.file)
    if not (is_json_lines and (selection := select_text(table, settings.text_column))):
        return None
    keys = [selection.names[index] for index in selection.at["text_column"]]
    return functools.partial(JsonFile, path, keys=keys, settings=settings)


def as_plain_text(path: str, settings: CorpusSettings, errors: SkippedErrors) -> Iterator[tuple[str, int]]:
    """Yield the file as text with a document a line, in parts, each with how many lines or rows it came from."""
    table, is_plain = opened(path, settings, errors)
    if is_plain:
        yield from _joined(table.file, table.file.lines(LONGEST_LINE), settings.documents, errors)
    elif selection := select_text(table, settings.text_column):
        empty = Tally()
        for line, fields in selection.records:
            if not (text := document_of((fields[index] for index in selection.at["text_column"]), settings)):
                empty.add(line)
            yield text + "\n", 1
        if empty:
            errors.note(f"{path}, {empty}: {empty.count:,} row(s) without text are skipped.")
    elif isinstance(table.format, json_lines.JsonLines):
        list(json_lines.objects(table.file, errors))  # Any lines that it has are damaged, and this reports them.


def opened(path: str, settings: CorpusSettings, errors: SkippedErrors) -> tuple[Table, bool]:
    """Return the file as a table, and whether it is just plain text. Flags that it has no use for get a warning."""
    table = Table(path, "corpus", settings, errors, sample=HEAD, columns=[settings.text_column or "text"])
    is_plain = isinstance(table.format, Delimited) and _is_plain(table, settings)
    kind, unused = ("plain text", ["text_column", "delimiter", "quote"]) if is_plain else ("a table", ["documents"])
    for name in filter(settings.is_changed, unused):
        errors.note(f"warning: --{name} has no effect on {path}, which is {kind}.")
    return table, is_plain


def _is_plain(table: Table, settings: CorpusSettings) -> bool:
    """Return whether a file is just lines, whatever its name: it has one column, no header and no quoting."""
    lines = [line for line in re.split("[\r\n]+", table.file.head) if line.strip()][:200]
    if not lines:
        return True
    if settings.separator and settings.separator in lines[0]:
        return False
    tabbed = sum("\t" in line.strip() for line in lines) > len(lines) / 2
    is_delimited = suffix(table.path) in _DELIMITED_SUFFIXES
    if not (is_delimited or settings.text_column):
        is_asked = settings.strip_markup is not None or settings.documents != "line"
        may_be_table = (tabbed or markup.start_with_ids(lines)) and not is_asked
        return not (may_be_table and has_more_than_prose(table.format.top(200, SkippedErrors())))
    if tabbed or settings.header or starts_with_names(lines[0], settings.text_column, or_usual=is_delimited):
        return False
    if not is_delimited or (suffix(table.path) != ".csv" and not any("\t" in line.strip() for line in lines[:10])):
        return True
    # Commas in prose give rows of every width.
    widths = Counter(map(len, table.format.top(200, faults := SkippedErrors())))
    width, rows = widths.most_common(1)[0] if widths else (1, 0)
    return rows < 0.6 * widths.total() or (
        width == 1 and (len(widths) > 1 or faults.count > 0 or suffix(table.path) != ".csv")
    )


def _joined(file: TextFile, parts: Iterable[str], documents: str, errors: SkippedErrors) -> Iterator[tuple[str, int]]:
    """Work as `as_plain_text` does, for plain text whose `documents` are lines, paragraphs or the whole file."""
    number, at_start = 1, True
    for part in parts:
        ends = part.endswith(("\n", "\r"))
        if not file.is_decoded(part, number, errors):
            yield "\n" * (documents == "line"), 0
        elif at_start and ends and not part.strip():
            yield "\n" * (documents == "paragraph"), 0
        elif ends:
            yield (part.strip() if at_start else part.rstrip()) + ("\n" if documents == "line" else " "), 1
        else:
            yield part, at_start
        number, at_start = number + ends, ends
    yield "\n", 0

"""What kind of file a part of a corpus is, and its documents."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from maskwright import storage
from maskwright.text import archives, json_records, text_column
from maskwright.text.columns import fold, names_in
from maskwright.text.encodings import UNDECODED
from maskwright.text.lines import LONGEST_LINE, JsonFile, LineFile, on_one_line
from maskwright.text.remarks import Damage
from maskwright.text.settings import CorpusSettings
from maskwright.text.tables import Table
from maskwright.text.text_file import TextFile

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")


def in_place(path: str, settings: CorpusSettings, remarks: Damage, sample: int) -> Callable[[int], LineFile] | None:
    """What opens the file for a block size, if it can be read by byte range."""
    if archives.compression(path):
        return None
    table = Table(path, "corpus", settings, Damage(), sample=sample)
    if table.kind not in ("text", "json") or table.file.encoding != "utf-8":
        return None
    if table.kind == "text":
        return (
            functools.partial(LineFile, path) if settings.documents == "line" and _is_plain(table, settings) else None
        )
    table.remarks = remarks
    if json_records.is_array(table.file) or not (choice := text_column.choose(table, settings.text_column)):
        return None
    selection = table.select({"text_column": choice[0]})
    return functools.partial(JsonFile, path, keys=[selection.names[index] for index in selection.at["text_column"]])


def as_plain_text(path: str, settings: CorpusSettings, remarks: Damage) -> Iterator[tuple[str, int]]:
    """Parts of a text with one document a line, each with the number of the file's lines or rows that it took."""
    table = Table(path, "corpus", settings, remarks, sample=None if storage.size(path) < 1 << 24 else 1 << 22)
    if table.kind == "text" and _is_plain(table, settings):
        yield from _joined(table.file, settings.documents, remarks)
    elif choice := text_column.choose(table, settings.text_column):
        for row in table.select({"text_column": choice[0]}, choice[1]):
            yield on_one_line(row.text("text_column")) + "\n", 1
    elif table.kind == "json":
        for _ in json_records.objects(table.file, remarks):  # if it has lines, they are damaged
            pass


def _is_plain(table: Table, settings: CorpusSettings) -> bool:
    """Whatever its name, a file is just lines if it has one column with no header and no quoting."""
    lines = [line for line in re.split("[\r\n]+", table.file.head) if line.strip()][:200]
    if not lines:
        return True
    tabbed = sum("\t" in line.strip() for line in lines) > len(lines) / 2
    first = {fold(cell.strip('" ')) for cell in re.split("[\t,;|]", lines[0])}
    named = settings.header or names_in([settings.text_column or "0"]) & first
    if table.suffix not in _TABLE_SUFFIXES:
        return not (settings.text_column and (tabbed or named))
    if tabbed or named or (len(lines[0]) < 100 and any(map(text_column.is_name, first))):
        return False
    if table.suffix != ".csv" and not any("\t" in line.strip() for line in lines[:10]):
        return True
    # Commas in prose give rows of every width.
    widths = Counter(map(len, table.top(200, faults := Damage())))
    width, rows = widths.most_common(1)[0] if widths else (1, 0)
    return rows < 0.6 * widths.total() or (
        width == 1 and (len(widths) > 1 or faults.count > 0 or table.suffix != ".csv")
    )


def _joined(file: TextFile, documents: str, remarks: Damage) -> Iterator[tuple[str, int]]:
    number, at_start = 1, True
    for part in file.lines(LONGEST_LINE):
        ends = part.endswith(("\n", "\r"))
        if UNDECODED.search(part):
            remarks.damaged(f"{file.path}, line {number}", file.undecoded)
            yield "\n" * (documents == "line"), 0
        elif at_start and ends and not part.strip():
            yield "\n" * (documents == "paragraph"), 0
        elif ends:
            yield (part.strip() if at_start else part.rstrip()) + ("\n" if documents == "line" else " "), 1
        else:
            yield part, at_start
        number, at_start = number + ends, ends
    yield "\n", 0

"""CoNLL: a word on each line with its tag, in any of several columns, and a blank line after each sentence."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from finetune.data.settings import DataSettings
from finetune.inference.tags import OUTSIDE, PREFIXED
from maskwright.errors import UserError
from maskwright.tables.damage import Tally
from maskwright.tables.formats.json_lines import JsonLines
from maskwright.tables.table import Table
from maskwright.tables.text_file import UNDECODED, suffix

_HEADER = re.compile(r"(ner|ne|bio|iob)?[-_]?(tags?|labels?)|ner", re.IGNORECASE)


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]
    line: int
    document: int


def is_conll(table: Table) -> bool:
    """Whether the file is CoNLL by its name, or because most of its lines have one tag in a field of its own."""
    if not table.format.file or isinstance(table.format, JsonLines) or table.file.head.lstrip().startswith('{"'):
        return False
    named = suffix(table.path) in (".conll", ".conllu", ".iob", ".iob2", ".bio")
    return named or bool(suffix(table.path) != ".csv" and _tag_columns(_sample(table)))


def sentences(table: Table, settings: DataSettings) -> Iterator[Sentence]:
    word_at, tag_at, width = _columns(table, settings)
    current, document, wordless = Sentence([], [], 0, 0), 0, Tally()
    for number, line in enumerate(itertools.chain(table.file.records(), [""]), 1):
        if UNDECODED.search(line):
            raise UserError(f"{table.path}, line {number}: {table.file.undecoded}.")
        fields = _fields(line, table)
        if not fields or fields[0] == "-DOCSTART-":
            if current.words:
                yield current
            current, document = Sentence([], [], 0, 0), document + bool(fields)
            continue
        fits = len(fields) == width
        if (line.startswith("#") and not (fits and is_tag(fields[tag_at]))) or (
            number == 1 and fits and _HEADER.fullmatch(fields[tag_at])
        ):
            continue
        if (fields == [OUTSIDE] and width > 1) or (fits and not fields[word_at] and fields[tag_at] == OUTSIDE):
            wordless.add(number)
            continue
        if not fits or not fields[tag_at] or not fields[word_at]:
            raise UserError(
                f"{table.path}, line {number}: this has {sum(map(bool, fields))} field(s), and most have {width}. "
                "Give it a word and a tag, and put tabs between the columns if a word holds a space."
            )
        current = current if current.words else Sentence([], [], number, document)
        current.words.append(fields[word_at])
        current.tags.append(fields[tag_at])
    if wordless:
        table.errors.note(f"{table.path}, {wordless}: {wordless.count:,} line(s) have no word, and are skipped.")


def is_tag(field: str) -> bool:
    return field == OUTSIDE or bool(PREFIXED.fullmatch(field) and " " not in field)


def _fields(line: str, table: Table) -> list[str]:
    if not line.strip():
        return []
    separator = table.reading.separator or ("\t" if "\t" in line.strip(" \r\n") else " ")
    if separator == " ":
        return re.split("[ \t]+", line.strip(" \t\r\n"))
    return [field.strip() for field in line.rstrip(f"{separator} \r\n").split(separator)]


def _sample(table: Table) -> list[list[str]]:
    """The fields of the file's first lines, for those that have the commonest number of fields."""
    rows = [fields for line in re.split("[\r\n]+", table.file.head) if (fields := _fields(line, table))]
    widths = Counter(len(fields) for fields in rows if not fields[0].startswith(("# ", "-DOCSTART-")))
    width = widths.most_common(1)[0][0] if widths else 0
    return [fields for fields in rows if len(fields) == width] if widths[width] > widths.total() / 2 else []


def _tag_columns(rows: list[list[str]]) -> list[int]:
    return [at for at, column in enumerate(zip(*rows, strict=True)) if sum(map(is_tag, column)) > len(column) / 2]


def _columns(table: Table, settings: DataSettings) -> tuple[int, int, int]:
    """The words' column, the tags' column, and how many there are."""
    rows = _sample(table)
    if (width := len(rows[0]) if rows else 0) < 2:
        raise UserError(f"{table.path} has no column of tags. Give a word and its tag on each line.")

    def given(flag: str) -> int | None:
        value = getattr(settings, flag)
        if value and not (value.isdecimal() and int(value) < width) and value not in rows[0]:
            raise UserError(f"--{flag}={value}: {table.path} is CoNLL. Give an index from 0 to {width - 1}.")
        return value and (int(value) if value.isdecimal() else rows[0].index(value))

    tagged = _tag_columns(rows) or [width - 1]
    used = [at for at in tagged if any(row[at] != OUTSIDE and is_tag(row[at]) for row in rows)]
    if (tag_at := given("label_column")) is None:
        tag_at = tagged[-1]
        if set(used) - {tag_at}:
            table.errors.note(
                f"{table.path} has tags in the columns {', '.join(map(str, tagged))}, counted from 0, and the last "
                "is read. --label_column chooses another."
            )
    if (word_at := given("text_column")) is None:
        others = [at for at in range(width) if at != tag_at]
        numbered = [at for at in others if sum(row[at].isdecimal() for row in rows) > 0.9 * len(rows)]
        word_at = next((at for at in others if at not in numbered), others[0])
        if word_at:
            table.errors.note(
                f"The words of {table.path} are taken from column {word_at}. --text_column chooses another."
            )
    return word_at, tag_at, width

"""Files with a word in each row, as CoNLL has: which column holds what, and where a sentence ends."""

import itertools
import re
import statistics
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from finetune.data.settings import DataSettings
from finetune.inference.tags import OUTSIDE, marked
from finetune.tasks.tagging.words import Sentence
from maskwright.errors import UserError
from maskwright.storage.damage import SkippedErrors
from maskwright.storage.text_file import suffix
from maskwright.tables.formats.format import Fields, Grid, is_filled
from maskwright.tables.formats.json_lines import JsonLines
from maskwright.tables.table import Table

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
TYPED = re.compile(r"(?i)[BIESLUM][-_]\S+|\S+[-_][BIESLUM]")
_HEADER = re.compile(r"(?i)(words?|tokens?|form|text)\t.*|.*\t((ner|ne|bio|iob)?[-_ ]?(tags?|labels?)|ner)")
_AMONG_FEATURES = re.compile(r"(?:^|\|)\w+=(O|[BIESLU]-[^|]+)(?:\||$)")  # as in CoNLL-U's `SpaceAfter=No|name=B-PER`
_UPOS, _MISC = 3, 9  # columns of CoNLL-U


def is_tag(field: str) -> bool:
    return field in tuple("OoBIESLUM") or bool(TYPED.fullmatch(field))


def is_conll(table: Table) -> bool:
    """Return whether the file is CoNLL by its name, by a column of tags, or by blocks of lines of single words."""
    if not table.format.file or isinstance(table.format, JsonLines) or table.file.head.lstrip().startswith('{"'):
        return False
    if suffix(table.path) in (*SUFFIXES, ".csv"):
        return suffix(table.path) != ".csv"
    rows = sample(table)
    plain = sum(len(row) > 1 and not re.search(r'[ "]|[\[{].', "".join(row)) for row in rows) > 0.8 * len(rows)
    return bool(_tag_columns(rows) or (plain and len(re.findall(r"\n\s*\n", table.file.head)) > 1))


def sample(table: Table) -> list[list[str]]:
    """Return the fields of the words at the file's start."""
    return regular(_fields(line, table) for line in re.split("[\r\n]+", table.file.head))


def regular(lines: Iterable[list[str]]) -> list[list[str]]:
    """Return the lines that are no comments and have the usual number of fields, if most have one number."""
    rows = [fields for fields in lines if fields and not fields[0].startswith(("#", "-DOCSTART-"))]
    width = statistics.mode(map(len, rows)) if rows else 0
    return own if len(own := [fields for fields in rows if len(fields) == width]) > len(rows) / 2 else []


def lines_of(table: Table) -> list[Fields]:
    """Return the fields of a CoNLL file's lines, in which a quote is only a character."""
    numbered = enumerate(table.file.records(), 1)
    return [(at, _fields(line, table)) for at, line in numbered if table.file.is_decoded(line, at, table.errors)]


def rows_of(table: Table) -> list[Fields]:
    """Return the rows of a table that is CoNLL as a spreadsheet saves it. Any other table gives none."""
    if not isinstance(table.format, Grid) or not _tag_columns(regular(table.format.top(200, SkippedErrors()))):
        return []
    rows = table.format.rows(set(), table.errors)
    return [(line, [field.strip() for field in fields] * is_filled((line, fields))) for line, fields in rows]


def read(table: Table, lines: list[Fields], settings: DataSettings) -> list[Sentence]:
    """Return the sentences in a file's lines. Their group is their document, unless `--group_column` gives one."""
    if not (full := regular(fields for _, fields in lines)) or (width := len(full[0])) < 2:
        raise UserError(f"{table.path} has no column of tags. Give a word and its tag on each line.")
    is_treebank = width == _MISC + 1 and full[0][0][:1].isdecimal()
    word_at, tag_at, group_at = _columns(table, full, is_treebank, settings)
    known, top = {fields[tag_at] for fields in full}, full[0]
    is_named = _HEADER.fullmatch(f"{top[word_at]}\t{top[tag_at]}") or top[tag_at] == settings.label_column
    header = top if settings.header or (is_named and not is_tag(top[tag_at]) and not top[tag_at].isdecimal()) else None
    typed = set(filter(TYPED.fullmatch, known))
    rows: list[Fields] = []
    breaks, groups, document = {0}, [], 0
    for line, fields in itertools.dropwhile(lambda row: header and row[1] != header, lines):  # A title may lead.
        if not fields or fields[0] == "-DOCSTART-":
            breaks.add(len(rows))
            document += bool(fields)
            continue
        if width == 2 and len(fields) == 1 and (fields[0] == OUTSIDE or fields[0] in typed):  # The word is a space.
            fields.insert(word_at, "")
        if len(fields) > width and TYPED.fullmatch(last := fields[width - 1]) and last not in known:
            fields = [*fields[: width - 1], " ".join(fields[width - 1 :])]  # The type holds a space.
        fits = len(fields) == width
        is_word = fits and (len(rows) not in breaks or fields[tag_at] in known or is_tag(fields[tag_at]))
        # A treebank's `1-2` and `8.1` stand for words that other lines give, or that the text does not have.
        if (
            fields == header
            or (fields[0].startswith("#") and not is_word)
            or (is_treebank and re.fullmatch(r"\d+[-.]\d+", fields[0]))
        ):
            continue
        if not fits:
            raise UserError(
                f"{table.path}, line {line}: this has {sum(map(bool, fields))} field(s), and most have {width}. "
                "Give it a word and a tag, and put tabs between the columns if a word or a type holds a space."
            )
        if is_treebank and (found := _AMONG_FEATURES.search(fields[tag_at])):
            fields[tag_at] = found[1]
        rows.append((line, fields))
        groups.append(f"{table.path} {document}" if group_at is None else fields[group_at])
    return list(sentences(rows, breaks, word_at, tag_at, groups))


def sentences(rows: list[Fields], breaks: set[int], word_at: int, tag_at: int, groups: list[str]) -> Iterator[Sentence]:
    """Yield the sentences of rows that each hold a word. They begin at the `breaks`, unless a column marks far more."""
    columns = list(zip(*(fields for _, fields in rows), strict=True))
    others = (_starts(column) for at, column in enumerate(columns) if at not in (word_at, tag_at))
    fewest = 5 * len(breaks - {0, len(rows)})
    starts = max((own for own in others if fewest < len(own) < len(rows) / 2), key=len, default=breaks)
    changes = (at for at in range(1, len(rows)) if groups[at] and groups[at] != groups[at - 1])
    for start, end in itertools.pairwise(sorted({0, *starts, *changes, len(rows)})):
        yield Sentence(columns[word_at][start:end], columns[tag_at][start:end], groups[start], rows[start][0])


def _starts(column: Sequence[str]) -> set[int]:
    """Return the rows at which sentences begin, if this column numbers their words or names each sentence."""
    if all(map(str.isdecimal, column)) and np.sum((steps := np.diff(np.array(column, float))) == 1) > len(column) / 2:
        return set((np.flatnonzero(steps <= 0) + 1).tolist())
    filled = [(at, value) for at, value in enumerate(column) if value]  # A name may stand only beside the first word.
    changes = {at for (_, before), (at, value) in itertools.pairwise(filled) if value != before}
    return changes if column[0] and len(changes) < 1.1 * len(set(column)) - 1 else set()


def _fields(line: str, table: Table) -> list[str]:
    if not line.strip():
        return []
    separator = table.reading.separator or ("\t" if "\t" in line.strip(" \r\n") else " ")
    if separator == " ":
        return list(map(sys.intern, re.split("[ \t]+", line.strip(" \t\r\n"))))
    fields = line.rstrip(f"{separator} \r\n").split(separator)
    return ['"' if field == '"' * 4 else sys.intern(field.strip()) for field in fields]  # pandas quotes a quote.


def _tag_columns(rows: list[list[str]]) -> list[int]:
    counts = map(Counter, zip(*rows, strict=True))
    return [at for at, own in enumerate(counts) if sum(own[one] for one in own if is_tag(one)) > len(rows) / 2]


def _columns(
    table: Table, rows: list[list[str]], is_treebank: bool, settings: DataSettings
) -> tuple[int, int, int | None]:
    """Return the columns of the words, the tags and any groups."""
    width = len(rows[0])

    def given(flag: str) -> int | None:
        value = getattr(settings, flag)
        if value and not (value.isdecimal() and int(value) < width) and value not in rows[0]:
            raise UserError(f"--{flag}={value}: {table.path} is CoNLL. Give an index from 0 to {width - 1}.")
        return (int(value) if value.isdecimal() else rows[0].index(value)) if value else None

    if (tag_at := given("label_column")) is None:
        tagged = _tag_columns(rows)
        tag_at = _outermost(table, rows, tagged) if tagged else _UPOS if is_treebank else width - 1
        if not tagged and is_treebank:
            other = f" --label_column={_MISC} reads its entities." * any(
                _AMONG_FEATURES.search(row[_MISC]) for row in rows
            )
            table.errors.note(f"The tags of {table.path} are its parts of speech, in column {_UPOS}.{other}")
    if (word_at := given("text_column")) is None:
        others = [at for at in range(width) if at != tag_at]
        numbered = [at for at in others if sum(row[at][:1].isdecimal() for row in rows) > 0.9 * len(rows)]
        naming = [at for at in others if sum(a[at] == b[at] for a, b in itertools.pairwise(rows)) > len(rows) / 2]
        word_at = next((at for at in others if at not in numbered + naming), others[0])
        if word_at:
            table.errors.note(
                f"The words of {table.path} are taken from column {word_at}. --text_column chooses another."
            )
    return word_at, tag_at, given("group_column")


def _outermost(table: Table, rows: list[list[str]], tagged: list[int]) -> int:
    """Of the columns that hold tags, the one with the entities: not the phrases, nor a level nested within it."""
    types = {at: {name for _, name in marked({row[at] for row in rows}).values()} for at in tagged}
    tagged = [at for at in tagged if "NP" not in types[at]] or tagged
    words = {at: {number for number, row in enumerate(rows) if row[at] != OUTSIDE} for at in tagged if types[at]}
    outer = max(words, key=lambda at: len(words[at]), default=tagged[-1])
    for at in sorted(words.keys() - {outer}):
        within = len(words[at] & words[outer])
        if not (types[at] & types[outer] and 0.8 * len(words[at]) <= within < 0.8 * len(words[outer])):
            raise UserError(
                f"{table.path} has tags in the columns {min(at, outer)} and {max(at, outer)}, counted from 0. "
                "Choose one with --label_column."
            )
        table.errors.note(
            f"The tags of {table.path} are in column {outer}. Column {at} is nested in it, and is not read."
        )
    return outer

"""Checks on the columns that were chosen: those that are read hold text, and no other could change their meaning."""

import itertools
import re
from collections.abc import Mapping, Sequence

from finetune.data.examples import Example, Examples
from finetune.data.settings import DataSettings
from maskwright.errors import UserError
from maskwright.tables.columns import fold, is_number
from maskwright.tables.formats.format import Nested
from maskwright.tables.table import Table

_SAMPLE, _FEWEST_TO_JUDGE = 1000, 10  # rows
_PROSE = re.compile(r"(\b[^\W\d]+,? ){3}[^\W\d]|[\u0e00-\u0eff\u3040-\u9fff]{6}")
_SECOND = re.compile(r"(text|sentence|sent|question) ?(2|b|pair)|hypothesis")
_PRINTED = re.compile(r"""(?s)[\[({]\s*(['"].*['"]\s*[:,\s'"\])]|[\[{]\s*['"]).*(?<=[\])}])|b(['"]).*\2""")
_ID = re.compile(r"(?i)[a-z]{0,12}[-_:#]?\d+|[\da-f-]{24,}")


def unread(table: Table, columns: Mapping[str, str], header: bool | None, rows: int | None) -> dict[str, list[str]]:
    """Return the cells of the first `rows`, or of all, in each column that no given flag reads. Long ones are cut."""
    selection = table.select(columns, header, every_field=True)
    used = {index for indices in selection.at.values() for index in indices}
    found: dict[int, list[str]] = {at: [] for at, name in enumerate(selection.names) if name.strip() and at not in used}
    for _, fields in itertools.islice(selection.records, rows if found else 0):
        for at, cells in found.items():
            cells.append(type(fields[at])(fields[at].strip()[:300]))
    return {selection.names[at]: cells for at, cells in found.items()}


def is_prose(cells: Sequence[str]) -> bool:
    """Return whether most of a column's cells have several words, and are not just the names of a few classes."""
    prose = list(filter(_PROSE.search, sample := cells[:_SAMPLE]))
    return 2 * len(prose) > len(sample) and len(set(prose)) > len(prose) / 5


def refuse_second_text(table: Table, columns: Mapping[str, str], header: bool | None, settings: DataSettings) -> None:
    """Refuse to pass over the second half of a pair, or over any prose if the user has not named the text's column."""
    if settings.text_pair_column or table.format.text_column:
        return
    for name, cells in unread(table, columns, header, _SAMPLE).items():
        if _SECOND.fullmatch(fold(name)) and any(cells):
            raise UserError(
                f"{table.path} also has the column {name!r}, so its labels may be about pairs. If they are, give "
                f"--text_pair_column={name}, and otherwise --text_pair_column=none."
            )
        if not settings.text_column and is_prose(cells) and not any(isinstance(cell, Nested) for cell in cells):
            own = columns["text_column"]
            raise UserError(
                f"{table.path} also has text in the column {name!r}, on which the labels may depend. Give "
                f"--text_column={name},{own} to read both, or --text_column={own} to leave it out."
            )


def refuse_other_than_text(examples: Examples, texts: Sequence[tuple[Example, str]], flag: str) -> None:
    """Refuse a column that holds printed lists and objects, or nothing but numbers and ids. A stray one may be text."""
    step = len(texts) // _SAMPLE + 1
    sample = [(row, text.strip()) for row, text in texts[::step] if text.strip()]
    printed = [row for row, text in sample if _PRINTED.fullmatch(text[:200] + text[200:][-200:])]
    if len(printed) > max(1, len(sample) / 10):
        raise UserError(
            f"{examples.where(printed)}: this is a list or an object as a program prints it, and would be learned with "
            f"its brackets and keys. Save the words alone in a column, and give that as --{flag}."
        )
    ids = [row for row, text in sample if len(text) < 50 and (is_number(text) or _ID.fullmatch(text))]
    if len(ids) >= max(_FEWEST_TO_JUDGE, 0.9 * len(sample)):
        raise UserError(f"{examples.where(ids)}: this is a number or an id. Give the column of the text as --{flag}.")

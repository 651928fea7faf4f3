"""Which label cells mean "no label". They are made empty, and `--unlabelled` then says what becomes of their rows."""

import functools
import re
from collections.abc import Collection, Sequence

from finetune.data.examples import Splits
from finetune.data.settings import DataSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tables.columns import is_number, label_key

ONLY_BLANK = "blank"  # the `--missing_label` with which every value is a label
# Programs write these in place of a value: pandas, databases, spreadsheets and public data sets.
_MARK = re.compile(r"(?i)\[?(nan|null|<na>|\\N|#n/a|#(value|ref|num|null|div/0)!|#name\?|unlabell?ed|unsup)\]?")
# People write these for no label, and also as the names of classes.
_WORD = re.compile(r"None|NONE|(?i:n[/.]?a\.?)|\?+|[-–—]+")
_SENTINEL = re.compile(r"-(1|9+|100)(\.0)?")


def means_none(cell: str, settings: DataSettings, or_may: bool = False) -> bool:
    """Return whether a cell is empty, `--missing_label` or a mark such as NaN. With `or_may`, so is None or N/A."""
    if not cell or (given := settings.missing_label or "") == ONLY_BLANK:
        return not cell
    is_given = bool(given) and label_key(cell) in map(label_key, [given, *given.split(",")])
    return is_given or bool(_MARK.fullmatch(cell) or (or_may and _WORD.fullmatch(cell)))


def without_marks(read: Splits, names: Sequence[str], settings: DataSettings, numeric: bool) -> Splits:
    """Return the examples with empty label cells wherever these mean none. A value that has two readings is refused.

    `names` are the labels that are known beforehand, and `numeric` says that the task's labels are numbers.
    """
    cells = {cell for split in read.values() for row in split.rows for cell in row.cells} - {""}
    known = set() if numeric else set(map(label_key, names))
    own = {cell for cell in cells if not known or label_key(cell) not in known or cell == settings.missing_label}
    marks = {cell for cell in own if means_none(cell, settings)}
    if not settings.missing_label:
        doubtful = _doubtful(own - marks)
        others = cells - marks - doubtful
        if known or numeric or (len(others) > 1 and all(map(is_number, others))):  # Such a word cannot be a label.
            marks |= {cell for cell in doubtful if known or not is_number(cell)}
        if (doubtful := doubtful - marks) and len(cells - marks) > 2:  # Of two values, each must be a label.
            raise _two_readings(read, sorted(doubtful), settings)
        if marks:
            values = ", ".join(map(repr, sorted(marks)))
            say(f"{values} is read as no label. If it is a label, give --missing_label={ONLY_BLANK}.")
    emptied = functools.partial(_emptied, marks, settings.unlabelled == "keep")
    return {name: split.relabelled(emptied) for name, split in read.items()} if marks else read


def _doubtful(cells: Collection[str]) -> set[str]:
    """Return the values that may mean no label. A -1 beside other negative numbers does not."""
    negative = [cell for cell in cells if re.match(r"[-−][\d.,]", cell)]
    lone = set(negative) if all(map(_SENTINEL.fullmatch, negative)) else set()
    return lone | set(filter(_WORD.fullmatch, cells))


def _two_readings(read: Splits, values: list[str], settings: DataSettings) -> UserError:
    found = ((split, [row for row in split.rows if set(values) & set(row.cells)]) for split in read.values())
    where = next(split.where(rows) for split, rows in found if rows)
    skip = " with --unlabelled=skip" * (settings.unlabelled == "error")
    return UserError(
        f"{where}: {' or '.join(map(repr, values))} may be a label, or may mean that there is none. For a label, give "
        f"--missing_label={ONLY_BLANK}. For none, give --missing_label={','.join(values)}{skip}."
    )


def _emptied(marks: set[str], keeps: bool, cells: list[str]) -> list[str]:
    """A row that lacks one of its label columns has no label. If it is kept, it does not lose the others."""
    return cells if marks.isdisjoint(cells) else [cell if keeps and cell not in marks else "" for cell in cells]

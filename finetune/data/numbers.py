"""Labels that are numbers, as spreadsheets in any country write them."""

import functools
import itertools
import math
import re
from collections.abc import Iterable

import numpy as np

from finetune.data.examples import Example, Examples, Splits
from finetune.data.labels import single_cells
from finetune.data.settings import DataSettings
from finetune.data.unlabelled import ONLY_BLANK
from maskwright.console import say
from maskwright.errors import UserError

_THOUSANDS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (",.", ".,")}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NARROW = {ord("−"): "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # to ASCII
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SUMMARY = re.compile(r"(?i)\W*(grand |sub-?)?(totals?|totaal|totale|sum|summe|gesamt|合計|合计|average|avg|mean)\W*")
_FAR, _FEWEST_TO_JUDGE = 10, 20  # times the range of the other labels; examples
_LARGEST = 1e18  # A label's square must fit in float32.


def read_numbers(splits: Splits, settings: DataSettings) -> dict[str, np.ndarray]:
    """Return each split's labels, `[examples, 1]`."""
    cells = single_cells(splits, settings)
    found = {name: _numbers(splits[name], cells[name], _marks(cells, name, settings)) for name in cells}
    if not settings.missing_label:
        _refuse_outlier(splits, found)
    return found


def without_totals(examples: Examples, settings: DataSettings) -> Examples:
    """Return the examples without the rows in which a spreadsheet sums or averages the other rows of a file."""
    marks = {settings.decimal_mark} if settings.decimal_mark else decimal_marks({row.cells[0] for row in examples.rows})
    number = functools.cache(lambda cell: readings(cell, marks))
    totals = []
    for _, own in itertools.groupby(examples.rows, lambda row: row.file):
        rows = [row for row in own if number(row.cells[0])]
        totals += _totals(rows, [number(row.cells[0])[0] for row in rows])
    if not totals:
        return examples
    say(f"{examples.where(totals)}: {len(totals):,} row(s) hold the total or the mean of others, and are skipped.")
    skipped = set(map(id, totals))
    return examples.take([at for at, row in enumerate(examples.rows) if id(row) not in skipped])


def _totals(rows: list[Example], values: list[float]) -> list[Example]:
    """A row that is called a total may stand anywhere. Any other must be the first or the last, and stand out."""
    named = [at for at, row in enumerate(rows) if any(len(one) < 30 and _SUMMARY.fullmatch(one) for one in row.parts)]
    found, plain = [], np.delete(values, named)
    for before, at in itertools.pairwise([-1, *named]):
        parts = [part for part in (plain, np.array(values[before + 1 : at])) if len(part) > 1]
        summaries = [of(part) for part in parts for of in (np.sum, np.mean, len)]
        if values[at] not in plain and np.isclose(values[at], summaries, rtol=0.02).any():
            found.append(at)
    for at in {0, len(rows) - 1} - set(named) if len(plain) > 5 else ():
        others = np.delete(values, [*named, at])
        if abs(values[at]) > 2 * np.abs(others).max() and math.isclose(values[at], others.sum(), rel_tol=1e-3):
            found.append(at)
    return [rows[at] for at in sorted(found)]


def _refuse_outlier(splits: Splits, found: dict[str, np.ndarray]) -> None:
    """Refuse a value such as 999 among ratings, whose squared error would outweigh all the others."""
    values = np.unique(every := np.concatenate(list(found.values())))
    for value, others in ((values[0], values[1:]), (values[-1], values[:-1])):
        spread = np.ptp(others) if len(others) else 0
        if len(every) >= _FEWEST_TO_JUDGE and 0 < _FAR * spread < min(abs(others - value)):
            name = next(name for name in found if value in found[name])
            rows = [splits[name].rows[at] for at in np.flatnonzero(found[name] == value)]
            raise UserError(
                f"{splits[name].where(rows)}: this label is far from all others, which lie between {others[0]:g} and "
                f"{others[-1]:g}. If it is right, give --missing_label={ONLY_BLANK}. If it means no label, give "
                f"--missing_label={rows[0].cells[0]} with --unlabelled=skip."
            )


def _marks(cells: dict[str, list[str]], split: str, settings: DataSettings) -> set[str]:
    """Return the decimal marks of a split: as the user says, as its values show, or as those of the other splits do."""
    if settings.decimal_mark:
        return {settings.decimal_mark}
    return decimal_marks(cells[split]) or decimal_marks(itertools.chain(*cells.values()))


def _numbers(split: Examples, cells: list[str], marks: set[str]) -> np.ndarray:
    values = [readings(_TRUTHS.get(cell.lower(), cell), marks) for cell in cells]
    faults = {
        0: "the label is not a number, which this task needs. Correct it, or name it as --missing_label",
        2: "the label's mark could be a decimal one or separate thousands. Give --decimal_mark, or write 1200.5",
    }
    for count, fault in faults.items():
        if rows := [row for row, value in zip(split.rows, values, strict=True) if len(value) == count]:
            raise UserError(f"{split.where(rows)}: {fault}.")
    return np.array(values, np.float32)


def decimal_marks(column: Iterable[str]) -> set[str]:
    """Return the marks that some value shows to be decimal ones, as `3,5` and `1.200.000` show the comma to be."""
    marks = set()
    for text in map(_tidy, column):
        for mark, other in (",.", ".,"):
            if not _THOUSANDS[mark].fullmatch(text):
                marks |= {mark} if text.count(mark) == 1 and other not in text else set()
            elif text.count(mark) > 1 or other in text:
                marks.add(other)
    return marks


def readings(text: str, marks: set[str]) -> list[float]:
    """Return what a value can mean given these `decimal_marks`: nothing, one number, or two as `1,200` can."""
    text = _tidy(text)
    found = {}
    for decimal, thousands in (".,", ",."):
        plain = text.replace(thousands, "") if _THOUSANDS[thousands].fullmatch(text) else text
        if thousands not in plain and _PLAIN.fullmatch(plain := plain.replace(decimal, ".")):
            found[decimal] = float(plain)
    found = {mark: value for mark, value in found.items() if mark in marks} or found
    return [value for value in dict.fromkeys(found.values()) if math.fabs(value) < _LARGEST]


def _tidy(text: str) -> str:
    """Return the value in ASCII, without gaps between thousands, and with a minus for an accountant's (3) or 3-."""
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", text.strip().translate(_NARROW))
    return re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", text) if text.endswith((")", "-")) else text

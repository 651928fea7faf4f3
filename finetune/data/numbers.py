"""Labels that are numbers, as spreadsheets in any country write them."""

import math
import re
from collections.abc import Iterable

import numpy as np

from finetune.data.examples import Examples, Splits
from finetune.data.labels import single_cells
from finetune.data.settings import DataSettings
from maskwright.console import say
from maskwright.errors import UserError

_THOUSANDS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (",.", ".,")}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NARROW = {ord("−"): "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # to ASCII
_LARGEST = 1e18  # A label's square must fit in float32.


def read_numbers(splits: Splits, settings: DataSettings) -> dict[str, np.ndarray]:
    """Each split's labels, `[examples, 1]`."""
    cells = single_cells(splits, settings)
    return {name: _numbers(splits[name], cells[name], _marks(splits, cells, name, settings)) for name in cells}


def _marks(splits: Splits, cells: dict[str, list[str]], split: str, settings: DataSettings) -> set[str]:
    """The decimal marks of a split: as the user says, as its values show, or as those of the other splits do."""
    marks = {settings.decimal_mark} if settings.decimal_mark else decimal_marks(cells[split])
    if marks:
        return marks
    everything = {_tidy(cell) for own in cells.values() for cell in own}
    if (marks := decimal_marks(everything)) or not any(_THOUSANDS["."].fullmatch(_tidy(cell)) for cell in cells[split]):
        return marks
    if any(re.fullmatch(r"[-+]?\d{3}", cell) for cell in everything):  # Beside 850, a 1.200 may well be 1,200.
        return {".", ","}
    say(
        f"warning: in {splits[split].path}, a label such as 1.200 is read as 1.2. "
        "If its point separates thousands, give --decimal_mark=,"
    )
    return {"."}


def _numbers(split: Examples, cells: list[str], marks: set[str]) -> np.ndarray:
    values = [readings(cell, marks) for cell in cells]
    faults = {
        0: "the label is not a number, which this task needs. Correct it, or name it as --missing_label",
        2: "the label's mark could be a decimal one or separate thousands. Give --decimal_mark, or write 1200.5",
    }
    for count, fault in faults.items():
        if rows := [row for row, value in zip(split.rows, values, strict=True) if len(value) == count]:
            raise UserError(f"{split.where(rows)}: {fault}.")
    *others, (last,) = values
    above = [one for (one,) in others]
    if len(above) > 4 and last > 2 * max(above) > 0 and math.isclose(last, sum(above), rel_tol=1e-3):
        say(f"warning: {split.where(split.rows[-1:])}: this label is the sum of those above. Remove a total.")
    return np.array(values, np.float32)


def decimal_marks(column: Iterable[str]) -> set[str]:
    """The marks that some value shows to be decimal ones, as `3,5` and `1.200.000` show the comma to be."""
    marks = set()
    for text in map(_tidy, column):
        for mark, other in (",.", ".,"):
            if not _THOUSANDS[mark].fullmatch(text):
                marks |= {mark} if text.count(mark) == 1 and other not in text else set()
            elif text.count(mark) > 1 or other in text:
                marks.add(other)
    return marks


def readings(text: str, marks: set[str]) -> list[float]:
    """What a value can mean in a column with these `decimal_marks`: nothing, one number, or two as `1,200` can."""
    text = _tidy(text)
    found = {}
    for decimal, thousands in (".,", ",."):
        plain = text.replace(thousands, "") if _THOUSANDS[thousands].fullmatch(text) else text
        if thousands not in plain and _PLAIN.fullmatch(plain := plain.replace(decimal, ".")):
            found[decimal] = float(plain)
    if len(set(found.values())) == 2:
        # Without a sign of decimal commas, a point is what it is in every program's output.
        known = marks or ({"."} if "." in text else set())
        found = {mark: value for mark, value in found.items() if mark in known} or found
    return [value for value in dict.fromkeys(found.values()) if math.fabs(value) < _LARGEST]


def _tidy(text: str) -> str:
    return re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", text.strip().translate(_NARROW))

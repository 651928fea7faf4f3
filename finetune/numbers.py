"""Numbers as spreadsheets in any country write them."""

import math
import re
from collections.abc import Iterable

_THOUSANDS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (",.", ".,")}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NARROW = {ord("−"): "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # and full-width forms
_LARGEST = 1e18  # its square must fit in float32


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

"""Lists and objects in a table's cells, and finding the characters that an annotation means."""

import ast
import itertools
import json
import re
from typing import Any

_NEARBY = 50  # characters


def structured(cell: str) -> Any:
    """The list or object that a cell holds, as JSON, Python or NumPy prints one. Any other cell gives None."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    if re.fullmatch(r"\[[\d\s]*\]", cell):
        return cell[1:-1].split()
    for parse in (json.loads, lambda text: ast.literal_eval(re.sub(r"'\s+'", "', '", text))):
        try:
            return parse(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return None


def offset(value: Any) -> int:
    """A whole number, however it was saved. Anything else raises a ValueError."""
    return int(str(value).removesuffix(".0"))


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """The span without spaces at its ends, which an annotator's mouse easily takes in."""
    part = text[start:end]
    return start + len(part) - len(part.lstrip()), end - len(part) + len(part.rstrip())


def nearest(text: str, quoted: str, start: int) -> tuple[int, int] | None:
    """Where the quoted words stand, nearest to `start` or else first. Other spacing or case will do if need be."""
    if start >= 0 and text.startswith(quoted, start):
        return start, start + len(quoted)
    loose = r"\s+".join(map(re.escape, quoted.split()))
    patterns = map(re.compile, (rf"(?<!\w){loose}(?!\w)", loose, f"(?i){loose}"))
    reaches = (_NEARBY, len(text)) if start >= 0 else (len(text),)
    for reach, pattern in itertools.product(reaches, patterns):
        around = pattern.finditer(text, max(start - reach, 0), max(start, 0) + len(quoted) + reach)
        if found := min(around, key=lambda one: abs(one.start() - start), default=None):
            return found.span()
    return None


def in_context(text: str, start: int, end: int, reach: int = 40) -> str:
    """A span with what stands around it, as in `…words [[before]] and after…`."""
    low, high = max(start - reach, 0), end + reach
    return f"{'…' * (low > 0)}{text[low:start]}[[{text[start:end]}]]{text[end:high]}{'…' * (high < len(text))}"

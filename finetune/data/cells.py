"""Lists and objects in a table's cells, and finding the characters that an annotation means."""

import ast
import functools
import itertools
import json
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from maskwright.console import say
from maskwright.tokenizer.words import is_unspaced

Bounds = tuple[int, int]
_NEARBY = 50  # characters
_FEW = 4  # So many marks may cut words without showing that all offsets are shifted.
# NumPy wraps values in their types, and prints no commas. The groups are an item's end, and a gap before the next item.
_PRINTED = re.compile(
    r"""(?:array|list|np\.\w+)(?=\()|,\s*+dtype=[^()]*+"""
    r"""|('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\w.]++|[\]})])(\s++(?![,:\]})]))?"""
)
_LENGTHS: dict[str, Callable[[str], int]] = {  # How long a text is, to the tools that write offsets.
    "characters": len,
    "UTF-16 units": lambda text: len(text.encode("utf-16-le")) // 2,
    "UTF-8 bytes": lambda text: len(text.encode()),
    "characters, with a line end as one": lambda text: len(text) - text.count("\r"),
    "characters, with a line end as two": lambda text: len(text) + text.count("\n"),
    "UTF-16 units, with a line end as one": lambda text: len(text.replace("\r", "").encode("utf-16-le")) // 2,
}
_SHIFTS = {"": (0, 0), ", and include the end": (0, 1), ", from 1 and with the end": (-1, 0), ", from 1": (-1, -1)}


class Mark(NamedTuple):
    """A part of a text, as a file gives it."""

    text: str
    start: int  # It is -1 if the file gives only the words.
    end: int | None  # Without it, the part is as long as its words.
    quoted: str | None = None  # its words, if the file has them


def structured(cell: str) -> Any:
    """Return the list or object that a cell holds, as JSON, Python or NumPy prints one. Any other cell gives None."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    if re.fullmatch(r"\[[\d\s]*\]", cell):
        return cell[1:-1].split()
    for parse in (json.loads, _printed):
        try:
            return parse(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return None


def _printed(cell: str) -> Any:
    value = ast.literal_eval(_PRINTED.sub(lambda found: (found[1] or "") + "," * bool(found[2]), cell))
    json.dumps(value)  # This refuses the `...` that NumPy prints in place of a long list's middle.
    return value if isinstance(value, list | dict) else None


def offset(value: Any) -> int:
    """Return a whole number, however it was saved. Anything else raises a ValueError."""
    return int(str(value).removesuffix(".0"))


def located(marks: Sequence[Mark], path: str) -> list[Bounds | None]:
    """Return the characters that each of a file's marks means, without spaces at the ends, or None if it fits nowhere.

    How the offsets count is decided once: it is the way under which they best give their quoted words, whole words,
    and spellings that recur. A mark whose words are still not at its offsets goes to the nearest place that has them.
    """

    def merit(way: tuple[str, str]) -> float:
        own = list(_counted(given, *way))
        fits = list(map(fit, given, own))
        if way[1] and fits.count(0) > len(fits) / 5:  # A shift must explain nearly all.
            return -np.inf
        spellings = {given[at].text[slice(*span)] if span else at for at, span in enumerate(own)}
        # Each moved mark has a price, so that one careless span cannot move a whole file.
        return sum(fits) - len(spellings) - sum(map(operator.ne, own, plain)) / 4

    given = [mark for mark in marks if mark.start >= 0]
    plain, texts = list(_counted(given, "characters", "")), {mark.text for mark in given}
    units = {tuple(map(length, texts)): unit for unit, length in reversed(_LENGTHS.items())}.values()
    ways = [(unit, "") for unit in _LENGTHS if unit in units]  # Of those that agree on these texts, only the first.
    if mostly_misfit(given, plain):
        ways += [(unit, shift) for unit, _ in ways for shift in _SHIFTS if shift]
    unit, shift = max(ways, key=merit) if ways[1:] else ways[0]
    if (unit, shift) != ("characters", ""):
        say(f"The offsets of {path} count {unit}{shift}.")
    spans, moved = [], 0
    for mark, span in zip(marks, _counted(marks, unit, shift), strict=True):
        if mark.quoted and mark.quoted.strip() and not fit(mark, span):
            span = nearest(mark.text, mark.quoted.strip(), span[0] if span else min(mark.start, len(mark.text)))
            moved += bool(span) and mark.start >= 0
        spans.append(trimmed(mark.text, *span) if span and mark.text[slice(*span)].strip() else None)
    if moved:
        say(f"{path}: {moved:,} span(s) are not at their offsets, and are moved to the nearest place with their words.")
    return spans


def _counted(marks: Sequence[Mark], unit: str, shift: str) -> Iterator[Bounds | None]:
    """Yield each mark's characters if its offsets count in this way, or None if they then fall outside of its text."""
    length, (to_start, to_end) = _LENGTHS[unit], _SHIFTS[shift]
    for text, own in itertools.groupby(marks, lambda mark: mark.text):
        whole = length(text)
        before = None if whole == len(text) else np.append(0, np.fromiter(map(length, text), np.int32).cumsum())
        for _, start, end, quoted in own:
            start, end = start + to_start, start + to_start + length(quoted or "") if end is None else end + to_end
            if not 0 <= start < end <= whole:
                yield None
            else:
                yield (start, end) if before is None else tuple(before.searchsorted([start, end]).tolist())


def fit(mark: Mark, span: Bounds | None) -> int:
    """Return how well the span suits a mark: 3 for its quoted words, 2 for whole words, 1 with spaces round them."""
    if not span or not (part := mark.text[slice(*span)]).strip():
        return 0
    # Label Studio spells out line ends, and saves what the mouse took in even if it widens that to whole words.
    quoted, found = ("".join(one.replace("\\n", "").split()) for one in (mark.quoted or "", part))
    if quoted == found:
        return 3
    if quoted not in found or any(_is_within_word(mark.text, at) for at in trimmed(mark.text, *span)):
        return 0
    return 1 + (part == part.strip())


def mostly_misfit(marks: Sequence[Mark], spans: Sequence[Bounds | None]) -> bool:
    """Return whether so many spans cut words or lack their quoted words that their offsets must count otherwise."""
    return list(map(fit, marks, spans)).count(0) > max(len(marks) / 2, _FEW)


def _is_within_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and _is_letter(text[at - 1]) and _is_letter(text[at])


@functools.cache
def _is_letter(one: str) -> bool:
    """Those of Chinese, Japanese, Korean and Thai do not count, since a span may rightly end between any two."""
    return unicodedata.category(one)[0] in "LMN" and unicodedata.east_asian_width(one) != "W" and not is_unspaced(one)


def trimmed(text: str, start: int, end: int) -> Bounds:
    """Return the span without spaces at its ends, which an annotator's mouse easily takes in."""
    part = text[start:end]
    return start + len(part) - len(part.lstrip()), end - len(part) + len(part.rstrip())


def nearest(text: str, quoted: str, start: int) -> Bounds | None:
    """Return where the quoted words stand, nearest to `start` or else first. Other spacing or case is a last resort."""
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
    """Return a span with what stands around it, as in `…words [[before]] and after…`."""
    low, high = max(start - reach, 0), end + reach
    return f"{'…' * (low > 0)}{text[low:start]}[[{text[start:end]}]]{text[end:high]}{'…' * (high < len(text))}"

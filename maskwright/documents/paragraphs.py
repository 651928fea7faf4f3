"""What a reader gives: paragraphs, made of lines that were wrapped or hyphenated."""

import dataclasses
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from maskwright.tokenizer.words import is_unspaced

_SOFT_HYPHEN = "\xad"
_BROKEN = re.compile(r"(?<![^\W_])([^\W_]{1,60})[-\u2010]\Z")
_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_SUSPENDED = {"and", "or", "to", "und", "oder", "et", "ou"}  # as in "pre- and post-operative"
# The first kind is a terminal's colour code, which text that was pasted from one keeps.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\xad\u200b\ufeff\ufffe\uffff\ud800-\udfff]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")


class Unreadable(Exception):
    """A file gives no text. The message is its cause and its remedy, without a full stop."""


class Line(NamedTuple):
    text: str
    page: int | None = None  # from 1


class Paragraph(NamedTuple):
    text: str
    page: int | None = None  # on which it starts
    turns: Sequence[tuple[int, int]] = ()  # For each later page, where in the text it starts, and its number.


@dataclasses.dataclass
class Contents:
    paragraphs: list[Paragraph]
    dropped: list[str] = dataclasses.field(default_factory=list)  # running heads, page numbers and navigation
    links: list[str] = dataclasses.field(default_factory=list)  # the addresses of the pictures that it shows
    scanned_pages: int = 0


def joined(paragraphs: Iterable[Sequence[Line]]) -> list[Paragraph]:
    """Return each run of lines as one line. Those without a letter or a digit are left out."""
    runs = [[Line(text, page) for raw, page in lines if (text := " ".join(raw.split()))] for lines in paragraphs]
    hyphens, found = _Hyphens(runs), []
    for lines in filter(None, runs):
        parts, turns, length = [], list[tuple[int, int]](), 0
        for line, after in zip(lines, [*lines[1:], None], strict=True):
            parts.append(part := _plain(hyphens.before(line.text, after.text) if after else line.text))
            length += len(part)
            if after and after.page and after.page != line.page:
                turns.append((length, after.page))
        if _WORD.search(text := "".join(parts).strip()):
            found.append(Paragraph(text, lines[0].page, turns))
    return found


def _plain(text: str) -> str:
    return _LIGATURE.sub(lambda one: unicodedata.normalize("NFKC", one[0]), _INVISIBLE.sub("", text))


class _Hyphens:
    """Tells "treat-ment" from "double-blind" at a line's end, by how the same document spells them elsewhere."""

    def __init__(self, runs: list[list[Line]]) -> None:
        pairs = ((one.text, after.text) for lines in runs for one, after in itertools.pairwise(lines))
        self._uses: Counter[str] = Counter()
        if broken := [parts for one, after in pairs if (parts := _parts(one, after))]:
            for word in _WORD.findall("\n".join(line.text for lines in runs for line in lines).lower()):
                self._uses.update([word] if "-" not in word else _with_its_parts(word))
            self._uses.subtract(part for parts in broken for part in parts)
        leads = [self._lead(*parts) for parts in broken]
        # Most word processors and browsers break a word only at a hyphen that it has anyway.
        self._hyphenates = sum(lead > 0 for lead in leads) >= sum(lead < 0 for lead in leads) / 4

    def before(self, line: str, after: str) -> str:
        """Return a line with what joins it to the next."""
        if parts := _parts(line, after):
            if parts[1] in _SUSPENDED and self._lead(*parts) <= 0:
                return line + " "
            return line[:-1] if self._is_one_word(*parts, line, after) else line
        is_tight = line[-1] == _SOFT_HYPHEN or re.search(r"\S[-–—/]\Z", line[-2:]) or after[0] in "–—"
        return line if is_tight or (_is_wide(line[-1]) and _is_wide(after[0])) else line + " "

    def _lead(self, first: str, second: str) -> int:
        return self._uses[first + second] - self._uses[f"{first}-{second}"]

    def _is_one_word(self, first: str, second: str, line: str, after: str) -> bool:
        if lead := self._lead(first, second):
            return lead > 0
        are_words = all(len(part) > 2 and self._uses[part] > 0 for part in (first, second))
        could_be = (first + second).isalpha() and line[-2].isupper() == after[0].isupper() and len(first) > 1
        return self._hyphenates and could_be and not are_words


def _parts(line: str, after: str) -> tuple[str, str] | None:
    """Return the two halves, in lower case, of what a hyphen at a line's end divides."""
    first, second = _BROKEN.search(line[-62:]), _WORD.match(after)
    return (first[1].lower(), second[0].partition("-")[0].lower()) if first and second else None


def _with_its_parts(compound: str) -> list[str]:
    parts = compound.split("-")
    return [*parts, *map("-".join, itertools.pairwise(parts))]


def _is_wide(character: str) -> bool:
    return is_unspaced(character) or character in "、。，．；：！？（）"

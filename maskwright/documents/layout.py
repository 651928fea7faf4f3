"""From words on pages to paragraphs in reading order. A distance in these rules is in font sizes."""

import bisect
import dataclasses
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from maskwright.documents.paragraphs import Line

_GUTTER, _COLUMN = 0.8, 8  # the narrowest gap between columns, and the narrowest column of prose
_EDGE = 0.06  # of a page's height
_MARGIN_ROWS = 3  # A running head or foot has at most this many lines.
_LOOKED_BACK = 40  # paragraphs, for one that a figure, a table or footnotes have interrupted
_NUMBER = re.compile(r"\d{1,9}")
_PAGE_NUMBER = re.compile(r"(?i)[-–—\[( ]*(p(age|\.) ?)?(\d{1,4}|x{0,3}(ix|iv|v?i{0,3}))( ?(of|/) ?\d+)?[-–—\]) ]*")
_FINISHED = re.compile(r"[.!?:;؟।。！？][\"'”’)\]]*(\[?[\d,–-]{1,12}\]?)?\Z")
_CAPTION = re.compile(r"(?i)(fig(ure|\.)|table) ?\w{1,4}[.:]")
_ITEM = re.compile(r"[•◦▪‣●■\uf0b7]|(\[\d+\]|\(?(\d{1,2}(\.\d+)*|[a-z]|[ivx]{1,4})[.)]|[-–*]) ")


class Box(NamedTuple):
    """A word or a line."""

    text: str
    left: float
    right: float
    baseline: float  # It grows down the page.
    size: float

    def is_beside(self, other: "Box") -> bool:
        return abs(self.baseline - other.baseline) < 0.6 * max(self.size, other.size)

    def is_above(self, other: "Box") -> bool:
        return self.baseline < other.baseline and self.left < other.right and other.left < self.right

    def has_size_of(self, other: "Box") -> bool:
        return abs(self.size - other.size) < 0.07 * self.size


@dataclasses.dataclass
class Page:
    number: int
    lines: list[Box]
    top: float
    bottom: float

    def has_in_its_margin(self, line: Box) -> bool:
        """Return whether a line is smaller than most, and nearer to the edge than text ever is."""
        is_small = line.size < 0.95 * statistics.median(one.size for one in self.lines)
        margin = min(line.baseline - self.top, self.bottom - line.baseline)
        return is_small and margin < _EDGE * (self.bottom - self.top)


def lines(words: list[Box]) -> list[Box]:
    """Return a page's lines in reading order, which is the file's own unless that jumps from column to column."""
    ordered = _untangled(_merged(words, _GUTTER))
    return _merged(ordered, float("inf"))


def _merged(boxes: list[Box], widest_gap: float) -> list[Box]:
    """Join boxes that follow each other on one line. The result has the size and the baseline of most of its text."""
    runs = [boxes[:1]] if boxes else []
    for before, one in itertools.pairwise(boxes):
        gap = max(one.left - before.right, before.left - one.right)
        if one.is_beside(before) and gap < widest_gap * one.size:
            runs[-1].append(one)
        else:
            runs.append([one])

    def whole(run: list[Box]) -> Box:
        letters = [one for one in run for _ in range(0, len(one.text), 3)]
        baseline = statistics.median_low(one.baseline for one in letters)
        size = statistics.median_low(one.size for one in letters)
        left, right = min(one.left for one in run), max(one.right for one in run)
        return Box(" ".join(one.text for one in run), left, right, baseline, size)

    return list(map(whole, runs))


def _untangled(parts: list[Box]) -> list[Box]:
    """Put each column's lines together, where a file draws its columns a line of each in turn."""
    wide = [one for one in parts if one.right - one.left > _COLUMN * one.size]
    starts = Counter(round(one.left) for one in wide)
    ends = sorted(one.right for one in wide)
    gutters: list[float] = []
    for left in sorted(left for left, count in starts.items() if count >= 4):
        if bisect.bisect(ends, left) - bisect.bisect(ends, gutters[-1] + 40 if gutters else -1e9) >= 4:
            gutters.append(left - 2)

    def column(one: Box) -> int:
        return bisect.bisect(gutters, one.left)

    ordered = []
    for _, group in itertools.groupby(parts, lambda one: column(one) == bisect.bisect(gutters, one.right)):
        band = list(group)
        columns = [column(one) for one in band if one.right - one.left > _COLUMN * one.size]
        jumps = sum(one != other for one, other in itertools.pairwise(columns))
        ordered += sorted(band, key=column) if jumps > max(4, len(columns) / 3) else band
    return ordered


def remove_running_heads(pages: list[Page]) -> list[str]:
    """Remove and return what stands apart at the top or foot of a page, and is a page number, is small or recurs."""
    margins = [(page, list(_outer_rows(page, side))) for page in pages for side in (1, -1)]
    seen: dict[Hashable, set[int]] = defaultdict(set)
    for page, rows in margins:
        for depth, (row, _) in enumerate(rows):
            for key in _keys(row, page.number, depth):
                seen[key].add(page.number)

    def runs(row: list[Box], page: Page, depth: int) -> bool:
        if not depth and (_PAGE_NUMBER.fullmatch(" ".join(one.text for one in row)) or page.has_in_its_margin(row[0])):
            return True
        enough = {"text": 2 if len(pages) < 8 else 3, "number": max(3, len(pages) / 3)}
        return any(len(seen[key]) >= enough[key[0]] for key in _keys(row, page.number, depth))

    dropped = []
    for page, rows in margins:
        running = rows[: next((at for at, (row, _) in enumerate(rows) if not runs(row, page, at)), None)]
        while running and not running[-1][1]:
            running.pop()
        gone = {one for row, _ in running for one in row}
        dropped += [one.text for one in page.lines if one in gone]
        page.lines = [one for one in page.lines if one not in gone]
    return dropped


def _outer_rows(page: Page, side: int) -> Iterator[tuple[list[Box], bool]]:
    """Yield the first rows from the top (1) or the bottom (-1), each with whether a gap parts it from the next."""
    rows: list[list[Box]] = []
    for one in sorted(page.lines, key=lambda one: side * one.baseline):
        if rows and one.is_beside(rows[-1][0]):
            rows[-1].append(one)
        else:
            rows.append([one])
    for row, inner in itertools.islice(itertools.pairwise(rows), _MARGIN_ROWS):
        yield sorted(row, key=lambda one: one.left), abs(inner[0].baseline - row[0].baseline) > 1.7 * row[0].size


def _keys(row: list[Box], page: int, depth: int) -> Iterator[tuple[str, Hashable]]:
    """Yield what a running head shares with its like on other pages: its place, its words, and its lead in number."""
    text, place = " ".join(one.text for one in row), round(row[0].baseline / 4)
    yield "text", (place, text)
    for number in _NUMBER.finditer(text):
        lead = int(number[0]) - page
        yield "text", (place, text[: number.start()], lead, text[number.end() :])
        if not depth and (not number.start() or number.end() == len(text)):  # A chapter's title may stand beside it.
            yield "number", (place, lead)


class _Placed(NamedTuple):
    line: Box
    page: int
    indent: float  # from the left of its column
    slack: float  # what is left of its column's width, in points
    width: float  # of its column


def paragraphs(pages: list[Page]) -> list[list[Line]]:
    """Return the lines of each paragraph. One may go on in another column, or on another page."""
    placed = [one for page in pages for one in _placed(page)]
    steps: dict[int, Counter[float]] = defaultdict(Counter)
    for (above, *_), (below, *_) in itertools.pairwise(placed):
        if above.is_above(below) and above.has_size_of(below):
            steps[round(above.size)][round(2 * (below.baseline - above.baseline)) / 2] += 1
    leading = {size: min(own.most_common(1)[0][0], 2.5 * size) for size, own in steps.items()}
    found: list[list[_Placed]] = []
    current: list[_Placed] = []
    for one in placed:
        before = current[-1] if current else None
        if before and before.page == one.page and before.line.is_above(one.line):
            is_near = one.line.baseline - before.line.baseline < 1.2 * leading.get(round(before.line.size), 0)
            if is_near and before.line.has_size_of(one.line) and not _starts_anew(current, one):
                current.append(one)
                continue
            before = None
        if not (current := _interrupted(found[-_LOOKED_BACK:], one, before)):
            found.append(current)
        current.append(one)
    return [[Line(one.line.text, one.page) for one in own] for own in found]


def _placed(page: Page) -> Iterator[_Placed]:
    """Yield each line with its place in its column, which is as wide as the lines of its size around it."""
    for at, line in enumerate(page.lines):
        around = page.lines[max(at - 6, 0) : at + 7]
        column = [one for one in around if one.has_size_of(line) and abs(one.left - line.left) < 4 * line.size]
        left, right = min(one.left for one in column), max(one.right for one in column)
        yield _Placed(line, page.number, (line.left - left) / line.size, right - line.right, right - left)


def _is_full(one: _Placed, after: Box) -> bool:
    """Return whether a line ended only because the next word had no room on it."""
    word = (after.right - after.left) * min(len(after.text.partition(" ")[0]) + 1, 20) / len(after.text)
    return one.slack < word + 0.15 * one.width


def _starts_anew(paragraph: list[_Placed], one: _Placed) -> bool:
    """Return whether a line starts a paragraph, though it follows the one above at the usual distance."""
    last, line = paragraph[-1], one.line
    is_finished, is_indented = _FINISHED.search(last.line.text[-20:]), line.left - last.line.left > 0.7 * line.size
    if _ITEM.match(line.text) and (is_finished or _ITEM.match(paragraph[0].line.text) or not line.text[0].isascii()):
        return True
    if line.text[0].islower():
        return False
    # The second line of an item is indented too.
    return not _is_full(last, line) or bool(is_finished and is_indented and len(paragraph) > 1)


def _interrupted(earlier: list[list[_Placed]], one: _Placed, before: _Placed | None) -> list[_Placed]:
    """Return the paragraph whose sentence a line goes on with, or []. `before` ended the column before the line's."""
    for paragraph in reversed(earlier):
        last = paragraph[-1]
        is_alike = last.line.has_size_of(one.line) and (last is before or abs(last.width - one.width) < one.width / 5)
        if is_alike and one.page - last.page < 3 and (last is before or not _CAPTION.match(paragraph[0].line.text)):
            is_wide = last.width > _COLUMN * last.line.size
            is_next = last is before and one.indent < 0.5 and len(paragraph) > 1 and not _CAPTION.match(one.line.text)
            is_unfinished = not _FINISHED.search(last.line.text[-20:]) or (is_next and paragraph[0].indent > 0.7)
            is_open = is_wide and _is_full(last, one.line) and is_unfinished
            goes_on = (one.line.text[0].islower() or is_next) and not _ITEM.match(one.line.text)
            return paragraph if is_open and goes_on else []
    return []

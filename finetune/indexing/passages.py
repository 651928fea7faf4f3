"""A corpus as passages that a model can read whole, each with where it is from."""

import bisect
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from finetune.batching.framing import in_groups
from maskwright.corpus import markup, sentences
from maskwright.corpus.converting import Found, extraction_for, text_files
from maskwright.corpus.line_files import document_of
from maskwright.corpus.plain_text import as_plain_text, opened
from maskwright.corpus.settings import CorpusSettings
from maskwright.documents.paragraphs import Paragraph
from maskwright.storage.damage import SkippedErrors
from maskwright.tables.columns import fold
from maskwright.tables.table import Table
from maskwright.tables.text_column import select_text
from maskwright.tokenizer.tokenizer import Tokenizer

_ID = re.compile(r" ?((doc|document|passage|article|corpus) ?)?id|pmid|pmcid")
_SHORT, _ENOUGH = 120, 300  # characters: a heading or an item, and a run of those that stands by itself


class Passage(NamedTuple):
    text: str
    file: str
    page: int | None = None
    id: str | None = None
    title: str = ""  # of its row. Every part of a long row is searched with it.

    @property
    def searched(self) -> str:
        return f"{self.title} {self.text}".strip()


class CorpusReader:
    """Reads a corpus once. After that, `notices` says what was skipped."""

    def __init__(self, found: Found, settings: CorpusSettings) -> None:
        self.found, self.settings, self.errors = found, settings, SkippedErrors()
        self.extraction, self.lines = extraction_for(found, settings), 0

    def texts(self) -> Iterator[Passage]:
        """Yield lines, rows and paragraphs of any length."""
        with self.extraction as extraction:
            for path in text_files(self.found, self.settings, extraction):
                table, is_plain = opened(path, self.settings, self.errors)
                for one in self._lines(path) if is_plain else self._rows(table):
                    self.lines += 1
                    yield from [one._replace(text=text)] if (text := self._words(one.text)) else []
            extraction.finish()
        for path in extraction.paths:
            for page, own in itertools.groupby(_by_page(extraction.paragraphs(path)), lambda one: one.page):
                yield from (Passage(text, path, page) for text in _with_headings([one.text for one in own]))

    def _words(self, text: str) -> str:
        strips = self.settings.strip_markup
        return text.strip() if strips is False else markup.stripped(text.strip(), keeps_marks=not strips)

    def _lines(self, path: str) -> Iterator[Passage]:
        parts: list[str] = []
        for part, _ in as_plain_text(path, self.settings, self.errors):
            parts.append(part)
            if part.endswith("\n"):
                yield Passage("".join(parts), path)
                parts.clear()

    def _rows(self, table: Table) -> Iterator[Passage]:
        if not (selection := select_text(table, self.settings.text_column, every_field=True)):
            return
        texts, names = selection.at["text_column"], list(map(fold, selection.names))
        id_ = next((at for at, name in enumerate(names) if _ID.fullmatch(name)), None)
        titles = [at for at, name in enumerate(names) if name == "title" and not self.settings.text_column]
        for _, fields in selection.records:
            title, text = (document_of((fields[at] for at in own), self.settings) for own in (titles, texts))
            own = None if id_ is None else fields[id_].strip() or None
            yield Passage(text or title, table.path, None, own, self._words(title) * bool(text and titles != texts))


def _by_page(paragraphs: list[Paragraph]) -> Iterator[Paragraph]:
    """Cut paragraphs where the first sentence of a new page starts, so that a passage is found on its page."""
    for text, page, turns in paragraphs:
        starts, done = [*(end.end() for end in sentences.END.finditer(text)), len(text)] if turns else [], 0
        for offset, later in turns:
            cut = max(done, starts[bisect.bisect_left(starts, min(offset, len(text)))])
            yield from [Paragraph(text[done:cut].strip(), page)] * (cut > done)
            done, page = cut, later
        yield from [Paragraph(text[done:], page)] * (done < len(text))


def _with_headings(paragraphs: list[str]) -> Iterator[str]:
    """Join a heading or a short item to what follows it, since by itself it answers nothing."""
    waiting = ""
    for one in paragraphs:
        waiting = f"{waiting}\n{one}".lstrip()
        if len(one) > _SHORT or len(waiting) > _ENOUGH:
            yield waiting
            waiting = ""
    yield from filter(None, [waiting])


def fitted(texts: Iterator[Passage], tokenizer: Tokenizer, room: int) -> Iterator[Passage]:
    """Yield the texts cut into passages of at most `room` tokens, with their titles."""
    for group in in_groups(texts, lambda one: (one.text, one.title)):
        counts, tokens = tokenizer.spans([text for one in group for text in (one.title, one.text)])
        starts = np.split(tokens[:, 1], np.cumsum(counts)[:-1])
        for one, title, own in zip(group, starts[::2], starts[1::2], strict=True):
            if len(title) > room // 2:  # It is too long to repeat.
                yield from fitted(iter([one._replace(text=one.searched, title="")]), tokenizer, room)
                continue
            cuts = [0, *_cuts(one.text, own, room - len(title)), len(one.text)]
            parts = (one.text[start:end].strip() for start, end in itertools.pairwise(cuts))
            yield from (one._replace(text=part) for part in parts if part)


def _cuts(text: str, starts: np.ndarray, room: int) -> Iterator[int]:
    """Yield the cuts that give parts of like size, between sentences or else words. `starts` are the tokens'."""
    if len(starts) <= room:
        return
    gaps = (sentences.END, re.compile(r"\s"))
    choices = [np.searchsorted(starts, [gap.start() + (gap[0] != " ") for gap in one.finditer(text)]) for one in gaps]
    done = 0
    while (left := len(starts) - done) > room:
        even = done + left // math.ceil(left / room)
        within = (own[slice(*np.searchsorted(own, [done + room // 4, done + room], "right"))] for own in choices)
        near = next((own for own in within if len(own)), np.array([even]))
        done = int(near[np.abs(near - even).argmin()])
        yield int(starts[done])

"""Leaving the documents out of a corpus that give a labelled text away."""

import contextlib
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from maskwright.console import counted, say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import ScreeningSettings
from maskwright.errors import UserError
from maskwright.randomness import hashed
from maskwright.storage.text_file import suffix
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.settings import Reading
from maskwright.tables.sources import open_tables
from maskwright.tokenizer.words import plain_words

RUN = 13  # Texts overlap if they share this many words in a row, as in Brown et al. 2020.
_WEIGHTS = np.array([hashed("run", at) | 1 for at in range(RUN)], np.uint64)


class HeldOutTexts:
    """Texts that training must not see. Case, spacing and punctuation do not count."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._keys = np.unique(np.concatenate([np.zeros(1, np.uint64), *map(_keys, texts)]))

    def are_in(self, document: str) -> bool:
        """Return whether the document is one of the texts, or shares a run of words with one."""
        keys = _keys(document)
        return bool((self._keys[np.searchsorted(self._keys, keys, "right") - 1] == keys).any())


def exclude(corpora: Sequence[Corpus], settings: ScreeningSettings) -> None:
    """Leave out what `--exclude` names, in one pass before training, so that the stream has nothing to remember."""
    if not settings.exclude:
        return
    answers = HeldOutTexts(_labelled_texts(settings.exclude, settings.show_text))
    for corpus in corpora:
        blocks = counted(corpus.placed(range(corpus.blocks)), total=corpus.blocks, desc="Screening", unit="block")
        found = [(len(own), places[np.fromiter(map(answers.are_in, own), bool)]) for places, own in blocks]
        count, leaks = sum(count for count, _ in found), np.concatenate([leaks for _, leaks in found])
        corpus.left_out = np.union1d(corpus.left_out, leaks)
        if len(corpus.left_out) == count:
            raise UserError(f"--exclude leaves nothing of {corpus.flag}. Give other text.")
        say(f"Of the {count:,} documents of {corpus.flag}, {len(leaks):,} that share text with --exclude are left out.")


def _keys(text: str) -> np.ndarray:
    """Return a hash of each run of words, or of all of a shorter text."""
    words = plain_words(text)
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64, len(words))
    return np.correlate(hashes, _WEIGHTS[: len(words)]) if words else hashes


def _labelled_texts(files: str, show_text: bool) -> Iterator[str]:
    """Yield every cell, so that no column has to be named, and the sentences that run down a CoNLL file."""
    with contextlib.ExitStack() as keep:
        for table in open_tables(files, "exclude", Reading(show_text=show_text), keep):
            is_lines = isinstance(table.format, Delimited) and suffix(table.path) != ".csv"
            if not is_lines or suffix(table.path) == ".tsv":
                yield from (cell for row in table.select({}, False, every_field=True) for cell in row.fields)
            lines = (row.fields[0] for row in table.lines()) if is_lines else ()
            for _, run in itertools.groupby(lines, lambda line: bool(line) and not line.startswith("# ")):
                rows = list(run)
                yield from (cell for row in rows for cell in row.split("\t"))
                yield from map(" ".join, zip(*map(str.split, rows), strict=False))

"""Leaving documents out of a corpus: those that give a labelled text away, and those that repeat another."""

import contextlib
import hashlib
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from maskwright.console import counted, say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import ScreeningSettings
from maskwright.errors import UserError
from maskwright.randomness import hashed
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.settings import Reading
from maskwright.tables.sources import open_tables
from maskwright.tables.text_file import suffix
from maskwright.tokenizer.words import plain_words

RUN = 13  # Texts overlap if they share this many words in a row, as in Brown et al. 2020.
_WEIGHTS = np.array([hashed("run", at) | 1 for at in range(RUN)], np.uint64)


class HeldOutTexts:
    """Texts that training must not see. Case, spacing and punctuation do not count."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._keys = np.unique(np.concatenate([np.zeros(1, np.uint64), *map(_keys, texts)]))

    def are_in(self, document: str) -> bool:
        """Returns whether the document is one of the texts, or shares a run of words with one."""
        keys = _keys(document)
        return bool((self._keys[np.searchsorted(self._keys, keys, "right") - 1] == keys).any())


def screen(corpora: Sequence[Corpus], settings: ScreeningSettings) -> None:
    """Sets what each corpus leaves out, in one pass before training, so that the stream has nothing to remember."""
    if not (settings.exclude or settings.drop_duplicates):
        return
    answers = HeldOutTexts(_labelled_texts(settings.exclude, settings.show_text)) if settings.exclude else None
    found = [_scanned(corpus, answers) for corpus in corpora]
    digests = np.concatenate([digests for _, digests, _ in found])
    repeats = np.full(len(digests), settings.drop_duplicates)
    repeats[np.unique(digests, return_index=True)[1]] = False
    for corpus, (places, _, leaks) in zip(corpora, found, strict=True):
        own, repeats = repeats[: len(places)] & ~leaks, repeats[len(places) :]
        if (own | leaks).all():
            raise UserError(f"--exclude and --drop_duplicates leave nothing of {corpus.flag}. Give other text.")
        reasons = [f"{leaks.sum():,} that share text with --exclude"] * bool(answers)
        reasons += [f"{own.sum():,} duplicate(s)"] * settings.drop_duplicates
        say(f"Of the {len(places):,} documents of {corpus.flag}, {' and '.join(reasons)} are left out.")
        corpus.left_out = places[own | leaks]


def _scanned(corpus: Corpus, answers: HeldOutTexts | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each document's place, its hash, and whether it shares text with a held-out example."""
    places, digests, leaks = [], bytearray(), bytearray()
    blocks = counted(corpus.each(range(corpus.blocks)), total=corpus.blocks, desc="Screening", unit="block")
    for block, documents in enumerate(blocks):
        places.append(corpus.places(block, len(documents)))
        digests += b"".join(hashlib.blake2b(one.encode(), digest_size=8).digest() for one in documents)
        leaks += bytes(map(answers.are_in, documents)) if answers else bytes(len(documents))
    return np.concatenate(places), np.frombuffer(digests, np.uint64), np.frombuffer(leaks, bool)


def _keys(text: str) -> np.ndarray:
    """Returns a hash of each run of words, or of all of a shorter text."""
    words = plain_words(text)
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64, len(words))
    return np.correlate(hashes, _WEIGHTS[: len(words)]) if words else hashes


def _labelled_texts(files: str, show_text: bool) -> Iterator[str]:
    """Yields every cell, so that no column has to be named, and the sentences that run down a CoNLL file."""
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

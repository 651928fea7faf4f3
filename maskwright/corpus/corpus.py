"""A corpus: files, folders and globs seen as one numbered sequence of blocks of documents."""

import bisect
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from maskwright import storage
from maskwright.console import say
from maskwright.corpus import markup
from maskwright.corpus.converting import converted, stamp
from maskwright.corpus.line_files import LineFile
from maskwright.corpus.plain_text import in_place
from maskwright.corpus.sentences import Boilerplate
from maskwright.corpus.settings import CorpusSettings, MixtureSettings
from maskwright.documents.account import Account
from maskwright.documents.kinds import by_name, parts_of_pages
from maskwright.errors import UserError
from maskwright.randomness import permuted
from maskwright.storage.damage import SkippedErrors
from maskwright.storage.overlap import overlapped, pool
from maskwright.tables.files import ArchiveFiles, find_files, split_patterns
from maskwright.tables.text_column import is_code

# Blocks are the unit of shuffling, so a small corpus gets small ones.
SMALLEST_BLOCK, LARGEST_BLOCK, WANTED_BLOCKS = 256, 16384, 4096
MOST_DAMAGE = 0.01  # If a larger share of the lines is damaged, the files are being misread.
_SAMPLE = 1 << 21  # This many bytes are checked for damage and repeats at the start.
_LONG_REQUEST = 1 << 23  # A bucket that is read in order is asked for this many bytes at a time.


class Corpus:
    """The documents of a flag's files, in `blocks` numbered blocks that can be read in any order."""

    def __init__(
        self, patterns: str, flag: str = "corpus", settings: CorpusSettings | None = None, block_size: int | None = None
    ) -> None:
        self.flag = f"--{flag}={patterns}"
        settings = settings or CorpusSettings(corpus=patterns)
        self.damage, self._strips_markup = SkippedErrors(), settings.strip_markup
        found = find_files(patterns, flag)
        found = [one for one in found if isinstance(one, ArchiveFiles) or storage.size(one) or by_name(one)]
        self.stamp = functools.partial(stamp, found, settings)
        paths = [path for path in found if isinstance(path, str)]
        parts = set() if settings.strip_markup is False else parts_of_pages(paths)
        paths = [path for path in paths if path not in parts and storage.size(path)]
        look = functools.partial(in_place, settings=settings, errors=self.damage)
        openers = overlapped(look, paths, any(map(storage.is_remote, paths)))
        direct = {path: opener for path, opener in zip(paths, openers, strict=True) if opener}
        self.account = Account()  # of the files that are documents
        if others := [one for one in found if one not in direct]:
            text, lines, self.account = converted(others, settings, self.damage)
            for path in direct:
                self.account.count_text(storage.size(path))
            for notice in self.account.notices(self.flag):
                say(notice)
            refuse_many(self.flag, self.damage, self.damage.count, lines + self.damage.count, allowed=10 * bool(direct))
            direct[text] = functools.partial(LineFile, text)
        self.size = sum(map(storage.size, direct))
        block_size = block_size or min(max(self.size // WANTED_BLOCKS, SMALLEST_BLOCK), LARGEST_BLOCK)
        self.files = [opener(block_size) for opener in direct.values()]
        self._remote = any(map(storage.is_remote, direct))
        self._page = storage.SMALL if self.size <= storage.SMALL else 0
        self._starts = list(itertools.accumulate((file.blocks for file in self.files), initial=0))
        self.blocks = self._starts[-1]
        self.left_out = np.zeros(0, np.int64)  # the places of documents that are never read, in order
        self.boilerplate = Boilerplate()
        self._damaged_blocks: set[int] = set()
        self._lines: float | None = None  # an estimate, once a sample has been read
        self._places_reported = 0
        self._marked_up = self._has_ids = False
        self.sampled = min(self.blocks, max(64, _SAMPLE // block_size))  # blocks
        self._check_sample(self.sampled)

    def read(self, block: int) -> list[str]:
        """Return the documents of a block, stripped and never blank."""
        return self._documents(*self._fetch(block, self._page))

    def expect(self, block: int) -> None:
        """Start to fetch a block that will soon be read. If that fails, the reading tries again."""
        if self._remote:
            pool.submit(self._fetch, block, self._page)

    def each(self, blocks: Iterable[int]) -> Iterator[list[str]]:
        """Yield each block's documents, fetched ahead of need. Consecutive blocks come many to a request."""
        return itertools.starmap(self._documents, self._fetched(blocks))

    def placed(self, blocks: Iterable[int]) -> Iterator[tuple[np.ndarray, list[str]]]:
        """Work as `each` does, but leave nothing out, and give each document a number that no other has."""
        for block, file, start, data in self._fetched(blocks):
            documents = self._parsed(block, file, start, data)
            yield np.arange(len(documents), dtype=np.int64) + (block << 32), documents

    def at(self, place: int) -> str:
        """Return the document that `placed` gives this number."""
        return next(self.placed([place >> 32]))[1][place & 0xFFFFFFFF]

    def _fetched(self, blocks: Iterable[int]) -> Iterator[tuple[int, LineFile, int, bytes]]:
        page = self._page or (_LONG_REQUEST if isinstance(blocks, range) and blocks.step == 1 else 0)
        return overlapped(functools.partial(self._fetch, page=page), blocks, self._remote)

    def _fetch(self, block: int, page: int) -> tuple[int, LineFile, int, bytes]:
        index = bisect.bisect_right(self._starts, block) - 1
        start, data = self.files[index].fetch(block - self._starts[index], page)
        return block, self.files[index], start, data

    def _documents(self, block: int, file: LineFile, start: int, data: bytes) -> list[str]:
        low, high = np.searchsorted(self.left_out, [block << 32, block + 1 << 32])
        dropped = set(self.left_out[low:high].tolist())
        placed = enumerate(self._parsed(block, file, start, data), block << 32)
        return [text for place, one in placed if place not in dropped and (text := self.boilerplate.cut(one, place))]

    def _parsed(self, block: int, file: LineFile, start: int, data: bytes) -> list[str]:
        found = file.parse(start, data)
        if found.damaged and block not in self._damaged_blocks:
            self._damaged_blocks.add(block)
            for offset, problem in found.damaged:
                self.damage.damaged(file.where(offset) if self.damage.wants_places else "", problem)
            if self._lines:
                refuse_many(self.flag, self.damage, self.damage.count, self._lines)
                self._tell_of_damage()
        documents = markup.without_ids(found.documents) if self._has_ids else found.documents
        if self._strips_markup is not False:
            documents = [text for one in documents if (text := markup.stripped(one, not self._strips_markup))]
            self._marked_up = self._marked_up or documents != found.documents
        return documents

    def scattered(self, first: int = 0) -> Iterator[list[str]]:
        """Yield every block once, in a fixed random order, so that the first few are a fair sample."""
        return self.each(map(self.drawn, range(first, self.blocks)))

    def drawn(self, index: int) -> int:
        """Return the block that has this index in the order of `scattered`."""
        return permuted(index, self.blocks, "scattered")

    def blocks_in(self, size: float) -> int:
        """Return how many blocks make about this many bytes, or all of the corpus."""
        return min(self.blocks, math.ceil(self.blocks * size / self.size))

    def sample(self, size: float) -> Iterator[str]:
        """Yield the documents of a fair sample of about this many bytes."""
        return itertools.chain.from_iterable(itertools.islice(self.scattered(), self.blocks_in(size)))

    def fingerprint(self) -> str:
        """Return a hash of the sizes and a sample of the text. It is cheap at any size, and survives a move."""
        digest = hashlib.sha256(repr([file.size for file in self.files]).encode() + self.left_out.tobytes())
        for documents in itertools.islice(self.scattered(), 64):
            digest.update("\n".join(documents).encode())
        return digest.hexdigest()[:16]

    def checksum(self) -> str:
        """Return a hash of all the text."""
        digest = hashlib.sha256()
        for documents in self.each(range(self.blocks)):
            digest.update("".join(document + "\n" for document in documents).encode())
        return digest.hexdigest()

    def sum_up(self) -> None:
        """Say how many damaged lines were skipped. A command calls this at its end."""
        if self.damage.count:
            say(f"warning: {self.damage.count:,} damaged line(s) of {self.flag} were skipped.")

    def _check_sample(self, blocks: int) -> None:
        """Read some blocks, so that damage and markup are reported now, and not in the middle of the work."""
        known = self.damage.count
        sample = [document for block in itertools.islice(self.scattered(), blocks) for document in block]
        documents = len(sample)
        met = self.damage.count - known
        # One bad stretch can fill a sampled block, and says little of the rest.
        if blocks == self.blocks or len(self._damaged_blocks) > 3 or not documents:
            refuse_many(self.flag, self.damage, met, met + documents)
        if not documents and not any(self.scattered()):
            raise UserError(f"{self.flag} holds no text. Give files with one document on each line or row.")
        self._lines = known + max(met + documents, 1) * self.blocks / blocks
        for note in self.damage.notes:
            say(note)
        if self._strips_markup is None:
            self._check_words(sample)
        self._tell_of_damage()

    def _check_words(self, sample: list[str]) -> None:
        """Refuse a corpus that is mostly not text, and have the ids that start its documents left out."""
        if markup.start_with_ids(sample):
            self._has_ids, sample = True, markup.without_ids(sample)
        if (codes := sum(map(is_code, sample))) > len(sample) / 2:
            raise UserError(
                f"{self.flag}: {codes / len(sample):.0%} of the documents are ids, numbers or JSON, and not text. Give "
                "the files or the column with the words. To learn these as they are, give --strip_markup=false."
            )
        if found := ["an id before each text"] * self._has_ids + ["markup"] * self._marked_up:
            say(
                f"Only the words of {self.flag} are read, without {' or '.join(found)}. --strip_markup=false reads all."
            )

    def _tell_of_damage(self) -> None:
        for place in self.damage.places[self._places_reported :]:
            say(f"Skipping {place}.")
        self._places_reported = len(self.damage.places)


def refuse_many(flag: str, errors: SkippedErrors, damaged: int, lines: float, allowed: int = 0) -> None:
    """Stop the command if too large a share of the lines is damaged, and more than are always `allowed`."""
    if damaged > max(MOST_DAMAGE * lines, allowed):
        raise UserError(
            f"{flag}: {damaged / lines:.1%} of the lines are damaged, and at most {MOST_DAMAGE:.0%} may be. "
            f"One is {errors.places[0]}."
        )


def shares_of(settings: MixtureSettings) -> list[tuple[str, float]]:
    """Return each part of `--corpus` with its share of the text. Without weights, all of it is one part."""
    if not settings.corpus_weights:
        return [(settings.corpus, 1.0)]
    patterns = split_patterns(settings.corpus)
    try:
        weights = [float(weight.strip().removesuffix("%")) for weight in settings.corpus_weights.split(",")]
    except ValueError:
        weights = []
    if len(weights) != len(patterns) or not all(0 < weight < math.inf for weight in weights):
        raise UserError(
            f"--corpus_weights={settings.corpus_weights}: give a number above 0 for each of the {len(patterns)} "
            "part(s) that commas separate in --corpus, as in 80,20."
        )
    return [(pattern, weight / sum(weights)) for pattern, weight in zip(patterns, weights, strict=True)]

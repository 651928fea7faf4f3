"""Training once on what a corpus repeats: whole documents, near copies of them, and boilerplate within them.

They are found before training, in all of a corpus or in a sample, so that the stream has nothing to remember.
"""

import dataclasses
import functools
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from maskwright.console import counted, say
from maskwright.corpus import minhash, sentences
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import ScreeningSettings
from maskwright.errors import UserError
from maskwright.storage.cache import made_once

READ_WHOLE = 64 << 20  # bytes; of a larger corpus, a run reads only a sample before it starts
_WORTH_KEEPING, _VERSION = 4 << 20, 1  # bytes; raise the version to have every search made again
_COMMON = 3  # A sentence is boilerplate if this many documents have it.
_AT_ONCE = 1 << 18  # characters
_A_PILE, _MOST_PILES = 16 << 20, 256  # bytes of text whose keys are sorted together
_ENTRY = np.dtype([("key", "<u8"), ("row", "<i8")])


@dataclasses.dataclass(frozen=True)
class Repeats:
    """What was dropped from one corpus."""

    corpus: Corpus
    share: float = 1.0  # of its text that was searched
    documents: int = 0  # in that text
    copies: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))  # their places
    boilerplate: int = 0  # sentences


def drop_repeats(corpora: Sequence[Corpus], settings: ScreeningSettings, reads_all: bool = False) -> list[Repeats]:
    """Set what each corpus leaves out. Weights ask for repeats, so sources are compared only with the flag itself."""
    if settings.drop_duplicates is False or not corpora:
        return list(map(Repeats, corpora))
    groups = [corpora] if settings.drop_duplicates else [[corpus] for corpus in corpora]
    reads_all = reads_all or bool(settings.drop_duplicates)
    found = [one for group in groups for one in _dropped(group, reads_all or group[0].size <= READ_WHOLE, settings)]
    for one in found:
        if len(one.copies) == one.documents > 0:
            raise UserError(f"--drop_duplicates leaves nothing of {one.corpus.flag}. Give other text.")
        if len(one.copies) or one.boilerplate:
            where = f"Of the {one.documents:,} documents of" if one.share == 1 else f"In {one.documents:,} samples of"
            say(
                f"{where} {one.corpus.flag}, {len(one.copies):,} duplicate(s) or near copies are left out, and "
                f"{one.boilerplate:,} sentence(s) of boilerplate are kept once. --drop_duplicates=false keeps all."
            )
    return found


def _dropped(corpora: Sequence[Corpus], is_whole: bool, settings: ScreeningSettings) -> Iterator[Repeats]:
    """Leave out the repeats of some corpora, taken as one. A long search is not made again while the files stay."""
    blocks = [range(one.blocks) if is_whole else list(map(one.drawn, range(one.sampled))) for one in corpora]
    search = functools.partial(_search, corpora, blocks, is_whole)
    if is_whole and sum(one.size for one in corpora) > _WORTH_KEEPING:
        found = made_once([_VERSION, *((one.stamp(), one.blocks) for one in corpora)], search, settings.cache_dir)
    else:
        found = search()
    for corpus, own in zip(corpora, blocks, strict=True):
        (documents, common, copies, keys), found = found[:4].tolist(), found[4:]
        corpus.left_out, hashes, keepers, found = np.split(found, np.cumsum([copies, keys, keys]))
        corpus.boilerplate = sentences.Boilerplate(
            dict(zip(hashes.view(np.uint64).tolist(), keepers.tolist(), strict=True))
        )
        yield Repeats(corpus, len(own) / corpus.blocks, documents, corpus.left_out, common)


def _search(corpora: Sequence[Corpus], blocks: Sequence[Sequence[int]], is_whole: bool) -> np.ndarray:
    """Return for each corpus in turn four counts, its copies' places, its boilerplate's keys, and their keepers.

    All that grows with the corpora's size lies in temporary files.
    """
    piles = min(_MOST_PILES, 1 + is_whole * sum(one.size for one in corpora) // _A_PILE)
    with tempfile.TemporaryDirectory(prefix="maskwright-") as folder:
        scan = _Scan(folder, piles)
        placed = (one.placed(own) for one, own in zip(corpora, blocks, strict=True))
        ends = [scan.add(own, len(numbers)) for own, numbers in zip(placed, blocks, strict=True)]
        places, is_copy = scan.mapped("places", np.int64), scan.copies()
        common = scan.shared("sentences", _COMMON, is_copy)
        # A copy that the sample has shown will have more copies outside it.
        known = common if is_whole else scan.shared("wholes", 2, np.zeros_like(is_copy)) | common
        found, keys = [], np.array(list(known), np.uint64).view(np.int64)
        for start, end in itertools.pairwise([0, *ends]):
            copies = np.sort(places[start:end][is_copy[start:end]])
            keepers = np.array([places[row] if start <= row < end else -1 for row in known.values()], np.int64)
            found += [np.array([end - start, len(common), len(copies), len(keys)]), copies, keys, keepers]
        return np.concatenate(found)


class _Scan:
    """Each document's place, signature and keys, in files. A row is a document's number in the order of reading."""

    def __init__(self, folder: str, piles: int) -> None:
        self._folder, self._piles, self._rows = folder, piles, 0

    def add(self, blocks: Iterable[tuple[np.ndarray, list[str]]], total: int) -> int:
        """Take in these blocks, and return how many rows there are then."""
        places, texts, size = [np.zeros(0, np.int64)], [], 0
        for own, documents in counted(blocks, total=total, desc="Finding repeats", unit="block", delay=2):
            places.append(own)
            texts += documents
            if (size := size + sum(map(len, documents))) > _AT_ONCE:
                self._store(np.concatenate(places), texts)
                places, texts, size = places[:1], [], 0
        self._store(np.concatenate(places), texts)
        return self._rows

    def copies(self) -> np.ndarray:
        """Return whether each row is the same as an earlier one, or nearly."""
        signatures, found = self.mapped("signatures", np.uint16).reshape(-1, minhash.VALUES), np.zeros(self._rows, bool)
        for pile in self._each_pile("bands"):
            pairs = pile["row"][minhash.by_bucket(pile["key"])]
            for firsts, laters in (some.T for some in np.array_split(pairs, 1 + len(pairs) // 50_000)):
                found[laters[(firsts < laters) & minhash.are_near(signatures[firsts], signatures[laters])]] = True
        return found

    def shared(self, name: str, least: int, is_dropped: np.ndarray) -> dict[int, int]:
        """Return the keys that at least this many rows have, each with the first of those rows."""
        found: dict[int, int] = {}
        for pile in self._each_pile(name):
            pile = pile[~is_dropped[pile["row"]]]
            _, firsts, counts = np.unique(pile["key"], return_index=True, return_counts=True)
            found.update(pile[firsts[counts >= least]].tolist())
        return found

    def mapped(self, name: str, kind: type) -> np.ndarray:
        return np.memmap(os.path.join(self._folder, name), kind, "r") if self._rows else np.zeros(0, kind)

    def _store(self, places: np.ndarray, texts: list[str]) -> None:
        rows, signatures = self._rows + np.arange(len(texts)), minhash.of_texts(texts)
        self._rows += len(texts)
        self._append("places", places)
        self._append("signatures", signatures.astype(np.uint16))
        self._deal("bands", (keys := minhash.bands(signatures)).ravel(), np.repeat(rows, keys.shape[1]))
        own = [(whole, set(each) - {0}) for whole, *each in map(sentences.keys, texts)]
        self._deal("wholes", [whole for whole, _ in own], rows)
        counts = np.array([len(each) for _, each in own], int)
        self._deal("sentences", [key for _, each in own for key in each], np.repeat(rows, counts))

    def _deal(self, name: str, keys: Sequence[int] | np.ndarray, rows: np.ndarray) -> None:
        """Add keys to the piles. Equal keys meet in one pile, in the order of their rows."""
        entries = np.rec.fromarrays([np.asarray(keys, np.uint64), rows], dtype=_ENTRY)
        piles = (entries["key"] >> np.uint64(32)) % np.uint64(self._piles)
        order = np.argsort(piles.astype(np.uint8), kind="stable")
        for at, own in enumerate(np.split(entries[order], np.searchsorted(piles[order], range(1, self._piles)))):
            self._append(f"{name}-{at}", own)

    def _append(self, name: str, values: np.ndarray) -> None:
        with open(os.path.join(self._folder, name), "ab") as file:
            file.write(values.tobytes())

    def _each_pile(self, name: str) -> Iterator[np.ndarray]:
        return (np.fromfile(os.path.join(self._folder, f"{name}-{at}"), _ENTRY) for at in range(self._piles))

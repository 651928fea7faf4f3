"""Finding rows that belong together: near-duplicates, the parts of a text, and the sentences of one document."""

import hashlib
import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from finetune.data.examples import Example
from maskwright.corpus import minhash
from maskwright.tokenizer.words import plain_words

# A row's mark is a hash of its words. It is long enough to tell a known text, and too short to single out a guess.
MARK = np.dtype("<u4")
_RUN, _LEAST_COVERED = 5, 0.4  # A text is a part if longer ones have over this share of its runs of five words.
_BY_CHANCE = 3  # It must have this many more, since texts on one topic share a few runs anyway.
_NEARBY = 20  # rows
_LOOKED_AT, _AT_ONCE = 2000, 2000  # characters of a text, and texts
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Words:
    """The hashed words of some rows, end to end. Punctuation and case count for nothing."""

    def __init__(self, rows: Sequence[Example]) -> None:
        sizes: list[int] = []
        hashes, marks = [], bytearray()
        for at in range(0, len(rows), _AT_ONCE):
            texts = (" ".join(part[:_LOOKED_AT] for part in row.parts) for row in rows[at : at + _AT_ONCE])
            words = [plain_words(text) or [text] for text in texts]
            sizes += map(len, words)
            marks += b"".join(
                hashlib.blake2b(" ".join(own).encode(), digest_size=MARK.itemsize).digest() for own in words
            )
            hashes.append(np.fromiter(map(zlib.crc32, map(str.encode, itertools.chain(*words))), np.uint32))
        self.sizes, self.hashes = np.array(sizes), np.concatenate(hashes)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.marks = np.frombuffer(marks, MARK)

    def same_pairs(self) -> np.ndarray:
        """Return rows that have the same words, each after the earliest such row, `[pairs, 2]`."""
        return minhash.by_bucket(self.marks)

    def near_pairs(self) -> np.ndarray:
        """Return rows that are nearly the same, `[pairs, 2]`. The first of a pair is the earliest row in its bucket."""
        signatures = minhash.signatures(self.hashes, self.starts)
        candidates = map(minhash.by_bucket, minhash.bands(signatures).T)
        found = [pairs[minhash.are_near(signatures[pairs[:, 0]], signatures[pairs[:, 1]])] for pairs in candidates]
        return np.unique(np.concatenate(found), axis=0)

    def wholes_and_parts(self) -> np.ndarray:
        """Return rows with a row that is mostly a part of them, such as a phrase or a quoted message, `[pairs, 2]`.

        A run of words belongs to the longest row that has it, and a part to the row that has most of its runs. So a
        common phrase does not tie together all the texts that have it. A very short text must be there entirely.
        """
        count, order = len(self.sizes), np.argsort(-self.sizes, kind="stable")
        owners = np.repeat(order, sizes := self.sizes[order])
        left = np.repeat(np.cumsum(sizes), sizes) - np.arange(len(owners))  # words from here to the row's end
        words = self.hashes[(self.starts + self.sizes)[owners] - left]
        runs, own_run, votes = np.zeros(len(words), np.uint64), np.minimum(self.sizes, _RUN), []
        for length in range(1, _RUN + 1):
            runs = (runs + np.roll(words, 1 - length)) * _ODD
            if length in own_run:
                _, firsts, kinds = np.unique(runs[left >= length], return_index=True, return_inverse=True)
                parts = owners[left >= length]
                votes.append((parts[firsts[kinds]] * count + parts)[own_run[parts] == length])
        keys, shared = np.unique(np.concatenate(votes), return_counts=True)
        wholes, parts = np.divmod(keys, count)
        shared, totals = shared * (wholes != parts), self.sizes - own_run + 1
        is_part = np.bincount(parts, shared) >= np.minimum(totals, _LEAST_COVERED * totals + _BY_CHANCE)
        by_part = np.lexsort((-shared, parts))
        chosen = by_part[np.searchsorted(parts[by_part], np.flatnonzero(is_part))]
        return np.column_stack([wholes[chosen], parts[chosen]])

    def neighbours(self, strata: np.ndarray) -> np.ndarray:
        """Return rows that stand close together and share a word that no other part of the file has, `[pairs, 2]`.

        That is how the sentences of one document show. There are none unless the file has far more such words than
        it would with each label's rows in random order, so a shuffled file has none, nor has one sorted by label.
        """
        _, kinds = np.unique(self.hashes, return_inverse=True)

        def local_words(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return whether each kind of word keeps to a few nearby rows, and its first row, with rows so placed."""
            at, first, last = np.repeat(places, self.sizes), *np.full((2, kinds.max() + 1), [[len(places)], [0]])
            np.minimum.at(first, kinds, at)
            np.maximum.at(last, kinds, at)
            return (first < last) & (last <= first + _NEARBY), first

        rows, shuffled = np.arange(count := len(strata)), np.empty(count, int)
        shuffled[np.lexsort((np.random.RandomState(0).permutation(count), strata))] = np.argsort(strata, kind="stable")
        is_local, first = local_words(rows)
        is_local &= is_local.sum() > 2 * local_words(shuffled)[0].sum() + _NEARBY
        return np.unique(np.column_stack([first[kinds], np.repeat(rows, self.sizes)])[is_local[kinds]], axis=0)

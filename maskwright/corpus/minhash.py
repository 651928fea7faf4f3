"""Finding texts that are nearly the same, by MinHash (Broder 1997) over their words and pairs of words."""

from collections.abc import Sequence

import numpy as np

from maskwright.tokenizer.words import hashed_words

_BANDS, _BAND = 16, 3  # Texts are compared only if all values of some band agree.
VALUES = _BANDS * _BAND
_LEAST_SHARED = 0.75  # of two texts' words and pairs of words
_FACTORS = np.random.RandomState(0).randint(1 << 31, size=VALUES).astype(np.uint32) * 2 + 1
_MIXED = np.array([1, 1 << 32, 0x9E3779B97F4A7C15], np.uint64)
_AT_ONCE = 1 << 17  # products, which then stay in the processor's cache


def of_texts(texts: Sequence[str]) -> np.ndarray:
    """Return each text's signature, `[texts, VALUES]`."""
    return signatures(*hashed_words(texts))


def signatures(words: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the signatures of texts whose hashed words stand end to end."""
    pairs = np.roll(words, 1) * np.uint32(0x85EBCA6B) + words
    pairs[starts] = words[starts]
    groups = np.array_split(_FACTORS[:, None], min(VALUES, 1 + len(words) * VALUES // _AT_ONCE))
    return np.vstack([np.minimum.reduceat(np.minimum(words * own, pairs * own), starts, axis=1) for own in groups]).T


def bands(signatures: np.ndarray) -> np.ndarray:
    """Return a key for each band, `[texts, bands]`."""
    return signatures.reshape(-1, _BANDS, _BAND).astype(np.uint64) @ _MIXED


def are_near(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (ones == others).mean(axis=-1) >= _LEAST_SHARED


def by_bucket(keys: np.ndarray) -> np.ndarray:
    """Return each index whose key an earlier one has, after the earliest such index, `[pairs, 2]`."""
    _, firsts, bucket = np.unique(keys, return_index=True, return_inverse=True)
    later = np.flatnonzero(firsts[bucket] < np.arange(len(keys)))
    return np.column_stack([firsts[bucket[later]], later])


class Index:
    """Some texts in memory, among which others are looked up."""

    def __init__(self) -> None:
        self._signatures = np.zeros((0, VALUES), np.uint32)
        self._keys, self._firsts = np.zeros(0, np.uint64), np.zeros(0, int)

    def add(self, texts: Sequence[str]) -> None:
        self._signatures = np.vstack([self._signatures, of_texts(texts)])
        self._keys, self._firsts = np.unique(bands(self._signatures), return_index=True)

    def has_near(self, texts: Sequence[str]) -> np.ndarray:
        """Return whether each text is nearly the same as one here."""
        own = of_texts(texts)
        candidates = self._firsts[np.searchsorted(self._keys, bands(own), "right") - 1] // _BANDS
        return np.asarray(are_near(self._signatures[candidates], own[:, None]).any(axis=1))

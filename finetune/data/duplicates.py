"""Held-out examples that training has seen, exactly or nearly. Either flatters a score."""

import itertools
import zlib
from collections.abc import Container, Sequence

import numpy as np

from finetune.data.examples import Example, Splits
from maskwright.console import say
from maskwright.tokenizer.words import plain_words

_BANDS, _BAND = 16, 3  # MinHash (Broder 1997), with candidates from bands of its values
_LEAST_SHARED = 0.75  # of two texts' words and pairs of words
_LOOKED_AT, _AT_ONCE = 2000, 2000  # characters of a text, and texts


def near_pairs(rows: Sequence[Example]) -> np.ndarray:
    """Pairs of rows that are nearly the same, `[pairs, 2]`. The first of a pair is the earliest row in its bucket."""
    marks = np.concatenate([_signatures(rows[at : at + _AT_ONCE]) for at in range(0, len(rows), _AT_ONCE)])
    found = []
    for band in np.split(marks, _BANDS, axis=1):
        keys = band.astype(np.uint64) @ np.array([1, 1 << 32, 0x9E3779B97F4A7C15], np.uint64)
        _, firsts, bucket = np.unique(keys, return_index=True, return_inverse=True)
        later = np.flatnonzero(firsts[bucket] < np.arange(len(rows)))
        pairs = np.column_stack([firsts[bucket[later]], later])
        found.append(pairs[(marks[pairs[:, 0]] == marks[later]).mean(axis=1) >= _LEAST_SHARED])
    return np.unique(np.concatenate(found), axis=0)


def _signatures(rows: Sequence[Example]) -> np.ndarray:
    """Each row's MinHash, `[rows, values]`. Punctuation and case count for nothing."""
    texts = (" ".join(part[:_LOOKED_AT] for part in row.parts) for row in rows)
    words = [plain_words(text) or [text] for text in texts]
    sizes = np.array(list(map(len, words)))
    starts = np.cumsum(sizes) - sizes
    single = np.fromiter(map(zlib.crc32, map(str.encode, itertools.chain.from_iterable(words))), np.uint32)
    double = np.roll(single, 1) * np.uint32(0x85EBCA6B) + single
    double[starts] = single[starts]
    factors = np.random.RandomState(0).randint(1 << 31, size=_BANDS * _BAND).astype(np.uint32) * 2 + 1
    return np.column_stack([np.minimum.reduceat(np.minimum(single * one, double * one), starts) for one in factors])


def warn_of_overlap(splits: Splits, split_off: Container[str], grouped: bool) -> None:
    """`split_off` names the splits that were cut from the training file, with near-duplicates `grouped` or not."""
    train = splits["train"].rows
    keys, groups = {row.key() for row in train}, {row.group for row in train} - {""}
    held_out = {name: examples for name, examples in splits.items() if name != "train"}
    pairs = near_pairs([*train, *(row for examples in held_out.values() for row in examples.rows)])
    seen, start = set(pairs[pairs[:, 0] < len(train), 1].tolist()), len(train)
    for name, examples in held_out.items():
        remedy = "Give --group_near_duplicates." if name in split_off else "Remove them from the training file."
        shared = {
            "the same text": [row for row in examples.rows if row.key() in keys],
            "near-duplicates of them": [
                row for at, row in enumerate(examples.rows, start) if at in seen and row.key() not in keys
            ],
            "the same group": [row for row in examples.rows if row.group in groups],
        }
        start += len(examples)
        shared = {} if grouped and name in split_off else shared
        for what, rows in shared.items():
            if rows:
                say(
                    f"warning: {examples.where(rows)}: {len(rows):,} of {len(examples):,} rows overlap training, which "
                    f"has {what}. That flatters the {name} scores. {remedy}"
                )

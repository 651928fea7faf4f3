"""Shuffling without a table, so that it costs the same for any corpus size and on any library version."""

import hashlib


def hashed(*key: object) -> int:
    """64 random bits that depend on the key alone."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())


def permuted(index: int, count: int, *key: object) -> int:
    """Entry `index` of the permutation of `range(count)` that the key names.

    A Feistel network, repeated until the result is in range (Black and Rogaway 2002).
    """
    half = max(1, ((count - 1).bit_length() + 1) // 2)
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for round_ in range(4):
            left, right = right, left ^ (hashed(key, round_, right) & mask)
        index = (left << half) | right
        if index < count:
            return index

"""Batches in which paired rows meet others on their own subject, since any model can tell distant ones apart."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from maskwright.randomness import hashed
from pretrain.data.prefetch import Arrays

MOST_SORTED = 4096  # rows that are sorted into groups at a time
_GROUP = 8  # rows


def grouped(
    read: Callable[[int, Any], Iterator[tuple[Arrays, Any]]],
    window: int,
    size: int,
    position: Any,
    worker: int,
    workers: int,
) -> Iterator[tuple[Arrays, Any]]:
    """Yield a worker's rows of each batch with the position after it, regrouping what `read`, a `Lanes.batches`, gives.

    Every worker reads each whole `window` of rows, so that all make the same batches. A position is that of the
    window's first row, with the number of its batches that are `dealt`.
    """
    count = max(1, window // size)
    start, skip = position or {}, (position or {}).get("dealt", 0)
    for rows, after in read(count * size, position):
        start = start or after | {"row": 0, "cursors": np.zeros_like(after["cursors"]).tolist()}
        order = _by_subject(rows["ids"], rows["targets"][:, -1], hashed(start["row"])).reshape(count, size)
        for dealt in range(skip, count):
            yield (
                {name: values[order[dealt, worker::workers]] for name, values in rows.items()},
                start | {"dealt": dealt + 1},
            )
        start, skip = after, 0


def _by_subject(ids: np.ndarray, documents: np.ndarray, seed: int) -> np.ndarray:
    """Return an order of the rows in groups: a row, and its nearest by TF-IDF that are from other documents."""
    from sklearn.feature_extraction.text import TfidfTransformer

    counts = sparse.csr_matrix((np.ones(ids.size, np.float32), (np.arange(ids.size) // ids.shape[1], ids.ravel())))
    features = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    random, left, groups = np.random.RandomState(seed % 2**32), np.ones(len(ids), bool), []
    for row in random.permutation(len(ids)):
        if left[row]:
            left[row] = False
            others = np.flatnonzero(left)
            nearness = (features @ features[row].toarray()[0])[others] - (documents[others] == documents[row])
            nearest = others[np.argsort(-nearness, kind="stable")[: _GROUP - 1]]
            left[nearest] = False
            groups.append([row, *nearest])
    # The first groups are the closest, and a run should not get ever easier ones.
    return np.fromiter(itertools.chain.from_iterable(groups[at] for at in random.permutation(len(groups))), int)

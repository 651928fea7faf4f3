"""A new model's first embeddings, from counting: tokens with like neighbours start alike (Levy and Goldberg 2014)."""

import collections
import hashlib
import itertools

import numpy as np
from scipy import sparse

from maskwright.console import log
from maskwright.hardware.cluster import Cluster
from maskwright.models import neighbours
from maskwright.models.families.modernbert import MODERNBERT
from maskwright.storage.cache import made_once
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Objective
from pretrain.data.checks import training_blocks
from pretrain.data.mixture import Mixture

_CHARACTERS_PER_ENTRY, _MOST_CHARACTERS = 2000, 100_000_000
# Adam's steps have one size whatever the weights', and would soon wash out a table of the usual size. The norm after
# the embeddings hides a larger one from the layers, and a lower gain before the output does so from the logits.
_LARGER, _OUTPUT_GAIN = 16, 0.1
_VERSION = 1  # Raise this after a change to this file, whose results are kept between runs.
_SMOOTHING = 0.75  # a power of the neighbours' counts, which keeps rare ones from dominating (Levy et al. 2015)


def start(objective: Objective, mixture: Mixture, cluster: Cluster, cache_dir: str | None) -> None:
    """Set a new model's embeddings from the corpus. Only the chief counts, since hosts could round differently."""
    main = objective.models[""]
    table, tokenizer = main.variables["words.weight"], main.spec.tokenizer

    def counted() -> np.ndarray:
        """Return the table, with the output layer's bias as one more column."""
        ids = _sample(mixture, tokenizer)
        counts = np.bincount(ids[ids >= 0], minlength=table.shape[0])
        log(f"The embeddings start from the neighbours of {counts.sum():,} tokens of the corpus")
        bias = np.log((counts + 1) / (counts + 1).mean(), dtype=np.float32)
        return np.column_stack([embeddings(ids, counts, table.numpy()), bias])

    key = _VERSION, mixture.stamp(), tokenizer.definition, hashlib.sha256(table.numpy().tobytes()).digest()
    (found,) = cluster.gather_arrays([made_once(key, counted, cache_dir)] if cluster.is_chief else [])[0]
    values, bias = found[:, :-1], found[:, -1]
    table.assign(values)
    if main.family is MODERNBERT:
        neighbours.start_rotary(main.variables, main.network.encoder)
    for name in main.variables.keys() & {"words.weight", "positions.weight", "types.weight"}:
        main.variables[name].assign(main.variables[name].numpy() * _LARGER)
    for variables in (model.variables for model in objective.models.values()):
        if "transform_norm.weight" in variables and "decoder.weight" not in variables:
            variables["transform_norm.weight"].assign(variables["transform_norm.weight"].numpy() * _OUTPUT_GAIN)
        if "output.bias" in variables:  # so it begins by guessing each token as often as it occurs
            variables["output.bias"].assign(bias)


def embeddings(ids: np.ndarray, counts: np.ndarray, random: np.ndarray) -> np.ndarray:
    """Return a table to replace the `random` one, of which rare tokens keep more. -1 in `ids` ends a document."""
    from sklearn.utils.extmath import randomized_svd

    after, beyond = _pairs(ids, len(counts), 1), _pairs(ids, len(counts), 2) + _pairs(ids, len(counts), 3)
    features = sparse.hstack([_positive_pmi(pairs) for pairs in (after, after.T, beyond + beyond.T)], "csr")
    used = np.flatnonzero(random.any(axis=0))  # the others are kept for positions
    if not features.nnz:
        return random
    vectors, weights, _ = randomized_svd(features, min(len(used), len(counts)), n_iter=2, random_state=0)
    vectors *= np.sqrt(weights)
    vectors -= vectors[counts > 0].mean(axis=0)
    # The first directions are the strongest, and would otherwise be a few loud columns.
    vectors = vectors @ np.linalg.qr(np.random.RandomState(0).normal(size=(len(used),) * 2))[0][: vectors.shape[1]]
    vectors *= np.linalg.norm(random, axis=1).mean() / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    trust, table = (counts / (counts + 5))[:, None], random.copy()
    table[:, used] = np.sqrt(trust) * vectors + np.sqrt(1 - trust) * random[:, used]
    return table


def _sample(mixture: Mixture, tokenizer: Tokenizer) -> np.ndarray:
    """Return the ids of a sample of the training text. Each distinct word is tokenized once, five times as fast."""
    characters = min(_CHARACTERS_PER_ENTRY * tokenizer.size, _MOST_CHARACTERS)
    numbers: dict[str, int] = collections.defaultdict(itertools.count(1).__next__)
    words = [
        np.array([*map(numbers.__getitem__, document.split()), 0], np.int32)
        for source, share in zip(mixture.sources, mixture.shares, strict=True)
        for block in training_blocks(source, round(share * characters))
        for document in block
    ]
    tokens, order = tokenizer.split([f" {word}" for word in numbers]), np.concatenate(words)
    ids, ends = np.append(-1, tokens.ids).astype(np.int32), np.append(0, tokens.ends) + 1
    sizes = np.diff(ends, prepend=0)[order]
    return ids[np.repeat(ends[order] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())]


def _pairs(ids: np.ndarray, size: int, distance: int) -> sparse.csr_matrix:
    """Count how often each token has each other one this far to its right."""
    document = np.cumsum(ids < 0)
    first, second = ids[:-distance], ids[distance:]
    together = (first >= 0) & (document[:-distance] == document[distance:])
    cells, counts = np.unique(first[together].astype(np.int64) * size + second[together], return_counts=True)
    return sparse.csr_matrix((counts.astype(np.float32), np.divmod(cells, size)), (size, size))


def _positive_pmi(pairs: sparse.csr_matrix) -> sparse.coo_matrix:
    """Return the logarithm of how much more often than by chance each pair occurs, or 0 if it does not."""
    cells = pairs.tocoo(copy=True)
    rows, columns = np.ravel(pairs.sum(axis=1)), np.ravel(pairs.sum(axis=0)) ** _SMOOTHING
    cells.data = np.log(np.maximum(cells.data * columns.sum() / (rows[cells.row] * columns[cells.col]), 1))
    cells.eliminate_zeros()
    return cells

"""Making room in trained weights for the entries that `vocab.extend` added."""

import numpy as np

from maskwright.models.weights import Tensors
from maskwright.text.tokenizer import Tokenizer
from maskwright.text.wordpiece import segment


def grow(tensors: Tensors, names: list[str], before: Tokenizer, after: Tokenizer) -> Tensors:
    """Give the named tensors a row for each new entry: the mean of the rows of the pieces that it replaces."""
    replaced = {
        id_: [before.vocabulary.get(piece, before.unk_id) for piece in segment(entry, before.vocabulary)]
        for entry, id_ in after.vocabulary.items()
        if entry not in before.vocabulary
    }
    grown = dict(tensors)
    for name in set(names) & tensors.keys():
        old = tensors[name]
        # Some models already have spare rows at the end.
        grown[name] = np.pad(old, [(0, max(0, after.size - len(old)))] + [(0, 0)] * (old.ndim - 1))
        for id_, pieces in replaced.items():
            grown[name][id_] = old[pieces].mean(axis=0)
    return grown

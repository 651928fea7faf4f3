"""Choosing texts to label from a stream: the most uncertain, and of those one from each cluster (Zhdanov 2019)."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from finetune.data import splits
from finetune.data.duplicates import Words
from finetune.data.examples import Example


class Candidate(NamedTuple):
    uncertainty: float
    mark: int  # It follows from the text alone, and so breaks ties at random.
    example: Example


@dataclasses.dataclass
class Shortlist:
    """The most uncertain texts so far, none of which nearly repeats another or a labelled one."""

    size: int
    labelled: list[Example]
    kept: list[Candidate] = dataclasses.field(default_factory=list)
    _least: tuple[float, int] = (-np.inf, 0)  # what a text must beat, once the list has been full

    def add(self, candidates: Iterable[Candidate]) -> None:
        self.kept += (one for one in candidates if one[:2] > self._least)
        if len(self.kept) > 2 * self.size + len(self.labelled):
            self.prune()

    def prune(self) -> list[Candidate]:
        """Cut the list to its size, and return it, the most uncertain first."""
        ranked = sorted(self.kept, key=lambda one: one[:2], reverse=True)
        if rows := [*self.labelled, *(Example(one.example.text) for one in ranked)]:
            words = Words(rows)
            families = splits.families(rows, [*words.same_pairs().tolist(), *words.near_pairs().tolist()])
            taken, firsts = set(families[: len(self.labelled)]), dict[str, Candidate]()
            for family, one in zip(families[len(self.labelled) :], ranked, strict=True):
                firsts.setdefault(family, one)
            self.kept = list(itertools.islice((firsts[family] for family in firsts if family not in taken), self.size))
        if len(self.kept) == self.size:
            self._least = self.kept[-1][:2]
        return self.kept


def varied(vectors: np.ndarray, count: int) -> list[int]:
    """Return the numbers of `count` of these vectors, in order: the first of each cluster, and if need be others."""
    from sklearn.cluster import KMeans

    if len(vectors) <= count:
        return list(range(len(vectors)))
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct vectors than clusters
        clusters = KMeans(count, n_init=1, max_iter=20, random_state=0).fit_predict(vectors)
    firsts = np.unique(clusters, return_index=True)[1].tolist()
    return sorted(list(dict.fromkeys([*firsts, *range(count)]))[:count])

"""A finished index, and searching it. Its files are mapped into memory, and the search is exact."""

import dataclasses
import zipfile
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow

from finetune.inference.whole_texts import unit
from finetune.portable.runner import Runner
from finetune.scoring import bm25
from finetune.tasks.embedding.scoring import similarities
from maskwright import storage

PASSAGES, VECTORS, WORDS = "passages.arrow", "vectors.npy", "bm25"
Hit = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Index:
    passages: pyarrow.Table
    vectors: np.ndarray
    words: bm25.Bm25
    units: np.ndarray  # Passages that have the same number here are parts of one row, or have the same text.
    notices: list[str]

    DAMAGE: ClassVar = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, storage.InvalidJson)

    @classmethod
    def open(cls, folder: str) -> Self | None:
        """Return the index in a folder, or None if there is none or it is damaged."""
        try:
            passages = pyarrow.ipc.open_file(pyarrow.memory_map(storage.join(folder, PASSAGES))).read_all()
            vectors = np.load(storage.join(folder, VECTORS), mmap_mode="r").view(np.ndarray)
            words, about = bm25.Bm25.load(storage.join(folder, WORDS)), storage.read_json(f"{folder}/notices.json")
            return cls(passages, vectors, words, passages["unit"].to_numpy(), about["notices"])
        except cls.DAMAGE:
            return None

    @staticmethod
    def embedded(model: Runner, texts: Sequence[str], role: str) -> np.ndarray:
        """Return the vectors of queries or documents. Those of the cosine have length 1, so that it is a product."""
        vectors = model.forward(model.encoder.prompted(texts, role))
        return unit(vectors) if model.definition.similarity == "cosine" else vectors

    def search(self, model: Runner, queries: Sequence[str], count: int, bm25_weight: float) -> list[list[Hit]]:
        """Return the best passages for each query."""
        similarity, depth = model.definition.similarity.replace("cosine", "dot"), max(count, bm25.DEPTH)
        by_model, found = similarities(self.embedded(model, queries, "query"), self.vectors, similarity), []
        for query, own in zip(queries, by_model, strict=True):
            both = own, self.words.scores(query)
            units, scores = bm25.fused(self._best_units(own, depth), self._best_units(both[1], depth), bm25_weight)
            found.append(list(map(self._hit, self._shown(units[:count], both, bm25_weight), scores.tolist())))
        return found

    def _best_units(self, scores: np.ndarray, count: int) -> bm25.Hits:
        """Return the best units, each with the score of its best passage."""
        depth = 4 * count
        while True:
            rows, own = bm25.best(scores, depth)
            firsts = np.sort(np.unique(self.units[rows], return_index=True)[1])[:count]
            if len(firsts) == count or depth >= len(scores):
                return self.units[rows[firsts]], own[firsts]
            depth *= 8

    def _shown(self, units: np.ndarray, both: Sequence[np.ndarray], bm25_weight: float) -> list[int]:
        """Return the passage of each unit that the two scores together favour."""
        rows = np.flatnonzero(np.isin(self.units, units))
        own = [(rows[order], scores) for order, scores in (bm25.best(one[rows], len(rows)) for one in both)]
        ranked = bm25.fused(own[0], own[1], bm25_weight)[0][::-1]
        chosen = dict(zip(self.units[ranked].tolist(), ranked.tolist(), strict=True))
        return [chosen[one] for one in units.tolist()]

    def _hit(self, row: int, score: float) -> Hit:
        (own,) = self.passages.slice(row, 1).to_pylist()
        found = {"text": own["text"], "score": round(score, 6), "file": own["file"]}
        return found | {name: own[name] for name in ("page", "id", "title") if own[name]}

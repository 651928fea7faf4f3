"""Scoring vectors: by the documents that queries find, or by how well the similarities of pairs follow their scores."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from finetune.batching.rows import Rows
from finetune.data.examples import Examples, Splits
from finetune.inference.whole_texts import unit
from finetune.scoring import bm25, plots
from finetune.scoring.baselines import cosine_baseline
from finetune.scoring.metrics import Measure
from finetune.tasks.embedding.reading import Judged, document_text
from finetune.tasks.regression import NumberScores
from finetune.tasks.task import BySplit, Case, Excerpt, Mistake, Run, Scorecard
from maskwright.training.contrast import key_of

_AT_ONCE = 4096  # documents, and as many queries
_DISTANCES = {"euclidean": "euclidean", "manhattan": "cityblock"}  # SciPy's names for them


class SimilarityScores(NumberScores):
    """An output is a similarity, which is not on the scale of the scores."""

    metrics, baseline_learns = ("spearman", "pearson"), False

    @classmethod
    def outputs_for(cls, splits: Splits, rows: Mapping[str, Rows], run: Run, encoder: Any, decoder: Any) -> BySplit:
        pairs = {name: np.reshape(run(rows[name]), (len(split), 2, 1, -1)) for name, split in splits.items()}
        own = functools.partial(similarities, similarity=encoder.definition.similarity)
        return {name: np.vstack([own(one, other) for one, other in pairs[name]]) for name in pairs}

    @classmethod
    def baseline(cls, splits: Splits, decoder: Any) -> BySplit:
        return cosine_baseline(splits)

    @classmethod
    def constant(cls, train: Examples, decoder: Any) -> None:
        """Return None, since a constant ranks nothing."""

    def losses(self) -> np.ndarray:
        """Return the squared errors, with both sides in standard deviations."""
        found, true = ((own - own.mean()) / (own.std() or 1) for own in (self.outputs, self.examples.targets))
        return np.square(found - true)[:, 0]

    def measure(self) -> Measure:
        measure = super().measure()
        return lambda weights: {name: scores[name] for scores in [measure(weights)] for name in self.metrics}

    def pictures(self) -> dict[str, bytes]:
        return {"scatter": plots.scatter(self.examples.targets[:, 0], self.outputs[:, 0], same_scale=False)}


class Ranking(NamedTuple):
    ids: list[str]  # the best first
    loss: float
    searched: int  # documents
    truncated: int = 0
    hits: bm25.Hits = (np.zeros(0, int), np.zeros(0))  # the same documents, by their numbers


class RetrievalScores(Scorecard):
    """An output is a `Ranking` of all the documents of a collection, or else of all that the split names."""

    metrics = ("ndcg_at_10", "recall_at_100", "recall_at_10", "mrr_at_10")
    baseline_name, baseline_learns, has_logits = "BM25", False, False

    @classmethod
    def outputs_for(cls, splits: Splits, rows: Mapping[str, Rows], run: Run, encoder: Any, decoder: Any) -> BySplit:
        """A collection is gone through once for all splits, and its vectors are not kept."""
        found: BySplit = {}
        for ids, texts, names in _pools(splits):
            queries = np.concatenate([run(rows[name]) for name in names])
            search, cut = _Search(ids, [one for name in names for one in splits[name].targets]), 0
            for first in range(0, len(ids), _AT_ONCE):
                own = encoder.prompted(texts[first : first + _AT_ONCE], "document")
                documents, cut = run(own), cut + int(own.truncated.sum())
                for at in range(0, len(queries), _AT_ONCE):
                    scores = similarities(queries[at : at + _AT_ONCE], documents, encoder.definition.similarity)
                    search.add(scores / encoder.definition.temperature, at, first)
            rankings = (one._replace(truncated=cut) for one in search.rankings())
            found |= {name: np.fromiter(itertools.islice(rankings, len(splits[name])), object) for name in names}
        return found

    @classmethod
    def baseline(cls, splits: Splits, decoder: Any) -> BySplit:
        found = {}
        for ids, texts, names in _pools({name: split for name, split in splits.items() if name != "train"}):
            score = bm25.Bm25.of(texts, texts[:: 1 + len(texts) // 200]).scores
            for name in names:
                search = _Search(ids, splits[name].targets)
                for at, row in enumerate(splits[name].rows):
                    search.add(score(row.parts[0])[None], at, 0)
                found[name] = np.fromiter(search.rankings(), object)
        return found

    def fused_with(self, baseline: Scorecard) -> Self:
        def fused(ours: Ranking, theirs: Ranking) -> Ranking:
            ids = {at: id_ for one in (ours, theirs) for at, id_ in zip(one.hits[0].tolist(), one.ids, strict=True)}
            best = bm25.fused(ours.hits, theirs.hits)[0][: bm25.DEPTH].tolist() if ids else []
            return ours._replace(ids=[ids[at] for at in best])

        return dataclasses.replace(self, outputs=np.fromiter(map(fused, self.outputs, baseline.outputs), object))

    def true(self) -> list[list[str]]:
        return [sorted(one.gains) for one in self.examples.targets]

    def decisions(self) -> list[list[str]]:
        return [one.ids for one in self.outputs]

    def losses(self) -> np.ndarray:
        return np.array([one.loss for one in self.outputs])

    def measure(self) -> Measure:
        each = np.array(list(map(_merits, self.outputs, self.examples.targets)))
        return lambda weights: dict(zip(self.metrics, weights @ each / weights.sum(), strict=True))

    def remarks(self) -> dict[str, Any]:
        return {"documents": {"searched": self.outputs[0].searched, "truncated": self.outputs[0].truncated}}

    def heading(self) -> str:
        cut = f" ({self.outputs[0].truncated:,} of them truncated)" * bool(self.outputs[0].truncated)
        return f"{len(self.outputs):,} queries, among {self.outputs[0].searched:,} documents{cut}"

    def pictures(self) -> dict[str, bytes]:
        found = np.zeros(bm25.DEPTH)
        for output, target in zip(self.outputs, self.examples.targets, strict=True):
            found[: len(output.ids)] += [(one in target.gains) / len(target.gains) for one in output.ids]
        return {"recall": plots.recall(np.cumsum(found)[: self.outputs[0].searched] / len(self.outputs))}

    def mistakes(self, show_text: bool) -> Iterator[Mistake]:
        """They are the queries whose first document is not a relevant one."""
        for at in np.argsort(-self.losses(), kind="stable"):
            ids, gains = self.outputs[at].ids, self.examples.targets[at].gains
            if ids and ids[0] not in gains:
                rank = next((rank for rank, one in enumerate(ids, 1) if one in gains), f"over {bm25.DEPTH}")
                shown = {"true": max(gains, key=gains.__getitem__), "first": ids[0]}
                texts = {name: document_text(self.examples, one)[:500] for name, one in shown.items()}
                yield at, {"rank": rank} | ({"query": self.examples.rows[at].text, **texts} if show_text else {})

    def cases(self, chosen: Iterable[int], show_text: bool) -> Iterator[Case]:
        """Their answers are the most relevant document and the model's first."""
        for at in chosen:
            gains, text = self.examples.targets[at].gains, functools.partial(document_text, self.examples)
            given, first = text(max(gains, key=gains.__getitem__)), "".join(map(text, self.outputs[at].ids[:1]))
            passages = [Excerpt("Query", self.examples.rows[at].parts[0])]
            yield Case(given * show_text, first * show_text, passages)


def similarities(queries: np.ndarray, documents: np.ndarray, similarity: str) -> np.ndarray:
    """Return the model's own similarity, `[queries, documents]`. That of a distance is its negative."""
    if similarity in _DISTANCES:
        return -cdist(queries, documents, _DISTANCES[similarity]).astype(np.float32)
    return queries @ documents.T if similarity == "dot" else unit(queries) @ unit(documents).T


def _pools(splits: Splits) -> Iterator[tuple[list[str], list[str], list[str]]]:
    """Yield the ids and texts of documents that are searched together, with the splits whose queries search them."""
    if (collection := next(iter(splits.values())).documents) is not None:
        yield list(collection), list(collection.values()), list(splits)
        return
    for name, split in splits.items():
        # Hashed order keeps a tie from favouring the right document.
        texts = sorted({one for gains, wrong, _ in split.targets for one in (*gains, *wrong)}, key=key_of)
        yield texts, texts, [name]


class _Search:
    """Keeps each query's best documents, and what its loss needs, while the scores come a block at a time."""

    def __init__(self, ids: list[str], targets: Any) -> None:
        self.ids, places = ids, {one: at for at, one in enumerate(ids)}
        self.relevant = [np.array([places[one] for one in target.gains if one in places], int) for target in targets]
        # As in BEIR, a query that is itself in the collection does not find itself.
        self.own = np.array([-1 if one.own_id in one.gains else places.get(one.own_id, -1) for one in targets])
        self.scores = np.full((len(targets), bm25.DEPTH), -np.inf, np.float32)
        self.best = np.zeros((len(targets), bm25.DEPTH), int)
        self.all, self.right = np.full((2, len(targets)), -np.inf)

    def add(self, scores: np.ndarray, first_query: int, first_document: int) -> None:
        queries, columns = slice(first_query, first_query + len(scores)), np.arange(scores.shape[1]) + first_document
        scores = np.where(self.own[queries, None] == columns, -np.inf, scores)
        self.all[queries] = np.logaddexp(self.all[queries], logsumexp(scores, axis=1))
        for at, own in enumerate(scores, first_query):
            here = self.relevant[at][(columns[0] <= self.relevant[at]) & (self.relevant[at] <= columns[-1])]
            self.right[at] = np.logaddexp.reduce(own[here - first_document], initial=self.right[at])
        both = np.hstack([self.scores[queries], scores])
        kept = np.argpartition(-both, bm25.DEPTH - 1, axis=1)[:, : bm25.DEPTH]
        places = np.hstack([self.best[queries], np.broadcast_to(columns, scores.shape)])
        self.scores[queries], self.best[queries] = (np.take_along_axis(one, kept, axis=1) for one in (both, places))

    def rankings(self) -> Iterator[Ranking]:
        for scores, best, every, right in zip(self.scores, self.best, self.all, self.right, strict=True):
            order = [at for at in np.lexsort((best, -scores)) if scores[at] > -np.inf]
            loss = every - right if right > -np.inf else 0.0
            yield Ranking([self.ids[at] for at in best[order]], loss, len(self.ids), 0, (best[order], scores[order]))


def _merits(output: Ranking, target: Judged) -> list[float]:
    """Return one query's value of each metric, as trec_eval computes it."""
    gains, discounts = np.array([target.gains.get(one, 0) for one in output.ids]), 1 / np.log2(np.arange(2, 12))
    found, ideal = (
        np.dot(own[:10], discounts[: len(own[:10])]) for own in (gains, sorted(target.gains.values(), reverse=True))
    )
    ranks = np.flatnonzero(gains) + 1
    recalls = [np.sum(ranks <= depth) / len(target.gains) for depth in (100, 10)]
    return [found / ideal, *recalls, max(1 / ranks[ranks <= 10], default=0)]

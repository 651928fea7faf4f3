"""Queries that must find their documents: all of a collection's, or else all that their own split names."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from finetune.data.examples import Examples, Splits, Tables
from finetune.data.rows import RowTargets
from finetune.data.segments import Segments
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.reporting import plots
from finetune.reporting.baseline import bm25_scorer
from finetune.reporting.metrics import Measure
from finetune.tasks.by_offsets import objects
from finetune.tasks.embedding import reading
from finetune.tasks.embedding.reading import Judged
from finetune.tasks.embedding.similarity import Similarity
from finetune.tasks.embedding.task import Embedding, comparable
from finetune.tasks.task import Run, Targets
from maskwright.errors import UserError
from maskwright.runtime import tf
from maskwright.training.contrast import TEMPERATURE, contrast, key_of

_DEPTH = 100  # documents that are kept for each query
_AT_ONCE = 4096  # documents
_SCORES_AT_ONCE = 1 << 24


class Ranking(NamedTuple):
    ids: list[str]  # the best first
    loss: float
    searched: int
    truncated: int = 0


@dataclasses.dataclass(frozen=True)
class Retrieval(Embedding):
    """A target is `Judged`, and an output is a `Ranking`."""

    collection: Mapping[str, str] | None = dataclasses.field(default=None, repr=False)

    metrics, baseline_name = ("ndcg_at_10", "recall_at_100", "recall_at_10", "mrr_at_10"), "BM25"
    other_metrics = Similarity.metrics

    @classmethod
    def read(
        cls, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        return reading.read(tables, columns, settings), {}

    @classmethod
    def parse(cls, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Any, Targets]:
        if (first := next(iter(splits.values()))).label_columns != reading.JUDGED:
            return Similarity.parse(splits, names, settings)
        targets = {name: objects(map(reading.judged, split.rows)) for name, split in splits.items()}
        return cls([], collection=first.documents), targets

    def strata(self, targets: np.ndarray) -> Strata:
        return [[0]] * len(targets)

    def rows(self, encoder: Any, texts: Sequence[Any], cache_dir: str | None = None) -> Segments:
        return encoder.prompted(texts, "query")

    def training_rows(self, encoder: Any, examples: Examples, cache_dir: str | None) -> Segments:
        triples = self._triples(examples.targets)
        ids = {one: at for at, one in enumerate(dict.fromkeys(one for _, *own in triples for one in own if one))}
        if len(ids) < 2:
            raise UserError(f"{examples.path} has under two documents to tell apart. Add examples, or check the ids.")
        documents = encoder.prompted(list(map(self._text, ids)), "document")
        queries, right, wrong = np.array([(at, ids[right], ids.get(wrong, -1)) for at, right, wrong in triples]).T
        parts = [(self.rows(encoder, examples.texts), queries), (documents, right), (documents, wrong)]
        return Segments.joined(parts, queries)

    def row_targets(self, rows: Segments, targets: np.ndarray) -> RowTargets:
        keys = np.array(
            [[key_of(at), *(key_of(one) if one else 0 for one in own)] for at, *own in self._triples(targets)],
            np.float32,
        )
        return lambda chosen, width: keys[chosen]

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
        return contrast(outputs, targets, queries=1)[0][:, 0]

    def answered(self, run: Run, encoder: Any, rows: Mapping[str, Any], splits: Splits) -> dict[str, np.ndarray]:
        """A collection is gone through once for all splits, and its vectors are not kept."""
        found: dict[str, np.ndarray] = {}
        for ids, names in self._pools(splits):
            queries = comparable(np.concatenate([run(rows[name]) for name in names]), encoder.definition)
            search, cut = _Search(ids, [one for name in names for one in splits[name].targets]), 0
            for first in range(0, len(ids), _AT_ONCE):
                own = encoder.prompted(list(map(self._text, ids[first : first + _AT_ONCE])), "document")
                documents, cut = comparable(run(own), encoder.definition), cut + int(own.truncated.sum())
                for at in range(0, len(queries), step := _SCORES_AT_ONCE // _AT_ONCE):
                    search.add(queries[at : at + step] @ documents.T / TEMPERATURE, at, first)
            rankings = (one._replace(truncated=cut) for one in search.rankings())
            found |= {name: objects(itertools.islice(rankings, len(splits[name]))) for name in names}
        return found

    def baseline(self, splits: Splits) -> dict[str, np.ndarray] | None:
        found = {}
        for ids, names in self._pools({name: split for name, split in splits.items() if name != "train"}):
            score = bm25_scorer(list(map(self._text, ids)))
            for name in names:
                search = _Search(ids, splits[name].targets)
                for at, row in enumerate(splits[name].rows):
                    search.add(score(row.parts[0])[None], at, 0)
                found[name] = objects(search.rankings())
        return found

    def unweighted_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.array([one.loss for one in outputs])

    def measure(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        each = np.array(list(map(_merits, outputs, targets)))
        return lambda weights: dict(zip(self.metrics, weights @ each / weights.sum(), strict=True))

    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return {"documents": {"searched": outputs[0].searched, "truncated": outputs[0].truncated}}

    def heading(self, outputs: np.ndarray) -> str:
        cut = f" ({outputs[0].truncated:,} of them truncated)" * bool(outputs[0].truncated)
        return f"{len(outputs):,} queries, among {outputs[0].searched:,} documents{cut}"

    def answers(self, targets: np.ndarray) -> list[Any]:
        return [sorted(one.gains) for one in targets]

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[dict[str, Any]]:
        return [{"documents": one.ids[:top_n]} for one in outputs]

    def picture(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[str, bytes]:
        found = np.zeros(_DEPTH)
        for output, target in zip(outputs, targets, strict=True):
            found[: len(output.ids)] += [(one in target.gains) / len(target.gains) for one in output.ids]
        return "recall", plots.recall(np.cumsum(found)[: outputs[0].searched] / len(targets))

    def mistakes(
        self, outputs: np.ndarray, examples: Examples, show_text: bool
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """The queries whose first document is not a relevant one."""
        for at in np.argsort(-self.unweighted_losses(outputs, examples.targets), kind="stable"):
            ids, gains = outputs[at].ids, examples.targets[at].gains
            if ids and ids[0] not in gains:
                rank = next((rank for rank, one in enumerate(ids, 1) if one in gains), f"over {_DEPTH}")
                texts = {"true": self._text(max(gains, key=gains.__getitem__))[:500], "first": self._text(ids[0])[:500]}
                yield at, {"rank": rank} | ({"query": examples.rows[at].text, **texts} if show_text else {})

    def _text(self, document: str) -> str:
        return document if self.collection is None else self.collection.get(document, "")

    def _triples(self, targets: np.ndarray) -> list[tuple[int, str, str]]:
        """A query's number, a right document and a wrong one or "". Each of its documents is in at least one."""
        triples = []
        for at, one in enumerate(targets):
            right, wrong = (list(filter(self._text, ids)) for ids in (one.gains, one.wrong))
            turns = range(max(len(right), len(wrong)) if right else 0)
            triples += [(at, right[turn % len(right)], wrong[turn] if turn < len(wrong) else "") for turn in turns]
        return triples

    def _pools(self, splits: Splits) -> list[tuple[list[str], list[str]]]:
        """The ids of documents that are searched together, with the splits whose queries search them."""
        if self.collection is not None:
            return [(list(self.collection), list(splits))]
        named = {
            name: {one for gains, wrong, _ in split.targets for one in (*gains, *wrong)}
            for name, split in splits.items()
        }
        return [(sorted(ids, key=key_of), [name]) for name, ids in named.items()]  # in no order that helps in a tie


class _Search:
    """Keeps each query's best documents, and what its loss needs, while the scores come a block at a time."""

    def __init__(self, ids: list[str], targets: Any) -> None:
        self.ids, places = ids, {one: at for at, one in enumerate(ids)}
        self.relevant = [np.array([places[one] for one in target.gains if one in places], int) for target in targets]
        # As in BEIR, a query that is itself in the collection does not find itself.
        self.own = np.array([-1 if one.own_id in one.gains else places.get(one.own_id, -1) for one in targets])
        self.scores, self.best = (
            np.full((len(targets), _DEPTH), -np.inf, np.float32),
            np.zeros((len(targets), _DEPTH), int),
        )
        self.all, self.right = np.full((2, len(targets)), -np.inf)

    def add(self, scores: np.ndarray, first_query: int, first_document: int) -> None:
        queries, columns = slice(first_query, first_query + len(scores)), np.arange(scores.shape[1]) + first_document
        scores = np.where(self.own[queries, None] == columns, -np.inf, scores)
        self.all[queries] = np.logaddexp(self.all[queries], logsumexp(scores, axis=1))
        for at, own in enumerate(scores, first_query):
            here = self.relevant[at][(columns[0] <= self.relevant[at]) & (self.relevant[at] <= columns[-1])]
            self.right[at] = np.logaddexp.reduce(own[here - first_document], initial=self.right[at])
        both = np.hstack([self.scores[queries], scores])
        kept = np.argpartition(-both, _DEPTH - 1, axis=1)[:, :_DEPTH]
        places = np.hstack([self.best[queries], np.broadcast_to(columns, scores.shape)])
        self.scores[queries], self.best[queries] = (np.take_along_axis(one, kept, axis=1) for one in (both, places))

    def rankings(self) -> Iterator[Ranking]:
        for scores, best, every, right in zip(self.scores, self.best, self.all, self.right, strict=True):
            order = [at for at in np.lexsort((best, -scores)) if scores[at] > -np.inf]
            yield Ranking(
                [self.ids[at] for at in best[order]], every - right if right > -np.inf else 0.0, len(self.ids)
            )


def _merits(output: Ranking, target: Judged) -> list[float]:
    """Each of the metrics, as trec_eval has them."""
    gains, discounts = np.array([target.gains.get(one, 0) for one in output.ids]), 1 / np.log2(np.arange(2, 12))
    found, ideal = (
        np.dot(own[:10], discounts[: len(own[:10])]) for own in (gains, sorted(target.gains.values(), reverse=True))
    )
    ranks = np.flatnonzero(gains) + 1
    recalls = [np.sum(ranks <= depth) / len(target.gains) for depth in (100, 10)]
    return [found / ideal, *recalls, max(1 / ranks[ranks <= 10], default=0)]

"""`finetune.retrieve` on a BEIR collection, beside each of its halves, and the time of a query among many passages."""

import argparse
import collections
import csv
import dataclasses
import json
import pathlib
import statistics
import time

import numpy as np
import pyarrow
import pytrec_eval

from benchmarks.processes import spread
from finetune.retrieve import Retriever
from finetune.scoring.bm25 import BM25_WEIGHT, Bm25
from maskwright import api
from maskwright.corpus.corpus import Corpus


def ndcg(retriever: Retriever, queries: dict[str, str], judgements: pathlib.Path) -> float:
    gains: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for query, document, gain in list(csv.reader(judgements.read_text().splitlines(), delimiter="\t"))[1:]:
        gains[query][document] = int(gain)
    found = zip(gains, retriever.search_each(queries[one] for one in gains), strict=True)
    ranked = {query: {hit["id"]: -float(rank) for rank, hit in enumerate(hits)} for query, hits in found}
    scores = pytrec_eval.RelevanceEvaluator(gains, {"ndcg_cut.10"}).evaluate(ranked)
    return 100 * statistics.mean(one["ndcg_cut_10"] for one in scores.values())


def enlarged(retriever: Retriever, corpus: str, count: int) -> None:
    """Give the index `count` real texts. Their vectors are random, which does not change an exact search's time."""
    texts = [one for block in Corpus(corpus).scattered() for one in block]
    texts = [texts[at % len(texts)] for at in range(count)]
    old = retriever.index
    passages = pyarrow.table({"text": texts, **{name: [""] * count for name in ("file", "page", "id", "title")}})
    vectors = np.random.default_rng(0).standard_normal((count, old.vectors.shape[1]), np.float32)
    words = Bm25.of(texts, texts[:200])
    retriever.index = dataclasses.replace(old, passages=passages, vectors=vectors, words=words, units=np.arange(count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beir_dir", type=pathlib.Path, required=True)
    parser.add_argument("--index_dir", required=True)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--splits", nargs="*", default=["train", "test"])
    parser.add_argument("--weights", type=float, nargs="+", default=[0, 1, BM25_WEIGHT], help="of BM25")
    parser.add_argument("--timed_on", help="a corpus, from which --passages are taken")
    parser.add_argument("--passages", type=int, nargs="+", default=[100_000])
    flags = parser.parse_args()
    queries = {one["_id"]: one["text"] for one in map(json.loads, (flags.beir_dir / "queries.jsonl").open())}
    retriever = api.retriever(model=flags.model, corpus=flags.beir_dir / "corpus.jsonl", index_dir=flags.index_dir)
    usual = retriever.settings
    for weight in flags.weights if flags.splits else ():
        retriever.settings = usual.changed(bm25_weight=weight)
        scores = (f"{one} {ndcg(retriever, queries, flags.beir_dir / f'qrels/{one}.tsv'):.1f}" for one in flags.splits)
        print(f"nDCG@10 with --bm25_weight={weight:g}: {', '.join(scores)}", flush=True)
    retriever.settings = usual
    for count in flags.passages if flags.timed_on else ():
        enlarged(retriever, flags.timed_on, count)
        times = []
        for query in list(queries.values())[:101]:
            started = time.perf_counter()
            retriever.search(query)
            times.append(1000 * (time.perf_counter() - started))
        print(f"A query among {count:,} passages: {spread(times[1:])} ms, after a first of {times[0]:,.0f}")


if __name__ == "__main__":
    main()

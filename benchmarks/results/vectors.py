"""The largest difference from sentence-transformers in any number of a vector, on short and long texts."""

import argparse
import itertools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from maskwright import api
from maskwright.corpus.corpus import Corpus

MODELS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
TOLERANCE = 1e-4


def reference(name: str, texts: list[str]) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu").encode(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="hub names, or model/ folders")
    parser.add_argument("--corpus", required=True)
    flags = parser.parse_args()
    documents = [one for block in itertools.islice(Corpus(flags.corpus).scattered(), 48) for one in block[:1]]
    short, long = [one[:100] for one in documents], [" ".join(documents[at:])[:4000] for at in range(8)]
    worst = 0.0
    print("| Model | Short texts | Texts that are cut |\n|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pytorch:
        for name in flags.models:
            expected = pytorch.submit(reference, name, short + long).result()
            differences = np.abs(api.embed(name, short + long) - expected).max(axis=1)
            print(
                f"| {name} | {differences[: len(short)].max():.1e} | {differences[len(short) :].max():.1e} |",
                flush=True,
            )
            worst = max(worst, differences.max())
    sys.exit(int(not worst <= TOLERANCE))


if __name__ == "__main__":
    main()

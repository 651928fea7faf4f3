"""The time and memory of tagging one text, at two sizes."""

import argparse
import itertools
import json
import pathlib
import tempfile
import time

from benchmarks.processes import measured
from maskwright.corpus.corpus import Corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a tagger")
    parser.add_argument("--corpus", required=True, help="with at least 5 MB")
    flags = parser.parse_args()
    documents = itertools.chain.from_iterable(Corpus(flags.corpus).scattered())
    text = " ".join(itertools.islice(documents, 50_000))
    print("| Characters | Entities | Seconds | Without start-up | Peak MB |\n|---|---|---|---|---|")
    start_up = None
    with tempfile.TemporaryDirectory() as folder:
        for size in (100, 500_000, 5_000_000):
            (path := pathlib.Path(folder, "text.txt")).write_text(text[:size], encoding="utf-8")
            started = time.monotonic()
            printed, memory = measured("finetune.predict", f"--model={flags.model}", f"--input={path}")
            seconds = time.monotonic() - started
            start_up, count = start_up or seconds, len(json.loads(printed)["entities"])
            print(
                f"| {len(text[:size]):,} | {count:,} | {seconds:.1f} | {seconds - start_up:.1f} | {memory:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

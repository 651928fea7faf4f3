"""Whole commands that label and embed texts, taking turns with `pipeline` and sentence-transformers, in float32."""

import argparse
import json
import pathlib
import tempfile
import time

import numpy as np

from benchmarks.processes import TUNED_ALLOCATOR, measured, spread

PEERS = {"predict": ("pipeline", "sorted_pipeline"), "embed": ("sentence_transformers",)}


def timed(contender: str, *given: str) -> tuple[float, float, np.ndarray]:
    """Return a command's seconds, its peak MB, and each text's vector or highest score."""
    command = [f"finetune.{contender}"] if contender in PEERS else ["benchmarks.peers.predicting", contender]
    with tempfile.TemporaryDirectory() as folder:
        path, started = pathlib.Path(folder, "out.jsonl" if contender == "predict" else "out.npy"), time.monotonic()
        allocator = None if contender in PEERS else TUNED_ALLOCATOR
        _, memory = measured(*command, *given, f"--output={path}", environment=allocator)
        seconds = time.monotonic() - started
        if path.suffix == ".npy":
            return seconds, memory, np.load(path)
        lines = path.read_bytes().splitlines()
        return seconds, memory, np.array([max(json.loads(line)["scores"].values()) for line in lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classifier", required=True, help="a model/ folder")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--input", required=True, help="a .txt with one text a line")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    print("| Contender | Seconds | Times ours | Peak MB | Largest difference from ours |\n|---|---|---|---|---|")
    for (ours, peers), model in zip(PEERS.items(), (flags.classifier, flags.embedder), strict=True):
        given = f"--model={model}", f"--input={flags.input}"
        rounds = [{name: timed(name, *given) for name in (ours, *peers)} for _ in range(flags.rounds)]
        for name in (ours, *peers):
            seconds, memory, outputs = zip(*(one[name] for one in rounds), strict=True)
            ratios = [one[name][0] / one[ours][0] for one in rounds]
            difference = np.abs(outputs[0] - rounds[0][ours][2]).max()
            print(f"| {name} | {spread(seconds)} | {spread(ratios, 2)} | {max(memory):,.0f} | {difference:.1e} |")


if __name__ == "__main__":
    main()

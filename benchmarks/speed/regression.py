"""This checkout beside another, in turns: pretraining's speed and memory, and the losses for one seed."""

import argparse
import contextlib
import os
import statistics
import tempfile

import numpy as np

from benchmarks.processes import logged, measured, spread
from benchmarks.speed.__main__ import CASES, UNTIMED_STEPS, our_flags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", required=True, type=os.path.abspath, help="a checkout, such as the last release's")
    parser.add_argument("--corpus", required=True, type=os.path.abspath)
    parser.add_argument("--tokenizer", default="google-bert/bert-base-uncased")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["electra_dropout", "modernbert"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20)
    flags = parser.parse_args()

    def one_run(case: str, checkout: str) -> tuple[float, float, list[float]]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(checkout):
            _, memory = measured("pretrain.run", *our_flags(CASES[case], flags, folder))
            lines = [line for line in logged(f"{folder}/ours") if line["step"]]
        speed = statistics.harmonic_mean([line["tokens_per_second"] for line in lines[UNTIMED_STEPS:]])
        return speed, memory, [line["loss"] for line in lines]

    print("| Case | Ratio of tokens/s | Ratio of peak memory | Largest difference in a loss |\n" + "|---" * 4 + "|")
    for case in flags.cases:
        rounds = [(one_run(case, "."), one_run(case, flags.other)) for _ in range(flags.rounds)]
        speeds, memories = zip(*(np.divide(this[:2], other[:2]) for this, other in rounds), strict=True)
        difference = max(np.abs(np.subtract(this[2], other[2])).max() for this, other in rounds)
        print(f"| {case} | {spread(speeds, 2)} | {spread(memories, 2)} | {difference:.1e} |", flush=True)


if __name__ == "__main__":
    main()

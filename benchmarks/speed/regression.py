"""This checkout beside another, in turns: the speed and memory of training, and the losses for one seed."""

import argparse
import contextlib
import dataclasses
import os
import statistics
import tempfile
import time

import numpy as np

from benchmarks.processes import logged, measured, spread
from benchmarks.results.finetuning import TASKS
from benchmarks.speed.__main__ import CASES, UNTIMED_STEPS, our_flags

_START = "--init_from=google/bert_uncased_L-2_H-128_A-2"  # A task's own start overrides it.


def command(case: str, flags: argparse.Namespace, folder: str, dropout: bool) -> list[str]:
    if case in CASES:
        own = CASES[case] if dropout else dataclasses.replace(CASES[case], dropout=0.0)
        return ["pretrain.run", *our_flags(own, flags, folder)]
    recipe = [flag for flag in TASKS[case][0].format(data=flags.data).split() if not flag.startswith("--epochs")]
    recipe += [
        f"--train_steps={flags.finetuning_steps}",
        "--log_every=10",
        "--eval_every=0",
        "--dropout=0" * (not dropout),
    ]
    return ["finetune.run", _START, *filter(None, recipe), f"--output_dir={folder}/ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", required=True, type=os.path.abspath, help="a checkout, such as the last release's")
    parser.add_argument("--corpus", type=os.path.abspath, help="text, for the cases of pretraining")
    parser.add_argument("--data", type=os.path.abspath, help="the data sets' folder, for those of fine-tuning")
    parser.add_argument("--tokenizer", default="google-bert/bert-base-uncased")
    parser.add_argument("--cases", nargs="+", choices=[*CASES, *TASKS], default=["electra_dropout", "modernbert"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--finetuning_steps", type=int, default=300)
    flags = parser.parse_args()
    if lacking := {"--corpus" if case in CASES else "--data" for case in flags.cases} - {
        f"--{name}" for name, value in vars(flags).items() if value
    }:
        parser.error(f"these cases need {' and '.join(sorted(lacking))}")

    def one_run(case: str, checkout: str, dropout: bool = True) -> tuple[list[float], list[float]]:
        """The speed of its steps, that of the whole command and its peak memory; and its losses."""
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(checkout):
            started = time.perf_counter()
            _, memory = measured(*command(case, flags, folder, dropout))
            whole, lines = 1 / (time.perf_counter() - started), [one for one in logged(f"{folder}/ours") if one["step"]]
        speed = statistics.harmonic_mean([line["tokens_per_second"] for line in lines[UNTIMED_STEPS:]])
        return [speed, whole, memory], [line["loss"] for line in lines]

    columns = ["Case", "Tokens/s", "Speed of the whole command", "Peak memory", "Largest difference in a loss"]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for case in flags.cases:
        # Two checkouts need not draw the same dropout masks. These runs also warm the caches for those that are timed.
        ours, theirs = (one_run(case, checkout, dropout=False)[1] for checkout in (".", flags.other))
        ratios = []
        for round_ in range(flags.rounds):
            found = {checkout: one_run(case, checkout)[0] for checkout in (".", flags.other)[:: (-1) ** round_]}
            ratios.append(np.divide(found["."], found[flags.other]))
        cells = [spread(column, 2) for column in zip(*ratios, strict=True)]
        print(f"| {case} | {' | '.join(cells)} | {np.abs(np.subtract(ours, theirs)).max():.1e} |", flush=True)


if __name__ == "__main__":
    main()

"""Dev scores with the last step's weights, speed and memory, beside Transformers' Trainer."""

import argparse
import json
import math
import statistics
import tempfile
import time
from typing import NamedTuple

import numpy as np

from benchmarks.processes import TUNED_ALLOCATOR, logged, measured
from maskwright.hardware.cpu import fastest_precision

_MINILM = "--init_from=sentence-transformers/all-MiniLM-L6-v2 --epochs=3 --learning_rate=2e-4"
_TAGGING = f"--task=tagging {_MINILM}"
_REVIEWS = "--train_file={data}/movie_reviews/movie_reviews.zip --dev_fraction=0.2 --test_fraction=0"
# For each task: its flags, and the scores to show.
TASKS = {
    "mrpc": ("--glue_task=mrpc --data_dir={data}/glue --epochs=4 --learning_rate=1e-4", ("accuracy", "f1")),
    "stsb": ("--glue_task=stsb --data_dir={data}/glue --epochs=4 --learning_rate=3e-4", ("pearson",)),
    "sst2": ("--glue_task=sst2 --data_dir={data}/glue --epochs=2 --learning_rate=1e-4", ("accuracy",)),
    "goemotions": (
        "--task=multilabel --train_file={data}/goemotions/train.tsv --dev_file={data}/goemotions/dev.tsv "
        "--text_column=0 --label_column=1 --truncation=head --epochs=4 --learning_rate=3e-4",
        ("micro_auc",),
    ),
    "chemprot": (
        f"{_MINILM} --train_file={{data}}/chemprot/train.jsonl --dev_file={{data}}/chemprot/dev.jsonl "
        "--truncation=head",  # as the Trainer reads
        ("accuracy",),
    ),
    "ncbi": (
        f"{_TAGGING} --train_file={{data}}/ncbi_disease/train.txt --dev_file={{data}}/ncbi_disease/dev.txt",
        ("f1",),
    ),
    "wnut": (f"{_TAGGING} --train_file={{data}}/wnut17/train.conll --dev_file={{data}}/wnut17/dev.conll", ("f1",)),
    "squad": (
        "--task=qa --train_file={data}/squad/train-slice-v1.1.json --dev_file={data}/squad/dev-v1.1.json "
        "--epochs=2 --learning_rate=5e-4",
        ("exact_match", "f1"),
    ),
    "public_qa": (
        "--evaluate_only --init_from=distilbert/distilbert-base-cased-distilled-squad --seq_length=384 "
        "--dev_file={data}/squad/dev-v1.1.json --max_examples=1000 --split_seed=0",
        ("exact_match", "f1"),
    ),
    "reviews_head": (f"{_REVIEWS} --truncation=head", ("accuracy",)),
    "reviews": (_REVIEWS, ("accuracy",)),
}
CONTENDERS = {
    "ours": ("finetune.run",),
    "float32": ("finetune.run", "--precision=float32"),
    "trainer": ("benchmarks.peers.finetuning",),
    "tuned_trainer": ("benchmarks.peers.finetuning", f"--precision={fastest_precision()}"),
}


class Outcome(NamedTuple):
    scores: dict[str, float]
    seconds: float  # of the whole command
    steps_per_second: float  # from the first line of its log to the last
    megabytes: float


def outcome(contender: str, *given: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        started, allocator = time.monotonic(), TUNED_ALLOCATOR if contender == "tuned_trainer" else None
        printed, memory = measured(*CONTENDERS[contender], *given, f"--output_dir={folder}", environment=allocator)
        seconds, lines = time.monotonic() - started, [] if "--evaluate_only" in given else logged(folder)
    steps, taken = (lines[-1][key] - lines[0][key] if lines[1:] else math.nan for key in ("step", "seconds"))
    return Outcome(json.loads(printed)["dev"], seconds, steps / taken, memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to every contender.")
    parser.add_argument("--data", required=True, help="a folder with the data sets that docs/results.md lists")
    parser.add_argument("--init_from", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS)[:4])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS)[:3])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    flags, passed_on = parser.parse_known_args()

    print("| Task | Contender | Mean (each seed) | Seconds | Ratio | Steps a second | Ratio | Peak MB |")
    print("|---" * 8 + "|")
    for task in flags.tasks:
        recipe, names = TASKS[task]
        given = [f"--init_from={flags.init_from}", *(flag.format(data=flags.data) for flag in recipe.split())]
        found: dict[str, list[Outcome]] = {contender: [] for contender in flags.contenders}
        for seed in flags.seeds:
            for contender, each in found.items():
                each.append(outcome(contender, *given, "--eval_every=0", f"--seed={seed}", *passed_on))
        medians = {name: np.median([one[1:] for one in each], axis=0).tolist() for name, each in found.items()}
        peer = min((own for name, own in medians.items() if "trainer" in name), default=[math.nan] * 3)
        for contender, (seconds, speed, memory) in medians.items():
            shown = "; ".join(_spread(name, [100 * one.scores[name] for one in found[contender]]) for name in names)
            costs = f"{seconds:.0f} | {seconds / peer[0]:.2f} | {speed:.2f} | {speed / peer[1]:.2f} | {memory:,.0f}"
            print(f"| {task} | {contender} | {shown} | {costs} |", flush=True)


def _spread(name: str, values: list[float]) -> str:
    return f"{name} {statistics.mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})"


if __name__ == "__main__":
    main()

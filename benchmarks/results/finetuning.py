"""Dev scores with the last step's weights, and whole-command times, beside Transformers' Trainer."""

import argparse
import json
import statistics
import tempfile
import time

from benchmarks.processes import TUNED_ALLOCATOR, run

_TAGGING = "--task=tagging --init_from=sentence-transformers/all-MiniLM-L6-v2 --epochs=3 --learning_rate=2e-4"
_REVIEWS = "--train_file={data}/movie_reviews/movie_reviews.zip --dev_fraction=0.2 --test_fraction=0 --batch_size=8"
# For each task: its flags, and the scores to show.
TASKS = {
    "mrpc": ("--glue_task=mrpc --data_dir={data}/glue --epochs=4 --learning_rate=1e-4", ("accuracy", "f1")),
    "stsb": ("--glue_task=stsb --data_dir={data}/glue --epochs=4 --learning_rate=3e-4", ("pearson",)),
    "sst2": ("--glue_task=sst2 --data_dir={data}/glue --epochs=2 --learning_rate=1e-4", ("accuracy",)),
    "goemotions": (
        "--task=multilabel --train_file={data}/goemotions/train.tsv --dev_file={data}/goemotions/dev.tsv "
        "--text_column=0 --label_column=1 --epochs=4 --learning_rate=3e-4",
        ("micro_auc",),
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
    "reviews_windows": (f"{_REVIEWS} --truncation=windows", ("accuracy",)),
}
CONTENDERS = {
    "ours": ("finetune.run",),
    "float32": ("finetune.run", "--precision=float32"),
    "trainer": ("benchmarks.peers.finetuning",),
    "tuned_trainer": ("benchmarks.peers.finetuning", "--precision=bfloat16"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to every contender.")
    parser.add_argument("--data", required=True, help="a folder with the data sets that docs/results.md lists")
    parser.add_argument("--init_from", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS)[:4])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS)[:3])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    flags, passed_on = parser.parse_known_args()

    print("| Task | Contender | Mean (each seed) | Seconds, median | Share of the Trainer's |\n|---|---|---|---|---|")
    for task in flags.tasks:
        recipe, names = TASKS[task]
        given = [f"--init_from={flags.init_from}", *(flag.format(data=flags.data) for flag in recipe.split())]
        scores: dict[str, list[dict[str, float]]] = {contender: [] for contender in flags.contenders}
        seconds: dict[str, list[float]] = {contender: [] for contender in flags.contenders}
        for seed in flags.seeds:
            for contender in flags.contenders:
                with tempfile.TemporaryDirectory() as folder:
                    started = time.monotonic()
                    own = ["--eval_every=0", f"--seed={seed}", f"--output_dir={folder}", *passed_on]
                    allocator = TUNED_ALLOCATOR if contender == "tuned_trainer" else None
                    printed = run(*CONTENDERS[contender], *given, *own, environment=allocator)
                    scores[contender].append(json.loads(printed)["dev"])
                    seconds[contender].append(time.monotonic() - started)
        for contender, each in scores.items():
            shown = "; ".join(_spread(name, [100 * one[name] for one in each]) for name in names)
            took = statistics.median(seconds[contender])
            peers = [statistics.median(times) for name, times in seconds.items() if "trainer" in name]
            share = f"{took / min(peers):.2f}" if peers else ""
            print(f"| {task} | {contender} | {shown} | {took:.0f} | {share} |", flush=True)


def _spread(name: str, values: list[float]) -> str:
    return f"{name} {statistics.mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})"


if __name__ == "__main__":
    main()

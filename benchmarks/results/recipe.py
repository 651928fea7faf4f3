"""The default recipe on a few hundred labels, beside the best of `finetune.search`. Dev files only score the two."""

import argparse
import json
import pathlib
import statistics
import tempfile

from benchmarks.processes import run

# Each task's training file, the file that scores it, its metric and its other flags.
TASKS = {
    "banking77": ("banking77/train_10.csv", "banking77/test.csv", "accuracy", "--label_column=category"),
    "chemprot": ("chemprot/train.jsonl", "chemprot/dev.jsonl", "accuracy", "--max_examples=300"),
    "ncbi": ("ncbi_disease/train.txt", "ncbi_disease/dev.txt", "f1", "--max_examples=300 --task=tagging"),
    "wnut17": ("wnut17/train.conll", "wnut17/dev.conll", "f1", "--max_examples=600 --task=tagging"),
    "sst2": ("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv", "accuracy", "--max_examples=500 --text_column=sentence"),
    "stsb": (
        "glue/STS-B/train.tsv",
        "glue/STS-B/dev.tsv",
        "pearson",
        "--max_examples=300 --task=regression --text_column=sentence1 --text_pair_column=sentence2 "
        "--label_column=score",
    ),
}


def scores(task: str, data: pathlib.Path, folder: str, trials: int, passed_on: list[str]) -> tuple[float, float]:
    """The score of the default recipe, and that of the search's best."""
    train, scoring, metric, flags = TASKS[task]
    given = [f"--train_file={data / train}", *flags.split(), "--folds=3", "--baseline=false", *passed_on]

    def scored(output_dir: str, *recipe: str) -> float:
        run("finetune.run", *recipe, where := f"--output_dir={output_dir}")
        again = "--evaluate_only", f"--test_file={data / scoring}", *(one for one in flags.split() if "task" in one)
        return 100 * json.loads(run("finetune.run", where, *again))["test"][metric]

    best = json.loads(run("finetune.search", *given, f"--trials={trials}", f"--output_dir={folder}/search"))
    default = scored(f"{folder}/default", *given)
    return default, scored(f"{folder}/best", f"--flagfile={best['flagfile']}") if best["trial"] else default


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --init_from, go to each run.")
    parser.add_argument("--data", type=pathlib.Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--trials", type=int, default=6)
    (flags, passed_on), found = parser.parse_known_args(), []
    print("| Task | Default | Searched |\n|---|---|---|")
    for task in flags.tasks:
        with tempfile.TemporaryDirectory() as folder:
            found.append(scores(task, flags.data, folder, flags.trials, passed_on))
        print("| {} | {:.1f} | {:.1f} |".format(task, *found[-1]), flush=True)
    print("| Mean | {:.1f} | {:.1f} |".format(*map(statistics.mean, zip(*found, strict=True))))


if __name__ == "__main__":
    main()

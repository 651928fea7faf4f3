"""What a few hundred labels give: scores and their calibration, doubts, and suggestions."""

import argparse
import csv
import json
import pathlib
import random
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks.processes import run
from finetune.data.examples import Example
from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from maskwright import flags

_PLANTED, _DEV = 0.05, 30  # a share of the labels, and rows


class Trial:
    """One seed's sample of a labelled table, and the commands that are run on it."""

    def __init__(self, asked: argparse.Namespace, passed_on: list[str], seed: int, folder: pathlib.Path) -> None:
        self.asked, self.folder, self.random = asked, folder, random.Random(seed)
        self.given = [f"--init_from={asked.init_from}", f"--seed={seed}"]
        self.reading = [f"--output_dir={folder}", *self.given, *passed_on, "--folds=2"]  # Folds cut nothing off.
        self.rows = self.read(asked.train_file)
        (names := folder / "names.txt").write_text("\n".join(sorted({row.cells[0] for row in self.rows})))
        self.given.append(f"--label_names={names}")  # A sample may lack a rare class, which then counts as missed.
        self.sample = self.random.sample(self.rows, asked.labels) if asked.labels else self.rows
        self.test = [f"--test_file={self.table('test', self.read(asked.test_file))}"] if asked.test_file else []

    def read(self, path: str) -> list[Example]:
        settings = flags.parse(FinetuneSettings, [*self.reading, f"--train_file={path}"])
        return read_dataset(before_reading(settings)).splits["train"].rows

    def table(self, name: str, rows: list[Example], labels: dict[int, str] | None = None) -> pathlib.Path:
        """Write the rows with their numbers, and with other `labels` for some."""
        with open(path := self.folder / f"{name}.csv", "w", newline="") as file:
            each = ((at, row.text, (labels or {}).get(at, row.cells[0])) for at, row in enumerate(rows))
            csv.writer(file).writerows([("number", "text", "label"), *each])
        return path

    def train(self, name: str, table: pathlib.Path, *more: str) -> dict[str, Any]:
        where = f"--train_file={table}", f"--output_dir={self.folder / name}"
        return json.loads(run("finetune.run", *self.given, *where, *more))

    def numbers_in(self, name: str) -> list[int]:
        with open(self.folder / name, newline="") as file:
            return [int(row["number"]) for row in csv.DictReader(file)]


def scores(trial: Trial) -> dict[str, float]:
    found = trial.train("run", trial.table("labels", trial.sample), *trial.test)
    others: dict[str, float] = {key: found[key]["test"]["accuracy"] for key in ("baseline", "frozen") if key in found}
    own = {name: found["test"][name] for name in ("accuracy", "calibration_error")}
    return own | {"dev": found["dev"]["accuracy"]} | others


def doubts(trial: Trial) -> dict[str, float]:
    """The share of planted wrong labels that are among as many first doubts, and among twice as many."""
    rows, names = trial.sample, sorted({row.cells[0] for row in trial.sample})
    planted = trial.random.sample(range(len(rows)), round(_PLANTED * len(rows)))
    wrong = {at: trial.random.choice([name for name in names if name != rows[at].cells[0]]) for at in planted}
    trial.train("run", trial.table("labels", rows, wrong))
    ranked = trial.numbers_in("run/report/doubts.csv")
    return {f"in {n} times as many": len(wrong.keys() & ranked[: n * len(wrong)]) / len(wrong) for n in (1, 2)}


def suggestions(trial: Trial) -> dict[str, float]:
    """The test accuracy after adding `--added` labels in `--rounds`, and after adding as many at random.

    A dev file of a few other rows spares the folds, and leaves the training as it is by default.
    """
    asked, labelled, pool = trial.asked, list(trial.sample), trial.table("pool", trial.rows)
    lines = {row.line for row in trial.sample}
    others = trial.random.sample([row for row in trial.rows if row.line not in lines], asked.added + _DEV)
    dev = f"--dev_file={trial.table('dev', others[asked.added :])}"
    for round_ in range(asked.rounds):
        trial.train(name := f"round-{round_}", trial.table(name, labelled), dev)
        where = f"--model={trial.folder / name}", f"--input={pool}", f"--output={trial.folder / name}-next.csv"
        run("finetune.suggest", *where, f"--count={asked.added // asked.rounds}")
        labelled += (trial.rows[at] for at in trial.numbers_in(f"{name}-next.csv"))
    each = {"suggested": labelled, "at random": trial.sample + others[: asked.added]}
    more = (dev, *trial.test, "--baseline=false")
    return {name: trial.train(name, trial.table(name, each[name]), *more)["test"]["accuracy"] for name in each}


MEASURES: dict[str, Callable[[Trial], dict[str, float]]] = {one.__name__: one for one in (scores, doubts, suggestions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags name the columns, as for finetune.run.")
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("--train_file", required=True)
    parser.add_argument("--test_file")
    parser.add_argument("--init_from", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--labels", type=int, help="How many rows to draw at random. Default: all.")
    parser.add_argument("--added", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=pathlib.Path, help="A folder to keep the runs in.")
    (asked, passed_on), found = parser.parse_known_args(), []
    for seed in asked.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (asked.keep or pathlib.Path(scratch)) / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
            found.append(MEASURES[asked.measure](Trial(asked, passed_on, seed, folder)))
        print(f"Seed {seed}:", json.dumps(found[-1]), flush=True)
    print("Mean:", json.dumps({name: statistics.mean(one[name] for one in found) for name in found[0]}))


if __name__ == "__main__":
    main()

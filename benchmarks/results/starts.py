"""What each start is worth on three tasks, with its size and speed. Every run is kept, so the same command resumes."""

import argparse
import json
import pathlib
import statistics

from benchmarks.processes import run
from maskwright.flags import value_in

PUBLIC = "sentence-transformers/all-MiniLM-L6-v2"
STARTS = ("random", "5", "30", "contrastive", "public", "adapted", "student")  # a number is minutes of masked LM
UNSUITED = {("student", "scifact"), ("contrastive", "chemprot"), ("contrastive", "ncbi")}
RATE_OF = {"adapted": "public", "student": "5"}  # these take the rate of the start that they begin from
TASKS = {  # the score, the training examples, and the examples that are scored
    "chemprot": ("accuracy", ["--train_file={}/chemprot/train.jsonl"], "{}/chemprot/dev.jsonl"),
    "ncbi": ("f1", ["--task=tagging", "--train_file={}/ncbi_disease/train.txt"], "{}/ncbi_disease/dev.txt"),
    "scifact": ("ndcg_at_10", ["--beir_dir={}/scifact", "--seq_length=128"], "{}/scifact/qrels/test.tsv"),
}


class Table:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags, self.data, self.root = flags, flags.data, pathlib.Path(flags.output_dir)

    def start(self, name: str, task: str) -> list[str]:
        """Pretrain this start, unless that is done."""
        pmc, vocabulary = f"--corpus={self.data}/pmc/train", f"--tokenizer={self.data}/pmc/vocab.txt"
        search = ["--flagfile=embedding", f"--corpus={self.data}/scifact/corpus.jsonl", "--text_column=title,text"]
        if name == "random":
            return ["--model=modernbert-tiny", vocabulary]
        if name == "student":
            return [*self.start("5", task), f"--teacher={self.run_of('public', task)}", pmc]
        if name == "public":
            return [f"--init_from={PUBLIC}"]
        if name == "contrastive":
            return [self.pretrained(name, *search, *self.start("random", task), "--train_minutes=5")]
        if name != "adapted":
            return [
                self.pretrained(
                    name, "--flagfile=laptop", "--model=modernbert-tiny", pmc, vocabulary, f"--train_minutes={name}"
                )
            ]
        if task == "scifact":
            return [self.pretrained("search", *search, f"--init_from={PUBLIC}", "--train_minutes=5")]
        words = ("--flagfile=continue", "--objective=mlm")
        return [self.pretrained(name, *words, pmc, f"--init_from={PUBLIC}", "--train_minutes=5")]

    def pretrained(self, name: str, *given: str) -> str:
        if not (folder := self.root / "pretrained" / name).joinpath("model/config.json").exists():
            run("pretrain.run", *given, f"--output_dir={folder}")
        return f"--init_from={folder}"

    def run_of(self, name: str, task: str) -> pathlib.Path:
        """Fine-tune, unless that is done. The last weights are scored, so the scored examples choose nothing."""
        rate = self.rate(RATE_OF.get(name, name), task) if task in self.flags.tuned else None
        folder, scored = self.root / task / (f"{name}_{rate:g}" if rate else name), TASKS[task][2].format(self.data)
        given = [*self.training(name, task), f"--dev_file={scored}", *[f"--learning_rate={rate}"] * bool(rate)]
        if not (folder / "metrics.json").exists() or len(values(folder)) < self.flags.seeds:
            run("finetune.run", *given, f"--seeds={self.flags.seeds}", f"--output_dir={folder}")
        return folder

    def training(self, name: str, task: str) -> list[str]:
        return [*self.start(name, task), *(one.format(self.data) for one in TASKS[task][1]), "--eval_every=0"]

    def rate(self, name: str, task: str) -> float | None:
        """Double or halve the default rate while that helps on a fifth of the training file. None is the default."""
        if known := dict(one.split("=") for one in self.flags.rates).get(f"{task}/{name}"):
            return float(known)
        given = [*self.training(name, task), "--dev_fraction=0.2", "--test_fraction=0", "--baseline=false"]
        root = self.root / task / "tuning" / name

        def score(folder: pathlib.Path, *more: str) -> float:
            if not (folder / "metrics.json").exists():
                run("finetune.run", *given, *more, f"--output_dir={folder}")
            return values(folder, TASKS[task][0])[0]

        best = score(root / "default")
        rate = usual = float(value_in(str(root / "default/run.flags"), "learning_rate") or 0)
        for factor in (2, 0.5):
            while (found := score(root / f"{rate * factor:g}", f"--learning_rate={rate * factor}")) > best:
                best, rate = found, rate * factor
            if rate != usual:
                return rate
        return None


def costs(folder: pathlib.Path) -> str:
    from finetune.earlier_runs import examples_to_score
    from finetune.serving.predictor import Predictor
    from finetune.settings import FinetuneSettings
    from maskwright.training.run_folder import find_model

    repo = find_model("model", str(folder))
    data = examples_to_score(FinetuneSettings(output_dir=str(folder), evaluate_only=True), repo)
    found = Predictor.load(repo, 32).costs(data.splits["dev"].texts)
    return f"{found['parameters'] / 1e6:.1f} M | {found['texts_per_second']:,.0f}"


def values(folder: pathlib.Path, metric: str = "loss") -> list[float]:
    found = json.loads((folder / "metrics.json").read_text())
    return found["seeds"]["dev"][metric]["values"] if "seeds" in found else [found["dev"][metric]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="holds pmc/, chemprot/, ncbi_disease/ and scifact/")
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--starts", nargs="+", default=STARTS)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tuned", nargs="*", default=["chemprot", "ncbi"], help="tasks on which rates are tuned")
    parser.add_argument("--rates", nargs="*", default=[], help="what tuning has already found, such as ncbi/5=2e-3")
    table = Table(flags := parser.parse_args())
    print(f"| Start | {' | '.join(flags.tasks)} | Parameters | Texts a second |\n|{'---|' * (len(flags.tasks) + 3)}")
    baselines = dict.fromkeys(flags.tasks, "")
    for name in flags.starts:
        cells, cost = dict.fromkeys(flags.tasks, ""), " | "
        for task in (one for one in flags.tasks if (name, one) not in UNSUITED):
            metric, folder = TASKS[task][0], table.run_of(name, task)
            baseline = json.loads((folder / "metrics.json").read_text())["baseline"]["dev"][metric]
            baselines[task] = f"{100 * baseline:.1f}"
            scores = [100 * one for one in values(folder, metric)]
            rate = value_in(f"{folder}/run.flags", "learning_rate")
            cells[task] = f"{statistics.mean(scores):.1f} ({', '.join(f'{one:.1f}' for one in scores)}) at {rate}"
            cost = costs(folder) if task == "chemprot" else cost
        print(f"| {name} | {' | '.join(cells.values())} | {cost} |", flush=True)
    print(f"| baseline | {' | '.join(baselines.values())} | | |")


if __name__ == "__main__":
    main()

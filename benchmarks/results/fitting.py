"""`maskwright fit` beside plain fine-tuning with the same labels: by its usual recipe, and for the same minutes."""

import argparse
import json
import pathlib
import random
import re
import statistics
import time
from typing import Any

from benchmarks.processes import run

TINY = "google/bert_uncased_L-2_H-128_A-2"
LABELS = 500


def task_flags(task: str, data: pathlib.Path, folder: pathlib.Path, seed: int) -> tuple[list[str], str]:
    """Return the flags that name the labelled files, and the raw text. Each seed draws its own labelled rows."""
    pmc = str(data / "pmc/train")
    if task == "banking":
        files = [f"--train_file={data}/banking77/train_10.csv", f"--test_file={data}/banking77/test.csv"]
        return [*files, "--label_column=category"], str(data / "banking77/train.csv")
    if task == "all_chemprot":
        return [f"--train_file={data}/chemprot/train.jsonl", f"--test_file={data}/chemprot/dev.jsonl"], pmc
    if task == "chemprot":
        rows, test, gap = (data / "chemprot/train.jsonl").read_text().splitlines(), "chemprot/dev.jsonl", "\n"
        texts = [json.loads(row)["text"] for row in rows]
    else:
        blocks = re.split(r"\n\s*\n", (data / "ncbi_disease/train.txt").read_text().strip())
        rows, test, gap = [one for one in blocks if "DOCSTART" not in one], "ncbi_disease/dev.txt", "\n\n"
        texts = [" ".join(line.split()[0] for line in row.splitlines()) for row in rows]
    chosen = set(random.Random(seed).sample(range(len(rows)), LABELS))
    (train := folder / f"train{pathlib.Path(test).suffix}").write_text("".join(rows[at] + gap for at in sorted(chosen)))
    others = (json.dumps({"text": text}) + "\n" for at, text in enumerate(texts) if at not in chosen)
    (raw := folder / "others.jsonl").write_text("".join(others))
    flags = [f"--train_file={train}", f"--test_file={data / test}"]
    if task == "ncbi":
        return [*flags, "--task=tagging"], f"{raw},{pmc}"
    (names := folder / "labels.txt").write_text("\n".join(sorted({json.loads(row)["label"] for row in rows})))
    return [*flags, f"--label_names={names}"], f"{raw},{pmc}"


def measured(task: str, seed: int, given: argparse.Namespace, more: list[str]) -> dict[str, Any]:
    (folder := given.output_dir / f"{task}-{seed}").mkdir(parents=True, exist_ok=True)
    labelled, corpus = task_flags(task, given.data, folder, seed)
    start = "--model=auto" if given.init_from == "random" else f"--init_from={given.init_from}"
    shared, metric, began = (
        [*labelled, start, f"--seed={seed}"],
        "f1" if task == "ncbi" else "accuracy",
        time.monotonic(),
    )
    own = [f"--corpus={corpus}", f"--minutes={given.minutes}", f"--output_dir={folder}/fit", *more]
    found = json.loads(run("maskwright", "fit", *shared, *own))
    row = {"minutes": (time.monotonic() - began) / 60, "fit": 100 * found["test"][metric]}
    for stage in found["stages"]:
        scores = json.loads((folder / "fit" / stage["run"] / "metrics.json").read_text())
        row[stage["name"]] = 100 * scores["test"][metric]
    if costs := found.get("costs") if found["stages"][-1]["name"] == "student" else None:
        row["speed"] = costs["student"]["texts_per_second"] / costs["teacher"]["texts_per_second"]
    if given.same_minutes:  # As its dev file, the test file spares it any split. The last weights are scored.
        longer = [flag.replace("--test_file", "--dev_file") for flag in shared] + ["--eval_every=0", "--baseline=false"]
        found_longer = run("finetune.run", *longer, f"--train_minutes={given.minutes}", f"--output_dir={folder}/longer")
        row["longer"] = 100 * json.loads(found_longer)["dev"][metric]
    kept = ", ".join(
        f"{one['name']} {100 * one['score']:.1f}{'' if one['kept'] else ' (dropped)'}" for one in found["stages"]
    )
    print(
        f"Seed {seed}, {task}: "
        + ", ".join(f"{name} {value:.1f}" for name, value in row.items())
        + f". Held out: {kept}",
        flush=True,
    )
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `fit`.")
    parser.add_argument("--data", type=pathlib.Path, required=True)
    parser.add_argument("--output_dir", type=pathlib.Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=["banking", "chemprot", "ncbi"], help="or all_chemprot")
    parser.add_argument("--init_from", default=TINY, help="or `random`")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--same_minutes", action=argparse.BooleanOptionalAction, default=True)
    given, more = parser.parse_known_args()
    for task in given.tasks:
        rows = [measured(task, seed, given, more) for seed in given.seeds]
        means = {name: statistics.mean(row[name] for row in rows if name in row) for row in rows for name in row}
        print(f"{task}: " + ", ".join(f"{name} {value:.1f}" for name, value in means.items()))


if __name__ == "__main__":
    main()

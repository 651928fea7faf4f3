"""A tiny model taught by a larger one on ten-shot Banking77, with that set's other training texts as the raw text."""

import argparse
import json
import pathlib

from benchmarks.processes import run
from benchmarks.results.starts import PUBLIC


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the student's finetune.run.")
    parser.add_argument("--data", required=True, help="holds train.csv, train_10.csv and test.csv")
    parser.add_argument("--output_dir", required=True)
    flags, passed_on = parser.parse_known_args()
    data, root = flags.data, pathlib.Path(flags.output_dir)
    raw, tiny = f"--corpus={data}/train.csv", f"--init_from={root}/pretrained"
    run("vocab.build", raw, "--vocab_size=2048", f"--output_dir={root}/vocab")
    brief = ("--flagfile=laptop", "--train_steps=400", f"--tokenizer={root}/vocab", f"--exclude={data}/test.csv")
    run("pretrain.run", *brief, raw, f"--output_dir={root}/pretrained")
    tables = (f"--train_file={data}/train_10.csv", f"--test_file={data}/test.csv", "--label_column=category")
    starts = {"teacher": [f"--init_from={PUBLIC}"], "alone": [tiny]}
    starts["student"] = [tiny, raw, f"--teacher={root}/teacher", *passed_on]
    found = {}
    print("| Model | Test accuracy |\n|---|---|")
    for name, start in starts.items():
        if not (path := root / name / "metrics.json").exists():
            run("finetune.run", *start, *tables, f"--output_dir={root / name}")
        found[name] = json.loads(path.read_text())
        print(f"| {name} | {100 * found[name]['test']['accuracy']:.1f} |", flush=True)
    teacher, alone, student = (one["test"]["accuracy"] for one in found.values())
    fast, slow = (one["texts_per_second"] for one in found["student"]["costs"].values())
    closed = (student - alone) / (teacher - alone)
    print(f"The student closes {closed:.0%} of the gap, at {fast / slow:.1f} times the speed.")


if __name__ == "__main__":
    main()

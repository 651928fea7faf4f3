"""Test accuracy and whole-command time with the defaults on a small table, beside SetFit in one run."""

import argparse
import json
import tempfile
import time

from benchmarks.processes import TUNED_ALLOCATOR, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags name the tables, as for finetune.run.")
    parser.add_argument("--init_from", default="sentence-transformers/all-MiniLM-L6-v2")
    flags, passed_on = parser.parse_known_args()
    print("| Contender | Accuracy | Seconds |\n|---|---|---|")
    contenders = {"Maskwright": ("finetune.run",), "SetFit": ("benchmarks.peers.few_labels", "--precision=bfloat16")}
    for name, command in contenders.items():
        with tempfile.TemporaryDirectory() as folder:
            started, given = time.monotonic(), [f"--init_from={flags.init_from}", f"--output_dir={folder}", *passed_on]
            results = json.loads(run(*command, *given, environment=TUNED_ALLOCATOR if name == "SetFit" else None))
        print(f"| {name} | {100 * results['test']['accuracy']:.1f} | {time.monotonic() - started:.0f} |")
        for key in filter(results.__contains__, ("frozen", "baseline")):
            print(f"| Its `{key}` | {100 * results[key]['test']['accuracy']:.1f} | |", flush=True)


if __name__ == "__main__":
    main()

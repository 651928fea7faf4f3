"""Real tokens a second at configs/electra_small_mlm.flags, beside Transformers' Trainer, taking turns."""

import argparse
import json
import pathlib
import statistics
import tempfile

from benchmarks.processes import TUNED_ALLOCATOR, run

UNTIMED_STEPS = 3


def ours(corpus: str, tokenizer: str, steps: int, folder: str) -> float:
    recipe = ("--flagfile=configs/electra_small_mlm.flags", f"--train_steps={steps}", "--log_every=1", "--eval_rows=32")
    run("pretrain.run", *recipe, f"--corpus={corpus}", f"--tokenizer={tokenizer}", f"--output_dir={folder}")
    lines = [json.loads(line) for line in pathlib.Path(folder, "metrics.jsonl").read_text().splitlines()]
    return statistics.harmonic_mean([line["tokens_per_second"] for line in lines[UNTIMED_STEPS:]])


def peer(corpus: str, like: str, seconds: float, folder: str, tuned: bool) -> float:
    flags = [f"--corpus={corpus}", f"--like={like}", f"--seconds={seconds}", f"--output_dir={folder}"]
    result = run("benchmarks.trainer", *flags, *["--tuned"] * tuned, environment=TUNED_ALLOCATOR if tuned else None)
    return json.loads(result)["tokens_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--tokenizer", default="google-bert/bert-base-uncased")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=15, help="ours, each round")
    parser.add_argument("--seconds", type=float, default=40, help="the Trainer's, each round")
    flags = parser.parse_args()

    speeds: dict[str, list[float]] = {"Maskwright": [], "Trainer as documented": [], "Trainer tuned": []}
    for _ in range(flags.rounds):
        with tempfile.TemporaryDirectory() as folder:
            speeds["Maskwright"].append(ours(flags.corpus, flags.tokenizer, flags.steps, f"{folder}/ours"))
            for name, tuned in (("Trainer as documented", False), ("Trainer tuned", True)):
                speeds[name].append(peer(flags.corpus, f"{folder}/ours/model", flags.seconds, f"{folder}/peer", tuned))
    print("| | Tokens/s, median (range) | Maskwright's ratio |\n|---|---|---|")
    for name, values in speeds.items():
        median = statistics.median(values)
        ratio = statistics.median(speeds["Maskwright"]) / median
        print(f"| {name} | {median:,.0f} ({min(values):,.0f} to {max(values):,.0f}) | {ratio:.2f} |")


if __name__ == "__main__":
    main()

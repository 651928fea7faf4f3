"""Held-out loss against minutes: configs/laptop.flags, and the tuned Trainer with the same model and optimizer.

Each point is a whole run of that length. Our minutes include set-up and compiling, and the Trainer's only steps.
"""

import argparse
import json
import statistics

from matplotlib.figure import Figure

from benchmarks.processes import TUNED_ALLOCATOR, logged, run
from maskwright.models.presets import PRESETS

PEER_FLAGS = (
    *("--tuned", "--whole_words", "--muon", f"--config={json.dumps(PRESETS['modernbert-tiny'])}"),
    *("--learning_rate=5e-3", "--weight_decay=0.1", "--batch_size=16", "--mask_rate=0.25"),
)
OURS, PEER = "Maskwright", "Transformers' Trainer, tuned"


def train(side: str, minutes: float, flags: argparse.Namespace) -> tuple[str, int, float]:
    """Return the model's folder, the steps made, and the tokens a second."""
    if side == OURS:
        folder = f"{flags.output_dir}/ours-{minutes:g}"
        given = (f"--tokenizer={flags.tokenizer}", f"--train_minutes={minutes}", f"--output_dir={folder}")
        run(
            "pretrain.run",
            "--flagfile=configs/laptop.flags",
            "--model=modernbert-tiny",
            f"--corpus={flags.corpus}",
            *given,
        )
        lines = logged(folder)
        return f"{folder}/model", int(lines[-1]["step"]), statistics.median(one["tokens_per_second"] for one in lines)
    folder = f"{flags.output_dir}/trainer-{minutes:g}"
    like = f"--like={flags.output_dir}/ours-{min(flags.minutes):g}/model"
    given = (like, f"--seconds={60 * minutes}", f"--output_dir={folder}")
    result = run(
        "benchmarks.peers.pretraining", *PEER_FLAGS, f"--corpus={flags.corpus}", *given, environment=TUNED_ALLOCATOR
    )
    return folder, json.loads(result)["steps"], json.loads(result)["tokens_per_second"]


def plot(losses: dict[str, dict[float, float]], path: str) -> None:
    figure = Figure((6, 3.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    for side, colour in ((OURS, "#0b6e99"), (PEER, "#888888")):
        axes.plot(list(losses[side]), list(losses[side].values()), "o-", color=colour, label=side)
        for point in losses[side].items():
            axes.annotate(f"{point[1]:.2f}", point, (5, 5), textcoords="offset points", color=colour)
    axes.set(xlabel="Minutes of pretraining", ylabel="Held-out loss", xlim=(0, None))
    axes.margins(0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "held_out", "tokenizer", "output_dir"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 1.5, 5])
    parser.add_argument("--peer_minutes", type=float, nargs="+", default=[5])
    flags = parser.parse_args()

    losses: dict[str, dict[float, float]] = {OURS: {}, PEER: {}}
    print("| | Minutes | Steps | Tokens/s | Loss | Accuracy |\n|---|---|---|---|---|---|")
    for side, lengths in ((OURS, flags.minutes), (PEER, flags.peer_minutes)):
        for minutes in sorted(lengths):
            model, steps, speed = train(side, minutes, flags)
            scoring = (model, f"--corpus={flags.held_out}", "--documents=400")
            score = json.loads(run("benchmarks.results.held_out", *scoring))
            losses[side][minutes] = score["loss"]
            figures = f"{steps:,} | {speed:,.0f} | {score['loss']:.2f} | {score['accuracy']:.1%}"
            print(f"| {side} | {minutes:g} | {figures} |", flush=True)
    plot(losses, f"{flags.output_dir}/learning.png")


if __name__ == "__main__":
    main()

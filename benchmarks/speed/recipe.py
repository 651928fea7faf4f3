"""What each choice in configs/laptop.flags is worth: the loss on its held-out slice when that one is undone.

All runs have the same steps, so that a busy machine changes their seconds and not their loss.
"""

import argparse
import json
import pathlib
import tempfile

from benchmarks.processes import logged, run
from maskwright.models.presets import PRESETS

# Flags, and changes to the model's config. Where a choice has its own best rate, that is used.
UNDONE: dict[str, tuple[list[str], dict[str, float]]] = {
    "Nothing": ([], {}),
    "Random embeddings": (["--cooccurrence=false"], {}),
    "AdamW for Muon": (["--optimizer=adamw", "--learning_rate=3e-3"], {}),
    "No hold": (["--schedule=linear"], {}),
    "Masking 15%": (["--mask_rate=0.15"], {}),
    "A window of 128 tokens": ([], {"local_attention": 128}),
    "First weights of 0.02": ([], {"initializer_range": 0.02}),
    "No kernels or shards": (["--xla=false"], {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to every run.")
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--only", nargs="+", default=list(UNDONE), choices=UNDONE)
    flags, passed_on = parser.parse_known_args()
    usual = [f"--corpus={flags.corpus}", f"--tokenizer={flags.tokenizer}", f"--train_steps={flags.steps}"]
    print("| Undone | Loss | Seconds |\n|---|---|---|")
    for name in flags.only:
        changes, config = UNDONE[name]
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "shape.json").write_text(json.dumps(PRESETS["modernbert-tiny"] | config))
            paths = (f"--model={folder}/shape.json", f"--output_dir={folder}/run")
            run("pretrain.run", "--flagfile=configs/laptop.flags", *usual, *paths, *passed_on, *changes)
            last = logged(f"{folder}/run")[-1]
        print(f"| {name} | {last['eval_loss']:.2f} | {last['seconds']:.0f} |", flush=True)


if __name__ == "__main__":
    main()

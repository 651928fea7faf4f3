"""A run with dropout that is killed again and again, each time after a new step, against an unbroken one.

It exits with status 1 if their weights or logged losses differ.
"""

import argparse
import pathlib
import sys
import tempfile

from benchmarks.processes import cluster, logged, logged_step, run, until, until_step

RECIPE = ("--model=bert-tiny", "--dropout=0.1", "--batch_size=8", "--seq_length=64", "--eval_rows=16")
EVERY = 2  # steps between saves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Give the flags of pretrain.run for the text.")
    parser.add_argument("--kills", type=int, default=30, help="every sixth is aimed at a save")
    flags, passed_on = parser.parse_known_args()
    given = [*RECIPE, f"--train_steps={5 * flags.kills}", f"--save_every={EVERY}", "--log_every=1", *passed_on]
    with tempfile.TemporaryDirectory() as root:
        unbroken, killed = pathlib.Path(root, "unbroken"), pathlib.Path(root, "killed")
        run("pretrain.run", *given, f"--output_dir={unbroken}")
        half_written = 0
        for kill in range(flags.kills):
            step = logged_step(str(killed)) + 1 + kill % 3
            saving = killed / f"checkpoints/step-{step + -step % EVERY:09d}"
            with cluster(1, "pretrain.run", [*given, f"--output_dir={killed}"]) as processes:
                until_step(step, str(killed), processes)
                if kill % 6 == 5:
                    until(saving.exists, processes)
            half_written += saving.exists() and not (saving / "state.json").exists()
        run("pretrain.run", *given, f"--output_dir={killed}")

        def result(folder: pathlib.Path) -> dict[str, object]:
            losses = [(line["step"], line["loss"]) for line in logged(str(folder))]
            return {"weights": (folder / "model/model.safetensors").read_bytes(), "logged losses": losses}

        print(f"Killed {flags.kills} times, {half_written} of them with a checkpoint half written.")
        same = {name: value == result(unbroken)[name] for name, value in result(killed).items()}
        for name in same:
            print(f"The {name} are {'identical' if same[name] else 'DIFFERENT'}.")
        if not all(same.values()):
            sys.exit("The killed run did not end as the unbroken one did.")


if __name__ == "__main__":
    main()

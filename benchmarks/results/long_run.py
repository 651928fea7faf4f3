"""Memory over a long run, and the time to resume at its end and at step 10. The model is too small to matter."""

import argparse
import json
import pathlib
import re
import statistics
import tempfile
import time

from benchmarks.processes import cluster, logged_step, run

MODEL = {
    "model_type": "bert",
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "num_attention_heads": 1,
    "intermediate_size": 16,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Give the flags of pretrain.run for the text.")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    flags, passed_on = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as root:
        pathlib.Path(root, "config.json").write_text(json.dumps(MODEL))
        given = [f"--model={root}/config.json", "--batch_size=4", "--eval_rows=4", "--precision=float32", *passed_on]

        def arguments(length: int, more: int = 0) -> list[str]:
            return [*given, f"--output_dir={root}/{length}", f"--train_steps={length + more}"]

        resident: dict[int, list[float]] = {}
        with cluster(1, "pretrain.run", arguments(flags.steps)) as (process,):
            while process.poll() is None:
                found = re.search(r"VmRSS:\s*(\d+)", pathlib.Path(f"/proc/{process.pid}/status").read_text())
                if found and 0 < (step := logged_step(f"{root}/{flags.steps}")) < flags.steps:
                    resident.setdefault(5 * step // flags.steps, []).append(int(found[1]) / 1024)
                time.sleep(1)
        print(
            "Resident MB, median in each fifth of the run:",
            ", ".join(f"{statistics.median(one):.0f}" for one in resident.values()),
            flush=True,
        )

        run("pretrain.run", *arguments(10))
        seconds: dict[int, list[float]] = {10: [], flags.steps: []}
        for more in range(1, flags.rounds + 1):
            for length, times in seconds.items():
                started = time.monotonic()
                run("pretrain.run", *arguments(length, more))
                times.append(time.monotonic() - started)
        early, late = map(statistics.median, seconds.values())
        print(
            f"Seconds to resume for a step: {early:.1f} at 10, {late:.1f} at {flags.steps:,}; ratio {late / early:.2f}"
        )


if __name__ == "__main__":
    main()

"""Seconds from launching a run to the end of its first step: with an empty cache, and then again in a new folder."""

import argparse
import os
import pathlib
import subprocess
import sys
import tempfile
import time

from benchmarks.processes import logged_step, spread


def first_step(command: list[str], cache: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        own = [sys.executable, "-m", *command, f"--output_dir={folder}", "--log_every=1"]
        home = os.environ.get("HF_HOME") or str(pathlib.Path.home() / ".cache/huggingface")
        started, environment = time.monotonic(), os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": home}
        with subprocess.Popen(own, stderr=subprocess.DEVNULL, env=environment) as process:
            while not logged_step(folder):
                if process.poll() is not None:
                    sys.exit(f"This failed: {' '.join(own)}")
                time.sleep(0.02)
            seconds = time.monotonic() - started
            process.kill()
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: pretrain.run --flagfile=laptop ...")
    flags, rounds = parser.parse_args(), []
    for _ in range(flags.rounds):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append([first_step(flags.command, cache) for _ in range(2)])
    firsts, seconds = zip(*rounds, strict=True)
    ratios = spread([second / first for first, second in rounds], 2)
    print(f"The first run: {spread(firsts, 1)} s. The second: {spread(seconds, 1)} s. Their ratio: {ratios}")


if __name__ == "__main__":
    main()

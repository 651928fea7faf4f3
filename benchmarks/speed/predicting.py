"""Whole commands that label texts, in turns with Transformers' `pipeline` on the same texts sorted by length."""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time

from benchmarks.processes import TUNED_ALLOCATOR, run, spread

PEER = "`pipeline`, sorted"


def timed(name: str, arguments: list[str], lines: pathlib.Path) -> tuple[float, float, list[str]]:
    """Return a command's seconds, its peak MB, and each text's label."""
    with lines.open() as given, tempfile.TemporaryFile() as output:
        started, environment = time.monotonic(), os.environ | (TUNED_ALLOCATOR if name == PEER else {})
        streams = {"stdin": given, "stdout": output, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([sys.executable, *arguments], env=environment, **streams)  # type: ignore[call-overload]
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        output.seek(0)
        return seconds, usage.ru_maxrss / 1024, [json.loads(line)["label"] for line in output]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classifier", required=True, help="a model/ folder")
    parser.add_argument("--input", required=True, type=pathlib.Path, help="JSON Lines, each with a `text`")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        texts = [json.loads(line)["text"] for line in flags.input.read_bytes().splitlines()]
        (lines := pathlib.Path(folder, "lines")).write_text("".join(json.dumps(text) + "\n" for text in texts))
        model = f"--model={flags.classifier}"
        commands = {
            PEER: ["-m", "benchmarks.peers.predicting", model],
            "`finetune.predict`": ["-m", "finetune.predict", model, f"--input={flags.input}", "--text_column=text"],
        }
        for name, more in {"float32": [], "int8": ["--int8"]}.items():
            run("finetune.export", model, "--format=onnx", *more, f"--output_dir={folder}/{name}")
            commands[f"`predict.py`, {name}"] = [f"{folder}/{name}/predict.py"]
        rounds = [{name: timed(name, one, lines) for name, one in commands.items()} for _ in range(flags.rounds)]
    print("| Command | Seconds | Times as fast | Peak MB | The peer's label |\n|---|---|---|---|---|")
    for name in commands:
        seconds, memory, labels = zip(*(one[name] for one in rounds), strict=True)
        ratios = spread([one[PEER][0] / one[name][0] for one in rounds], 2)
        same = sum(own == theirs for own, theirs in zip(labels[0], rounds[0][PEER][2], strict=True)) / len(texts)
        print(f"| {name} | {spread(seconds, 1)} | {ratios} | {max(memory):,.0f} | {same:.1%} |")


if __name__ == "__main__":
    main()

"""Every command that writes, killed at random points and run again, against one that was left alone.

It exits with status 1 if a kill left half an output, or if a command then ended with another result.
"""

import argparse
import contextlib
import itertools
import os
import pathlib
import random
import re
import shutil
import sys
import tempfile
import time

from benchmarks.processes import cluster, run

TINY = ("--batch_size=8", "--seq_length=32", "--precision=float32", "--xla=false", "--save_every=5")
_NOT_COMPARED = re.compile(r"(^|/)\.|metrics\.jsonl|tensorboard|checkpoints|\.flags|\.log|trials/")  # times and paths
_BY_NAME_ONLY = re.compile(r"\.pb|variables/|tokenized/|(comparison|scores)\.json")  # random ids and times
ALREADY_DONE = ("exists already", "holds a whole export")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--train_file", required=True, help="with the columns text and label")
    parser.add_argument("--rounds", type=int, default=2, help="each ends with a command that is left to finish")
    parser.add_argument("--only", nargs="*", help="the cases to kill; default: all")
    flags = parser.parse_args()
    choose = random.Random(0)
    with tempfile.TemporaryDirectory() as root:
        text, vocab = f"--corpus={flags.corpus}", f"--tokenizer={root}/vocab.build"
        labelled = (*TINY, f"--train_file={flags.train_file}", "--max_examples=200")
        tuning = (*labelled, f"--init_from={root}/pretrain.run")
        model, teacher = (f"--{name}={root}/finetune.run" for name in ("model", "teacher"))
        cases = {
            "vocab.build": (text, "--vocab_size=2000"),
            "vocab.extend": (text, vocab, "--add=100"),
            "pretrain.prepare": (text, vocab, "--shard_mb=0.5", "--workers=2"),
            "pretrain.run": (text, vocab, *TINY, "--model=bert-tiny", "--train_steps=40", "--eval_rows=16"),
            "finetune.run": (*tuning, "--epochs=1", "--seeds=2"),
            "finetune.run extended": (*tuning, "--epochs=2", "--seeds=2"),
            "finetune.run student": (*tuning, text, teacher, "--corpus_texts=200", "--epochs=1"),
            "finetune.compare": (*labelled, f"--starts=random,{root}/pretrain.run", "--epochs=1", "--seeds=2"),
            "finetune.search": (*tuning, "--epochs=1", "--trials=2"),
            "finetune.predict": (model, f"--input={flags.train_file}"),
            "finetune.suggest": (model, f"--input={flags.corpus}"),
            "finetune.embed": (model, f"--input={flags.train_file}"),
            "finetune.export": (model,),
            "finetune.export onnx": (model, "--format=onnx"),
        }
        print(
            "| Command | Kills | Of them, while it wrote | Half outputs seen | Same result | Left behind |\n"
            "|---|---|---|---|---|---|"
        )
        failed = []
        for name, given in cases.items():
            case = Case(name, given, pathlib.Path(root))
            if (flags.only is None or name in flags.only) and not case.survives(flags.rounds, choose):
                failed.append(name)
    if failed:
        sys.exit(f"These did not survive their kills: {', '.join(failed)}.")


class Case:
    def __init__(self, name: str, flags: tuple[str, ...], root: pathlib.Path) -> None:
        self.name, self.module, self.flags, self.root = name, name.split()[0], flags, root
        started = time.monotonic()
        run(self.module, *self._start_in(root / name))
        self.seconds, self.expected = time.monotonic() - started, contents(root / name)

    def _start_in(self, folder: pathlib.Path) -> list[str]:
        if self.name.endswith("extended"):
            shutil.copytree(self.root / self.module, folder)
        file = {"finetune.predict": "out.csv", "finetune.suggest": "out.csv", "finetune.embed": "out.npy"}.get(
            self.name
        )
        return [*self.flags, f"--output={folder}/{file}" if file else f"--output_dir={folder}"]

    def survives(self, rounds: int, choose: random.Random) -> bool:
        """A round has a kill at a random time, and one as soon as the command is seen to write a file."""
        kills = writing = halves = same = left = 0
        for number in range(rounds):
            flags = self._start_in(folder := self.root / f"{self.name} {number}")
            before = contents(folder)
            for aimed in (False, True):
                with cluster(1, self.module, flags) as (process,):
                    earliest = time.monotonic() + choose.uniform(0, self.seconds * (0.5 if aimed else 1))
                    stale = partial_files(folder)
                    while process.poll() is None and (
                        time.monotonic() < earliest or (aimed and partial_files(folder) <= stale)
                    ):
                        time.sleep(0.0005)
                    kills += (killed := process.poll() is None)
                writing += killed and bool(partial_files(folder) - stale)
                halves += not self._is_whole_or_absent(contents(folder), before)
            with cluster(1, self.module, flags) as (process,):
                if process.wait() and not any(words in process.output for words in ALREADY_DONE):
                    raise RuntimeError(process.output)
            differing = {name for name, _ in contents(folder).items() ^ self.expected.items()}
            same += not differing
            if differing:
                print(f"{self.name}, round {number + 1}, differs in {', '.join(sorted(differing))}", file=sys.stderr)
            left += len(partial_files(folder))
        print(f"| `{self.name}` | {kills} | {writing} | {halves} | {same} of {rounds} | {left} |", flush=True)
        return same == rounds and not halves

    def _is_whole_or_absent(self, found: dict[str, bytes], before: dict[str, bytes]) -> bool:
        """Return whether nothing that was there is gone, and each file is the old one or the new one."""
        return before.keys() <= found.keys() and all(
            data in (before.get(name), self.expected.get(name)) or name == "trials.json" for name, data in found.items()
        )


def contents(folder: pathlib.Path) -> dict[str, bytes]:
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    compared = itertools.filterfalse(_NOT_COMPARED.search, names)
    return {name: b"" if _BY_NAME_ONLY.search(name) else (folder / name).read_bytes() for name in compared}


def partial_files(folder: pathlib.Path) -> set[tuple[str, int]]:
    found = set()
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                found |= {(path, os.stat(path).st_mtime_ns)} if ".partial" in path else set()
    return found


if __name__ == "__main__":
    main()

"""Real tokens that the input alone delivers for each second of processor time, over all its threads."""

import argparse
import contextlib
import itertools
import tempfile
import time

import numpy as np

from benchmarks.processes import run, spread
from maskwright import runtime
from maskwright.hardware.devices import Devices
from pretrain.data.mixture import Mixture
from pretrain.pipeline import Plan
from pretrain.settings import PretrainSettings


def rate(corpus: str, tokenizer: str, batches: int) -> float:
    """Measure the input's rate from its first batch on, read as `pretrain.run` reads it."""
    runtime.start_tensorflow()

    settings = PretrainSettings(corpus=corpus, tokenizer=tokenizer, output_dir=".", train_steps=batches)
    with contextlib.closing(Plan.of(settings, Mixture.open(settings)).batches(Devices.one())) as stream:
        next(stream)
        started = time.process_time()
        tokens = sum(np.count_nonzero(batch["segment_ids"]) for batch, _ in itertools.islice(stream, batches))
        return tokens / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--batches", type=int, default=1000, help="of 32 x 128")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as records:
        run("pretrain.prepare", f"--corpus={flags.corpus}", f"--tokenizer={flags.tokenizer}", f"--output_dir={records}")
        for name, corpus in (("text", flags.corpus), ("records", records)):
            rates = [rate(corpus, flags.tokenizer, flags.batches) for _ in range(flags.rounds)]
            print(f"Tokens a second and core from {name}: {spread(rates)}")


if __name__ == "__main__":
    main()

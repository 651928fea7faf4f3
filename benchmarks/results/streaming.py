"""Start-up time and peak memory on a corpus, and on ten copies of it with one line of 100 MB added."""

import argparse
import itertools
import pathlib
import resource
import shutil
import statistics
import tempfile

from benchmarks.processes import run
from benchmarks.speed.start_up import first_step
from maskwright.corpus.corpus import Corpus
from maskwright.tokenizer.loading import load_tokenizer
from pretrain.data.source import Source
from pretrain.data.stream import LANES, Lanes

COPIES, LONG_LINE = 10, 100_000_000


def enlarge(corpus: Corpus, folder: pathlib.Path) -> None:
    for copy, (index, file) in itertools.product(range(COPIES), enumerate(corpus.files)):
        shutil.copy(file.path, folder / f"{copy}-{index}.txt")
    with open(folder / "line.txt", "wb") as line:
        for block in itertools.cycle(range(corpus.blocks)):
            line.write("".join(document + " " for document in corpus.read(block)).encode())
            if line.tell() >= LONG_LINE:
                break


def whole_pass(corpus: str, tokenizer: str) -> None:
    """Read, tokenize and pack until every lane has ended its first epoch. A model would hide the input's memory."""
    source = Source(Corpus(corpus))
    for _, position in Lanes([source], [1.0], load_tokenizer(tokenizer), 128, 0).batches(LANES):
        if min(turn for turn, _ in position["cursors"][0]) * LANES >= source.corpus.blocks:
            break
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="plain text")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--rounds", type=int, default=3, help="of the timing")
    parser.add_argument("--whole_pass", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.whole_pass:
        return whole_pass(flags.corpus, flags.tokenizer)

    def show(name: str, small: float, large: float) -> None:
        print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.2f} |", flush=True)

    with tempfile.TemporaryDirectory() as large:
        enlarge(Corpus(flags.corpus), pathlib.Path(large))
        both = (flags.corpus, large)
        print("| | The corpus | Enlarged | Ratio |\n|---|---|---|---|")
        command = ["pretrain.run", "--flagfile=laptop", f"--tokenizer={flags.tokenizer}"]
        rounds = [
            [first_step([*command, f"--corpus={one}"], f"{large}/.cache") for one in both] for _ in range(flags.rounds)
        ]
        show("Seconds to the end of one step", *map(statistics.median, zip(*rounds, strict=True)))
        given = (f"--tokenizer={flags.tokenizer}", "--whole_pass")
        show(
            "Peak MB over a pass",
            *(float(run("benchmarks.results.streaming", f"--corpus={one}", *given)) for one in both),
        )


if __name__ == "__main__":
    main()

"""Training with everything in a slow S3 bucket, against the same on a local disk."""

import argparse
import itertools
import json
import pathlib
import tempfile
import time

from benchmarks.processes import cluster, run, until
from benchmarks.s3_server import BUCKET, Server, serving
from maskwright import storage
from maskwright.corpus.corpus import Corpus
from maskwright.tokenizer.loading import load_tokenizer
from pretrain.data.checks import Sample
from pretrain.data.records import Records, read_records
from pretrain.data.source import Source

RECIPE, ROWS, LENGTH = "--flagfile=configs/laptop.flags", 16, 128  # as in the flagfile
DELAY, FAILING = 0.05, 0.05


def given(root: str, name: str) -> list[str]:
    return [RECIPE, f"--corpus={root}/text", f"--tokenizer={root}/vocab.txt", f"--output_dir={root}/{name}"]


def lines(folder: str) -> list[dict[str, float]]:
    return [json.loads(line) for line in storage.read(f"{folder}/metrics.jsonl").splitlines()]


def speed(server: Server, local: str, flags: argparse.Namespace) -> None:
    """Measure from the log's first line to its last, with the evaluations and checkpoints between them."""
    rates = []
    for root in (local, BUCKET):
        server.set(DELAY)
        cpu = server.cpu_seconds()
        run("pretrain.run", *given(root, "speed"), f"--train_minutes={flags.minutes}")
        requests, cpu, log = server.requests(), server.cpu_seconds() - cpu, lines(f"{root}/speed")
        tokens = sum(b["tokens_per_second"] * (b["seconds"] - a["seconds"]) for a, b in itertools.pairwise(log))
        rates.append(tokens / (log[-1]["seconds"] - log[0]["seconds"]))
        print(f"{root}: {rates[-1]:,.0f} tokens/s. Step {log[0]['step']} came after {log[0]['seconds']:.1f} s.")
    source = Source(Corpus(f"{local}/text"))
    epoch = Sample.draw(source, load_tokenizer(flags.tokenizer), 4_000_000).rows_per_epoch(LENGTH)
    trained = log[-1]["step"] * ROWS / epoch * source.corpus.size
    first = next(at for at, one in enumerate(requests) if one.method == "PUT" and one.path.endswith("run.flags"))
    before, after = (sum(one.fetched for one in part) for part in (requests[:first], requests[first:]))
    print(f"The bucket keeps {rates[1] / rates[0]:.1%} of the speed. The server took {cpu:.1f} s of CPU.")
    print(f"Start-up fetched {before / 1e6:.1f} MB in {first:,} requests.")
    print(
        f"Then {after / 1e6:.1f} MB in {len(requests) - first:,} requests, for {trained / 1e6:.1f} MB trained on of "
        f"{source.corpus.size / 1e6:,.0f} MB: {after / trained:.2f} times as much."
    )


def faults(server: Server, local: str, flags: argparse.Namespace) -> None:
    short = ("--train_steps=200", "--save_every=40", "--eval_every=80", "--log_every=1")
    run("pretrain.run", *given(local, "faults"), *short)
    server.set(DELAY, FAILING)
    # In the middle of a checkpoint, and then with logs that have got ahead of the last one.
    for path, count in (("step-000000080/config.json", 1), ("metrics.jsonl", 2)):
        start = len(server.requests())

        def uploaded(path: str = path, count: int = count, start: int = start) -> bool:
            time.sleep(0.02)
            later = server.requests()[start:]
            return sum(one.method == "PUT" and one.path.endswith(path) and not one.failed for one in later) >= count

        with cluster(1, "pretrain.run", [*given(BUCKET, "faults"), *short]) as processes:
            until(uploaded, processes)
    run("pretrain.run", *given(BUCKET, "faults"), *short)
    failed = [one.failed for one in server.requests()]
    print(f"Killed twice, and {sum(failed):,} of {len(failed):,} requests failed.")
    weights = [storage.read(f"{root}/faults/model/model.safetensors") for root in (local, BUCKET)]
    losses = [[(line["step"], line["loss"]) for line in lines(f"{root}/faults")] for root in (local, BUCKET)]
    for name, same in {"weights": weights[0] == weights[1], "logged losses": losses[0] == losses[1]}.items():
        print(f"The {name} are {'identical' if same else 'DIFFERENT'}.")


def records(server: Server, local: str, flags: argparse.Namespace) -> None:
    """Read less than one epoch, so that every block is a request."""
    for length in (128, 512):
        server.set()
        folder = f"records-{length}"
        run("pretrain.prepare", *given(local, folder)[1:], f"--seq_length={length}")
        copy(f"{local}/{folder}", f"{BUCKET}/{folder}")
        for root in (local, BUCKET):
            source = Records(f"{root}/{folder}")
            server.set(DELAY)
            cpu, started = server.cpu_seconds(), time.perf_counter()
            batches = iter(read_records([source], [1], 96 * 16, 0, 0))
            next(batches)
            first, count = time.perf_counter(), min(sum(source.files.values()) // (96 * 16) - 1, 60)
            for _ in range(count):
                next(batches)
            rate = count * 96 * 16 * length / ((ended := time.perf_counter()) - first)
            load = (server.cpu_seconds() - cpu) / (ended - started)
            print(f"{root}, rows of {length}: {rate:,.0f} tokens/s, with the server at {load:.0%} of a core.")


def copy(source: str, target: str) -> None:
    for path in storage.files_under(source):
        storage.upload(path, target + path.removeprefix(source))


def main() -> None:
    parts = {part.__name__: part for part in (speed, faults, records)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="a folder of plain text")
    parser.add_argument("--tokenizer", required=True, help="a vocab.txt")
    parser.add_argument("--copies", type=int, default=1, help="of the corpus, to make a larger one")
    parser.add_argument("--minutes", type=float, default=5, help="of each run that is timed")
    parser.add_argument("--only", choices=parts)
    flags = parser.parse_args()
    with serving() as server, tempfile.TemporaryDirectory() as local:
        pathlib.Path(local, "text").mkdir()
        for number in range(flags.copies):
            pathlib.Path(local, "text", str(number)).symlink_to(pathlib.Path(flags.corpus).absolute())
        storage.write(f"{local}/vocab.txt", storage.read(flags.tokenizer))
        copy(local, BUCKET)
        for name in [flags.only] if flags.only else parts:
            parts[name](server, local, flags)


if __name__ == "__main__":
    main()

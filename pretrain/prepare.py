"""Tokenize and pack a corpus once, into TFRecords that `pretrain.run --corpus` reads without Python."""

import functools
import hashlib
import itertools
import multiprocessing
import os
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import counted, say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.repeats import drop_repeats
from maskwright.corpus.screening import exclude
from maskwright.corpus.settings import ScreeningSettings
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.hardware import cpu
from maskwright.randomness import permuted
from maskwright.tokenizer.loading import BareVocabulary, load_tokenizer
from maskwright.tokenizer.tokenizer import Tokenizer
from pretrain.data import records
from pretrain.data.checks import Sample, up_to
from pretrain.data.overlap import Passages
from pretrain.data.packing import pack_once, stack
from pretrain.data.source import Source

_KEPT_TEXT = 2_000_000  # characters of the sample, and of the held-out slice
_ROWS = r"rows-\d+\.tfrecord"
Files = Iterator[tuple[str, bytes]]


class PrepareSettings(BareVocabulary, ScreeningSettings):
    tokenizer: str = flag(REQUIRED, "A tokenizer folder, a vocab.txt or a hub name.")
    output_dir: str = flag(REQUIRED, "A new folder for the records.")
    seq_length: int = flag(128, "Tokens in a row. The run must use the same.", at_least=8, at_most=65_535)
    shard_mb: float = flag(8.0, "Megabytes of text that go into one file.", above=0)
    workers: int | None = flag(None, "Processes. They don't change the result. Default: one for each core.", at_least=1)


def prepare(settings: PrepareSettings) -> None:
    """Write the records, unless the folder already holds them intact."""
    drop_repeats([corpus := Corpus(settings.corpus, "corpus", settings)], settings, reads_all=True)
    exclude([corpus], settings)
    folder, source = settings.output_dir, Source(corpus)
    tokenizer = load_tokenizer(settings.tokenizer, settings.cased, settings.strip_accents).framed(strictly=True)
    made_of = {"corpus": source.fingerprint(), "tokenizer": tokenizer.fingerprint(), "seq_length": settings.seq_length}
    with outputs.locked(folder):
        made_of["text"] = source.corpus.checksum()
        files = _files(settings, source, tokenizer, made_of)
        if storage.exists(manifest := storage.join(folder, records.MANIFEST)):
            if _are_intact(folder, storage.read_json(manifest), made_of, files):
                print(f"The records are already in {folder}")
                return
        else:  # an unfinished attempt has put a file of rows in place before any other
            begun = any(re.fullmatch(_ROWS, name) for name in storage.children(folder))
            outputs.refuse_others(folder, ".*" if begun else _ROWS)
        outputs.write_folder(folder, files, stale=_ROWS)
    source.corpus.sum_up()
    made = storage.read_json(manifest)
    rows, count = sum(made["shards"].values()), len(made["shards"])
    print(f"Wrote {rows:,} rows with {made['tokens']:,} tokens, in {count:,} file(s), to {folder}")


def _are_intact(folder: str, manifest: dict[str, Any], made_of: dict[str, Any], files: Files) -> bool:
    """Return whether the folder's records are intact. Raise a UserError if they are of another text or other flags."""

    def stored(name: str) -> bytes | None:
        return storage.read(path) if storage.exists(path := storage.join(folder, name)) else None

    if "checksums" not in manifest:  # the first release stored none, so make the records again to compare
        same = all(stored(name) == data for name, data in files if name.endswith((".tfrecord", records.HELD_OUT)))
    else:
        same = made_of.items() <= manifest.items()
    if not same:
        raise UserError(
            f"--output_dir={folder} holds other records than this text and these flags give, and a run may depend on "
            "them. Choose another folder, or delete that one."
        )
    for name, checksum in manifest.get("checksums", {}).items():
        if (data := stored(name)) is None or hashlib.sha256(data).hexdigest() != checksum:
            say(f"warning: {storage.join(folder, name)} is missing or damaged, so the records are made again.")
            return False
    return True


def _files(settings: PrepareSettings, source: Source, tokenizer: Tokenizer, made_of: dict[str, Any]) -> Files:
    """Yield the name and the content of each file of the records as it is made, and the manifest last."""
    held_out, scored = list(itertools.chain.from_iterable(up_to(source.blocks(), _KEPT_TEXT))), Passages()
    scored.add(held_out)
    source.keep_apart(scored)
    count = min(-(-source.corpus.size // max(1, int(settings.shard_mb * 1e6))), source.corpus.blocks)
    pack = functools.partial(_pack_file, source, tokenizer, settings.seq_length, count)
    shards: dict[str, int] = {}
    checksums, tokens, record_bytes = {}, 0, 0
    packed = counted(_in_parallel(pack, count, settings.workers), total=count, desc="Packing", unit="file")
    for arrays in filter(None, packed):
        name, data, rows = f"rows-{len(shards):06d}.tfrecord", records.as_tfrecord(arrays), len(arrays["ids"])
        shards[name], checksums[name], record_bytes = rows, hashlib.sha256(data).hexdigest(), len(data) // rows
        tokens += int((arrays["segment_ids"] > 0).sum())
        yield name, data
    if not shards:
        raise UserError(f"{source.corpus.flag} holds only invisible characters. Give files with text in them.")
    sample = Sample.draw(source, tokenizer, _KEPT_TEXT)
    others = tokenizer.files() | {records.SAMPLE: _lines(sample.documents), records.HELD_OUT: _lines(held_out)}
    yield from others.items()
    checksums |= {name: hashlib.sha256(data).hexdigest() for name, data in others.items()}
    found = {"shards": shards, "record_bytes": record_bytes, "tokens": tokens, "sample_share": sample.share}
    yield records.MANIFEST, storage.json_bytes({"format": records.FORMAT, **made_of, **found, "checksums": checksums})


def _in_parallel(pack: functools.partial, count: int, workers: int | None) -> Iterator[dict[str, np.ndarray]]:
    if (workers := min(workers or cpu.cores(), count)) == 1:
        yield from map(pack, range(count))
        return
    # Forking is not safe once the tokenizer's threads have started.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent) as pool:
        for first in range(0, count, 4 * workers):  # a few at a time, so that a slow disk does not fill the memory
            yield from pool.map(pack, range(first, min(count, first + 4 * workers)))


def _end_with_parent() -> None:
    """Make a worker exit when its parent does. One whose parent was killed would wait for work for ever."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _pack_file(source: Source, tokenizer: Tokenizer, length: int, count: int, file: int) -> dict[str, np.ndarray]:
    """Return the rows of one of the `count` files, packed from blocks from all over the corpus."""
    corpus = source.corpus
    blocks = corpus.each(permuted(at, corpus.blocks, "records") for at in range(file, corpus.blocks, count))
    rows = list(pack_once(map(source.training, blocks), tokenizer, length))
    return stack(rows, 0, len(rows) + -len(rows) % records.BLOCK) if rows else {}


def _lines(documents: Iterable[str]) -> bytes:
    return "".join(document + "\n" for document in documents).encode()


COMMAND = Command(PrepareSettings, prepare, __doc__)

if __name__ == "__main__":
    COMMAND.main()

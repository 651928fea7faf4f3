"""Writing an index. A passage is embedded once: an earlier index or a killed build gives its vector again."""

import contextlib
import hashlib
import itertools
import os
import shutil
import time
from collections.abc import Iterator

import numpy as np
import pyarrow

from finetune.batching.framing import in_groups
from finetune.indexing.index import PASSAGES, VECTORS, WORDS, Index
from finetune.indexing.passages import CorpusReader, Passage, fitted
from finetune.portable.runner import Runner
from finetune.scoring.bm25 import Bm25
from maskwright import storage
from maskwright.console import counted, progress_bar, say
from maskwright.corpus.corpus import refuse_many
from maskwright.errors import UserError

_LONGEST = 512  # tokens of a passage, however many the model could read
_SAVED_EVERY = 10.0  # seconds of embedding, about
_TEXT, _KEY = pyarrow.large_string(), pyarrow.uint64()
_SCHEMA = pyarrow.schema(
    {"text": _TEXT, "file": _TEXT, "page": pyarrow.int32(), "id": _TEXT, "title": _TEXT, "key": _KEY, "unit": _KEY}
)
_NEW, _JOURNAL = ".new", "journal"


def build(home: str, name: str, reader: CorpusReader, model: Runner) -> None:
    """Make the index `name` in the folder of one model's indexes, and then remove the others there."""
    storage.remove(stage := storage.join(home, _NEW))
    storage.make_folder(stage)
    notices = _write_passages(storage.join(stage, PASSAGES), reader, model)
    table = pyarrow.ipc.open_file(pyarrow.memory_map(storage.join(stage, PASSAGES))).read_all()

    def texts(rows: np.ndarray) -> list[str]:
        return [Passage(**table.slice(row, 1).drop(["key", "unit"]).to_pylist()[0]).searched for row in rows.tolist()]

    keys, shape = table["key"].to_numpy(), (len(table), model.definition.width(model.width))
    vectors = np.lib.format.open_memmap(storage.join(stage, VECTORS), "w+", np.float32, shape)
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    missing = np.sort(firsts[~_reused(home, keys[firsts], firsts, vectors)])
    say(f"Of the {len(firsts):,} passages, {len(firsts) - len(missing):,} have their vectors already.")
    for rows in _timed_parts(missing):
        vectors[rows] = own = Index.embedded(model, texts(rows), "document")
        with storage.creating(storage.join(home, _JOURNAL, f"{keys[rows[0]]:016x}.npz")) as file:
            np.savez(file, keys=keys[rows], vectors=own)
    copies = np.flatnonzero(firsts[kinds] != np.arange(len(keys)))
    vectors[copies] = vectors[firsts[kinds[copies]]]
    vectors.flush()

    pairs = (zip(*(one[name].to_pylist() for name in ("title", "text")), strict=True) for one in table.to_batches())
    every = counted(map(" ".join, itertools.chain.from_iterable(pairs)), total=len(keys), desc="Words", delay=2)
    Bm25.of(every, texts(np.arange(0, len(keys), 1 + len(keys) // 200))).save(storage.join(stage, WORDS))
    storage.write(storage.join(stage, "notices.json"), storage.json_bytes({"notices": notices}))
    storage.remove(storage.join(home, name))
    os.replace(stage, storage.join(home, name))
    for other in set(storage.children(home)) - {name}:
        shutil.rmtree(storage.join(home, other), ignore_errors=True)


def _write_passages(path: str, reader: CorpusReader, model: Runner) -> list[str]:
    """Write the passages, say what was skipped, and return the warnings, which hold for every later search."""
    encoder, flag, count = model.encoder, f"--corpus={reader.settings.corpus}", 0
    room = min(encoder.length, _LONGEST) - int(encoder.prompted([""], "document").lengths[0])
    with pyarrow.ipc.new_file(path, _SCHEMA) as writer:
        for group in in_groups(fitted(reader.texts(), encoder.tokenizer, max(room, 4)), lambda one: [one.text]):
            keys = [_hash(one.searched) for one in group]
            # A search gives one passage of each unit: of a row with an id, or of all that have the same words.
            units = [_hash(f"{one.file}\n{one.id}") if one.id else key for one, key in zip(group, keys, strict=True)]
            writer.write_batch(pyarrow.record_batch([*map(list, zip(*group, strict=True)), keys, units], _SCHEMA))
            count += len(group)
    errors, notices = reader.errors, []
    for notice in itertools.chain(reader.extraction.account.notices(flag), errors.notes):
        say(notice)
        notices.append(notice)
    refuse_many(flag, errors, errors.count, reader.lines + errors.count)
    if not count:
        raise UserError(f"{flag} holds no text. Give documents, or files with a text on each line or row.")
    if errors.count:
        say(notice := f"warning: {errors.count:,} damaged line(s) are skipped. One is {errors.places[0]}.")
        notices.append(notice)
    return [notice for notice in notices if notice.startswith("warning")]


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def _reused(home: str, keys: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Copy the known vectors of these sorted keys into their rows, and return which keys had one."""
    is_known = np.zeros(len(keys), bool)
    for known, values in _known(home):
        at = np.searchsorted(keys, known, "right") - 1
        for some in np.array_split(np.flatnonzero(keys[at] == known), 1 + len(known) // 65536):
            vectors[rows[at[some]]], is_known[at[some]] = values[some], True
    return is_known


def _known(home: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield keys with their vectors, from each file of the journal and each earlier index that can be read."""
    for path in storage.files_under(journal) if storage.exists(journal := storage.join(home, _JOURNAL)) else ():
        with contextlib.suppress(*Index.DAMAGE), np.load(path) as part:
            yield part["keys"], part["vectors"]
    for name in set(storage.children(home)) - {_NEW, _JOURNAL}:
        if index := Index.open(storage.join(home, name)):
            yield index.passages["key"].to_numpy(), index.vectors


def _timed_parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows in parts that each take some seconds. Longer parts are sorted better, and so are less padded."""
    size = 256
    with progress_bar(total=len(rows), desc="Embedding", unit="passage", delay=1) as bar:
        while len(rows):
            started = time.monotonic()
            yield rows[:size]
            bar.update(len(rows[:size]))
            rows, size = rows[size:], min(65536, size * (1 + (time.monotonic() - started < _SAVED_EVERY)))

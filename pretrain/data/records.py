"""Records: packed rows, not yet masked, in the TFRecord files that `pretrain.prepare` writes."""

from __future__ import annotations

import hashlib
import itertools
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np

from maskwright import randomness, runtime, storage
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.runtime import tf
from maskwright.storage.overlap import REQUESTS, overlapped
from maskwright.tokenizer.tokenizer import Tokenizer
from pretrain.data.prefetch import read_ahead
from pretrain.data.source import Source
from pretrain.data.stream import LANES

FORMAT = 1
MANIFEST, SAMPLE, HELD_OUT = "records.json", "sample.txt", "held_out.txt"
BLOCK = 16  # Rows are shuffled in blocks of this many. A file's last block is filled up with empty rows.
FIELDS = {"ids": "<i4", "segment_ids": "<u2", "word_starts": "u1"}  # Raw bytes give all records one size.


class Records(Source):
    """A folder of records as a source of rows. Its `corpus` is the sample of the text that was kept for checks."""

    def __init__(self, folder: str) -> None:
        self.flag = f"--corpus={folder}"
        self.manifest = manifest = storage.read_json(storage.join(folder, MANIFEST))
        if manifest.get("format") != FORMAT:
            raise UserError(f"{self.flag} holds records that are not of format {FORMAT}. Upgrade Maskwright.")
        there = storage.entries(folder)  # One request tells every size.
        self.files = {there.get(name, storage.join(folder, name)): rows for name, rows in manifest["shards"].items()}
        for path, rows in self.files.items():
            if not storage.exists(path) or storage.size(path) != rows * manifest["record_bytes"]:
                raise UserError(f"{path} is missing or truncated. Copy it again, or prepare the records anew.")
        super().__init__(_as_written(storage.join(folder, SAMPLE)), enabled=False)
        self.corpus.flag, self.coverage = self.flag, manifest["sample_share"]
        held_out = storage.join(folder, HELD_OUT)
        self._held_out = _as_written(held_out) if storage.size(held_out) else None

    def fingerprint(self) -> str:
        return hashlib.sha256(storage.json_bytes(self.manifest)).hexdigest()[:16]

    def blocks(self) -> Iterator[list[str]]:
        return self._held_out.scattered() if self._held_out else iter(())

    def check(self, tokenizer: Tokenizer, length: int) -> None:
        if tokenizer.fingerprint() != self.manifest["tokenizer"]:
            raise UserError(f"{self.flag} was prepared with another tokenizer. Give its folder as --tokenizer too.")
        if length != self.manifest["seq_length"]:
            raise UserError(f"{self.flag} has rows of another length. Give --seq_length={self.manifest['seq_length']}.")


def folder_of(pattern: str) -> str | None:
    """Return the folder of records that the pattern names, or whose files it matches, or else None."""
    if storage.is_folder(pattern) and storage.exists(storage.join(pattern, MANIFEST)):
        return pattern
    if not (files := [path for path in storage.matches(pattern) if path.endswith(".tfrecord")]):
        return None
    folder = posixpath.dirname(files[0]) or "."
    if not storage.exists(storage.join(folder, MANIFEST)) or len(files) != len(Records(folder).files):
        raise UserError(
            f"--corpus={pattern}: records are read as the whole folder that `pretrain.prepare` wrote. Give that."
        )
    return folder


def as_tfrecord(arrays: dict[str, np.ndarray]) -> bytes:
    columns = {name: arrays[name].astype(kind) for name, kind in FIELDS.items()}
    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name) as writer:
            for row in range(len(arrays["ids"])):
                example = tf.train.Example()
                for name, column in columns.items():
                    example.features.feature[name].bytes_list.value.append(column[row].tobytes())
                writer.write(example.SerializeToString(deterministic=True))
        return storage.read(file.name)


def read_records(
    sources: Sequence[Records],
    shares: Sequence[float],
    size: int,
    seed: int,
    first: int,
    worker: int = 0,
    workers: int = 1,
    lanes: int = LANES,
    native: bool = False,
) -> tf.data.Dataset:
    """Return a worker's rows of each batch from row `first` on, without end.

    Local files are read with TensorFlow's operations alone. With `native` so is a bucket, for a host without Python.

    As with text, each epoch's blocks are permuted and dealt to lanes. Here all blocks have as many rows, so a row's
    number says where it lies, and that number is the whole position.
    """
    length, record_bytes = (sources[0].manifest[name] for name in ("seq_length", "record_bytes"))
    paths = [path for source in sources for path in source.files]
    file_starts = np.cumsum([0] + [rows // BLOCK for source in sources for rows in source.files.values()])
    sizes = np.array([sum(source.files.values()) // BLOCK for source in sources])
    own = lanes // workers

    def places(turn: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the file and the byte offset of the block that each lane reads in this turn."""
        source, dealt = _shared_out(turn * lanes + tf.range(worker, lanes, workers, tf.int64), shares)
        start, blocks = tf.gather(sizes.cumsum() - sizes, source), tf.gather(sizes, source)
        block = start + _permuted(dealt % blocks, blocks, randomness.bits(seed, dealt // blocks))
        file = tf.searchsorted(tf.constant(file_starts), block, side="right") - 1
        return file, (block - tf.gather(file_starts, file)) * BLOCK * record_bytes

    def read(file: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
        path = tf.gather(list(map(str, paths)), file)
        reader = tf.raw_ops.TFRecordDatasetV2(
            filenames=path[None], compression_type="", buffer_size=BLOCK * record_bytes, byte_offsets=offset[None]
        )
        block = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string)).take(BLOCK)
        # A file that has been cut short would give nothing, and no error.
        return block.batch(BLOCK, drop_remainder=True).apply(tf.data.experimental.assert_cardinality(1))

    def parse(turn: tf.Tensor, by_lane: tf.Tensor) -> dict[str, tf.Tensor]:
        """Turn a block of each lane into rows in their order. Parsing so many at once halves a row's cost."""
        numbers = turn * lanes * BLOCK + tf.range(worker, lanes * BLOCK, workers, tf.int64)
        passed = tf.reduce_sum(tf.cast(numbers < first, tf.int32))
        records = tf.reshape(tf.transpose(by_lane), [-1])[passed:]
        raw = tf.io.parse_example(records, dict.fromkeys(FIELDS, tf.io.FixedLenFeature([], tf.string)))
        fields = {
            name: tf.reshape(tf.io.decode_raw(raw[name], np.dtype(kind)), [-1, length]) for name, kind in FIELDS.items()
        }
        return {
            "row": numbers[passed:],
            "ids": fields["ids"],
            "segment_ids": tf.cast(fields["segment_ids"], tf.int32),
            "word_starts": fields["word_starts"] > 0,
        }

    turn = first // (lanes * BLOCK)
    turns = tf.data.Dataset.counter(turn).map(places)
    if native or not any(map(storage.is_remote, paths)):
        by_turn = turns.unbatch().interleave(read, 8, num_parallel_calls=8, deterministic=True).batch(own)
    else:
        by_turn = _fetched(turns, paths, record_bytes, own)
    return by_turn.enumerate(turn).map(parse).rebatch(size // workers, drop_remainder=True)


def _fetched(turns: tf.data.Dataset, paths: list[str], record_bytes: int, lanes: int) -> tf.data.Dataset:
    """Return each turn's `[lanes, BLOCK]` records, at a request a block. TensorFlow would fetch 64 MiB for one."""
    page = storage.SMALL if sum(map(storage.size, paths)) <= storage.SMALL else 0
    paths = [storage.listed(path, page) for path in paths]

    def fetch(place: tuple[int, int]) -> list[bytes]:
        data = storage.read(path := paths[place[0]], place[1], BLOCK * record_bytes)
        return [_payload(data[row * record_bytes : (row + 1) * record_bytes], path) for row in range(BLOCK)]

    def generate() -> Iterator[np.ndarray]:
        places = (place for turn in read_ahead(turns) for place in np.transpose(turn).tolist())
        blocks = overlapped(fetch, places, ahead=lanes + REQUESTS)
        while True:
            yield np.array(list(itertools.islice(blocks, lanes)), object)

    return tf.data.Dataset.from_generator(generate, output_signature=tf.TensorSpec([lanes, BLOCK], tf.string))


def _payload(record: bytes, path: str) -> bytes:
    """Return a TFRecord's checked payload, which lies between 12 bytes for its length and its masked CRC-32C."""
    crc = google_crc32c.value(payload := record[12:-4])
    if (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little") != record[-4:]:
        raise UserError(f"{path} is damaged. Copy it again, or prepare the records anew.")
    return payload


def with_plain_errors(batches: Iterable[Any]) -> Iterator[Any]:
    """Yield the batches, and turn a failure to read them into a UserError, which tf.data would bury."""
    try:
        yield from batches
    except runtime.errors("DataLoss", "FailedPrecondition", "NotFound") as error:
        raise UserError(
            f"A file of records is damaged, or has changed during the run ({type(error).__name__}). "
            "Run `pretrain.prepare` again, and then the same command resumes."
        ) from None
    except tf.errors.UnknownError as error:
        if found := re.search("UserError: (.*)", error.message):
            raise UserError(found[1]) from None
        raise


def _shared_out(numbers: tf.Tensor, shares: Sequence[float]) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the source of each of these blocks of the stream, and how many blocks that source has given before.

    The first source takes a block whenever its rounded share of all so far goes up. The others share the rest alike.
    """
    if len(shares) == 1:
        return tf.zeros_like(numbers), numbers
    share = shares[0] / sum(shares)
    before, after = (tf.cast(tf.cast(count, tf.float64) * share + 0.5, tf.int64) for count in (numbers, numbers + 1))
    source, dealt = _shared_out(numbers - before, shares[1:])
    return (source + 1) * (1 - (after - before)), tf.where(after > before, before, dealt)


def _permuted(index: tf.Tensor, count: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """Work as `randomness.permuted` does, on `[lanes]` tensors and with a hash that TensorFlow has."""
    half = tf.reduce_sum(tf.cast(count[:, None] > 4 ** np.arange(1, 17), tf.int64), axis=1) + 1
    base = tf.bitwise.left_shift(tf.ones_like(half), half)

    def mix(left: tf.Tensor, round_: int, right: tf.Tensor) -> tf.Tensor:
        return left + tf.cast(randomness.bits(key, round_, right), tf.int64)

    def once_more(index: tf.Tensor) -> list[tf.Tensor]:
        return [tf.where(index < count, index, randomness.feistel(index, base, mix))]

    first = randomness.feistel(index, base, mix)
    return tf.while_loop(lambda index: tf.reduce_any(index >= count), once_more, [first])[0]


def _as_written(path: str) -> Corpus:
    """Return the text that lies beside records. It was cleaned when they were made, if it was meant to be."""
    return Corpus(path, settings=CorpusSettings(corpus=path, strip_markup=False))

"""A folder of TFRecords that `pretrain.prepare` wrote: packed rows, not yet masked."""

import hashlib
import posixpath
from collections.abc import Iterator

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text.corpus import Corpus
from maskwright.text.tokenizer import Tokenizer
from pretrain.holdout import Holdout

FORMAT = 1
MANIFEST, SAMPLE, HELD_OUT = "records.json", "sample.txt", "held_out.txt"
BLOCK = 16  # rows, the unit of shuffling; a shard's last is filled up with empty rows
FIELDS = {"ids": "<i4", "segment_ids": "<u2", "word_starts": "u1"}  # as bytes, so that all records have one size


class Records(Holdout):
    """As a source, its `corpus` is the sample of the text that was kept for checks."""

    def __init__(self, folder: str) -> None:
        self.flag = f"--corpus={folder}"
        self.manifest = manifest = storage.read_json(storage.join(folder, MANIFEST))
        if manifest.get("format") != FORMAT:
            raise UserError(f"{self.flag} holds records that are not of format {FORMAT}. Upgrade Maskwright.")
        self.shards = {storage.join(folder, name): rows for name, rows in manifest["shards"].items()}
        for path, rows in self.shards.items():
            if not storage.exists(path) or storage.size(path) != rows * manifest["record_bytes"]:
                raise UserError(f"{path} is missing or truncated. Copy it again, or prepare the records anew.")
        super().__init__(Corpus(storage.join(folder, SAMPLE)), enabled=False)
        self.corpus.flag, self.coverage = self.flag, manifest["sample_share"]
        held_out = storage.join(folder, HELD_OUT)
        self._held_out = Corpus(held_out) if storage.size(held_out) else None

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
    """If this names a folder of records, or all its shards."""
    if storage.is_folder(pattern) and storage.exists(storage.join(pattern, MANIFEST)):
        return pattern
    if not (shards := [path for path in storage.matches(pattern) if path.endswith(".tfrecord")]):
        return None
    folder = posixpath.dirname(shards[0]) or "."
    if not storage.exists(storage.join(folder, MANIFEST)) or len(shards) != len(Records(folder).shards):
        raise UserError(
            f"--corpus={pattern}: records are read as the whole folder that `pretrain.prepare` wrote. Give that."
        )
    return folder

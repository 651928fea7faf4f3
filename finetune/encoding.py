"""Texts as token ids, cut to length in the same way for training and for predicting."""

import dataclasses
import hashlib
import io
import zipfile
from collections.abc import Sequence

import numpy as np
import tokenizers

from finetune.examples import Text
from maskwright import storage
from maskwright.text.tokenizer import Tokenizer

_TEXTS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True)
class Encoded:
    ids: np.ndarray  # [tokens], of one text after another
    type_ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [texts]
    starts: np.ndarray  # [texts]
    truncated: np.ndarray  # [texts]

    def batch(self, rows: np.ndarray, size: int, width: int, pad_id: int) -> dict[str, np.ndarray]:
        """`[size, width]` arrays. Spare rows are all padding."""
        lengths, starts = (
            np.pad(values[rows], (0, size - len(rows)))[:, None] for values in (self.lengths, self.starts)
        )
        real = np.arange(width) < lengths
        at = (starts + np.arange(width)) * real
        batch = {"ids": np.where(real, self.ids[at], pad_id), "segment_ids": real, "type_ids": self.type_ids[at] * real}
        return {name: array.astype(np.int32) for name, array in batch.items()}


@dataclasses.dataclass(frozen=True)
class Encoding:
    tokenizer: Tokenizer
    length: int
    truncation: str = "head"

    def __call__(self, texts: Sequence[Text]) -> Encoded:
        ids, type_ids, lengths, truncated = [], [], [], []
        for at in range(0, len(texts), _TEXTS_AT_ONCE):
            some_ids, some_types = [], []
            for encoding in self.tokenizer.encode(texts[at : at + _TEXTS_AT_ONCE]):
                own_ids, own_types = encoding.ids, encoding.type_ids
                truncated.append(len(own_ids) > self.length)
                if truncated[-1]:
                    kept = self._kept(encoding)
                    own_ids, own_types = [own_ids[index] for index in kept], [own_types[index] for index in kept]
                some_ids += own_ids
                some_types += own_types
                lengths.append(len(own_ids))
            ids.append(np.array(some_ids, np.int32))
            type_ids.append(np.array(some_types, np.int8))
        starts = np.cumsum([0, *lengths[:-1]])
        return Encoded(np.concatenate(ids), np.concatenate(type_ids), np.array(lengths), starts, np.array(truncated))

    def cached(self, texts: Sequence[Text], folder: str | None) -> Encoded:
        """A file is named for everything that decides its content, so it cannot go stale."""
        if not folder:
            return self(texts)
        key = repr((tokenizers.__version__, self.tokenizer.definition, self.length, self.truncation, texts))
        path = storage.join(folder, f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz")
        if storage.exists(path):
            try:
                return Encoded(**np.load(io.BytesIO(storage.read(path))))
            except (zipfile.BadZipFile, ValueError, TypeError, EOFError):
                pass  # damaged, so it is made again
        encoded, buffer = self(texts), io.BytesIO()
        np.savez(buffer, **vars(encoded))
        storage.write(path, buffer.getvalue())
        return encoded

    def _kept(self, encoding: tokenizers.Encoding) -> list[int]:
        """Of a pair, the longer text is cut first, as in Transformers."""
        owners = np.array([-1 if owner is None else owner for owner in encoding.sequence_ids])
        special, first, second = (np.flatnonzero(owners == owner) for owner in (-1, 0, 1))
        shorter, longer = sorted((first, second), key=len)
        room = self.length - len(special)
        shorter = self._cut(shorter, room // 2)
        return np.sort(np.concatenate([special, shorter, self._cut(longer, room - len(shorter))])).tolist()

    def _cut(self, tokens: np.ndarray, room: int) -> np.ndarray:
        if len(tokens) <= room or self.truncation == "head":
            return tokens[:room]
        head = max(1, room // 4)  # Sun et al. 2019 keep 128 tokens of the head and 382 of the tail
        return np.concatenate([tokens[:head], tokens[len(tokens) - (room - head) :]])

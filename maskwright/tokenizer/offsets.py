"""The tokens of documents, each with the characters that it spans."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers

Spans = tuple[np.ndarray, np.ndarray]  # each document's number of tokens; and [tokens, 3] with id, start and end
_MOST_WORDS, _LONGEST_WORD = 100_000, 40  # These bound the cache at about 25 MB.
_TOKEN_BYTES = 12
_BY_CHARACTER = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
INVISIBLE = r"[\p{Cc}\p{Cf}\x{fffd}&&[^\t\n\r\x{200c}\x{200d}]]"  # Our own vocabularies drop these.


class Splitter:
    """Cuts documents into tokens, without special ones around them."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = backend

    def __call__(self, documents: Sequence[str]) -> Spans:
        encodings = self.backend.encode_batch(documents, add_special_tokens=False)
        flatten = itertools.chain.from_iterable
        ids = np.fromiter(flatten(encoding.ids for encoding in encodings), np.int32)
        offsets = np.fromiter(flatten(flatten(encoding.offsets) for encoding in encodings), np.int32).reshape(-1, 2)
        return np.array([len(encoding) for encoding in encodings]), np.column_stack([ids, offsets])


class WordSplitter(Splitter):
    """A splitter that caches the tokens of each word between spaces, which makes it several times as fast."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        super().__init__(backend)
        self._known: dict[str, bytes] = {}

    def __call__(self, documents: Sequence[str]) -> Spans:
        words = " ".join(documents).split(" ")
        found = self._look_up(words)
        counts = np.fromiter(map(len, found), int, len(words)) // _TOKEN_BYTES
        sizes = np.fromiter(map(len, words), int, len(words)) + 1
        per_document = np.array([document.count(" ") + 1 for document in documents])
        starts, firsts = np.cumsum(sizes) - sizes, np.cumsum(per_document) - per_document
        tokens = np.frombuffer(b"".join(found), np.int32).reshape(-1, 3).copy()
        tokens[:, 1:] += np.repeat(starts - np.repeat(starts[firsts], per_document), counts)[:, None]
        return np.add.reduceat(counts, firsts), tokens

    def _look_up(self, words: list[str]) -> list[bytes]:
        if len(self._known) > _MOST_WORDS:
            self._known = {}
        found: list[Any] = list(map(self._known.get, words))
        unknown = [at for at, spans in enumerate(found) if spans is None]
        for at, spans in zip(unknown, self._split([words[at] for at in unknown]), strict=True):
            found[at] = spans
            if len(words[at]) <= _LONGEST_WORD:
                self._known[words[at]] = spans
        return found

    def _split(self, words: list[str]) -> list[bytes]:
        """Return each word's tokens as bytes. All go as one text, since a call costs more than a word does."""
        _, tokens = super().__call__([" ".join(words)])
        starts = np.cumsum([0, *(len(word) + 1 for word in words)])
        bounds = np.searchsorted(tokens[:, 1], starts)
        tokens[:, 1:] -= np.repeat(starts[:-1], np.diff(bounds))[:, None]
        data = tokens.tobytes()
        return [data[start:end] for start, end in itertools.pairwise((bounds * _TOKEN_BYTES).tolist())]


def splitter(backend: tokenizers.Tokenizer) -> Splitter:
    """Return a `WordSplitter` if nothing in the pipeline looks across a space, and else a plain one."""
    definition = json.loads(backend.to_str())
    splitters = stages(definition["pre_tokenizer"])
    by_words = (
        [stage["type"] for stage in splitters[:1]] == ["BertPreTokenizer"]
        and all(stage["type"] == "Split" for stage in splitters[1:])
        and all(
            stage["type"] in _BY_CHARACTER or stage.get("pattern") == {"Regex": INVISIBLE}
            for stage in stages(definition["normalizer"])
        )
        and not any(
            " " in token["content"] or token["lstrip"] or token["rstrip"] for token in definition["added_tokens"]
        )
    )
    return WordSplitter(backend) if by_words else Splitter(backend)


def stages(part: dict | None) -> list[dict]:
    """Return a normalizer's or pre-tokenizer's definition as a flat list."""
    if part and part["type"] == "Sequence":
        return [stage for inner in part.get("normalizers", part.get("pretokenizers", ())) for stage in stages(inner)]
    return [part] if part else []

"""Byte-level BPE (Radford et al. 2019) as TensorFlow operations that give exactly the saved tokenizer's ids."""

from __future__ import annotations

import functools
import json
import sys

import numpy as np
import tensorflow_text as text
from tokenizers import pre_tokenizers

from finetune.export.graph.characters import UnicodeNormalize, escaped, lookup_table
from finetune.export.graph.tokenizer import AddedTokens, GraphTokenizer, Pieces, UnsupportedTokenizer
from maskwright.runtime import tf
from maskwright.tokenizer.offsets import stages
from maskwright.tokenizer.tokenizer import Tokenizer

_SPLITTER = pre_tokenizers.ByteLevel(add_prefix_space=False)
_BLOCK = 1 << 11  # characters that are classified at once; the surrogates are exactly one such block


class BytePairs(GraphTokenizer):
    size_unit = "BYTE"

    def __init__(self, tokenizer: Tokenizer) -> None:
        """Raise `UnsupportedTokenizer` if the tokenizer has a part that is not rebuilt here."""
        definition = json.loads(tokenizer.definition)
        model, added = definition["model"], definition["added_tokens"]
        splitter, *more = stages(definition["pre_tokenizer"])
        splits_otherwise = more or splitter["add_prefix_space"] or not splitter["use_regex"]
        if splits_otherwise or model["dropout"] or model["ignore_merges"]:
            raise UnsupportedTokenizer("it does not split and merge words as GPT-2 does")
        if others := {stage["type"] for stage in stages(definition["normalizer"])} - {"NFC"}:
            raise UnsupportedTokenizer(f"it normalizes with {min(others)}")
        self.normalize = UnicodeNormalize("NFC") if stages(definition["normalizer"]) else tf.identity
        spaces = f"[{_classes()['space']}]*"
        self.added_raw = AddedTokens([one for one in added if not one["normalized"]], spaces)
        self.added_normalized = AddedTokens([one for one in added if one["normalized"]], spaces)

        entries, merges, self.size = model["vocab"], model["merges"], tokenizer.size
        made = {first + second: rank for rank, (first, second) in enumerate(merges)}
        if any(made.get(part, -1) > rank for rank, pair in enumerate(merges) for part in pair):
            raise UnsupportedTokenizer("one of its merges needs a later one")
        if not _symbols().keys() <= entries.keys():
            raise UnsupportedTokenizer("it lacks a token for some byte")
        self.byte_ids, self.sizes = np.zeros(256, np.int64), np.zeros(self.size, np.int32)
        self.byte_ids[list(_symbols().values())] = [entries[symbol] for symbol in _symbols()]
        self.sizes[list(entries.values())] = list(map(len, entries))
        self.merged_ids, self.no_merge = np.array([entries["".join(pair)] for pair in merges] + [0]), len(merges)
        pairs = {entries[first] * self.size + entries[second]: rank for rank, (first, second) in enumerate(merges)}
        self.ranks = lookup_table(pairs, self.no_merge, "int64")
        every_token = tokenizer.backend.decode(list(range(self.size)), skip_special_tokens=False)
        self.check(tokenizer, *(joint.join(one["content"] for one in added) for joint in ("x", "  ")), every_token)

    def cut(self, texts: Pieces) -> Pieces:
        pieces = self.added_raw(texts)
        normalized = tf.where(pieces.added_ids < 0, self.normalize(pieces.strings), pieces.strings)
        pieces = self.added_normalized(pieces._replace(strings=normalized))
        # GPT-2's pattern looks ahead, which RE2 cannot, so a first cut leaves each word the one space before it.
        pieces = pieces.split("[{space}]?[^{space}]+".format(**_classes()))
        return pieces.split("'(?:s|t|re|ve|m|ll|d)| ?[{letter}]+| ?[{number}]+| ?[{other}]+".format(**_classes()))

    def encode(self, strings: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        distinct, which = tf.unique(strings)
        ids = tf.gather(self._merged(distinct), which)
        return ids, tf.gather(self.sizes, ids.values)

    def origins(self, pieces: Pieces, characters: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        # A text and its normalized form are equal once decomposed, which leads from a character to its origin.
        normalized = tf.strings.unicode_split(pieces.strings, "UTF-8").values
        raw_ends, starts = tf.cumsum(_nfd_length(characters)), tf.cumsum(_nfd_length(normalized), exclusive=True)
        holders = tf.searchsorted(tf.cumsum(tf.strings.length(normalized)), positions, "right")
        return tf.searchsorted(raw_ends, tf.gather(starts, holders), "right")

    def _merged(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Return each word's ids. In each round, every word makes its best-ranked merge wherever that pair occurs."""

        def ranked(ids: tf.Tensor, owners: tf.Tensor) -> tuple[tf.Tensor, ...]:
            ranks = self.ranks.lookup(ids * self.size + tf.roll(ids, -1, 0))
            return ids, owners, tf.where(owners == tf.pad(owners + 1, [(0, 1)])[1:] - 1, ranks, self.no_merge)

        def merge(ids: tf.Tensor, owners: tf.Tensor, ranks: tf.Tensor) -> tuple[tf.Tensor, ...]:
            chosen = (ranks == tf.gather(tf.math.segment_min(ranks, owners), owners)) & (ranks < self.no_merge)
            # In a run of one token, every other pair is merged, from the left.
            runs, places = tf.cumsum(tf.cast(~tf.roll(chosen, 1, 0), tf.int32)), tf.range(tf.size(ids))
            chosen &= (places - tf.gather(tf.math.segment_min(places, runs), runs)) % 2 == 0
            ids = tf.where(chosen, tf.gather(self.merged_ids, ranks), ids)
            return ranked(*(tf.boolean_mask(one, ~tf.roll(chosen, 1, 0)) for one in (ids, owners)))

        data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), tf.int32)
        start = ranked(tf.gather(self.byte_ids, data), tf.repeat(tf.range(tf.size(words)), tf.strings.length(words)))
        ids, owners, _ = tf.while_loop(
            lambda *state: tf.reduce_any(state[2] < self.no_merge), merge, start, (tf.TensorShape([None]),) * 3
        )
        return tf.RaggedTensor.from_value_rowids(ids, owners, tf.size(words), validate=False)


def _nfd_length(characters: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.strings.length(text.normalize_utf8(characters, "NFD"), "UTF8_CHAR"), 1)


@functools.cache
def _symbols() -> dict[str, int]:
    """Return the byte that each symbol of the vocabulary stands for, for all bytes that can occur in UTF-8."""
    probe = "".join(chr(code) for code in [*range(0x800), *range(0x800, sys.maxunicode, 0x800)] if code != 0xD800)
    return dict(zip("".join(word for word, _ in _SPLITTER.pre_tokenize_str(probe)), probe.encode(), strict=True))


@functools.cache
def _classes() -> dict[str, str]:
    """Return the ranges of characters that the library takes for letters, numbers, spaces and others, for RE2."""
    blocks = [range(code, code + 1) for code in range(128)]
    blocks += [range(max(at, 128), at + _BLOCK) for at in range(0, sys.maxunicode, _BLOCK) if at != 0xD800]
    found = dict.fromkeys(("letter", "number", "other", "space"), "")
    for block in ("".join(map(chr, codes)) for codes in blocks):
        # The library cuts a block wherever the class changes, and joins a character to another of its class.
        for _, (start, end) in _SPLITTER.pre_tokenize_str(block):
            joins = (len(_SPLITTER.pre_tokenize_str(known + block[start])) == 1 for known in "a0!\t")
            kind = next(name for name, is_one in zip(found, joins, strict=True) if is_one)
            found[kind] += f"{escaped(block[start])}-{escaped(block[end - 1])}"
    return found

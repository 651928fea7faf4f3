"""Byte-level BPE (Radford et al. 2019) inside the graph, with the ids of the saved tokenizer."""

from __future__ import annotations

import functools
import json
import sys
from typing import Any, NamedTuple

import numpy as np
import tensorflow_text as text
from tokenizers import pre_tokenizers

from finetune.export.graph.characters import JOINS, MARK, Canonical, Unmatched, check, isolated, literal, table
from maskwright.runtime import tf
from maskwright.tokenizer.offsets import stages
from maskwright.tokenizer.tokenizer import Tokenizer

_SPLITTER = pre_tokenizers.ByteLevel(add_prefix_space=False)
_AT_ONCE = 1 << 11  # characters; the surrogates are one such block


class _Parts(NamedTuple):
    """Of all texts in a row."""

    texts: tf.Tensor
    ids: tf.Tensor  # of those that are added tokens, and otherwise -1
    owners: tf.Tensor

    def cut(self, pattern: str) -> _Parts:
        parts = isolated(self.texts, pattern, whole=self.ids >= 0)
        return _Parts(parts.values, *(tf.gather(one, parts.value_rowids()) for one in self[1:]))


class _Added(tf.Module):
    """Tokens that are found in the text itself. Some take the spaces beside them along."""

    def __init__(self, tokens: list[dict[str, Any]]) -> None:
        self.table, self.spaces = table({one["content"]: one["id"] for one in tokens}, -1), f"[{_classes()['space']}]*"
        strips = any(one["lstrip"] or one["rstrip"] for one in tokens)
        if any(one["single_word"] or (strips and one["content"] != one["content"].strip()) for one in tokens):
            raise Unmatched("it has added tokens that depend on what is beside them")
        longest_first = sorted(tokens, key=lambda one: -len(one["content"]))
        each = (
            self.spaces * one["lstrip"] + literal(one["content"]) + self.spaces * one["rstrip"] for one in longest_first
        )
        self.pattern = "|".join(each) or r"[^\s\S]"

    def __call__(self, parts: _Parts) -> _Parts:
        parts = parts.cut(self.pattern)
        bare = tf.strings.regex_replace(parts.texts, f"^{self.spaces}|{self.spaces}$", "")
        found = tf.maximum(self.table.lookup(parts.texts), self.table.lookup(bare))
        return parts._replace(ids=tf.where(parts.ids < 0, found, parts.ids))


class BytePairs(tf.Module):
    def __init__(self, tokenizer: Tokenizer) -> None:
        """Raises `Unmatched` if the tokenizer has a part that is not rebuilt here."""
        definition = json.loads(tokenizer.definition)
        model, added, (splitter, *more) = (
            definition["model"],
            definition["added_tokens"],
            stages(definition["pre_tokenizer"]),
        )
        if (
            more
            or splitter["add_prefix_space"]
            or not splitter["use_regex"]
            or model["dropout"]
            or model["ignore_merges"]
        ):
            raise Unmatched("it does not split and merge words as GPT-2 does")
        if others := {stage["type"] for stage in stages(definition["normalizer"])} - {"NFC"}:
            raise Unmatched(f"it normalizes with {min(others)}")
        self.normalize = Canonical("NFC") if stages(definition["normalizer"]) else tf.identity
        self.raw, self.normalized = (
            _Added([one for one in added if one["normalized"] is late]) for late in (False, True)
        )

        entries, merges, self.size = model["vocab"], model["merges"], tokenizer.size
        made = {first + second: rank for rank, (first, second) in enumerate(merges)}
        if any(made.get(part, -1) > rank for rank, pair in enumerate(merges) for part in pair):
            raise Unmatched("one of its merges needs a later one")
        if not _symbols().keys() <= entries.keys():
            raise Unmatched("it lacks a token for some byte")
        self.of_byte, self.sizes = np.zeros(256, np.int64), np.zeros(self.size, np.int32)
        self.of_byte[list(_symbols().values())] = [entries[symbol] for symbol in _symbols()]
        self.sizes[list(entries.values())] = list(map(len, entries))
        self.merged, self.never = np.array([entries["".join(pair)] for pair in merges] + [0]), len(merges)
        pairs = {entries[first] * self.size + entries[second]: rank for rank, (first, second) in enumerate(merges)}
        self.ranks = table(pairs, self.never, "int64")
        every_token = tokenizer.backend.decode(list(range(self.size)), skip_special_tokens=False)
        check(self, tokenizer, *(joint.join(one["content"] for one in added) for joint in ("x", "  ")), every_token)

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """`[batch, (tokens)]`, without special tokens. Bytes that are not UTF-8 count as U+FFFD."""
        ids, _, owners = self._tokens(self._words(texts))
        return tf.RaggedTensor.from_value_rowids(
            tf.cast(ids, tf.int32), owners, tf.size(texts, tf.int64), validate=False
        )

    def spans(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For the tokens of all texts in a row, what `visible_spans` gives: starts, ends, and which begin a word.

        A text and its normalized form are the same once decomposed, which leads from a character to its origin.
        """
        _, sizes, owners = self._tokens(words := self._words(texts))
        given = tf.strings.unicode_split(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), "UTF-8")
        normal = tf.strings.unicode_split(words.texts, "UTF-8").values
        origins = tf.searchsorted(tf.cumsum(_size(given.values)), tf.cumsum(_size(normal), exclusive=True), "right")
        first, last = (
            tf.gather(origins, tf.searchsorted(tf.cumsum(tf.strings.length(normal)), byte, "right"))
            for byte in (tf.cumsum(sizes, exclusive=True), tf.cumsum(sizes) - 1)
        )
        spaces, marks, joins = (
            tf.pad(tf.strings.regex_full_match(given.values, one), [(0, 1)]) for one in (r"[\pZ\t\n\r]", MARK, JOINS)
        )
        firsts, limits = (tf.gather(tf.cast(one, tf.int32), owners) for one in (given.row_starts(), given.row_limits()))
        starts = tf.minimum(_next(~spaces, first), last + 1)
        filled = starts <= last
        ends = tf.where(filled, tf.minimum(_next(~marks, last + 1), limits), starts)
        # Ends never fall, so the last filled token before each has the highest.
        earlier = tf.cumsum(tf.cast(filled, tf.int32), exclusive=True)
        before = tf.gather(tf.pad(tf.boolean_mask(ends, filled), [(1, 0)]), earlier)
        joined = tf.gather(joins, starts) & tf.gather(joins, tf.maximum(starts - 1, 0)) & (starts > firsts)
        return starts - firsts, ends - firsts, filled & ((starts > before) | ((starts == before) & ~joined))

    def _words(self, texts: tf.Tensor) -> _Parts:
        numbers = tf.range(tf.size(texts, tf.int64))
        parts = self.raw(_Parts(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), 0 * numbers - 1, numbers))
        parts = self.normalized(parts._replace(texts=tf.where(parts.ids < 0, self.normalize(parts.texts), parts.texts)))
        # RE2 cannot look ahead, so a first cut leaves each word the one space before it.
        parts = parts.cut("[{space}]?[^{space}]+".format(**_classes()))
        return parts.cut("'(?:s|t|re|ve|m|ll|d)| ?[{letter}]+| ?[{number}]+| ?[{other}]+".format(**_classes()))

    def _tokens(self, words: _Parts) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The id, bytes and text of each. An added token goes through as a word of one byte."""
        distinct, which = tf.unique(tf.where(words.ids < 0, words.texts, "."))
        tokens = tf.gather(self._merged(distinct), which)
        added, whole, owners = (
            tf.gather(one, tokens.value_rowids()) for one in (words.ids, tf.strings.length(words.texts), words.owners)
        )
        return (
            tf.where(added < 0, tokens.values, added),
            tf.where(added < 0, tf.gather(self.sizes, tokens.values), whole),
            owners,
        )

    def _merged(self, words: tf.Tensor) -> tf.RaggedTensor:
        """In each round, every word makes its first merge, wherever that applies."""

        def ranked(ids: tf.Tensor, owners: tf.Tensor) -> tuple[tf.Tensor, ...]:
            ranks = self.ranks.lookup(ids * self.size + tf.roll(ids, -1, 0))
            return ids, owners, tf.where(owners == tf.pad(owners + 1, [(0, 1)])[1:] - 1, ranks, self.never)

        def merge(ids: tf.Tensor, owners: tf.Tensor, ranks: tf.Tensor) -> tuple[tf.Tensor, ...]:
            chosen = (ranks == tf.gather(tf.math.segment_min(ranks, owners), owners)) & (ranks < self.never)
            # In a run of one token, every other pair is merged, from the left.
            runs, places = tf.cumsum(tf.cast(~tf.roll(chosen, 1, 0), tf.int32)), tf.range(tf.size(ids))
            chosen &= (places - tf.gather(tf.math.segment_min(places, runs), runs)) % 2 == 0
            ids = tf.where(chosen, tf.gather(self.merged, ranks), ids)
            return ranked(*(tf.boolean_mask(one, ~tf.roll(chosen, 1, 0)) for one in (ids, owners)))

        data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), tf.int32)
        start = ranked(tf.gather(self.of_byte, data), tf.repeat(tf.range(tf.size(words)), tf.strings.length(words)))
        ids, owners, _ = tf.while_loop(
            lambda *state: tf.reduce_any(state[2] < self.never), merge, start, (tf.TensorShape([None]),) * 3
        )
        return tf.RaggedTensor.from_value_rowids(ids, owners, tf.size(words), validate=False)


def _size(characters: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.strings.length(text.normalize_utf8(characters, "NFD"), "UTF8_CHAR"), 1)


def _next(wanted: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """The first index from each place on that is `wanted`, as the last always is."""
    indices = tf.cast(tf.where(wanted)[:, 0], tf.int32)
    return tf.gather(indices, tf.searchsorted(indices, places))


@functools.cache
def _symbols() -> dict[str, int]:
    """The character that stands for each byte that UTF-8 has."""
    probe = "".join(chr(code) for code in [*range(0x800), *range(0x800, sys.maxunicode, 0x800)] if code != 0xD800)
    return dict(zip("".join(word for word, _ in _SPLITTER.pre_tokenize_str(probe)), probe.encode(), strict=True))


@functools.cache
def _classes() -> dict[str, str]:
    """Ranges for RE2. Given characters in their order, the library cuts wherever their class changes."""
    blocks = [range(code, code + 1) for code in range(128)]
    blocks += [range(max(at, 128), at + _AT_ONCE) for at in range(0, sys.maxunicode, _AT_ONCE) if at != 0xD800]
    found = dict.fromkeys(("letter", "number", "other", "space"), "")
    for block in ("".join(map(chr, codes)) for codes in blocks):
        for _, (start, end) in _SPLITTER.pre_tokenize_str(block):
            joins = (len(_SPLITTER.pre_tokenize_str(known + block[start])) == 1 for known in "a0!\t")
            kind = next(name for name, is_one in zip(found, joins, strict=True) if is_one)
            found[kind] += f"{literal(block[start])}-{literal(block[end - 1])}"
    return found

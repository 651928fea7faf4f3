"""Normalizes and splits strings inside a graph, exactly as the `tokenizers` library does.

Libraries disagree on which characters are controls, marks or punctuation, if only by their Unicode versions. So no
rule is restated here: the `tokenizers` library is asked about every character, and its answers become tables.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Iterable
from typing import Any

import tensorflow_text as text
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from maskwright.runtime import tf

Changes = dict[str, str]  # what each character becomes; those that are not listed stay
_SEPARATOR = "0"  # goes between the probes in one string, since nothing changes it or combines with it
_UNCHANGED = "unchanged"
_LAST_WITH_MARKS = 0x2FFFF  # later planes have neither combining classes nor decompositions
_PROBES_AT_ONCE = 1 << 16  # the library takes hundreds of bytes for each
_CUT = b"\xff"  # never occurs in UTF-8


class ReplaceCharacters(tf.Module):
    """Replaces each character of a text by what a table has for it, whatever its neighbours are."""

    def __init__(self, changes: Changes) -> None:
        self.table = lookup_table(changes, _UNCHANGED)

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        characters = text.regex_split(texts, "(?s).", "(?s).")
        new = self.table.lookup(characters.values)
        return _joined(characters.with_values(tf.where(new == _UNCHANGED, characters.values, new)))


class UnicodeNormalize:
    """Applies NFC or NFD. It skips NUL, and the characters that only tensorflow-text's newer Unicode would change."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.newer = f"[\\x00{escaped(_newer_characters())}]"

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        parts = split_around(texts, self.newer)
        kept = tf.strings.regex_full_match(parts.values, self.newer)
        return _joined(parts.with_values(tf.where(kept, parts.values, text.normalize_utf8(parts.values, self.form))))


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


def split_around(texts: tf.Tensor, pattern: str, keep_whole: tf.Tensor | bool = False) -> tf.RaggedTensor:
    """Return each text cut before and after every match. tensorflow-text's `regex_split` would stop at a NUL."""
    marked = tf.strings.regex_replace(texts, pattern, _CUT + rb"\0" + _CUT)
    parts = tf.strings.split(tf.where(keep_whole, texts, marked), _CUT)
    return tf.ragged.boolean_mask(parts, parts != "")


def escaped(characters: Iterable[str]) -> str:
    """Return a regular expression that matches these characters literally."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in characters)


def lookup_table(entries: dict[Any, Any], otherwise: Any, key: Any = "string") -> tf.lookup.StaticHashTable:
    kind = tf.string if isinstance(otherwise, str) else tf.int64
    entries = entries or {"" if key == "string" else -1: otherwise}  # TensorFlow refuses an empty table
    keys, values = tf.constant(list(entries), key), tf.constant(list(entries.values()), kind)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), otherwise)


def _joined(parts: tf.RaggedTensor) -> tf.Tensor:
    return tf.strings.unsorted_segment_join(parts.values, parts.value_rowids(), parts.nrows())


def _characters(last: int = sys.maxunicode) -> list[str]:
    return [chr(code) for code in range(last + 1) if not 0xD800 <= code < 0xE000 and chr(code) != _SEPARATOR]


def _normalize_each(normalizer: normalizers.Normalizer, probes: list[str]) -> list[str]:
    groups = (_SEPARATOR.join(probes[at : at + _PROBES_AT_ONCE]) for at in range(0, len(probes), _PROBES_AT_ONCE))
    return [answer for group in groups for answer in normalizer.normalize_str(group).split(_SEPARATOR)]


@functools.cache
def changes_of(stage: str) -> Changes:
    """Return what a normalizer, given as its JSON, does to each character of Unicode."""
    empty = json.loads(tokenizers.Tokenizer(tokenizers.models.WordPiece()).to_str())
    normalizer = tokenizers.Tokenizer.from_str(json.dumps(empty | {"normalizer": json.loads(stage)})).normalizer
    characters = _characters()
    return {
        old: new for old, new in zip(characters, _normalize_each(normalizer, characters), strict=True) if new != old
    }


@functools.cache
def word_breaks() -> Changes:
    """Return the changes that put a plain space wherever BERT ends a word: at any space, and around punctuation."""
    changes: Changes = {}
    characters = _characters()
    for at in range(0, len(characters), _PROBES_AT_ONCE):
        probes = characters[at : at + _PROBES_AT_ONCE]
        joined = _SEPARATOR.join(["", *probes, ""])
        words = [word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(joined)]
        changes |= dict.fromkeys(sorted(set(probes) - set("".join(words))), " ")
        changes |= {word: f" {word} " for word in words if _SEPARATOR not in word}
    return changes


@functools.cache
def _newer_characters() -> list[str]:
    """Return the characters that tensorflow-text and `tokenizers` normalize differently."""

    def both(form: str, probes: list[str]) -> tuple[list[str], list[str]]:
        ours = [answer.decode() for answer in text.normalize_utf8(probes, form).numpy()]
        return ours, _normalize_each(getattr(normalizers, form)(), probes)

    characters = _characters(_LAST_WITH_MARKS)
    # Any mark that stands between marks of the highest and the lowest combining class changes their order.
    ours, theirs = both("NFD", [f"\u0345{character}\u0334" for character in characters])
    newer = {character for character, *answers in zip(characters, ours, theirs, strict=True) if len(set(answers)) > 1}
    # A new letter may also be made of a new base and an old mark.
    decomposed = both("NFD", sorted(newer))[0]
    for parts, *answers in zip(decomposed, *both("NFC", decomposed), strict=True):
        if len(set(answers)) > 1 and newer.isdisjoint(parts):
            newer.add(parts[0])
    return sorted(newer) or ["\U0010ffff"]

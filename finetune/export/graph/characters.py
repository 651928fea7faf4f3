"""What the tokenizers inside a graph share: normalizing, cutting, and the kinds of character.

Libraries disagree on which characters are controls, marks or punctuation, if only by their Unicode versions. So no
rule is restated here: the `tokenizers` library is asked about every character, and its answers become tables.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow_text as text
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.words import UNSPACED_RANGES

# Tried on every export, so that a library that has changed cannot slip a near miss through.
_TRIALS = (
    "Héllo, WORLD! İß ΟΔΟΣ x\u0301\u0323 ﬁ ①\u00a0a\u200db\u00adc\x00d\ufffd\t\n$5.0 ##s don't",
    "中文 がｶﾞ 한국어 \u1112\u1161 में می\u200cخواهم 😀 " + "a" * 250,
    "",
)
Changes = dict[str, str]  # what characters become; the others stay
# As maskwright.tokenizer.words has them.
MARK = r"[^\pL\pN\pP\pS\pZ\t\n\r]"
JOINS = (
    r"[^\pZ\pP[:punct:]\t\n\r"
    + "".join(rf"\x{{{low:x}}}-\x{{{high:x}}}" for low, high in UNSPACED_RANGES)
    + f"]|{MARK}"
)
_APART = "0"  # between probes; nothing changes it, or combines with it
_UNCHANGED = "unchanged"
_LAST_WITH_MARKS = 0x2FFFF  # later planes have neither combining classes nor decompositions
_AT_ONCE = 1 << 16  # probes; the library takes hundreds of bytes for each
_CUT = b"\xff"  # never in UTF-8


class Unmatched(Exception):
    """The graph could not give exactly the saved tokenizer's ids. The message says which part is to blame."""


class Rewrite(tf.Module):
    """Replaces characters, each by itself."""

    def __init__(self, changes: Changes) -> None:
        self.table = table(changes, _UNCHANGED)

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        characters = text.regex_split(texts, "(?s).", "(?s).")
        new = self.table.lookup(characters.values)
        return _joined(characters.with_values(tf.where(new == _UNCHANGED, characters.values, new)))


class Canonical:
    """NFC or NFD. Characters that only tensorflow-text's newer Unicode would change are kept from it, as is NUL."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.newer = f"[\\x00{literal(_newer_characters())}]"

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        parts = isolated(texts, self.newer)
        kept = tf.strings.regex_full_match(parts.values, self.newer)
        return _joined(parts.with_values(tf.where(kept, parts.values, text.normalize_utf8(parts.values, self.form))))


def check(twin: Callable[[tf.Tensor], tf.RaggedTensor], tokenizer: Tokenizer, *more: str) -> None:
    trials = [*_TRIALS, *more]
    expected = [one.ids for one in tokenizer.backend.encode_batch(trials, add_special_tokens=False)]
    if twin(tf.constant(trials)).to_list() != expected:
        raise Unmatched("the two give different ids on a trial text")


def isolated(texts: tf.Tensor, pattern: str, whole: tf.Tensor | bool = False) -> tf.RaggedTensor:
    """Each match, and each stretch between two, except in texts that stay `whole`. tensorflow-text's stops at NUL."""
    parts = tf.strings.split(
        tf.where(whole, texts, tf.strings.regex_replace(texts, pattern, _CUT + rb"\0" + _CUT)), _CUT
    )
    return tf.ragged.boolean_mask(parts, parts != "")


def literal(characters: Iterable[str]) -> str:
    """In a regular expression."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in characters)


def table(entries: dict[Any, Any], otherwise: Any, key: Any = "string") -> tf.lookup.StaticHashTable:
    kind = tf.string if isinstance(otherwise, str) else tf.int64
    entries = entries or {"" if key == "string" else -1: otherwise}  # TensorFlow refuses an empty table
    keys, values = tf.constant(list(entries), key), tf.constant(list(entries.values()), kind)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), otherwise)


def _joined(parts: tf.RaggedTensor) -> tf.Tensor:
    return tf.strings.unsorted_segment_join(parts.values, parts.value_rowids(), parts.nrows())


def _characters(last: int = sys.maxunicode) -> list[str]:
    return [chr(code) for code in range(last + 1) if not 0xD800 <= code < 0xE000 and chr(code) != _APART]


def _each(normalizer: normalizers.Normalizer, probes: list[str]) -> list[str]:
    groups = (_APART.join(probes[at : at + _AT_ONCE]) for at in range(0, len(probes), _AT_ONCE))
    return [answer for group in groups for answer in normalizer.normalize_str(group).split(_APART)]


@functools.cache
def changes_of(stage: str) -> Changes:
    empty = json.loads(tokenizers.Tokenizer(tokenizers.models.WordPiece()).to_str())
    normalizer = tokenizers.Tokenizer.from_str(json.dumps(empty | {"normalizer": json.loads(stage)})).normalizer
    characters = _characters()
    return {old: new for old, new in zip(characters, _each(normalizer, characters), strict=True) if new != old}


@functools.cache
def word_breaks() -> Changes:
    """Each kind of space becomes a plain one, and punctuation gets one on both sides."""
    changes: Changes = {}
    characters = _characters()
    for at in range(0, len(characters), _AT_ONCE):
        probes = characters[at : at + _AT_ONCE]
        words = [word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(_APART.join(["", *probes, ""]))]
        changes |= dict.fromkeys(sorted(set(probes) - set("".join(words))), " ")
        changes |= {word: f" {word} " for word in words if _APART not in word}
    return changes


@functools.cache
def _newer_characters() -> list[str]:
    def both(form: str, probes: list[str]) -> tuple[list[str], list[str]]:
        ours = [answer.decode() for answer in text.normalize_utf8(probes, form).numpy()]
        return ours, _each(getattr(normalizers, form)(), probes)

    characters = _characters(_LAST_WITH_MARKS)
    # Between the last and the first combining class, any mark changes the order.
    ours, theirs = both("NFD", [f"\u0345{character}\u0334" for character in characters])
    newer = {character for character, *answers in zip(characters, ours, theirs, strict=True) if len(set(answers)) > 1}
    # A new letter may also be made of a new base and an old mark.
    decomposed = both("NFD", sorted(newer))[0]
    for parts, *answers in zip(decomposed, *both("NFC", decomposed), strict=True):
        if len(set(answers)) > 1 and newer.isdisjoint(parts):
            newer.add(parts[0])
    return sorted(newer) or ["\U0010ffff"]

"""WordPiece inside the graph, with the ids of the saved tokenizer.

Libraries disagree on which characters are controls, marks or punctuation, if only by their Unicode versions. So no
rule is restated here: the `tokenizers` library is asked about every character, and its answers become tables.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import tensorflow_text as text
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from maskwright.runtime import tf
from maskwright.tokenizer.offsets import INVISIBLE, stages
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
_MARK = r"[^\pL\pN\pP\pS\pZ\t\n\r]"
_JOINS = (
    r"[^\pZ\pP[:punct:]\t\n\r"
    + "".join(rf"\x{{{low:x}}}-\x{{{high:x}}}" for low, high in UNSPACED_RANGES)
    + f"]|{_MARK}"
)
_APART = "0"  # between probes; nothing changes it, or combines with it
_UNCHANGED = "unchanged"
_LAST_WITH_MARKS = 0x2FFFF  # later planes have neither combining classes nor decompositions
_AT_ONCE = 1 << 16  # probes; the library takes hundreds of bytes for each


class WordPiece(tf.Module):
    def __init__(self, tokenizer: Tokenizer) -> None:
        """Raises `Unmatched` if the tokenizer has a part that is not rebuilt here."""
        definition = json.loads(tokenizer.definition)
        model, added = definition["model"], definition["added_tokens"]
        if model["type"] != "WordPiece":
            raise Unmatched(f"it is {model['type']}, not WordPiece")
        if any(token[option] for token in added for option in ("normalized", "single_word", "lstrip", "rstrip")):
            raise Unmatched("it has added tokens that are not matched letter for letter")
        self.steps = _steps(definition)
        self.entries = _table(model["vocab"], -1)
        self.added = _table({token["content"]: token["id"] for token in added}, -1)
        longest_first = sorted((token["content"] for token in added), key=len, reverse=True)
        literals = ("".join(f"\\x{{{ord(character):x}}}" for character in token) for token in longest_first)
        self.added_pattern = "|".join(literals) or r"[^\s\S]"
        self.unknown, self.longest = model["unk_token"], model["max_input_chars_per_word"]
        self.prefix = model["continuing_subword_prefix"]

        trials = [*_TRIALS, "x".join(longest_first), " ".join(sorted(model["vocab"]))]
        expected = [one.ids for one in tokenizer.backend.encode_batch(trials, add_special_tokens=False)]
        if self(tf.constant(trials)).to_list() != expected:
            raise Unmatched("the two give different ids on a trial text")

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """`[batch, (tokens)]`, without special tokens. Bytes that are not UTF-8 count as U+FFFD."""
        parts, added = self._parts(texts)
        tokens, _ = self._tokens(parts, added)
        own = tf.gather(added, tokens.value_rowids())
        ids = tf.cast(tf.where(own < 0, tokens.values, own), tf.int32)
        return parts.with_values(tokens.with_values(ids)).merge_dims(1, 2)

    def spans(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For the tokens of all texts in a row, what `visible_spans` gives: starts, ends, and which begin a word.

        Each character is normalized by itself too. Once decomposed, those and the tokens add up to the same length.
        """
        parts, added = self._parts(texts)
        tokens, pieces = self._tokens(parts, added)
        characters = tf.strings.unicode_split(parts.values, "UTF-8")
        distinct, which = tf.unique(characters.values)
        is_added = tf.gather(added >= 0, characters.value_rowids())
        reached = tf.cumsum(tf.where(is_added, 1, tf.gather(_size(self._normalized(distinct)), which)))
        whole = tf.gather(tf.where(added >= 0, tf.strings.length(parts.values, "UTF8_CHAR"), 0), tokens.value_rowids())
        sizes = tf.where(whole > 0, whole, _size(pieces))
        starts = tf.searchsorted(reached, tf.cumsum(sizes, exclusive=True), "right")
        marks, joins = (
            tf.pad(tf.gather(tf.strings.regex_full_match(distinct, one), which), [(0, 1)]) for one in (_MARK, _JOINS)
        )
        owners = tf.gather(parts.value_rowids(), tokens.value_rowids())
        lengths = tf.strings.length(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), "UTF8_CHAR")
        firsts, limits = tf.gather(tf.cumsum(lengths, exclusive=True), owners), tf.gather(tf.cumsum(lengths), owners)
        bases = tf.cast(tf.where(~marks)[:, 0], tf.int32)
        ends = tf.minimum(
            tf.gather(bases, tf.searchsorted(bases, tf.searchsorted(reached, tf.cumsum(sizes)) + 1)), limits
        )
        before = tf.where(tf.pad(owners + 1, [(1, 0)])[:-1] == owners + 1, tf.pad(ends, [(1, 0)])[:-1], -1)
        joined = tf.gather(joins, starts) & tf.gather(joins, tf.maximum(starts - 1, 0))
        return starts - firsts, ends - firsts, (starts > before) | ((starts == before) & ~joined)

    def _parts(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Added tokens are found in the raw text, and what lies between them is tokenized by itself."""
        # tensorflow-text ends a string at NUL, so another control character stands in for it.
        texts = tf.strings.regex_replace(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), r"\x00", "\x01")
        parts = text.regex_split(texts, self.added_pattern, self.added_pattern)
        return parts, self.added.lookup(parts.values)

    def _normalized(self, texts: tf.Tensor) -> tf.Tensor:
        for step in self.steps:
            texts = step(texts)
        return texts

    def _tokens(self, parts: tf.RaggedTensor, added: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Each part's ids, and the normalized characters of each id. An added token goes on as one piece of text."""
        words = text.regex_split(self._normalized(tf.where(added < 0, parts.values, ".")), " ")
        fits = tf.strings.length(words.values, "UTF8_CHAR") <= self.longest
        splitter = text.WordpieceTokenizer(
            self.entries, self.prefix, max_bytes_per_word=4 * self.longest, unknown_token=self.unknown
        )
        ids, starts, ends = splitter.tokenize_with_offsets(tf.where(fits, words.values, self.unknown))
        own = tf.gather(words.values, ids.value_rowids())
        pieces = tf.strings.substr(own, starts.values, ends.values - starts.values)
        return words.with_values(ids).merge_dims(1, 2), tf.where(tf.gather(fits, ids.value_rowids()), pieces, own)


def _size(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(tf.strings.regex_replace(text.normalize_utf8(texts, "NFD"), " ", ""), "UTF8_CHAR")


class Unmatched(Exception):
    """The graph could not give exactly the saved tokenizer's ids. The message says which part is to blame."""


class Rewrite(tf.Module):
    """Replaces characters, each by itself."""

    def __init__(self, changes: Changes) -> None:
        self.table = _table(changes, _UNCHANGED)

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        characters = text.regex_split(texts, "(?s).", "(?s).")
        new = self.table.lookup(characters.values)
        return _joined(characters.with_values(tf.where(new == _UNCHANGED, characters.values, new)))


class Canonical:
    """NFC or NFD. Characters that only tensorflow-text's newer Unicode would move or compose are kept from it."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.newer = "[" + "".join(f"\\x{{{ord(character):x}}}" for character in _newer_characters()) + "]"

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        parts = text.regex_split(texts, self.newer, self.newer)
        kept = tf.strings.regex_full_match(parts.values, self.newer)
        return _joined(parts.with_values(tf.where(kept, parts.values, text.normalize_utf8(parts.values, self.form))))


def _steps(definition: dict[str, Any]) -> list[Callable[[tf.Tensor], tf.Tensor]]:
    """From texts to normalized ones with spaces between their words."""
    found: list[Callable[[tf.Tensor], tf.Tensor]] = []
    for stage in stages(definition["normalizer"]):
        kind = stage["type"]
        if kind == "BertNormalizer":
            # Between its two halves it decomposes, which also puts marks in order.
            strips = stage["lowercase"] if stage["strip_accents"] is None else stage["strip_accents"]
            found.append(Rewrite(_changes(json.dumps(stage | {"strip_accents": False, "lowercase": False}))))
            found += [Canonical("NFD")] * strips
            found.append(Rewrite(_changes(json.dumps(stage | {"clean_text": False, "handle_chinese_chars": False}))))
        elif kind in ("NFC", "NFD"):
            found.append(Canonical(kind))
        elif kind in ("Lowercase", "StripAccents") or (stage.get("pattern") == {"Regex": INVISIBLE}):
            found.append(Rewrite(_changes(json.dumps(stage))))
        else:
            raise Unmatched(f"it normalizes with {kind}")
    first, *rest = stages(definition["pre_tokenizer"]) or [{"type": "nothing"}]
    if first["type"] != "BertPreTokenizer":
        raise Unmatched(f"it splits words with {first['type']}")
    found.append(Rewrite(_word_breaks()))
    longest = definition["model"]["max_input_chars_per_word"]
    for stage in rest:
        if stage != {"type": "Split", "pattern": {"Regex": f".{{{longest}}}"}, "behavior": "Isolated", "invert": False}:
            raise Unmatched(f"it splits words with {stage['type']}")
        found.append(lambda texts: tf.strings.regex_replace(texts, f"[^ ]{{{longest}}}", r"\0 "))
    return found


def _table(entries: dict[str, Any], otherwise: Any) -> tf.lookup.StaticHashTable:
    kind = tf.string if isinstance(otherwise, str) else tf.int64
    entries = entries or {"": otherwise}  # TensorFlow refuses an empty table
    keys, values = tf.constant(list(entries), tf.string), tf.constant(list(entries.values()), kind)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), otherwise)


def _joined(parts: tf.RaggedTensor) -> tf.Tensor:
    return tf.strings.unsorted_segment_join(parts.values, parts.value_rowids(), parts.nrows())


def _characters(last: int = sys.maxunicode) -> list[str]:
    return [chr(code) for code in range(last + 1) if not 0xD800 <= code < 0xE000 and chr(code) != _APART]


def _each(normalizer: normalizers.Normalizer, probes: list[str]) -> list[str]:
    groups = (_APART.join(probes[at : at + _AT_ONCE]) for at in range(0, len(probes), _AT_ONCE))
    return [answer for group in groups for answer in normalizer.normalize_str(group).split(_APART)]


@functools.cache
def _changes(stage: str) -> Changes:
    empty = json.loads(tokenizers.Tokenizer(tokenizers.models.WordPiece()).to_str())
    normalizer = tokenizers.Tokenizer.from_str(json.dumps(empty | {"normalizer": json.loads(stage)})).normalizer
    characters = _characters()
    return {old: new for old, new in zip(characters, _each(normalizer, characters), strict=True) if new != old}


@functools.cache
def _word_breaks() -> Changes:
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

"""WordPiece inside the graph, with the ids of the saved tokenizer."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import tensorflow_text as text

from finetune.export.graph.characters import (
    JOINS,
    MARK,
    Canonical,
    Rewrite,
    Unmatched,
    changes_of,
    check,
    literal,
    table,
    word_breaks,
)
from maskwright.runtime import tf
from maskwright.tokenizer.offsets import INVISIBLE, stages
from maskwright.tokenizer.tokenizer import Tokenizer


class WordPiece(tf.Module):
    def __init__(self, tokenizer: Tokenizer) -> None:
        """Raises `Unmatched` if the tokenizer has a part that is not rebuilt here."""
        definition = json.loads(tokenizer.definition)
        model, added = definition["model"], definition["added_tokens"]
        if model["type"] != "WordPiece":
            raise Unmatched(f"it is {model['type']}, and neither WordPiece nor byte-level BPE")
        if any(token[option] for token in added for option in ("normalized", "single_word", "lstrip", "rstrip")):
            raise Unmatched("it has added tokens that are not matched letter for letter")
        self.steps = _steps(definition)
        self.entries = table(model["vocab"], -1)
        self.added = table({token["content"]: token["id"] for token in added}, -1)
        longest_first = sorted((token["content"] for token in added), key=len, reverse=True)
        self.added_pattern = "|".join(map(literal, longest_first)) or r"[^\s\S]"
        self.unknown, self.longest = model["unk_token"], model["max_input_chars_per_word"]
        self.prefix = model["continuing_subword_prefix"]
        check(self, tokenizer, "x".join(longest_first), " ".join(sorted(model["vocab"])))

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
            tf.pad(tf.gather(tf.strings.regex_full_match(distinct, one), which), [(0, 1)]) for one in (MARK, JOINS)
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


def _steps(definition: dict[str, Any]) -> list[Callable[[tf.Tensor], tf.Tensor]]:
    """From texts to normalized ones with spaces between their words."""
    found: list[Callable[[tf.Tensor], tf.Tensor]] = []
    for stage in stages(definition["normalizer"]):
        kind = stage["type"]
        if kind == "BertNormalizer":
            # Between its two halves it decomposes, which also puts marks in order.
            strips = stage["lowercase"] if stage["strip_accents"] is None else stage["strip_accents"]
            found.append(Rewrite(changes_of(json.dumps(stage | {"strip_accents": False, "lowercase": False}))))
            found += [Canonical("NFD")] * strips
            found.append(Rewrite(changes_of(json.dumps(stage | {"clean_text": False, "handle_chinese_chars": False}))))
        elif kind in ("NFC", "NFD"):
            found.append(Canonical(kind))
        elif kind in ("Lowercase", "StripAccents") or (stage.get("pattern") == {"Regex": INVISIBLE}):
            found.append(Rewrite(changes_of(json.dumps(stage))))
        else:
            raise Unmatched(f"it normalizes with {kind}")
    first, *rest = stages(definition["pre_tokenizer"]) or [{"type": "nothing"}]
    if first["type"] != "BertPreTokenizer":
        raise Unmatched(f"it splits words with {first['type']}")
    found.append(Rewrite(word_breaks()))
    longest = definition["model"]["max_input_chars_per_word"]
    for stage in rest:
        if stage != {"type": "Split", "pattern": {"Regex": f".{{{longest}}}"}, "behavior": "Isolated", "invert": False}:
            raise Unmatched(f"it splits words with {stage['type']}")
        found.append(lambda texts: tf.strings.regex_replace(texts, f"[^ ]{{{longest}}}", r"\0 "))
    return found

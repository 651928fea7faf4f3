"""WordPiece as TensorFlow operations that give exactly the saved tokenizer's ids."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import tensorflow_text as text

from finetune.export.graph.characters import ReplaceCharacters, UnicodeNormalize, changes_of, lookup_table, word_breaks
from finetune.export.graph.tokenizer import AddedTokens, GraphTokenizer, Pieces, UnsupportedTokenizer
from maskwright.runtime import tf
from maskwright.tokenizer.offsets import INVISIBLE, stages
from maskwright.tokenizer.tokenizer import Tokenizer


class WordPiece(GraphTokenizer):
    size_unit = "UTF8_CHAR"

    def __init__(self, tokenizer: Tokenizer) -> None:
        """Raise `UnsupportedTokenizer` if the tokenizer has a part that is not rebuilt here."""
        definition = json.loads(tokenizer.definition)
        model, added = definition["model"], definition["added_tokens"]
        if model["type"] != "WordPiece":
            raise UnsupportedTokenizer(f"it is {model['type']}, and neither WordPiece nor byte-level BPE")
        if any(token[option] for token in added for option in ("normalized", "single_word", "lstrip", "rstrip")):
            raise UnsupportedTokenizer("it has added tokens that are not matched letter for letter")
        self.steps, self.added, self.entries = _steps(definition), AddedTokens(added), lookup_table(model["vocab"], -1)
        self.unknown, self.longest = model["unk_token"], model["max_input_chars_per_word"]
        self.prefix = model["continuing_subword_prefix"]
        self.check(tokenizer, "x".join(token["content"] for token in added), " ".join(sorted(model["vocab"])))

    def cut(self, texts: Pieces) -> Pieces:
        return self.added(texts)

    def encode(self, strings: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        words = text.regex_split(self._normalized(strings), " ")
        fits = tf.strings.length(words.values, "UTF8_CHAR") <= self.longest
        splitter = text.WordpieceTokenizer(
            self.entries, self.prefix, max_bytes_per_word=4 * self.longest, unknown_token=self.unknown
        )
        ids, starts, ends = splitter.tokenize_with_offsets(tf.where(fits, words.values, self.unknown))
        word = tf.gather(words.values, ids.value_rowids())
        part = tf.strings.substr(word, starts.values, ends.values - starts.values)
        sizes = _size(tf.where(tf.gather(fits, ids.value_rowids()), part, word))
        return words.with_values(ids).merge_dims(1, 2), sizes

    def origins(self, pieces: Pieces, characters: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        # The sizes of the characters, each normalized alone, add up to those of the tokens.
        distinct, which = tf.unique(characters)
        in_added = tf.repeat(pieces.added_ids >= 0, tf.strings.length(pieces.strings, "UTF8_CHAR"))
        sizes = tf.where(in_added, 1, tf.gather(_size(self._normalized(distinct)), which))
        return tf.searchsorted(tf.cumsum(sizes), positions, "right")

    def _normalized(self, texts: tf.Tensor) -> tf.Tensor:
        # tensorflow-text ends a string at NUL, so another control character stands in for it.
        texts = tf.strings.regex_replace(texts, r"\x00", "\x01")
        for step in self.steps:
            texts = step(texts)
        return texts


def _size(texts: tf.Tensor) -> tf.Tensor:
    """Return how many characters each text has once it is decomposed, not counting spaces."""
    return tf.strings.length(tf.strings.regex_replace(text.normalize_utf8(texts, "NFD"), " ", ""), "UTF8_CHAR")


def _steps(definition: dict[str, Any]) -> list[Callable[[tf.Tensor], tf.Tensor]]:
    """Return the functions that, one after another, normalize texts and put a space between every two words."""

    def replacing(stage: dict[str, Any], **options: bool) -> ReplaceCharacters:
        return ReplaceCharacters(changes_of(json.dumps(stage | options)))

    found: list[Callable[[tf.Tensor], tf.Tensor]] = []
    for stage in stages(definition["normalizer"]):
        kind = stage["type"]
        if kind == "BertNormalizer":
            # It cleans, decomposes (which also reorders marks), and then strips accents and lowercases.
            strips = stage["lowercase"] if stage["strip_accents"] is None else stage["strip_accents"]
            found.append(replacing(stage, strip_accents=False, lowercase=False))
            found += [UnicodeNormalize("NFD")] * strips
            found.append(replacing(stage, clean_text=False, handle_chinese_chars=False))
        elif kind in ("NFC", "NFD"):
            found.append(UnicodeNormalize(kind))
        elif kind in ("Lowercase", "StripAccents") or (stage.get("pattern") == {"Regex": INVISIBLE}):
            found.append(replacing(stage))
        else:
            raise UnsupportedTokenizer(f"it normalizes with {kind}")
    first, *rest = stages(definition["pre_tokenizer"]) or [{"type": "nothing"}]
    if first["type"] != "BertPreTokenizer":
        raise UnsupportedTokenizer(f"it splits words with {first['type']}")
    found.append(ReplaceCharacters(word_breaks()))
    longest = definition["model"]["max_input_chars_per_word"]
    for stage in rest:
        if stage != {"type": "Split", "pattern": {"Regex": f".{{{longest}}}"}, "behavior": "Isolated", "invert": False}:
            raise UnsupportedTokenizer(f"it splits words with {stage['type']}")
        found.append(lambda texts: tf.strings.regex_replace(texts, f"[^ ]{{{longest}}}", r"\0 "))
    return found

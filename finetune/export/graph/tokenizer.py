"""What WordPiece and byte-level BPE share inside a graph: added tokens, and the characters that each token covers."""

from __future__ import annotations

from typing import Any, NamedTuple

from finetune.export.graph.characters import escaped, lookup_table, split_around, valid_utf8
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.words import UNSPACED_RANGES

# Every export tokenizes these both ways, so that a change in either library cannot go unnoticed.
_TRIALS = (
    "Héllo, WORLD! İß ΟΔΟΣ x\u0301\u0323 ﬁ ①\u00a0a\u200db\u00adc\x00d\ufffd\t\n$5.0 ##s don't",
    "中文 がｶﾞ 한국어 \u1112\u1161 में می\u200cخواهم 😀 " + "a" * 250,
    "",
)
# The kinds of character in `maskwright.tokenizer.words`, as regular expressions.
_SPACE, _MARK = r"[\pZ\t\n\r]", r"[^\pL\pN\pP\pS\pZ\t\n\r]"
_UNSPACED = "".join(f"{escaped(chr(low))}-{escaped(chr(high))}" for low, high in UNSPACED_RANGES)
_LETTER_OR_MARK = rf"[^\pZ\pP[:punct:]\t\n\r{_UNSPACED}]|{_MARK}"


class UnsupportedTokenizer(Exception):
    """The graph cannot give exactly the saved tokenizer's ids. The message names the part that is to blame."""


class Pieces(NamedTuple):
    """A batch of texts cut into pieces, in one flat list. Each field is `[pieces]`."""

    strings: tf.Tensor
    added_ids: tf.Tensor  # the id of a piece that is an added token, and otherwise -1
    owners: tf.Tensor  # the number of the text that the piece is from

    def split(self, pattern: str) -> Pieces:
        """Return these pieces cut before and after each match. Added tokens stay whole."""
        parts = split_around(self.strings, pattern, keep_whole=self.added_ids >= 0)
        return Pieces(parts.values, *(tf.gather(field, parts.value_rowids()) for field in self[1:]))


class AddedTokens(tf.Module):
    """Finds the tokens, such as `[SEP]`, that are matched in the text itself. Some take the `spaces` beside them."""

    def __init__(self, tokens: list[dict[str, Any]], spaces: str = " *") -> None:
        self.ids, self.spaces = lookup_table({one["content"]: one["id"] for one in tokens}, -1), spaces
        strips = any(one["lstrip"] or one["rstrip"] for one in tokens)
        if any(one["single_word"] or (strips and one["content"] != one["content"].strip()) for one in tokens):
            raise UnsupportedTokenizer("it has added tokens that depend on what is beside them")
        longest_first = sorted(tokens, key=lambda one: -len(one["content"]))
        patterns = (spaces * one["lstrip"] + escaped(one["content"]) + spaces * one["rstrip"] for one in longest_first)
        self.pattern = "|".join(patterns) or r"[^\s\S]"

    def __call__(self, pieces: Pieces) -> Pieces:
        pieces = pieces.split(self.pattern)
        stripped = tf.strings.regex_replace(pieces.strings, f"^{self.spaces}|{self.spaces}$", "")
        found = tf.maximum(self.ids.lookup(pieces.strings), self.ids.lookup(stripped))
        return pieces._replace(added_ids=tf.where(pieces.added_ids < 0, found, pieces.added_ids))


class GraphTokenizer(tf.Module):
    """A tokenizer made of TensorFlow operations. Bytes that are not UTF-8 are read as U+FFFD."""

    size_unit: str  # what a token's size counts, as `tf.strings.length` names it

    def cut(self, texts: Pieces) -> Pieces:
        """Return whole texts cut into added tokens, and pieces that can each be encoded alone."""
        raise NotImplementedError

    def encode(self, strings: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Return the ids of each piece, `[pieces, (tokens)]`, and the size of every token, `[tokens]`."""
        raise NotImplementedError

    def origins(self, pieces: Pieces, characters: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """Return which of the raw `characters` each position comes from, where positions add up tokens' sizes."""
        raise NotImplementedError

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Return the ids of each text without special tokens, `[batch, (tokens)]`."""
        _, ids, _, owners = self._tokenize(texts)
        return tf.RaggedTensor.from_value_rowids(tf.cast(ids, tf.int32), owners, tf.size(texts), validate=False)

    def spans(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return every token's start and end in its text, and whether it begins a word, as `visible_spans` does."""
        pieces, _, sizes, owners = self._tokenize(texts)
        characters = tf.strings.unicode_split(valid_utf8(texts), "UTF-8").with_row_splits_dtype(tf.int32)
        edges = tf.concat([tf.cumsum(sizes, exclusive=True), tf.cumsum(sizes) - 1], 0)
        first, last = tf.split(self.origins(pieces, characters.values, edges), 2)
        distinct, which = tf.unique(characters.values)
        is_space, is_mark, is_letter = (
            tf.pad(tf.gather(tf.strings.regex_full_match(distinct, kind), which), [(0, 1)])
            for kind in (_SPACE, _MARK, _LETTER_OR_MARK)
        )
        offsets, limits = tf.gather(characters.row_starts(), owners), tf.gather(characters.row_limits(), owners)
        starts = tf.minimum(_next_true(~is_space, first), last + 1)
        visible = starts <= last
        ends = tf.where(visible, tf.minimum(_next_true(~is_mark, last + 1), limits), starts)
        # Ends never fall, so of the visible tokens before this one, the last reaches furthest.
        earlier = tf.cumsum(tf.cast(visible, tf.int32), exclusive=True)
        reached = tf.gather(tf.pad(tf.boolean_mask(ends, visible), [(1, 0)]), earlier)
        in_word = tf.gather(is_letter, starts) & tf.gather(is_letter, tf.maximum(starts - 1, 0)) & (starts > offsets)
        return starts - offsets, ends - offsets, visible & ((starts > reached) | (starts == reached) & ~in_word)

    def check(self, saved: Tokenizer, *texts: str) -> None:
        """Raise `UnsupportedTokenizer` unless this gives the saved tokenizer's ids for these and some hard texts."""
        trials = [*_TRIALS, *texts]
        expected = [one.ids for one in saved.backend.encode_batch(trials, add_special_tokens=False)]
        if self(tf.constant(trials)).to_list() != expected:
            raise UnsupportedTokenizer("the two give different ids on a trial text")

    def _tokenize(self, texts: tf.Tensor) -> tuple[Pieces, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the pieces, and for every token its id, its size and the number of its text."""
        numbers = tf.range(tf.size(texts))
        pieces = self.cut(Pieces(valid_utf8(texts), -tf.ones_like(numbers, tf.int64), numbers))
        # An added token is encoded as a full stop, which is always one token, and then gets its own id and size.
        ids, sizes = self.encode(tf.where(pieces.added_ids < 0, pieces.strings, "."))
        fields = (tf.strings.length(pieces.strings, self.size_unit), pieces.added_ids, pieces.owners)
        added_sizes, added, owners = (tf.gather(field, ids.value_rowids()) for field in fields)
        return pieces, tf.where(added < 0, ids.values, added), tf.where(added < 0, sizes, added_sizes), owners


def _next_true(flags: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Return, for each index, the first one from there on whose flag is set. The last flag must be set."""
    flagged = tf.cast(tf.where(flags)[:, 0], tf.int32)
    return tf.gather(flagged, tf.searchsorted(flagged, indices))

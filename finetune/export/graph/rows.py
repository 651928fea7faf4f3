"""Cutting, framing and padding inside the graph, as `RowEncoder` does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from finetune.data.rows import MARGIN, RowEncoder
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Batch

_BYTES_A_TOKEN = 400  # WordPiece's longest word, in its widest characters


def clipped(encoder: RowEncoder, texts: tf.Tensor) -> tf.Tensor:
    """A long text without the words that cannot be kept. WordPiece makes at least a token of each visible word."""
    words, size = encoder.length + MARGIN, (encoder.length + MARGIN) * _BYTES_A_TOKEN

    def by_words(text: tf.Tensor) -> tf.Tensor:
        text = tf.strings.regex_replace(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"), r"[ \t\n\r]+", " ")
        head = tf.strings.split(tf.strings.substr(text, 0, size), " ")[:words]
        if encoder.truncation == "head":
            return tf.strings.reduce_join(head, separator=" ")
        start = tf.maximum(tf.strings.length(text) - size, 0)
        tail = tf.strings.split(tf.strings.substr(text, start, size), " ")[-words:]
        ends = tf.strings.reduce_join(tf.concat([head, tail], 0), separator=" ")
        return tf.where(tf.strings.length(ends) < tf.strings.length(text), ends, text)

    def by_bytes(text: tf.Tensor) -> tf.Tensor:
        length = tf.strings.length(text)
        start = tf.minimum(tf.maximum(length - size, size), length)
        return tf.strings.substr(text, 0, size) + tf.strings.substr(text, start, size * (encoder.truncation != "head"))

    clip = by_words if encoder.tokenizer.is_wordpiece else by_bytes  # in BPE, spaces are tokens too
    long = tf.where(tf.strings.length(texts) > encoder.long_text)
    return tf.tensor_scatter_nd_update(texts, long, tf.map_fn(clip, tf.gather_nd(texts, long), parallel_iterations=1))


def framed(encoder: RowEncoder, texts: list[tf.RaggedTensor], sizes: list[tf.Tensor]) -> Batch:
    """One text or a pair, each `[batch, (tokens)]`, as padded rows. `sizes` are the raw texts' bytes."""
    lengths = [tf.cast(one.row_lengths(), tf.int32)[:, None] for one in texts]
    room = encoder.length - len(encoder.tokenizer.frame(len(texts))) + len(texts)
    kept = _kept(lengths, sizes, room, encoder.long_text)
    ids = [
        functools.partial(_cut, tokens, size, truncation=encoder.truncation)
        for tokens, size in zip(texts, kept, strict=True)
    ]
    return assembled(encoder.tokenizer, kept, ids)[0]


def assembled(
    tokenizer: Tokenizer, sizes: list[tf.Tensor], texts: Sequence[Callable[[tf.Tensor], tf.Tensor]]
) -> tuple[Batch, list[tf.Tensor]]:
    """Padded rows, and the column at which each part of the tokenizer's frame begins.

    Each text has `[batch, 1]` sizes, and a function from places in it to ids.
    """
    frame = tokenizer.frame(len(texts))
    total = tf.add_n(sizes) + len(frame) - len(texts)
    columns = tf.range(tf.maximum(tf.reduce_max(total), 1))[None]
    real = tf.cast(columns < total, tf.int32)
    ids, types, starts = 0 * real, 0 * real, [0 * total]
    # Each part overwrites all columns from its start on.
    for id_, type_id, part in frame:
        values = id_ if part is None else texts[part](columns - starts[-1])
        ids, types = tf.where(columns >= starts[-1], values, ids), tf.where(columns >= starts[-1], type_id, types)
        starts.append(starts[-1] + (1 if part is None else sizes[part]))
    batch = {
        "input_ids": tf.where(real > 0, ids, tokenizer.pad_id),
        "attention_mask": real,
        "token_type_ids": types * real,
    }
    return batch, [start[:, 0] for start in starts]


def _kept(lengths: list[tf.Tensor], sizes: list[tf.Tensor], room: int, long_text: int) -> list[tf.Tensor]:
    """How many tokens of each text stay. Of a pair, the longer is cut first."""
    if len(lengths) == 1:
        return [tf.minimum(lengths[0], room)]
    first, second = lengths
    shorter = tf.minimum(tf.minimum(first, second), room // 2)
    longer = tf.minimum(tf.maximum(first, second), room - shorter)
    by_size = (tf.maximum(*sizes)[:, None] > long_text) & (tf.minimum(first, second) > room // 2)
    in_order = tf.where(by_size, (sizes[0] <= sizes[1])[:, None], first <= second)
    return [tf.where(in_order, shorter, longer), tf.where(in_order, longer, shorter)]


def _cut(tokens: tf.RaggedTensor, kept: tf.Tensor, places: tf.Tensor, truncation: str) -> tf.Tensor:
    """The ids at these `[batch, length]` places of the cut texts. Places outside them get any id."""
    starts, ends = (tf.cast(bounds, tf.int32)[:, None] for bounds in (tokens.row_starts(), tokens.row_limits()))
    head = kept if truncation == "head" else tf.maximum(1, kept // 4)
    at = tf.where(places < head, starts, ends - kept) + places
    return tf.gather(tf.pad(tokens.values, [(0, 1)]), tf.clip_by_value(at, 0, tf.size(tokens.values)))

"""Truncates texts, adds their special tokens and pads them inside a graph, exactly as training does."""

from __future__ import annotations

from finetune.batching.encoder import MARGIN, RowEncoder
from finetune.export.graph.characters import valid_utf8
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Batch

_BYTES_A_TOKEN = 400  # WordPiece's longest word, in its widest characters


def ends_of_long_texts(encoder: RowEncoder, texts: tf.Tensor) -> tf.Tensor:
    """Return the texts without the parts of long ones that truncation is sure to drop, so as not to tokenize those."""
    tokens, keeps_tail = encoder.length + MARGIN, encoder.truncation != "head"
    by_words = encoder.tokenizer.is_wordpiece  # there spaces make no tokens, and each visible word at least one

    def ends(text: tf.Tensor) -> tf.Tensor:
        text = tf.strings.regex_replace(valid_utf8(text), r"[ \t\n\r]+", " ") if by_words else text
        size, length = tokens * _BYTES_A_TOKEN, tf.strings.length(text)
        tail = tf.strings.substr(text, tf.minimum(tf.maximum(length - size, size), length), size * keeps_tail)
        text = tf.strings.substr(text, 0, size) + tail
        if not by_words:
            return text
        words = tf.strings.split(text, " ")
        kept = [words[:tokens], words[tokens:][-tokens:]] if keeps_tail else [words[:tokens]]
        return tf.strings.reduce_join(tf.concat(kept, 0), separator=" ")

    long = tf.where(tf.strings.length(texts) > encoder.long_text)
    return tf.tensor_scatter_nd_update(texts, long, tf.map_fn(ends, tf.gather_nd(texts, long), parallel_iterations=1))


def truncated_rows(encoder: RowEncoder, texts: list[tf.RaggedTensor], sizes: list[tf.Tensor]) -> Batch:
    """Return the model's inputs for one text or a pair, each `[batch, (tokens)]`. `sizes` are the raw texts' bytes."""
    shown = []
    for tokens, kept in zip(texts, _kept(encoder, [one.row_lengths() for one in texts], sizes), strict=True):
        head = kept if encoder.truncation == "head" else tf.minimum(tf.maximum(1, kept // 4), kept)
        tail = slices(tokens.values, tokens.row_limits() - (kept - head), kept - head)
        shown.append(tf.concat([slices(tokens.values, tokens.row_starts(), head), tail], axis=1))
    return padded_rows(encoder.tokenizer, shown)[0]


def padded_rows(tokenizer: Tokenizer, texts: list[tf.RaggedTensor]) -> tuple[Batch, list[tf.Tensor], tf.Tensor]:
    """Return the model's inputs for texts that fit, the column at which each text begins, and the column of [CLS]."""
    frame, ones = tokenizer.frame(len(texts)), tf.ones([texts[0].nrows()], tf.int32)
    ids = tf.concat([id_ * ones[:, None] if text is None else texts[text] for id_, _, text in frame], axis=1)
    sizes = tf.stack([ones if text is None else texts[text].row_lengths() for *_, text in frame], axis=1)
    types = tf.repeat(tf.reshape(ones[:, None] * [type_id for _, type_id, _ in frame], [-1]), tf.reshape(sizes, [-1]))
    shape = tf.maximum(ids.bounding_shape(), [0, 1])
    batch = {
        "input_ids": ids.to_tensor(tokenizer.pad_id, shape=shape),
        "attention_mask": tf.ones_like(ids).to_tensor(shape=shape),
        "token_type_ids": ids.with_values(types).to_tensor(shape=shape),
    }
    columns = tf.unstack(tf.cumsum(sizes, axis=1, exclusive=True), axis=1)
    cls = next((at for at, (id_, *_) in enumerate(frame) if id_ == tokenizer.cls_id), 0)
    return batch, [columns[at] for at, (*_, text) in enumerate(frame) if text is not None], columns[cls]


def room_for_text(encoder: RowEncoder, texts: int) -> int:
    """Return how many tokens fit in a row beside the special tokens of one text or of two."""
    return encoder.length - len(encoder.tokenizer.frame(texts)) + texts


def slices(values: tf.Tensor, starts: tf.Tensor, sizes: tf.Tensor) -> tf.RaggedTensor:
    """Return `values[start : start + size]` for each start and size."""
    return tf.gather(values, tf.ragged.range(starts, starts + sizes, row_splits_dtype=tf.int32))


def _kept(encoder: RowEncoder, lengths: list[tf.Tensor], sizes: list[tf.Tensor]) -> list[tf.Tensor]:
    """Return how many tokens of each text stay. Of a pair the longer is cut first; very long ones go by bytes."""
    room = room_for_text(encoder, len(lengths))
    if len(lengths) == 1:
        return [tf.minimum(lengths[0], room)]
    first, second = lengths
    shorter = tf.minimum(tf.minimum(first, second), room // 2)
    longer = tf.minimum(tf.maximum(first, second), room - shorter)
    by_size = (tf.maximum(*sizes) > encoder.long_text) & (tf.minimum(first, second) > room // 2)
    in_order = tf.where(by_size, sizes[0] <= sizes[1], first <= second)
    return [tf.where(in_order, shorter, longer), tf.where(in_order, longer, shorter)]

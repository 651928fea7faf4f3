"""Cuts long texts into overlapping windows inside a graph, exactly as training does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from finetune.batching.encoder import RowEncoder
from finetune.export.graph.rows import padded_rows, room_for_text, slices
from maskwright.runtime import tf

_ROWS_AT_ONCE = 32


class GraphWindows:
    """A batch of texts or pairs as rows of overlapping windows. Its tensors are named as those of `Windows`.

    The windows move over the text number `moving` of a pair, or else over the longer one, and with `whole_pairs` over
    both. Character offsets count in the last text, and exist only if the encoder has `offsets`.
    """

    def __init__(self, encoder: RowEncoder, tokenize: Callable, spans: Callable, texts: Sequence[tf.Tensor]) -> None:
        moving, whole = encoder.moving, int(encoder.whole_pairs)
        self.count, self._texts = tf.size(texts[0]), texts[-1]
        tokens = list(map(tokenize, texts))
        lengths = [one.row_lengths() for one in tokens]
        second_moves = lengths[-1] > lengths[0] if moving is None else tf.fill([self.count], moving == 1)
        moving_length = tf.where(second_moves, lengths[-1], lengths[0])
        room = room_for_text(encoder, len(texts))
        other_length = tf.add_n(lengths) - moving_length
        beside = tf.minimum(other_length, (room + whole) // 2)
        room -= beside
        self._overlap = tf.minimum(encoder.overlap, room // 2)
        self._step = room - self._overlap
        self._windows = -(-tf.maximum(moving_length - self._overlap, 1) // self._step)
        numbers = tf.ragged.range(self._windows, row_splits_dtype=tf.int32)
        self.examples, self._first_rows = numbers.value_rowids(), numbers.row_starts()
        self._tokens = tf.ragged.range(moving_length, row_splits_dtype=tf.int32)
        by_row = functools.partial(tf.gather, indices=self.examples)
        self._skipped = numbers.values * by_row(self._step)
        self.firsts = by_row(self._tokens.row_starts()) + self._skipped
        self.counts = tf.minimum(by_row(room), by_row(moving_length) - self._skipped)
        to_read = (other_length - beside) * whole
        skipped = tf.minimum(numbers.values * by_row(-(-to_read // tf.maximum(self._windows - 1, 1))), by_row(to_read))
        shown = []
        for number, one in enumerate(tokens):
            moves = by_row(second_moves == bool(number))
            first = by_row(one.row_starts()) + tf.where(moves, self._skipped, skipped)
            shown.append(slices(one.values, first, tf.where(moves, self.counts, by_row(beside))))
        self.batch, text_columns, self.summaries = padded_rows(encoder.tokenizer, shown)
        self.columns = tf.where(by_row(second_moves), text_columns[-1], text_columns[0])
        if encoder.offsets:
            self.starts, self.ends, self.opens = spans(texts[-1])

    def run(self, model: Callable[..., tf.Tensor]) -> tf.Tensor:
        """Return the model's outputs for all rows. It runs a few at a time, so a long text needs little memory."""

        def run_part(index: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            rows = slice(index * _ROWS_AT_ONCE, (index + 1) * _ROWS_AT_ONCE)
            return index + 1, parts.write(index, model(**{name: values[rows] for name, values in self.batch.items()}))

        count = tf.maximum(-(-tf.size(self.examples) // _ROWS_AT_ONCE), 1)
        start = tf.TensorArray(tf.float32, count, infer_shape=False)
        _, parts = tf.while_loop(lambda index, _: index < count, run_part, (0, start), parallel_iterations=1)
        return tf.ensure_shape(parts.concat(), model.get_concrete_function().structured_outputs.shape)  # type: ignore[attr-defined]

    def pooled(self, outputs: tf.Tensor) -> tf.Tensor:
        """Return the mean of each text's windows, weighted by their lengths, `[texts, outputs]`."""
        lengths = tf.cast(tf.reduce_sum(self.batch["attention_mask"], axis=1, keepdims=True), tf.float32)
        return tf.math.segment_sum(outputs * lengths, self.examples) / tf.math.segment_sum(lengths, self.examples)

    def by_token(self, outputs: tf.Tensor) -> tf.Tensor:
        """Return each token's outputs from the window that shows the most around it, `[tokens, outputs]`."""
        owners, places = self._tokens.value_rowids(), self._tokens.values
        overlap, step, windows, first = (
            tf.gather(one, owners) for one in (self._overlap, self._step, self._windows, self._first_rows)
        )
        rows = first + tf.clip_by_value((places - overlap // 2) // step, 0, windows - 1)
        return tf.gather_nd(outputs, tf.stack([rows, places + tf.gather(self.columns - self._skipped, rows)], axis=1))

    def words(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return, for every word, the number of its text, its start and its end. A token of spaces is in no word."""
        opens = tf.cast(self.opens, tf.int32)
        numbers = tf.where(self.starts < self.ends, tf.cumsum(opens) - 1, -1)
        ends = tf.math.unsorted_segment_max(self.ends, numbers, tf.reduce_sum(opens))
        return tf.boolean_mask(self._tokens.value_rowids(), self.opens), tf.boolean_mask(self.starts, self.opens), ends

    def cut(self, owners: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """Return the substrings from `starts` to `ends`, in characters, of the texts numbered `owners`."""
        codes = tf.strings.unicode_decode(self._texts, "UTF-8").with_row_splits_dtype(tf.int32)
        chosen = slices(codes.values, tf.gather(codes.row_starts(), owners) + starts, ends - starts)
        return tf.strings.unicode_encode(chosen.with_row_splits_dtype(tf.int64), "UTF-8")

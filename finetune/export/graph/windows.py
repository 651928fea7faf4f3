"""Windows inside the graph, as `finetune.data.windows` makes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from finetune.data.rows import RowEncoder
from finetune.export.graph.rows import assembled
from maskwright.runtime import tf

_ROWS_AT_ONCE = 32


class GraphWindows:
    """Its tensors are named as those of `Windows`. Offsets count in the last text, which is the one that has them."""

    def __init__(
        self,
        encoder: RowEncoder,
        tokenize: Callable,
        spans: Callable | None,
        texts: Sequence[tf.Tensor],
        moving: int | None,
    ) -> None:
        self.count, self._texts = tf.size(texts[0]), texts[-1]
        tokens, frame = list(map(tokenize, texts)), encoder.tokenizer.frame(len(texts))
        lengths = [tf.cast(one.row_lengths(), tf.int32) for one in tokens]
        second = lengths[-1] > lengths[0] if moving is None else tf.fill([self.count], moving == 1)
        own = tf.where(second, lengths[-1], lengths[0])
        room = encoder.length - len(frame) + len(texts)
        other = tf.minimum(tf.add_n(lengths) - own, room // 2)
        room -= other
        self._overlap = tf.minimum(encoder.overlap, room // 2)
        self._step = room - self._overlap
        self._windows = -(-tf.maximum(own - self._overlap, 1) // self._step)
        numbers = tf.ragged.range(self._windows, row_splits_dtype=tf.int32)
        self.examples, self._first_rows = numbers.value_rowids(), numbers.row_starts()
        self._tokens = tf.ragged.range(own, row_splits_dtype=tf.int32)

        def by_row(values: tf.Tensor) -> tf.Tensor:
            return tf.gather(values, self.examples)

        def ids(one: tf.RaggedTensor, skipped: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
            first = (by_row(tf.cast(one.row_starts(), tf.int32)) + skipped)[:, None]
            return lambda places: tf.gather(
                tf.pad(one.values, [(0, 1)]), tf.clip_by_value(first + places, 0, tf.size(one.values))
            )

        self._skipped = numbers.values * by_row(self._step)
        self.firsts = by_row(self._tokens.row_starts()) + self._skipped
        self.counts = tf.minimum(by_row(room), by_row(own) - self._skipped)
        moves = [by_row(second == bool(part)) for part in range(len(texts))]
        sizes = [tf.where(one, self.counts, by_row(other))[:, None] for one in moves]
        parts = [ids(one, tf.where(own, self._skipped, 0)) for one, own in zip(tokens, moves, strict=True)]
        self.batch, starts = assembled(encoder.tokenizer, sizes, parts)
        columns = [start for start, (*_, part) in zip(starts, frame, strict=False) if part is not None]
        self.columns = tf.where(moves[0], columns[0], columns[-1])
        self.summaries = starts[next((at for at, (id_, *_) in enumerate(frame) if id_ == encoder.tokenizer.cls_id), 0)]
        if spans:
            self.starts, self.ends, self.opens = spans(texts[-1])

    def run(self, model: Callable[..., tf.Tensor]) -> tf.Tensor:
        """Its outputs for all rows, from a few at a time, so that a long text needs little more memory."""

        def outputs(first: tf.Tensor | int) -> tf.Tensor:
            return model(**{name: rows[first : first + _ROWS_AT_ONCE] for name, rows in self.batch.items()})

        def more(index: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            return index + 1, parts.write(index, outputs(index * _ROWS_AT_ONCE))

        count = tf.maximum(-(-tf.size(self.examples) // _ROWS_AT_ONCE), 1)
        start = tf.TensorArray(tf.float32, count, infer_shape=False)
        _, parts = tf.while_loop(lambda index, _: index < count, more, (0, start), parallel_iterations=1)
        return tf.ensure_shape(parts.concat(), model.get_concrete_function().structured_outputs.shape)  # type: ignore[attr-defined]

    def pooled(self, outputs: tf.Tensor) -> tf.Tensor:
        lengths = tf.cast(tf.reduce_sum(self.batch["attention_mask"], axis=1, keepdims=True), tf.float32)
        return tf.math.segment_sum(outputs * lengths, self.examples) / tf.math.segment_sum(lengths, self.examples)

    def by_token(self, outputs: tf.Tensor) -> tf.Tensor:
        owners, places = self._tokens.value_rowids(), self._tokens.values
        overlap, step, windows, first = (
            tf.gather(one, owners) for one in (self._overlap, self._step, self._windows, self._first_rows)
        )
        rows = first + tf.clip_by_value((places - overlap // 2) // step, 0, windows - 1)
        return tf.gather_nd(outputs, tf.stack([rows, places + tf.gather(self.columns - self._skipped, rows)], axis=1))

    def words(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The text, start and end of each. A token of spaces is in none."""
        opens = tf.cast(self.opens, tf.int32)
        numbers = tf.where(self.starts < self.ends, tf.cumsum(opens) - 1, -1)
        ends = tf.math.unsorted_segment_max(self.ends, numbers, tf.reduce_sum(opens))
        return tf.boolean_mask(self._tokens.value_rowids(), self.opens), tf.boolean_mask(self.starts, self.opens), ends

    def cut(self, owners: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """Those characters of these texts."""
        codes = tf.strings.unicode_decode(self._texts, "UTF-8")
        firsts = tf.gather(tf.cast(codes.row_starts(), tf.int32), owners)
        return tf.strings.unicode_encode(
            tf.gather(codes.values, tf.ragged.range(firsts + starts, firsts + ends)), "UTF-8"
        )

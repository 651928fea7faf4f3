"""Each decoder's answers inside a SavedModel. Tests hold them equal to those of `finetune.inference`."""

from __future__ import annotations

import functools

from finetune.export.graph.windows import GraphWindows
from finetune.inference.decoder import Decoder
from finetune.inference.entities import Entities
from finetune.inference.spans import NEVER, Span
from finetune.inference.whole_texts import Number, OneLabel, SeveralLabels, Vectors
from maskwright.runtime import tf

Tensors = dict[str, "tf.Tensor"]


def of_rows(decoder: Decoder, logits: tf.Tensor) -> Tensors:
    """Return the answers for rows of ids. A decoder that has no twin here gives its logits."""
    names = tf.tile(tf.constant([decoder.labels], tf.string), [tf.shape(logits)[0], 1])
    match decoder:
        case OneLabel() | Entities():
            key, best = "label" if logits.shape.rank == 2 else "tags", tf.gather(decoder.labels, tf.argmax(logits, -1))
            return {key: best, "scores": tf.nn.softmax(logits), "label_names": names}
        case SeveralLabels():
            chosen = (scores := tf.sigmoid(logits)) >= (decoder.threshold or 0.5)
            return {"labels": tf.where(chosen, names, ""), "scores": scores, "label_names": names}
        case Number():
            return {"value": logits[:, 0]}
        case Span():
            return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}
    return {"embeddings" if isinstance(decoder, Vectors) else "logits": logits}


def of_windows(decoder: Decoder, windows: GraphWindows, logits: tf.Tensor) -> Tensors:
    """Return the answers for texts that the graph has cut into windows. Each tensor has a row for each text."""
    match decoder:
        case Entities():
            return _entities(decoder, windows, logits)
        case Span():
            return _span(decoder, windows, logits)
    return of_rows(decoder, windows.pooled(logits))


def _entities(decoder: Entities, windows: GraphWindows, logits: tf.Tensor) -> Tensors:
    """`Scheme.chunks` over the words of all texts at once. Texts with fewer entities are padded."""
    scheme, (owners, starts, ends) = decoder.scheme, windows.words()
    scores = tf.nn.softmax(tf.boolean_mask(windows.by_token(logits), windows.opens))
    tags = tf.argmax(scores, axis=1)
    kinds, begins, closes = (tf.gather(table, tags) for table in (scheme.kinds, scheme.begins, scheme.ends))
    goes_on = (kinds[1:] == kinds[:-1]) & (owners[1:] == owners[:-1]) & ~begins[1:] & ~closes[:-1]
    opening, closing = ((kinds >= 0) & ~tf.pad(goes_on, [side])[: tf.size(tags)] for side in ((1, 0), (0, 1)))
    numbers = tf.where(kinds >= 0, tf.cumsum(tf.cast(opening, tf.int32)) - 1, -1)
    owner, start, kind = (tf.boolean_mask(values, opening) for values in (owners, starts, kinds))
    end = tf.boolean_mask(ends, closing)
    found = {"start": start, "end": end, "label": tf.gather(scheme.types, kind), "text": windows.cut(owner, start, end)}
    found["score"] = tf.math.unsorted_segment_mean(tf.reduce_max(scores, axis=1), numbers, tf.size(start))
    by_text = functools.partial(tf.RaggedTensor.from_value_rowids, value_rowids=owner, nrows=windows.count)
    return {name: by_text(values).to_tensor() for name, values in found.items()}


def _span(decoder: Span, windows: GraphWindows, logits: tf.Tensor) -> Tensors:
    longest, within = decoder.longest, tf.range(tf.shape(logits)[1]) - windows.columns[:, None]
    own = tf.where(((within >= 0) & (within < windows.counts[:, None]))[..., None], logits, NEVER)
    ends = tf.signal.frame(own[..., 1], longest, 1, pad_end=True, pad_value=NEVER)
    sums = tf.reshape(own[..., :1] + ends, [-1, tf.shape(logits)[1] * longest])
    best, place = tf.reduce_max(sums, axis=1), tf.argmax(sums, axis=1, output_type=tf.int32)
    none = tf.gather(logits, windows.summaries, batch_dims=1)
    totals = tf.reduce_sum(tf.reduce_logsumexp(tf.concat([own, none[:, None]], axis=1), axis=1), axis=1)
    is_best = best >= tf.gather(tf.math.segment_max(best, windows.examples), windows.examples)
    row = tf.math.segment_min(tf.where(is_best, tf.range(tf.size(best)), tf.size(best)), windows.examples)
    first = tf.gather(windows.firsts - windows.columns + place // longest, row)
    last, score = first + tf.gather(place, row) % longest, tf.gather(tf.exp(best - totals), row)
    given = (score >= (decoder.threshold or 0)) & (tf.gather(windows.counts, row) > 0)
    # A token that is put in front stands for no answer.
    start = tf.gather(tf.pad(windows.starts, [(1, 0)]), tf.where(given, first + 1, 0))
    end = tf.gather(tf.pad(windows.ends, [(1, 0)]), tf.where(given, last + 1, 0))
    return {"answer": windows.cut(tf.range(windows.count), start, end), "start": start, "end": end, "score": score}

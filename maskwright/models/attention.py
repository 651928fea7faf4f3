"""Self-attention over packed rows, in which a token sees only its own segment.

Its memory is linear in a row's length. A window is cut into tiles, each with only the keys around it. Without a
window, a long row takes one tile of queries at a time, and again for the gradient (Rabe and Staats 2021).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from maskwright import randomness
from maskwright.models.dropout import Mask
from maskwright.models.kernels import as_stored, cast, fused, kernel, sizes_of, unfoldable_zero
from maskwright.runtime import tf

LONGEST_WHOLE = 1024  # tokens; up to here, keeping all scores is faster than computing them twice
_SMALLEST_TILE, _QUERIES_AT_ONCE = 32, 256
_HEAD_SPACING = 1 << 20  # between the heads' dropout counters; it is more than twice the longest row
# Adds relative positions to scores. It takes scores, scaled queries and keys, each `[batch, heads, 1, length, ...]`.
Rescore = Callable[["tf.Tensor", "tf.Tensor", "tf.Tensor"], "tf.Tensor"]
Rotary = tuple["tf.Tensor", "tf.Tensor"]  # the `sinusoids` of a row's columns


class Visible(NamedTuple):
    """Which keys each query sees: those of its segment that are at most `reach` tokens away."""

    reach: int | None
    mask: tf.Tensor | None = None  # [batch, 1, tiles, queries, keys], unless it would be too large to keep
    tile: int | None = None  # the number of queries in a tile, or None if the row is not cut


class Tokens:
    """An encoder's input. Its ids are `[batch, length]`. Segments count from 1 in each row, and 0 marks padding."""

    def __init__(
        self,
        ids: tf.Tensor,
        segment_ids: tf.Tensor,
        type_ids: tf.Tensor | None = None,
        long: bool = False,
        unpooled: tf.Tensor | None = None,
        rows: tf.Tensor | None = None,
    ) -> None:
        """`long` tells a graph that does not know its length that rows may be longer than `LONGEST_WHOLE`.

        `rows` `[batch]` gives each row the number that its dropout follows. The default is its place in this batch.
        """
        self.ids, self.segment_ids, self.type_ids, self.rows = ids, segment_ids, type_ids, rows
        self.unpooled = unpooled  # 1 in a prompt that is left out of its text's vector
        self.batch, self.length = sizes_of(ids)
        self.long = long if ids.shape[1] is None else self.length > LONGEST_WHOLE
        self.columns = tf.range(self.length) + unfoldable_zero(tf.reduce_max(segment_ids))

    @functools.cached_property
    def positions(self) -> tf.Tensor:
        """Each token's position `[batch, length]`, which counts from 0 in each segment."""
        changes = self.segment_ids != tf.pad(self.segment_ids[:, :-1], [(0, 0), (1, 0)], constant_values=-1)
        run = tf.cumsum(tf.cast(changes, tf.int32), axis=1) - 1 + tf.range(self.batch)[:, None] * self.length
        columns = tf.broadcast_to(self.columns, [self.batch, self.length])
        return columns - tf.gather(tf.math.unsorted_segment_min(columns, run, self.batch * self.length), run)

    @functools.cached_property
    def identities(self) -> tf.Tensor:
        """An int32 hash `[tokens]` of each token's row number and column, from which its dropout is drawn."""
        rows = tf.range(self.batch) if self.rows is None else self.rows
        return tf.reshape(tf.bitcast(randomness.bits(rows[:, None], self.columns), tf.int32), [-1])

    @property
    def firsts(self) -> tf.Tensor:
        """The index `[texts]` of each text's first token among all tokens. A text is a row, unless packed."""
        return tf.range(self.batch) * self.length

    @property
    def is_real(self) -> tf.Tensor:
        """Whether each place `[texts, length]` holds a token and not padding."""
        return self.segment_ids > 0

    def by_text(self, x: tf.Tensor) -> tf.Tensor:
        """Arrange `[tokens, width]` as `[texts, length, width]`."""
        return tf.reshape(x, [self.batch, self.length, x.shape[-1]])

    @property
    def distances(self) -> tf.Tensor:
        """Every distance `[2 * length]`, as a query's column less a key's, in the order that `by_key` takes."""
        return self.length - tf.concat([self.columns, self.columns + self.length], axis=0)

    def seen_from(self, columns: tf.Tensor, reach: int | None = None) -> tf.Tensor:
        """Return the mask `[batch, 1, 1, columns, length]` of these queries. Padding sees padding, so none is empty."""
        own = tf.gather(self.segment_ids, tf.minimum(columns, self.length - 1), axis=1)
        together = own[:, :, None] == self.segment_ids[:, None, :]
        seen = together if reach is None else together & (tf.abs(columns[:, None] - self.columns) <= reach)
        return seen[:, None, None]

    def visible(self, reach: int | None = None, whole: bool = False) -> Visible:
        """Return what each query sees. `whole` asks for one mask at any length, for attention that has no tiles."""
        if reach is None or not (tile := self._tile(reach)):
            return Visible(reach, None if self.long and not whole else self.seen_from(self.columns, reach))
        segments = _tiled(self.segment_ids[:, None, :, None] + 1, tile)  # 0 is now beyond the row
        near = tf.abs(tf.range(tile)[:, None] - tf.range(-reach, tile + reach)) <= reach
        return Visible(reach, (segments == tf.linalg.matrix_transpose(_with_margins(segments, reach))) & near, tile)

    def _tile(self, reach: int) -> int | None:
        """Return a tile size that saves half of the scores, or None. Only a long row is padded to fit its tiles."""
        length, least = self.ids.shape[1], max(reach, _SMALLEST_TILE)
        if self.long:
            return least if least + 2 * reach <= (length or LONGEST_WHOLE) // 2 else None
        sizes = [size for size in range(least, (length or 0) // 2 - 2 * reach + 1) if length % size == 0]
        return min(sizes, key=lambda size: abs(size - 2 * reach), default=None)  # Smaller ones copy more keys.


def sinusoids(places: tf.Tensor, width: int, theta: float) -> Rotary:
    """Return cosines and sines `[places, width / 2]`, at frequencies that fall from 1 towards `1 / theta`."""
    angles = tf.cast(places, tf.float32)[:, None] * (theta ** -(np.arange(0, width, 2) / width)).astype(np.float32)
    return tf.cos(angles), tf.sin(angles)


def _rotated(x: tf.Tensor, rotary: Rotary) -> tf.Tensor:
    """Apply rotary positions (Su et al. 2021). Only distances matter to them, so columns can stand for positions."""
    (first, second), (cos, sin) = tf.split(x, 2, axis=-1), map(tf.stop_gradient, rotary)
    return tf.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


def attend(
    qkv: tf.Tensor,
    tokens: Tokens,
    heads: int,
    visible: Visible,
    drop: Mask,
    rotary: Rotary | None = None,
    rescore: Rescore | None = None,
) -> tf.Tensor:
    """Return the contexts `[tokens, hidden]` for queries, keys and values side by side, `[tokens, 3 * hidden]`."""
    hidden = qkv.shape[-1] // 3
    qkv = tf.reshape(qkv, [tokens.batch, tokens.length, 3, heads, hidden // heads])
    margin = (visible.reach or 0) if visible.tile else 0
    query, key, value = _by_head(qkv, rotary, visible.tile, margin)
    if drop.rate:  # a weight's counter is its query's identity, plus its head's offset, plus the distance to its key
        starts = _tiled(tf.reshape(drop.starts, [tokens.batch, 1, tokens.length, 1]), visible.tile)[..., 0]
        offsets = tf.range(heads)[:, None, None] * _HEAD_SPACING - tf.range(sizes_of(starts)[-1]) - margin
        drop = drop._replace(starts=starts + offsets)
    if visible.mask is None:
        context = _tile_by_tile(query, key, value, tokens, visible.reach, drop)
    else:
        scores = tf.matmul(query, key, transpose_b=True)
        context = _weighted(rescore(scores, query, key) if rescore else scores, value, visible.mask, drop)
    if tokens.long:  # its last tile may have been filled up
        context = tf.reshape(context, [tokens.batch, heads, -1, hidden // heads])[:, :, : tokens.length]
    context = tf.reshape(context, [tokens.batch, heads, tokens.length, hidden // heads])
    return tf.reshape(tf.transpose(context, [0, 2, 1, 3]), [-1, hidden])


def by_key(scores: tf.Tensor) -> tf.Tensor:
    """Turn each query's scores for `Tokens.distances` into its scores for each key (Dai et al. 2019, appendix B)."""
    *rows, length, _ = sizes_of(scores)
    shifted = tf.reshape(scores, [*rows, 2 * length * length])[..., length:]
    return tf.reshape(shifted, [*rows, length, 2 * length - 1])[..., :length]


def _tile_by_tile(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, tokens: Tokens, reach: int | None, drop: Mask
) -> tf.Tensor:
    """Return contexts `[batch, heads, tiles, queries, head_width]`, holding only one tile's scores at a time."""
    count = -(-tokens.length // _QUERIES_AT_ONCE)
    size = -(-tokens.length // count)
    starts = _tiled(drop.starts[:, :, 0, :, None], size)[..., 0] if drop.rate else None

    def one(index: tf.Tensor, queries: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        visible = tokens.seen_from(index * size + tf.range(size), reach)
        own = drop._replace(starts=tf.gather(starts, index[None], axis=2)) if drop.rate else drop
        return _weighted(tf.matmul(queries, key, transpose_b=True), value, visible, own)

    def each_tile(work: Callable[..., Any], like: tf.Tensor, *sums: tf.Tensor) -> list[tf.Tensor]:
        """Run `work` for each tile. It returns a tile shaped as those of `like`, and a term for each of the sums."""

        def turn(index: tf.Tensor, tiles: tf.TensorArray, sums: list[tf.Tensor]) -> tuple[Any, ...]:
            tile, *terms = work(index, lambda x: tf.gather(x, index[None], axis=2))
            sums = [total + tf.cast(term, total.dtype) for total, term in zip(sums, terms, strict=True)]
            return index + 1, tiles.write(index, tile[:, :, 0]), sums

        start = (tf.constant(0), tf.TensorArray(like.dtype, count), list(sums))
        _, tiles, totals = tf.while_loop(lambda index, *_: index < count, turn, start, parallel_iterations=1)
        return [tf.ensure_shape(tf.transpose(tiles.stack(), [1, 2, 0, 3, 4]), like.shape), *totals]

    @tf.custom_gradient
    def contexts(queries: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            def backward(index: tf.Tensor, tile_of: Callable[..., tf.Tensor]) -> list[tf.Tensor]:
                with tf.GradientTape() as tape:
                    tape.watch(inputs := [tile_of(queries), key, value])
                    context = one(index, *inputs)
                return tape.gradient(context, inputs, tile_of(upstream))

            zeros = tf.zeros_like(key, tf.float32)
            return [tf.cast(x, key.dtype) for x in each_tile(backward, queries, zeros, zeros)]

        return each_tile(lambda index, tile_of: [one(index, tile_of(queries), key, value)], queries)[0], gradient

    return contexts(_tiled(query[:, :, 0], size), key, value)


@kernel(linear=1)
def _by_head(qkv: tf.Tensor, rotary: Rotary | None, tile: int | None, margin: int) -> list[tf.Tensor]:
    """Return scaled queries, keys and values, each `[batch, heads, tiles, columns, head_width]`."""
    query, key, value = (tf.transpose(part, [0, 2, 1, 3]) for part in tf.unstack(tf.cast(qkv, tf.float32), axis=2))
    if rotary:
        query, key = _rotated(query, rotary), _rotated(key, rotary)
    query, key, value = (_tiled(part, tile) for part in (query * qkv.shape[-1] ** -0.5, key, value))
    return [tf.cast(part, qkv.dtype) for part in (query, _with_margins(key, margin), _with_margins(value, margin))]


def _tiled(x: tf.Tensor, size: tf.Tensor | int | None) -> tf.Tensor:
    """Cut `[batch, heads, length, width]` into `[batch, heads, tiles, size, width]`, filled up with zeros."""
    if size is None:
        return x[:, :, None]
    batch, heads, length, width = sizes_of(x)
    if tf.get_static_value(spare := -length % size) != 0:
        x = tf.pad(x, [(0, 0), (0, 0), (0, spare), (0, 0)])
    return tf.reshape(x, [batch, heads, (length + spare) // size, size, width])


def _with_margins(x: tf.Tensor, margin: int) -> tf.Tensor:
    """Widen each tile of `[batch, heads, tiles, columns, width]` by its neighbours' columns, or else by zeros."""
    if not margin:
        return x
    before = tf.pad(x[:, :, :-1, -margin:], [(0, 0), (0, 0), (1, 0), (0, 0), (0, 0)])
    after = tf.pad(x[:, :, 1:, :margin], [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)])
    return tf.concat([before, x, after], axis=3)


def _weighted(scores: tf.Tensor, value: tf.Tensor, visible: tf.Tensor, drop: Mask) -> tf.Tensor:
    """Return the values' mean under the softmax of the scores. The gradient keeps the weights, but not the scores."""

    @tf.custom_gradient
    def weighted(scores: tf.Tensor, value: tf.Tensor) -> tuple[tf.Tensor, object]:
        weights = _softmax(scores, visible, drop)
        context = tf.matmul(weights[-1], value)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            by_weight = tf.matmul(upstream := tf.convert_to_tensor(upstream), value, transpose_b=True)
            by_value = tf.matmul(weights[-1], upstream, transpose_a=True)
            return _by_score(as_stored(weights[0]), by_weight, context, upstream, drop), by_value

        return context, gradient

    return weighted(scores, value)


@fused
def _softmax(scores: tf.Tensor, visible: tf.Tensor, drop: Mask) -> list[tf.Tensor]:
    """Return the weights, and if there is dropout, also what it leaves of them."""
    weights = tf.nn.softmax(tf.cast(scores, tf.float32) + tf.where(visible, 0.0, -1e30))
    return [cast(one, scores.dtype) for one in ([weights, drop(weights)] if drop.rate else [weights])]


@fused
def _by_score(
    weights: tf.Tensor, by_weight: tf.Tensor, context: tf.Tensor, upstream: tf.Tensor, drop: Mask
) -> tf.Tensor:
    """Return the softmax's gradient in one pass. Its sum over keys equals a far shorter one (Dao et al. 2022, B.4)."""
    mean = tf.reduce_sum(tf.cast(context, tf.float32) * tf.cast(upstream, tf.float32), axis=-1, keepdims=True)
    return cast(tf.cast(weights, tf.float32) * (drop(tf.cast(by_weight, tf.float32)) - mean), weights.dtype)

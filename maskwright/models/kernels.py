"""XLA for the arithmetic between matrix products.

On a CPU, oneDNN has the faster products, and TensorFlow's other operations each take a pass over memory. So each
stretch between two products is one compiled kernel, and its gradient another. All layers share them, so few compile.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from maskwright.runtime import tf

F = TypeVar("F", bound=Callable[..., Any])
_BFLOAT16_NAN = np.uint32(0x7FC0)


@functools.cache
def _compiled(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


class Switch(threading.local):
    """A setting that holds for whatever this thread traces inside `with switch():`."""

    on = False

    @contextlib.contextmanager
    def __call__(self, on: bool = True) -> Iterator[None]:
        before, self.on = self.on, on
        try:
            yield
        finally:
            self.on = before


using_kernels = Switch()  # off where there are many shapes, since each is compiled
inside_xla = Switch()  # on where a whole gradient is one compiled function


class _ShapeOnly(typing.NamedTuple):
    """A stand-in for an argument whose values the gradient does not need."""

    sizes: list[int | tf.Tensor]
    dtype: tf.DType


def sizes_of(x: tf.Tensor) -> list[Any]:
    """Return the size of each axis: a number where the graph knows it, and else a tensor."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def kernel(linear: int = 0) -> Callable[[F], F]:
    """Make a kernel of a function whose arguments are tensors and constants, nested at will.

    The gradient runs the function again, so only its arguments are kept in memory. Not even the first `linear` of
    them are, because the function must be linear in those.
    """

    def decorate(function: F) -> F:
        def backward(kept: list[Any], upstream: list[tf.Tensor]) -> list[tf.Tensor]:
            arguments = [tf.zeros(*x) if isinstance(x, _ShapeOnly) else x for x in kept]
            with tf.GradientTape() as tape:
                tape.watch(sources := _floats(arguments))
                outputs = tf.nest.flatten(function(*arguments))
            return tape.gradient(outputs, sources, upstream, unconnected_gradients="zero")

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            if not using_kernels.on:
                return function(*arguments)
            arguments = tf.nest.map_structure(lambda x: tf.convert_to_tensor(x) if tf.is_tensor(x) else x, arguments)
            kept = [*(_ShapeOnly(sizes_of(x), x.dtype) for x in arguments[:linear]), *arguments[linear:]]

            def gradient(*upstream: tf.Tensor) -> list[tf.Tensor]:
                return _compiled(backward)(kept, list(map(tf.convert_to_tensor, upstream)))

            return tf.custom_gradient(lambda *_: (_compiled(function)(*arguments), gradient))(*_floats(arguments))

        return typing.cast(F, call)

    return decorate


def fused(function: F) -> F:
    """Make a kernel of a function that needs no gradient, being a part of one that brings its own."""
    return typing.cast(F, lambda *arguments: (_compiled(function) if using_kernels.on else function)(*arguments))


def cast(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Cast inside a kernel. XLA's own rounding to bfloat16 gives the same bits, but halves the speed of a GELU."""
    if not using_kernels.on or {x.dtype, dtype} != {tf.float32, tf.bfloat16}:
        return tf.cast(x, dtype)

    @tf.custom_gradient
    def convert(x: tf.Tensor) -> tuple[tf.Tensor, object]:
        y = _rounded(x) if dtype == tf.bfloat16 else tf.cast(x, dtype)
        return y, lambda upstream: cast(tf.convert_to_tensor(upstream), x.dtype)

    return convert(x)


def as_stored(x: tf.Tensor) -> tf.Tensor:
    """Return `x` in such a way that XLA reads it from memory. It would keep what `x` was made from too, and redo it."""
    if not inside_xla.on:
        return x
    from tensorflow.compiler.tf2xla.python import xla

    return tf.ensure_shape(xla.optimization_barrier(x)[0], x.shape)


def unfoldable_zero(x: tf.Tensor) -> tf.Tensor:
    """Return an int32 0 that depends on `x`, so that TensorFlow cannot fold a sum with it into a large constant."""
    return tf.bitwise.bitwise_and(tf.cast(x, tf.int32), 0)


def _rounded(x: tf.Tensor) -> tf.Tensor:
    """Round to the nearest bfloat16, which is a float32's upper half. Ties go to the even one."""
    bits = tf.bitcast(x, tf.uint32)
    odd = tf.bitwise.right_shift(bits, 16) & 1
    upper = tf.where(tf.math.is_nan(x), _BFLOAT16_NAN, tf.bitwise.right_shift(bits + 0x7FFF + odd, 16))
    return tf.bitcast(tf.cast(upper, tf.uint16), tf.bfloat16)


def _floats(arguments: Any) -> list[tf.Tensor]:
    return [x for x in tf.nest.flatten(arguments) if tf.is_tensor(x) and x.dtype.is_floating]

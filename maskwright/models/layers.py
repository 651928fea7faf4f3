"""The parts that encoders are made of.

Activations stay two-dimensional, `[tokens, width]` with `tokens = batch * length`, so that every projection is one
plain matrix product. Weights have PyTorch's layout, `[outputs, inputs]`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from maskwright.models.dropout import Dropout, Mask
from maskwright.models.kernels import Switch, cast, kernel, using_kernels
from maskwright.randomness import hashed
from maskwright.runtime import tf

Function = Callable[["tf.Tensor"], "tf.Tensor"]
recomputing = Switch()  # gradient checkpointing, for the layers that are traced while it is on


@dataclasses.dataclass(frozen=True)
class Scope:
    """A dotted name within a model. `scope / "name"` is a scope inside it; all share one table of variables.

    A variable that is in the table beforehand is shared with the model that it came from.
    """

    dtype: tf.DType  # of the arithmetic; variables are always float32
    seed: int
    path: str = ""
    variables: dict[str, tf.Variable] = dataclasses.field(default_factory=dict)

    def __truediv__(self, name: str | int) -> Scope:
        return dataclasses.replace(self, path=f"{self.path}{name}.")

    def constant(self, name: str, size: int, value: float) -> tf.Variable:
        return self._add(name, np.full(size, value, np.float32))

    def normal(self, name: str, shape: tuple[int, ...], deviation: float) -> tf.Variable:
        """Cut at two deviations, as in BERT. The values depend on the seed and the name, not on the order of making."""
        generator = np.random.default_rng(hashed(self.seed, self.path, name))
        values = generator.standard_normal(math.prod(shape), np.float32)
        outside = np.flatnonzero(np.abs(values) > 2)
        while outside.size:
            values[outside] = generator.standard_normal(outside.size, np.float32)
            outside = outside[np.abs(values[outside]) > 2]
        return self._add(name, values.reshape(shape) * np.float32(deviation))

    def _add(self, name: str, values: np.ndarray) -> tf.Variable:
        name = self.path + name
        if name not in self.variables:
            self.variables[name] = tf.Variable(values, name=name)
        return self.variables[name]


class Dense:
    def __init__(self, scope: Scope, inputs: int, outputs: int, deviation: float, bias: bool = True) -> None:
        self.weight = scope.normal("weight", (outputs, inputs), deviation)
        self.bias = scope.constant("bias", outputs, 0) if bias else None

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return project(x, self.weight, self.bias)

    def part(self, x: tf.Tensor, index: int, parts: int) -> tf.Tensor:
        """One of several projections that are stacked along the outputs."""
        bias = None if self.bias is None else tf.split(self.bias, parts)[index]
        return project(x, tf.split(self.weight, parts)[index], bias)

    def halves(self, x: tf.Tensor) -> list[tf.Tensor]:
        """Cutting the weights costs less than cutting the result, and joining its gradient."""
        biases = [None, None] if self.bias is None else tf.split(self.bias, 2)
        return [project(x, weight, bias) for weight, bias in zip(tf.split(self.weight, 2), biases, strict=True)]


class Embedding:
    def __init__(self, scope: Scope, entries: int, width: int, deviation: float) -> None:
        self.weight = scope.normal("weight", (entries, width), deviation)
        self.narrowed: Narrowed | None = None

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        """`[batch, length]` to `[tokens, width]`, in float32."""
        ids = tf.reshape(ids, [-1])
        vectors = tf.gather(tf.convert_to_tensor(self.weight), ids)
        return self.narrowed(ids, vectors) if self.narrowed else vectors


class Narrowed:
    """The only rows of a table that learn, as a variable of their own. The others need no gradient and no update."""

    def __init__(self, table: tf.Variable, ids: np.ndarray) -> None:
        self.table, self.ids = table, ids
        self.rows = tf.Variable(table.numpy()[ids])
        self._places = np.full(table.shape[0], -1, np.int32)
        self._places[ids] = range(len(ids))

    def __call__(self, ids: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
        places = tf.gather(self._places, ids)
        learned = tf.gather(tf.convert_to_tensor(self.rows), tf.maximum(places, 0))
        return tf.where(places[:, None] >= 0, learned, tf.stop_gradient(otherwise))

    def whole(self, variable: tf.Variable) -> np.ndarray:
        """The table, given `rows`. Given an optimizer's slot for them, that of the table: 0 in the other rows."""
        values = np.array(self.table.numpy()) if variable is self.rows else np.zeros(self.table.shape, np.float32)
        values[self.ids] = variable.numpy()
        return values


class LayerNorm:
    """Computed in float32 whatever the precision."""

    def __init__(self, scope: Scope, width: int, epsilon: float, bias: bool = True) -> None:
        self.weight = scope.constant("weight", width, 1)
        self.bias = scope.constant("bias", width, 0) if bias else None
        self.epsilon = epsilon
        self.dtype = scope.dtype

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return _normalize(x, self.weight, self.bias, self.epsilon, self.dtype)


def project(x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    weights = [tf.cast(variable, x.dtype) for variable in (weight, bias) if variable is not None]
    return (tf.custom_gradient(_weights_first) if using_kernels.on else _affine)(x, *weights)


def _affine(x: tf.Tensor, weight: tf.Tensor, *bias: tf.Tensor) -> tf.Tensor:
    y = tf.matmul(x, weight, transpose_b=True)
    return tf.nn.bias_add(y, *bias) if bias else y


def _weights_first(x: tf.Tensor, weight: tf.Tensor, *bias: tf.Tensor) -> tuple[tf.Tensor, object]:
    """With every core busy, TensorFlow would put off the weights' gradients, and keep their inputs until the end."""

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        upstream = tf.convert_to_tensor(upstream)
        own = [tf.matmul(upstream, x, transpose_a=True)]
        if bias:  # a product sums the rows three times as fast as BiasAddGrad
            own.append(tf.reshape(tf.ones([1, tf.shape(x)[0]], x.dtype) @ upstream, [-1]))
        with tf.control_dependencies(own):
            return [tf.matmul(upstream, weight), *own]

    return _affine(x, weight, *bias), gradient


def pick(x: tf.Tensor, at: tf.Tensor | None) -> tf.Tensor:
    """The rows `at` of `[tokens, width]`, or all of them."""
    return x if at is None else tf.gather(x, at)


@kernel(linear=2)
def add(x: tf.Tensor, update: tf.Tensor, drop: Mask) -> tf.Tensor:
    """A residual connection, in the precision of `x`."""
    return cast(cast(x, tf.float32) + drop(cast(update, tf.float32)), x.dtype)


@kernel()
def activate(x: tf.Tensor, activation: Function) -> tf.Tensor:
    return cast(activation(cast(x, tf.float32)), x.dtype)


@kernel()
def _normalize(x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor | None, epsilon: float, dtype: tf.DType) -> tf.Tensor:
    y = _standardize(cast(x, tf.float32), epsilon) * weight
    return cast(y if bias is None else y + bias, dtype)


def _standardize(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    @tf.custom_gradient
    def standardize(x: tf.Tensor) -> tuple[tf.Tensor, Function]:
        mean = functools.partial(tf.reduce_mean, axis=-1, keepdims=True)
        centred = x - mean(x)
        inverse = tf.math.rsqrt(mean(centred * centred) + epsilon)
        y = centred * inverse
        # The closed form takes half the passes over memory that automatic differentiation does.
        return y, lambda upstream: (upstream - mean(upstream) - y * mean(upstream * y)) * inverse

    return standardize(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """The exact GELU, which Transformers calls "gelu". In this spelling, oneDNN fuses it with a product."""
    return (tf.math.erf(x * math.sqrt(0.5)) + 1) * 0.5 * x


def tanh(x: tf.Tensor) -> tf.Tensor:
    return tf.tanh(x)


ACTIVATIONS: dict[str, Function] = {
    "gelu": gelu,
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), lambda x: tf.nn.gelu(x, approximate=True)),
    "relu": lambda x: tf.nn.relu(x),
    **dict.fromkeys(("silu", "swish"), lambda x: tf.nn.silu(x)),
}


def run_layer(layer: Callable[..., tf.Tensor], x: tf.Tensor, dropout: Dropout, **others: object) -> tf.Tensor:
    """While `recomputing`, its activations are not kept, and it runs again for its gradient."""
    if not recomputing.on:
        return layer(x, dropout=dropout, **others)
    first, passes = dropout.calls, []

    def once(x: tf.Tensor) -> tf.Tensor:
        passes.append(Dropout(dropout.seed, first))  # each pass draws the same masks
        return layer(x, dropout=passes[-1], **others)

    y = tf.recompute_grad(once)(x)
    dropout.calls = passes[0].calls
    return y

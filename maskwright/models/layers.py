"""The parts that encoders are made of.

Activations stay two-dimensional, `[tokens, width]` with `tokens = batch * length`, so that every projection is one
plain matrix product. Weights have PyTorch's layout, `[outputs, inputs]`.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from maskwright.models.dropout import Dropout, Mask
from maskwright.models.kernels import Switch, cast, inside_xla, kernel, sizes_of, using_kernels
from maskwright.randomness import hashed
from maskwright.runtime import tf

Function = Callable[["tf.Tensor"], "tf.Tensor"]
recomputing = Switch()  # gradient checkpointing, for the layers that are traced while it is on
sorting_gradients = Switch()  # A deterministic GPU would add up the gradient of a look-up one token at a time.


@dataclasses.dataclass(frozen=True)
class Scope:
    """A dotted name within a model. `scope / "name"` is a scope inside it; all share one table of variables.

    Asking again for a variable that is in the table gives the same one, which is how layers and models share it.
    """

    dtype: tf.DType  # of the arithmetic; variables are always float32
    seed: int
    deviation: float  # of random first weights, for each layer that names none of its own
    path: str = ""
    variables: dict[str, tf.Variable] = dataclasses.field(default_factory=dict)

    def __truediv__(self, name: str | int) -> Scope:
        return dataclasses.replace(self, path=f"{self.path}{name}.")

    @property
    def root(self) -> Scope:
        return dataclasses.replace(self, path="")

    def constant(self, name: str, size: int, value: float) -> tf.Variable:
        return self._variable(name, lambda: np.full(size, value, np.float32))

    def normal(self, name: str, shape: tuple[int, ...], deviation: float = 0.0) -> tf.Variable:
        """Return a normal variable, cut at two deviations as in BERT. Its values follow from the seed and its name."""

        def values() -> np.ndarray:
            generator = np.random.default_rng(hashed(self.seed, self.path, name))
            drawn = generator.standard_normal(math.prod(shape), np.float32)
            outside = np.flatnonzero(np.abs(drawn) > 2)
            while outside.size:
                drawn[outside] = generator.standard_normal(outside.size, np.float32)
                outside = outside[np.abs(drawn[outside]) > 2]
            return drawn.reshape(shape) * np.float32(deviation or self.deviation)

        return self._variable(name, values)

    def _variable(self, name: str, values: Callable[[], np.ndarray]) -> tf.Variable:
        if (name := self.path + name) not in self.variables:
            self.variables[name] = tf.Variable(values(), name=name)
        return self.variables[name]


class Dense:
    def __init__(self, scope: Scope, inputs: int, outputs: int, bias: bool = True, deviation: float = 0.0) -> None:
        self.weight = scope.normal("weight", (outputs, inputs), deviation)
        self.bias = scope.constant("bias", outputs, 0) if bias else None

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return project(x, self.weight, self.bias)

    def after(self, norm: LayerNorm | None, x: tf.Tensor) -> tuple[Dense, tf.Tensor]:
        """Return a layer and an input that together equal this layer on the normalized `x`.

        Inside XLA the norm's weight moves into the matrix, where its gradient needs no pass over the activations.
        """
        if not (norm and inside_xla.on and norm.bias is None):
            return self, norm(x) if norm else x
        scaled = copy.copy(self)
        scaled.weight = self.weight * norm.weight
        return scaled, _normalize(x, 1.0, None, norm.epsilon, norm.dtype)

    def split(self, parts: int) -> list[Function]:
        """Return the projections that are stacked along the outputs. That is cheaper than cutting up their result."""
        biases = [None] * parts if self.bias is None else tf.split(self.bias, parts)
        pairs = zip(tf.split(self.weight, parts), biases, strict=True)
        return [functools.partial(project, weight=weight, bias=bias) for weight, bias in pairs]


class Embedding:
    def __init__(self, scope: Scope, entries: int, width: int) -> None:
        self.weight = scope.normal("weight", (entries, width))
        self.learning: tf.Variable | None = None  # after `narrow`, the rows that learn, in place of theirs in `weight`

    def narrow(self, ids: np.ndarray) -> tf.Variable:
        """Move these rows to a variable of their own, and return it. The others then get no gradient."""
        self.learning_ids, self.learning = ids, tf.Variable(self.weight.numpy()[ids])
        self.places = np.full(self.weight.shape[0], -1, np.int32)
        self.places[ids] = range(len(ids))
        return self.learning

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        """Return float32 vectors `[tokens, width]` for ids `[batch, length]`."""
        ids = tf.reshape(ids, [-1])
        vectors = pick(tf.convert_to_tensor(self.weight), ids)
        if self.learning is None:
            return vectors
        places = tf.gather(self.places, ids)
        learned = pick(tf.convert_to_tensor(self.learning), tf.maximum(places, 0))
        return tf.where(places[:, None] >= 0, learned, tf.stop_gradient(vectors))


class LayerNorm:
    """A layer norm, which is computed in float32 whatever the precision."""

    def __init__(self, scope: Scope, width: int, epsilon: float, bias: bool = True) -> None:
        self.weight = scope.constant("weight", width, 1)
        self.bias = scope.constant("bias", width, 0) if bias else None
        self.epsilon, self.dtype = epsilon, scope.dtype

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return _normalize(x, self.weight, self.bias, self.epsilon, self.dtype)


def project(x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    weights = [tf.cast(variable, x.dtype) for variable in (weight, bias) if variable is not None]
    return (tf.custom_gradient(_weights_first) if using_kernels.on else _affine)(x, *weights)


def _affine(x: tf.Tensor, weight: tf.Tensor, *bias: tf.Tensor) -> tf.Tensor:
    y = tf.matmul(x, weight, transpose_b=True)
    return tf.nn.bias_add(y, *bias) if bias else y


def _weights_first(x: tf.Tensor, weight: tf.Tensor, *bias: tf.Tensor) -> tuple[tf.Tensor, object]:
    """`_affine`, with the weights' gradients found first. A busy TensorFlow would keep their inputs until the end."""

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        upstream = tf.convert_to_tensor(upstream)
        own = [tf.matmul(upstream, x, transpose_a=True)]
        if bias:  # a product sums the rows three times as fast as BiasAddGrad
            own.append(tf.reshape(tf.ones([1, tf.shape(x)[0]], x.dtype) @ upstream, [-1]))
        with tf.control_dependencies(own):
            return [tf.matmul(upstream, weight), *own]

    return _affine(x, weight, *bias), gradient


def pick(x: tf.Tensor, at: tf.Tensor | None) -> tf.Tensor:
    """Return the rows `at` of `[tokens, width]`, or all of them."""
    if at is None:
        return x
    if not sorting_gradients.on:
        return tf.gather(x, at)
    return tf.custom_gradient(lambda x: (tf.gather(x, at), lambda upstream: _summed(upstream, at, sizes_of(x)[0])))(x)


def _summed(values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Return the sum of the values that go to each row, as differences of a running sum over them in sorted order."""
    values, rows = tf.reshape(values, [-1, values.shape[-1]]), tf.reshape(rows, [-1])
    ordered = tf.cast(tf.gather(values, tf.argsort(rows, stable=True)), tf.float64)
    running = tf.pad(tf.cumsum(ordered), [(1, 0), (0, 0)])
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count)
    ends = tf.cumsum(sizes)
    return tf.cast(tf.gather(running, ends) - tf.gather(running, ends - sizes), values.dtype)


@kernel(linear=2)
def add(x: tf.Tensor, update: tf.Tensor, drop: Mask) -> tf.Tensor:
    """Add a residual branch to `x` after its dropout, in the precision of `x`."""
    return cast(cast(x, tf.float32) + drop(cast(update, tf.float32)), x.dtype)


@kernel()
def activate(x: tf.Tensor, activation: Function) -> tf.Tensor:
    return cast(activation(cast(x, tf.float32)), x.dtype)


@kernel()
def gated(value: tf.Tensor, gate: tf.Tensor, activation: Function, drop: Mask) -> tf.Tensor:
    return cast(drop(activation(cast(value, tf.float32)) * cast(gate, tf.float32)), value.dtype)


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
    """Return the exact GELU, which Transformers calls "gelu". In this spelling, oneDNN fuses it with a product."""
    return (tf.math.erf(x * math.sqrt(0.5)) + 1) * 0.5 * x


ACTIVATIONS: dict[str, Function] = {
    "gelu": gelu,
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), lambda x: tf.nn.gelu(x, approximate=True)),
    "relu": lambda x: tf.nn.relu(x),
    **dict.fromkeys(("silu", "swish"), lambda x: tf.nn.silu(x)),
    "tanh": lambda x: tf.tanh(x),
    "sigmoid": lambda x: tf.sigmoid(x),
    "linear": lambda x: x,
}


def run_layers(
    layers: Sequence[Callable[..., tf.Tensor]], x: tf.Tensor, dropout: Dropout, at: tf.Tensor | None, **others: object
) -> tf.Tensor:
    """Run the layers in turn, the last only at the rows `at`. While `recomputing`, each runs again for its gradient."""
    for layer in layers:
        run = functools.partial(layer, at=at if layer is layers[-1] else None, **others)
        x = _recomputed(run, x, dropout) if recomputing.on else run(x, dropout)
    return x


def _recomputed(layer: Callable[..., tf.Tensor], x: tf.Tensor, dropout: Dropout) -> tf.Tensor:
    first, passes = dropout.calls, []

    def once(x: tf.Tensor) -> tf.Tensor:
        passes.append(Dropout(dropout.seed, first))  # each pass draws the same masks
        return layer(x, passes[-1])

    y = tf.recompute_grad(once)(x)
    dropout.calls = passes[0].calls
    return y

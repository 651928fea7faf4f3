"""The parts that encoders are made of.

Activations stay two-dimensional, `[tokens, width]` with `tokens = batch * length`, so that every projection is one
plain matrix product. Weights have PyTorch's layout, `[outputs, inputs]`.
"""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from maskwright.models.scope import Scope

Function = Callable[[tf.Tensor], tf.Tensor]


class Dense:
    def __init__(self, scope: Scope, inputs: int, outputs: int, deviation: float, bias: bool = True) -> None:
        self.weight = scope.normal("weight", (outputs, inputs), deviation)
        self.bias = scope.constant("bias", outputs, 0) if bias else None

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return project(x, self.weight, self.bias)


class Embedding:
    def __init__(self, scope: Scope, entries: int, width: int, deviation: float) -> None:
        self.weight = scope.normal("weight", (entries, width), deviation)

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        """`[batch, length]` to `[tokens, width]`, in float32."""
        return tf.gather(tf.convert_to_tensor(self.weight), tf.reshape(ids, [-1]))


class LayerNorm:
    """Computed in float32 whatever the precision."""

    def __init__(self, scope: Scope, width: int, epsilon: float, bias: bool = True) -> None:
        self.weight = scope.constant("weight", width, 1)
        self.bias = scope.constant("bias", width, 0) if bias else None
        self.epsilon = epsilon
        self.dtype = scope.dtype

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        y = _standardize(tf.cast(x, tf.float32), self.epsilon) * self.weight
        return tf.cast(y if self.bias is None else y + self.bias, self.dtype)


def project(x: tf.Tensor, weight: tf.Variable, bias: tf.Variable | None) -> tf.Tensor:
    y = tf.matmul(x, tf.cast(weight, x.dtype), transpose_b=True)
    return y if bias is None else tf.nn.bias_add(y, tf.cast(bias, x.dtype))


def pick(x: tf.Tensor, at: tf.Tensor | None) -> tf.Tensor:
    """The rows `at` of `[tokens, width]`, or all of them."""
    return x if at is None else tf.gather(x, at)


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


@tf.custom_gradient
def gelu(x: tf.Tensor) -> tuple[tf.Tensor, Function]:
    """The exact GELU, which is what Transformers means by "gelu"."""

    def cumulative() -> tf.Tensor:
        return 0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5))

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        return upstream * (cumulative() + x * tf.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))

    return x * cumulative(), gradient


ACTIVATIONS: dict[str, Function] = {
    "gelu": gelu,
    "gelu_new": functools.partial(tf.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
    "silu": tf.nn.silu,
    "swish": tf.nn.silu,
}

"""AdamW (Loshchilov and Hutter 2019), and Muon (Jordan et al. 2024) for the layers' matrices. Both equal PyTorch's."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from maskwright.hardware.devices import Devices, Mode
from maskwright.models.kernels import unfoldable_zero
from maskwright.models.model import Parameter
from maskwright.runtime import tf
from maskwright.training.settings import TrainingSettings

_WORTH_COMPILING = 100_000  # weights in a variable; XLA makes one pass over memory where TensorFlow makes six
_MOMENTUM, _FIRST, _SECOND = "momentum_buffer", "exp_avg", "exp_avg_sq"  # the slots, as PyTorch names them
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_STEP_SIZE = 0.2  # a root mean square like Adam's, so that one learning rate serves both (Liu et al. 2025)
Handles = list[list["tf.Tensor"]]


class Optimizer:
    """Each replica applies the same summed gradients to its own copy, so the update needs no communication."""

    def __init__(self, parameters: Sequence[Parameter], settings: TrainingSettings, devices: Devices) -> None:
        self.parameters, self.settings, self.devices = parameters, settings, devices
        self.variables = [parameter.variable for parameter in parameters]
        self.slots: dict[str, dict[int, tf.Variable]] = {}
        self._compiled_adam = tf.function(_adam, jit_compile=True, autograph=False)  # once for each shape
        for parameter in parameters:
            for name in (_MOMENTUM,) if self._by_muon(parameter) else (_FIRST, _SECOND):
                slot = tf.Variable(tf.zeros(parameter.variable.shape), trainable=False)
                self.slots.setdefault(name, {})[id(parameter.variable)] = slot

    def slot(self, name: str) -> Callable[[tf.Variable], tf.Variable | None]:
        return lambda variable: self.slots[name].get(id(variable))

    def reset(self) -> None:
        """Forget all earlier updates."""
        for slots in self.slots.values():
            for slot in slots.values():
                slot.assign(tf.zeros(slot.shape))

    def handles(self) -> Handles:
        """Return this replica's copy of each variable and its slots. A compiled function would capture the first's."""
        each = ([variable, *(own.get(id(variable)) for own in self.slots.values())] for variable in self.variables)
        return [[one.handle for one in own if one is not None] for own in each]

    def apply(
        self,
        handles: Handles,
        gradients: Sequence[tf.Tensor],
        factor: tf.Tensor,
        rate: tf.Tensor,
        update: tf.Tensor,
        is_finite: tf.Tensor,
    ) -> None:
        """Make the `update`th update, counting from 1, with the gradients times `factor`.

        Unless `is_finite`, the same arithmetic changes nothing. A branch would make a GPU wait, and copy every weight.
        """
        settings, by_shape = self.settings, collections.defaultdict(list)
        factor, rate = tf.where(is_finite, factor, 0.0), tf.where(is_finite, rate, 0.0)
        decays = (settings.adam_beta1, settings.adam_beta2, settings.muon_momentum)
        first, second, momentum = (tf.where(is_finite, beta, 1.0) for beta in decays)
        first_power, second_power = (beta ** tf.cast(update, tf.float32) for beta in decays[:2])
        # Adam's kernel adds epsilon before correcting the bias, and PyTorch after.
        shared = _Adam(first, second, first_power, second_power, settings.adam_epsilon * tf.sqrt(1 - second_power))
        rate_of = functools.cache(lambda pace: rate * pace)
        for parameter, own, gradient in zip(self.parameters, handles, gradients, strict=True):
            shape, own_rate = parameter.variable.shape, rate_of(parameter.pace * settings.layer_decay**parameter.depth)
            if self._by_muon(parameter):
                direction = _look_ahead(own[1], tf.math.multiply_no_nan(gradient, factor), momentum)
                by_shape[tuple(shape)].append((own[0], own_rate, direction))
            else:
                compiles = self.devices.mode not in (Mode.XLA, Mode.TPU) and shape.num_elements() >= _WORTH_COMPILING
                move = self._compiled_adam if compiles else _adam
                move(own, gradient, factor, own_rate, settings.weight_decay * parameter.decays, shared)
        dtype = tf.bfloat16 if self.devices.dtype == tf.bfloat16 else tf.float32
        for alike in by_shape.values():  # Matrices of one shape go through the products together.
            weights, rates, directions = zip(*alike, strict=True)
            for handle, own_rate, step in zip(weights, rates, _orthogonalize(directions, dtype), strict=True):
                change = (step + _read(handle) * settings.weight_decay) * own_rate
                tf.raw_ops.AssignSubVariableOp(resource=handle, value=change)

    def _by_muon(self, parameter: Parameter) -> bool:
        return self.settings.optimizer == "muon" and parameter.hidden_matrix


class _Adam(NamedTuple):
    beta1: tf.Tensor
    beta2: tf.Tensor
    beta1_power: tf.Tensor
    beta2_power: tf.Tensor
    epsilon: tf.Tensor


def _read(handle: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


def _adam(
    handles: list[tf.Tensor], gradient: tf.Tensor, factor: tf.Tensor, rate: tf.Tensor, decay: float, shared: _Adam
) -> None:
    (weights, first, second), gradient = handles, tf.math.multiply_no_nan(gradient, factor)
    if decay:
        tf.raw_ops.AssignSubVariableOp(resource=weights, value=_read(weights) * (rate * decay))
    tf.raw_ops.ResourceApplyAdam(var=weights, m=first, v=second, lr=rate, grad=gradient, **shared._asdict())


def _look_ahead(momentum: tf.Tensor, gradient: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
    """Update the momentum, given by its handle, and return Nesterov's direction."""
    mean = gradient + beta * (_read(momentum) - gradient)
    tf.raw_ops.AssignVariableOp(resource=momentum, value=mean)
    return gradient + beta * (mean - gradient)


def _orthogonalize(matrices: Sequence[tf.Tensor], dtype: tf.DType) -> list[tf.Tensor]:
    """Return Muon's step for each direction, before the learning rate, by the Newton-Schulz iteration."""
    rows, columns = matrices[0].shape
    turned = tf.linalg.matrix_transpose if rows > columns else tf.identity  # keeps the square products small
    x = turned(tf.stack(matrices))
    x = tf.cast(x / tf.maximum(tf.sqrt(tf.reduce_sum(x * x, (1, 2), keepdims=True)), 1e-7), dtype)
    a, b, c = _POLYNOMIAL
    diagonal = tf.range(min(rows, columns)) + unfoldable_zero(x[0, 0, 0])
    one = tf.cast(diagonal[:, None] == diagonal, dtype)
    for _ in range(_ITERATIONS):
        gram = tf.matmul(x, x, transpose_b=True)
        x = (a * one + gram @ (b * one + c * gram)) @ x
    return tf.unstack(turned(tf.cast(x, tf.float32)) * (_STEP_SIZE * math.sqrt(max(rows, columns))))

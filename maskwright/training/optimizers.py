"""AdamW (Loshchilov and Hutter 2019), and Muon (Jordan et al. 2024) for the layers' matrices. Both equal PyTorch's."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence

from maskwright.hardware.devices import Devices
from maskwright.models.kernels import unfoldable_zero
from maskwright.models.model import Parameter
from maskwright.runtime import tf
from maskwright.training.settings import TrainingSettings

_WORTH_COMPILING = 100_000  # weights in a variable; XLA makes one pass over memory where TensorFlow makes six
_MOMENTUM, _FIRST, _SECOND = "momentum_buffer", "exp_avg", "exp_avg_sq"  # the slots, as PyTorch names them
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_STEP_SIZE = 0.2  # a root mean square like Adam's, so that one learning rate serves both (Liu et al. 2025)


class Optimizer:
    """Each replica applies the same summed gradients to its own copy, so the update needs no communication."""

    def __init__(self, parameters: Sequence[Parameter], settings: TrainingSettings, devices: Devices) -> None:
        self.parameters, self.settings, self.devices = parameters, settings, devices
        self.variables = [parameter.variable for parameter in parameters]
        self.slots: dict[str, dict[int, tf.Variable]] = {}
        self._compiled_adam = tf.function(self._adam, jit_compile=True, autograph=False)  # once for each shape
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

    def apply(self, gradients: Sequence[tf.Tensor], factor: tf.Tensor, rate: tf.Tensor, update: tf.Tensor) -> None:
        """Make the `update`th update, counting from 1, with the gradients times `factor`."""
        settings, by_shape = self.settings, collections.defaultdict(list)
        powers = [beta ** tf.cast(update, tf.float32) for beta in (settings.adam_beta1, settings.adam_beta2)]
        alone = self.devices.strategy.num_replicas_in_sync == 1  # XLA cannot update the variables of several
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            variable, own_rate = parameter.variable, rate * (parameter.pace * settings.layer_decay**parameter.depth)
            if self._by_muon(parameter):
                direction = _look_ahead(self.slots[_MOMENTUM][id(variable)], gradient * factor, settings.muon_momentum)
                by_shape[tuple(variable.shape)].append((variable, own_rate, direction))
                continue
            move = self._compiled_adam if alone and variable.shape.num_elements() >= _WORTH_COMPILING else self._adam
            handles = [variable.handle, *(self.slots[name][id(variable)].handle for name in (_FIRST, _SECOND))]
            move(handles, gradient, factor, own_rate, settings.weight_decay * parameter.decays, powers)
        dtype = tf.bfloat16 if self.devices.dtype == tf.bfloat16 else tf.float32
        for alike in by_shape.values():  # matrices of one shape go through the products together
            variables, rates, directions = zip(*alike, strict=True)
            for variable, own_rate, step in zip(variables, rates, _orthogonalize(directions, dtype), strict=True):
                change = (step + variable * settings.weight_decay) * own_rate
                tf.raw_ops.AssignSubVariableOp(resource=variable.handle, value=change)

    def _by_muon(self, parameter: Parameter) -> bool:
        return self.settings.optimizer == "muon" and parameter.hidden_matrix

    def _adam(
        self,
        handles: list[tf.Tensor],
        gradient: tf.Tensor,
        factor: tf.Tensor,
        rate: tf.Tensor,
        decay: float,
        powers: list[tf.Tensor],
    ) -> None:
        (weights, first, second), settings = handles, self.settings
        if decay:
            values = tf.raw_ops.ReadVariableOp(resource=weights, dtype=tf.float32)
            tf.raw_ops.AssignSubVariableOp(resource=weights, value=values * (rate * decay))
        tf.raw_ops.ResourceApplyAdam(
            var=weights,
            m=first,
            v=second,
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=rate,
            beta1=settings.adam_beta1,
            beta2=settings.adam_beta2,
            # This kernel adds epsilon before correcting the bias, and PyTorch after.
            epsilon=settings.adam_epsilon * tf.sqrt(1 - powers[1]),
            grad=gradient * factor,
        )


def _look_ahead(momentum: tf.Variable, gradient: tf.Tensor, beta: float) -> tf.Tensor:
    """Update the momentum, and return Nesterov's direction."""
    mean = gradient + beta * (momentum - gradient)
    tf.raw_ops.AssignVariableOp(resource=momentum.handle, value=mean)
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

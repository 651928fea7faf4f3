"""AdamW (Loshchilov and Hutter 2019), and Muon (Jordan et al. 2024) for the layers' matrices. Both equal PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from maskwright.hardware.devices import Devices
from maskwright.models.kernels import unfoldable_zero
from maskwright.models.model import Parameter
from maskwright.runtime import tf
from maskwright.training.settings import TrainingSettings

_WORTH_COMPILING = 100_000  # weights; XLA makes one pass over memory where TensorFlow makes six
_MUON, _FIRST, _SECOND = "momentum_buffer", "exp_avg", "exp_avg_sq"  # the slots, as PyTorch names them
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAMS_SIZE = 0.2  # steps of this root mean square let one learning rate serve both (Liu et al. 2025)


class Optimizer:
    """Each replica applies the same summed gradients to its own copy, so the update needs no communication."""

    def __init__(self, parameters: Sequence[Parameter], settings: TrainingSettings, devices: Devices) -> None:
        self.parameters = parameters
        self.variables = [parameter.variable for parameter in parameters]
        self.settings = settings
        self.devices = devices
        self.slots: dict[str, dict[int, tf.Variable]] = {}
        self._compiled_adam = tf.function(self._adam, jit_compile=True, autograph=False)  # once for each shape
        for parameter, variable in zip(parameters, self.variables, strict=True):
            for name in (_MUON,) if self._by_muon(parameter) else (_FIRST, _SECOND):
                self.slots.setdefault(name, {})[id(variable)] = tf.Variable(tf.zeros(variable.shape), trainable=False)

    def slot(self, name: str) -> Callable[[tf.Variable], tf.Variable | None]:
        return lambda variable: self.slots[name].get(id(variable))

    def apply(self, gradients: Sequence[tf.Tensor], factor: tf.Tensor, rate: tf.Tensor, update: tf.Tensor) -> None:
        """Make the `update`th update, counting from 1, with the gradients times `factor`."""
        settings, matrices, directions = self.settings, [], []
        powers = [beta ** tf.cast(update, tf.float32) for beta in (settings.adam_beta1, settings.adam_beta2)]
        alone = self.devices.strategy.num_replicas_in_sync == 1  # XLA cannot update the variables of several
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            if self._by_muon(parameter):
                matrices.append(parameter)
                momentum = self.slots[_MUON][id(parameter.variable)]
                directions.append(_look_ahead(momentum, gradient * factor, settings.muon_momentum))
                continue
            variable, decay = parameter.variable, settings.weight_decay * parameter.decays
            move = self._compiled_adam if alone and variable.shape.num_elements() >= _WORTH_COMPILING else self._adam
            handles = [
                one.handle for one in (variable, *(self.slots[name][id(variable)] for name in (_FIRST, _SECOND)))
            ]
            move(handles, gradient, factor, self._rate(parameter, rate), decay, powers)
        steps = _muon_steps(directions, tf.bfloat16 if self.devices.dtype == tf.bfloat16 else tf.float32)
        for parameter, step in zip(matrices, steps, strict=True):
            change = (step + parameter.variable * settings.weight_decay) * self._rate(parameter, rate)
            tf.raw_ops.AssignSubVariableOp(resource=parameter.variable.handle, value=change)

    def _by_muon(self, parameter: Parameter) -> bool:
        return self.settings.optimizer == "muon" and parameter.hidden_matrix

    def _rate(self, parameter: Parameter, rate: tf.Tensor) -> tf.Tensor:
        return rate * (parameter.pace * self.settings.layer_decay**parameter.depth)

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


def _muon_steps(directions: Sequence[tf.Tensor], dtype: tf.DType) -> list[tf.Tensor]:
    """The step for each direction, before the learning rate. Those of one shape go through the products together."""
    by_shape: dict[tuple[int, ...], list[int]] = {}
    for index, direction in enumerate(directions):
        by_shape.setdefault(tuple(direction.shape), []).append(index)
    found: dict[int, tf.Tensor] = {}
    for indices in by_shape.values():
        found.update(zip(indices, _orthogonalize([directions[index] for index in indices], dtype), strict=True))
    return [found[index] for index in range(len(directions))]


def _orthogonalize(matrices: list[tf.Tensor], dtype: tf.DType) -> list[tf.Tensor]:
    """By the Newton-Schulz iteration."""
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
    return tf.unstack(turned(tf.cast(x, tf.float32)) * (_ADAMS_SIZE * math.sqrt(max(rows, columns))))

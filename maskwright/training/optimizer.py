"""AdamW (Loshchilov and Hutter 2019), equal to PyTorch's."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from maskwright.models.model import Parameter
from maskwright.training.settings import TrainingSettings

# For an embedding table, XLA's fewer passes over memory save a sixth of a small model's step.
_WORTH_COMPILING = 3_000_000


class AdamW:
    """Each replica applies the same summed gradients to its own copy, so the update needs no communication."""

    def __init__(self, parameters: Sequence[Parameter], settings: TrainingSettings, alone: bool) -> None:
        """`alone` says that there is one replica. XLA cannot update the variables of several."""
        self.alone = alone
        self.parameters = parameters
        self.variables = variables = [parameter.variable for parameter in parameters]
        self.settings = settings
        self.slots = {
            name: {id(variable): tf.Variable(tf.zeros(variable.shape), trainable=False) for variable in variables}
            for name in ("exp_avg", "exp_avg_sq")
        }

    def slot(self, name: str) -> Callable[[tf.Variable], tf.Variable]:
        return lambda variable: self.slots[name][id(variable)]

    def apply(self, gradients: Sequence[tf.Tensor], factor: tf.Tensor, rate: tf.Tensor, update: tf.Tensor) -> None:
        """Make the `update`th update, counting from 1, with the gradients times `factor`."""
        betas = (self.settings.adam_beta1, self.settings.adam_beta2)
        powers = [tf.constant(beta, tf.float32) ** tf.cast(update, tf.float32) for beta in betas]
        # The fused kernel adds epsilon before correcting the bias, and PyTorch after.
        epsilon = self.settings.adam_epsilon * tf.sqrt(1 - powers[1])
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            move = functools.partial(self._move, parameter)
            if self.alone and parameter.variable.shape.num_elements() >= _WORTH_COMPILING:
                move = tf.function(move, jit_compile=True, autograph=False)
            move(gradient, factor, rate * self.settings.layer_decay**parameter.depth, powers, epsilon)

    def _move(
        self,
        parameter: Parameter,
        gradient: tf.Tensor,
        factor: tf.Tensor,
        rate: tf.Tensor,
        powers: list[tf.Tensor],
        epsilon: tf.Tensor,
    ) -> None:
        variable = parameter.variable
        if parameter.decays and self.settings.weight_decay:
            tf.raw_ops.AssignSubVariableOp(
                resource=variable.handle, value=variable * (rate * self.settings.weight_decay)
            )
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.slots["exp_avg"][id(variable)].handle,
            v=self.slots["exp_avg_sq"][id(variable)].handle,
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=rate,
            beta1=self.settings.adam_beta1,
            beta2=self.settings.adam_beta2,
            epsilon=epsilon,
            grad=gradient * factor,
        )

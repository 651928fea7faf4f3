"""AdamW (Loshchilov and Hutter 2019), equal to PyTorch's."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from maskwright.training.settings import TrainingSettings


class AdamW:
    """Each replica applies the same summed gradients to its own copy, so the update needs no communication."""

    def __init__(self, variables: Sequence[tf.Variable], settings: TrainingSettings) -> None:
        self.variables = variables
        self.settings = settings
        self.slots = {
            name: {id(variable): tf.Variable(tf.zeros(variable.shape), trainable=False) for variable in variables}
            for name in ("exp_avg", "exp_avg_sq")
        }

    def slot(self, name: str) -> Callable[[tf.Variable], tf.Variable]:
        return lambda variable: self.slots[name][id(variable)]

    def apply(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor, update: tf.Tensor) -> None:
        """Make the `update`th update, counting from 1."""
        beta1, beta2 = self.settings.adam_beta1, self.settings.adam_beta2
        beta1_power, beta2_power = (
            tf.constant(beta, tf.float32) ** tf.cast(update, tf.float32) for beta in (beta1, beta2)
        )
        # The fused kernel adds epsilon before correcting the bias, and PyTorch after.
        epsilon = self.settings.adam_epsilon * tf.sqrt(1 - beta2_power)
        for variable, gradient in zip(self.variables, gradients, strict=True):
            if variable.shape.rank > 1 and self.settings.weight_decay:  # biases and norms are the vectors
                tf.raw_ops.AssignSubVariableOp(
                    resource=variable.handle, value=variable * (rate * self.settings.weight_decay)
                )
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self.slots["exp_avg"][id(variable)].handle,
                v=self.slots["exp_avg_sq"][id(variable)].handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=epsilon,
                grad=gradient,
            )

"""Where layers make their variables."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from maskwright.text.permutation import hashed


@dataclasses.dataclass(frozen=True)
class Scope:
    """A dotted name within a model. `scope / "name"` is a scope inside it; all share one table of variables.

    A variable that is in the table beforehand is shared with the model that it came from.
    """

    dtype: tf.DType  # of the arithmetic; variables are always float32
    seed: int
    path: str = ""
    variables: dict[str, tf.Variable] = dataclasses.field(default_factory=dict)

    def __truediv__(self, name: str | int) -> "Scope":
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

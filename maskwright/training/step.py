"""One update: gradient sums on each replica, an all-reduce, then clipping and the optimizer."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np

from maskwright import randomness
from maskwright.errors import UserError
from maskwright.hardware import cpu
from maskwright.hardware.devices import Devices, Feed
from maskwright.runtime import tf
from maskwright.training.checkpoints import State
from maskwright.training.gradients import Differentiator
from maskwright.training.objective import Batch, Objective, Sums, Totals, at
from maskwright.training.optimizers import Optimizer
from maskwright.training.settings import TrainingSettings

_STEPS_BEFORE_DOUBLING = 2000  # as in PyTorch


class Step:
    def __init__(self, objective: Objective, settings: TrainingSettings, devices: Devices) -> None:
        self.objective, self.settings, self.devices = objective, settings, devices
        with devices.strategy.scope():
            self.optimizer = Optimizer(objective.parameters, settings, devices)
        # XLA compiles only what one replica does alone: it cannot hold the all-reduce between CPU replicas.
        self._prepare = tf.function(self._prepared, jit_compile=devices.xla, autograph=False)
        self._differentiate = Differentiator(objective, settings, devices)
        self._one = tf.function(self._on_all_replicas, autograph=False)
        self._many = tf.function(self._loop, autograph=False)
        self._any_width = objective.varying_shapes and not devices.static
        self._traces: dict[Any, Any] = {}  # of `_one` and `_many`, for batches of any width
        self._calls = itertools.count()

    def __call__(self, feed: Feed, update: int, rate: float, loss_scale: float = 1.0, progress: float = 0.0) -> Totals:
        """Train on this worker's rows. No weight moves if the `gradient_norm` among the totals is not finite."""
        return self._run(self._one, feed, np.int64(update), *np.array([rate, loss_scale, progress], np.float32))

    def several(
        self, feeds: list[Feed], update: int, rates: list[float], loss_scale: float, progress: list[float]
    ) -> list[Totals]:
        """Take up to `steps_per_call` steps in one call, so that a fast device does not wait for Python."""
        cpu.use_huge_pages_after(next(self._calls))
        if self.devices.steps_per_call == 1:
            return [self(feeds[0], update, rates[0], loss_scale, progress[0])]
        count, spare = len(feeds), self.devices.steps_per_call - len(feeds)  # spare places keep the shapes the same
        stacked = self.devices.on_each_host(_stack, *feeds, *feeds[:1] * spare)
        plan = np.pad(np.array([rates, progress], np.float32), [(0, 0), (0, spare)])
        totals = self._run(self._many, stacked, np.int32(count), np.int64(update), np.float32(loss_scale), plan)
        return [{name: array[index] for name, array in totals.items()} for index in range(count)]

    def _run(self, function: Any, feed: Feed, *numbers: Any) -> Totals:
        tensors = list(map(tf.constant, numbers))
        # Even the first batch takes the trace for any width. One of its own would round otherwise in a resumed run.
        if self._any_width and function not in self._traces:
            specs = tf.nest.map_structure(lambda x: _of_any_width(x, 1 if function is self._one else 2), feed)
            self._traces[function] = function.get_concrete_function(specs, *tensors)
        try:
            return {name: x.numpy() for name, x in self._traces.get(function, function)(feed, *tensors).items()}
        except (tf.errors.ResourceExhaustedError, MemoryError):
            raise _out_of_memory(self.settings, self.devices.strategy.num_replicas_in_sync) from None

    def _loop(self, stacked: Feed, count: tf.Tensor, update: tf.Tensor, scale: tf.Tensor, plan: tf.Tensor) -> Sums:
        """As in the training loop, a step that is not finite halves the loss scale, and does not count as an update."""

        def arguments(index: tf.Tensor | int, update: tf.Tensor, scale: tf.Tensor) -> tuple[Any, ...]:
            feed = self.devices.on_each_host(lambda tensor: tensor[index], stacked)
            return feed, update, plan[0, index], scale, plan[1, index]

        def one(index: tf.Tensor, update: tf.Tensor, scale: tf.Tensor, kept: dict[str, Any]) -> tuple[Any, ...]:
            totals = self._one(*arguments(index, update, scale))
            finite = tf.math.is_finite(totals["gradient_norm"])
            update += tf.cast(finite, tf.int64)
            scale = tf.where(finite, scale, tf.maximum(scale / 2, 1))
            return index + 1, update, scale, {name: array.write(index, totals[name]) for name, array in kept.items()}

        totals = self._one.get_concrete_function(*arguments(0, update, scale)).structured_outputs
        empty = {name: tf.TensorArray(tf.float32, plan.shape[1], element_shape=x.shape) for name, x in totals.items()}
        *_, kept = tf.while_loop(lambda index, *_: index < count, one, (0, update, scale, empty), parallel_iterations=1)
        return {name: array.stack() for name, array in kept.items()}

    def _on_all_replicas(self, feed: Feed, *numbers: tf.Tensor) -> Sums:
        return self.devices.run(self.on_replica, feed, *numbers)[0]

    def on_replica(
        self, batch: Batch, update: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor, progress: tf.Tensor
    ) -> Sums:
        """Make one replica's update, and return the global batch's totals. A TPU compiles all of this at once."""
        context = tf.distribute.get_replica_context()
        batch, counts = self._prepare(at(progress, batch))
        counts = context.all_reduce("sum", counts)
        seed = randomness.bits(self.settings.seed, update)
        gradients, sums = context.all_reduce("sum", self._differentiate(batch, counts, seed, loss_scale))
        norm = tf.linalg.global_norm(gradients) / loss_scale
        loss = self.objective.means(sums | counts)["loss"]
        norm += 0 * loss  # not finite if the loss isn't
        factor = tf.minimum(1.0, self.settings.clip_norm / (norm + 1e-6)) if self.settings.clip_norm else 1.0
        factor /= loss_scale
        tf.cond(tf.math.is_finite(norm), lambda: self.optimizer.apply(gradients, factor, rate, update), lambda: None)
        return sums | counts | {"loss": loss, "gradient_norm": norm}

    def _prepared(self, batch: Batch) -> tuple[Batch, Sums]:
        batch = self.objective.prepare(batch)
        return batch, self.objective.counts(batch)


def _out_of_memory(settings: TrainingSettings, replicas: int) -> UserError:
    parts, rows = settings.accumulation_steps, settings.batch_size // replicas
    finer = [f"--accumulation_steps={more}" for more in range(2 * parts, rows + 1) if rows % more == 0]
    harmless = " or ".join(finer[:1] + ["--recompute"] * (not settings.recompute))
    remedy = f"Add {harmless}, and the training stays the same. Or else lower" if harmless else "Lower"
    return UserError(
        f"A step ran out of memory, with {rows // parts} row(s) at once on a device. {remedy} --seq_length, "
        "or choose a smaller model."
    )


def _of_any_width(x: tf.Tensor, fixed_axes: int) -> tf.TensorSpec:
    """Leave the sizes after `fixed_axes` open, except the last one of floats, which counts labels and not tokens."""
    fixed, rest = x.shape[:fixed_axes], x.shape[fixed_axes:]
    free = len(rest) if x.dtype.is_integer else max(len(rest) - 1, 0)
    return tf.TensorSpec([*fixed, *[None] * free, *rest[free:]], x.dtype)


def _stack(*tensors: tf.Tensor) -> tf.Tensor:
    """Stack the tensors, after padding them to the widest."""
    shape = np.max([tensor.shape for tensor in tensors], axis=0)
    padded = (one if one.shape == shape else tf.pad(one, [(0, more) for more in shape - one.shape]) for one in tensors)
    return tf.stack(list(padded))


@dataclasses.dataclass(frozen=True)
class LossScale:
    """A factor that keeps float16's small gradients above zero (Micikevicius et al. 2018). Otherwise it is 1."""

    state: State
    dtype: tf.DType

    @property
    def value(self) -> float:
        return self.state.loss_scale if self.dtype == tf.float16 else 1.0

    def succeeded(self) -> None:
        state = self.state
        state.steps_at_scale += self.dtype == tf.float16
        if state.steps_at_scale >= _STEPS_BEFORE_DOUBLING:
            state.loss_scale, state.steps_at_scale = state.loss_scale * 2, 0

    def overflowed(self) -> bool:
        """Halve the scale and count the step as skipped. Return False if the scale cannot be to blame."""
        if self.value <= 1:
            return False
        state = self.state
        state.loss_scale, state.steps_at_scale, state.skipped = state.loss_scale / 2, 0, state.skipped + 1
        return True

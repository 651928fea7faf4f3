"""One update: gradient sums on each replica, an all-reduce, then clipping and the optimizer."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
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
        self._run = tf.function(self._on_all_replicas, autograph=False)
        any_width = (objective.varying_shapes or devices.any_width) and not devices.static
        self._once, self.repeat = _Traced(self._run, any_width, fixed_axes=1), Repeat(self._run, devices, any_width)
        self._calls = itertools.count()

    def __call__(self, feed: Feed, update: int, rate: float, loss_scale: float = 1.0, progress: float = 0.0) -> Totals:
        """Train on this worker's rows. Nothing moves if the `gradient_norm` among the totals is not finite."""
        numbers = [np.array(value, np.float32) for value in (rate, loss_scale, progress)]
        with self._explaining_exhaustion():
            totals = self._once(feed, np.array(update, np.int64), *numbers)
            return {name: value.numpy() for name, value in totals.items()}

    def several(
        self, feeds: list[Feed], update: int, rates: list[float], loss_scale: float, progress: list[float]
    ) -> list[Totals]:
        """Up to `steps_per_call` steps."""
        cpu.use_huge_pages_after(next(self._calls))
        if self.repeat.most == 1:
            return [self(feeds[0], update, rates[0], loss_scale, progress[0])]
        with self._explaining_exhaustion():
            return self.repeat(feeds, update, rates, loss_scale, progress)

    def _on_all_replicas(self, feed: Feed, *numbers: tf.Tensor) -> Sums:
        return self.devices.run(self.on_replica, feed, *numbers)[0]

    def on_replica(
        self, batch: Batch, update: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor, progress: tf.Tensor
    ) -> Sums:
        """A TPU compiles all of this at once. The replica's number is then known only when it runs."""
        context = tf.distribute.get_replica_context()
        batch, counts = self._prepare(at(progress, batch))
        counts = context.all_reduce("sum", counts)
        seed = randomness.bits(self.settings.seed, update)
        gradients, sums = context.all_reduce("sum", self._differentiate(batch, counts, seed, loss_scale))
        norm = tf.linalg.global_norm(gradients) / loss_scale
        loss = self.objective.means(sums | counts)["loss"]
        norm += 0 * loss  # not finite if the loss isn't
        factor = tf.minimum(1.0, self.settings.clip_norm / (norm + 1e-6)) if self.settings.clip_norm else 1.0

        def apply() -> None:
            self.optimizer.apply(gradients, factor / loss_scale, rate, update)

        tf.cond(tf.math.is_finite(norm), apply, lambda: None)
        return sums | counts | {"loss": loss, "gradient_norm": norm}

    def _prepared(self, batch: Batch) -> tuple[Batch, Sums]:
        batch = self.objective.prepare(batch)
        return batch, self.objective.counts(batch)

    @contextlib.contextmanager
    def _explaining_exhaustion(self) -> Iterator[None]:
        settings, replicas = self.settings, self.devices.strategy.num_replicas_in_sync
        try:
            yield
        except (tf.errors.ResourceExhaustedError, MemoryError):
            parts, rows = settings.accumulation_steps, settings.batch_size // replicas
            finer = [f"--accumulation_steps={more}" for more in range(2 * parts, rows + 1) if rows % more == 0]
            harmless = " or ".join(finer[:1] + ["--recompute"] * (not settings.recompute))
            remedy = f"Add {harmless}, and the training stays the same. Or else lower" if harmless else "Lower"
            raise UserError(
                f"A step ran out of memory, with {rows // parts} row(s) at once on a device. {remedy} --seq_length, "
                "or choose a smaller model."
            ) from None


class Repeat:
    """Several steps in one call, so that a fast device does not wait for Python between them.

    As in the loop, a step that is not finite halves the loss scale, and does not count as an update.
    """

    def __init__(self, step: Any, devices: Devices, any_width: bool) -> None:
        """`step` is a `tf.function` of a feed, the update's number, the rate, the loss scale and the progress."""
        self.step, self.devices, self.most = step, devices, devices.steps_per_call
        self.run = tf.function(self._loop, autograph=False)
        self._call = _Traced(self.run, any_width, fixed_axes=2)

    def __call__(
        self, feeds: list[Feed], update: int, rates: list[float], scale: float, progress: list[float]
    ) -> list[Totals]:
        count, spare = len(feeds), self.most - len(feeds)  # spare places keep the shapes the same
        stacked = self.devices.on_each_host(_stack, *feeds, *feeds[:1] * spare)
        plan = np.pad(np.array([rates, progress], np.float32), [(0, 0), (0, spare)])
        totals = self._call(
            stacked, np.array(count, np.int32), np.array(update, np.int64), *plan, np.array(scale, np.float32)
        )
        arrays = {name: tensor.numpy() for name, tensor in totals.items()}
        return [{name: array[index] for name, array in arrays.items()} for index in range(count)]

    def _loop(
        self,
        stacked: Feed,
        count: tf.Tensor,
        update: tf.Tensor,
        rates: tf.Tensor,
        progress: tf.Tensor,
        scale: tf.Tensor,
    ) -> Sums:
        def arguments(index: tf.Tensor | int, update: tf.Tensor, scale: tf.Tensor) -> tuple[Any, ...]:
            feed = self.devices.on_each_host(lambda tensor: tensor[index], stacked)
            return feed, update, rates[index], scale, progress[index]

        def one(index: tf.Tensor, update: tf.Tensor, scale: tf.Tensor, kept: dict[str, Any]) -> tuple[Any, ...]:
            totals = self.step(*arguments(index, update, scale))
            finite = tf.math.is_finite(totals["gradient_norm"])
            update += tf.cast(finite, tf.int64)
            scale = tf.where(finite, scale, tf.maximum(scale / 2, 1))
            return index + 1, update, scale, {name: array.write(index, totals[name]) for name, array in kept.items()}

        totals = self.step.get_concrete_function(*arguments(0, update, scale)).structured_outputs
        empty = {name: tf.TensorArray(tf.float32, self.most, element_shape=totals[name].shape) for name in totals}
        *_, kept = tf.while_loop(lambda index, *_: index < count, one, (0, update, scale, empty), parallel_iterations=1)
        return {name: array.stack() for name, array in kept.items()}


class _Traced:
    """Where widths vary, one trace serves them all. A trace for the first would round otherwise in a resumed run."""

    def __init__(self, function: Any, any_width: bool, fixed_axes: int) -> None:
        self.function, self.any_width, self.fixed_axes = function, any_width, fixed_axes
        self._concrete: Any = None

    def __call__(self, feed: Feed, *numbers: np.ndarray) -> Sums:
        if not self.any_width:
            return self.function(feed, *numbers)
        tensors = list(map(tf.constant, numbers))
        if not self._concrete:
            self._concrete = self.function.get_concrete_function(tf.nest.map_structure(self._spec, feed), *tensors)
        return self._concrete(feed, *tensors)

    def _spec(self, x: tf.Tensor) -> tf.TensorSpec:
        """What has an entry for each token is whole numbers, or has a vector for each. Others keep their shape."""
        fixed, rest = x.shape[: self.fixed_axes], x.shape[self.fixed_axes :]
        free = len(rest) if x.dtype.is_integer else max(len(rest) - 1, 0)
        return tf.TensorSpec([*fixed, *[None] * free, *rest[free:]], x.dtype)


def _stack(*tensors: tf.Tensor) -> tf.Tensor:
    """Batches of different widths are padded to the widest."""
    shape = np.max([tensor.shape for tensor in tensors], axis=0)
    padded = (one if one.shape == shape else tf.pad(one, [(0, more) for more in shape - one.shape]) for one in tensors)
    return tf.stack(list(padded))


@dataclasses.dataclass(frozen=True)
class LossScale:
    """Keeps float16's small gradients from becoming zero (Micikevicius et al. 2018). It is 1 in other precisions."""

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
        """Halve the scale and count the step as skipped. Returns False if the scale cannot be to blame."""
        if self.value <= 1:
            return False
        state = self.state
        state.loss_scale, state.steps_at_scale, state.skipped = state.loss_scale / 2, 0, state.skipped + 1
        return True

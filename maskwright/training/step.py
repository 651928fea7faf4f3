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
from maskwright.hardware.devices import Devices, Feed, Mode
from maskwright.runtime import tf
from maskwright.training.checkpoints import State
from maskwright.training.gradients import Differentiator, Gradients
from maskwright.training.objective import Batch, Objective, Sums, Totals, at
from maskwright.training.optimizers import Handles, Optimizer
from maskwright.training.settings import TrainingSettings

_STEPS_BEFORE_DOUBLING = 2000  # as in PyTorch


class Step:
    def __init__(self, objective: Objective, settings: TrainingSettings, devices: Devices) -> None:
        self.objective, self.settings, self.devices = objective, settings, devices
        with devices.strategy.scope():
            self.optimizer = Optimizer(objective.parameters, settings, devices)
        # The exchange between replicas stays outside XLA, and the update is compiled once however many shapes come.
        compiles = devices.mode is Mode.XLA
        is_whole = compiles and devices.strategy.num_replicas_in_sync == 1 and not objective.varying_shapes
        self._prepare = tf.function(self._prepared, jit_compile=devices.xla, autograph=False)
        self._differentiate = Differentiator(objective, settings, devices)
        self._update = tf.function(self._updated, jit_compile=True, autograph=False) if compiles else self._updated
        self._one = tf.function(self._on_all_replicas, jit_compile=is_whole, autograph=False)
        self._many = tf.function(self._loop, autograph=False)
        self._of_any_width: Any = None  # the trace of `_one`, if batches differ in shape
        self._calls = itertools.count()

    def __call__(self, feed: Feed, update: int, rate: float, loss_scale: float = 1.0, progress: float = 0.0) -> Totals:
        """Train on this worker's rows. No weight moves if the `gradient_norm` among the totals is not finite."""
        return self._in_turn([feed], update, [rate], loss_scale, [progress])[0]

    def several(
        self, feeds: list[Feed], update: int, rates: list[float], loss_scale: float, progress: list[float]
    ) -> list[Totals]:
        """Take up to `steps_per_call` steps before waiting for any, so that a fast device is never idle."""
        cpu.use_huge_pages_after(next(self._calls))
        if self.devices.steps_per_call == 1:
            return [self(feeds[0], update, rates[0], loss_scale, progress[0])]
        if not self.devices.static:
            return self._in_turn(feeds, update, rates, loss_scale, progress)
        count, spare = len(feeds), self.devices.steps_per_call - len(feeds)  # Spare places keep the shapes the same.
        stacked = self.devices.on_each_host(_stack, *feeds, *feeds[:1] * spare)
        plan = np.pad(np.array([rates, progress], np.float32), [(0, 0), (0, spare)])
        with self._explaining_memory():
            kept = self._many(stacked, *map(tf.constant, (count, np.int64(update), np.float32(loss_scale), plan)))
            totals = tf.nest.map_structure(np.asarray, kept)
        return [{name: array[index] for name, array in totals.items()} for index in range(count)]

    def _in_turn(
        self, feeds: list[Feed], update: Any, rates: list[float], scale: Any, progress: list[float]
    ) -> list[Totals]:
        """Each step hands the update's number and the loss scale to the next on the device, where nothing waits."""
        update, scale, each = tf.constant(update, tf.int64), tf.constant(scale, tf.float32), []
        with self._explaining_memory():
            for feed, *numbers in zip(feeds, rates, progress, strict=True):
                given = update, scale, *(tf.constant(number, tf.float32) for number in numbers)
                # Even the first batch takes this trace. One of its own would round otherwise in a resumed run.
                if self.objective.varying_shapes and not self.devices.static and self._of_any_width is None:
                    self._of_any_width = self._one.get_concrete_function(tf.nest.map_structure(_opened, feed), *given)
                totals, update, scale = (self._of_any_width or self._one)(feed, *given)
                each.append(totals)
            return tf.nest.map_structure(lambda x: x.numpy(), each)

    def _loop(self, stacked: Feed, count: tf.Tensor, update: tf.Tensor, scale: tf.Tensor, plan: tf.Tensor) -> Sums:
        """`_in_turn` as one graph, since every call to a TPU takes long."""

        def arguments(index: tf.Tensor | int, update: tf.Tensor, scale: tf.Tensor) -> tuple[Any, ...]:
            feed = self.devices.on_each_host(lambda tensor: tensor[index], stacked)
            return feed, update, scale, plan[0, index], plan[1, index]

        def one(index: tf.Tensor, update: tf.Tensor, scale: tf.Tensor, kept: dict[str, Any]) -> tuple[Any, ...]:
            totals, update, scale = self._one(*arguments(index, update, scale))
            return index + 1, update, scale, {name: array.write(index, totals[name]) for name, array in kept.items()}

        totals = self._one.get_concrete_function(*arguments(0, update, scale)).structured_outputs[0]
        empty = {name: tf.TensorArray(tf.float32, plan.shape[1], element_shape=x.shape) for name, x in totals.items()}
        *_, kept = tf.while_loop(lambda index, *_: index < count, one, (0, update, scale, empty), parallel_iterations=1)
        return {name: array.stack() for name, array in kept.items()}

    def _on_all_replicas(
        self, feed: Feed, update: tf.Tensor, scale: tf.Tensor, rate: tf.Tensor, progress: tf.Tensor
    ) -> tuple[Sums, tf.Tensor, tf.Tensor]:
        """As in the training loop, a step that is not finite halves the loss scale, and does not count as an update."""
        totals = self.devices.run(self.on_replica, feed, update, rate, scale, progress)[0]
        finite = tf.math.is_finite(totals["gradient_norm"])
        return totals, update + tf.cast(finite, tf.int64), tf.where(finite, scale, tf.maximum(scale / 2, 1))

    def on_replica(
        self, batch: Batch, update: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor, progress: tf.Tensor
    ) -> Sums:
        """Make one replica's update, and return the global batch's totals. A TPU compiles all of this at once."""
        context = tf.distribute.get_replica_context()
        batch, counts = self._prepare(at(progress, batch))
        counts = context.all_reduce("sum", counts)
        seed = randomness.bits(self.settings.seed, update)
        gradients, sums = context.all_reduce("sum", self._differentiate(batch, counts, seed, loss_scale))
        return self._update(self.optimizer.handles(), gradients, sums | counts, update, rate, loss_scale)

    def _updated(
        self, handles: Handles, gradients: Gradients, totals: Sums, update: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor
    ) -> Sums:
        loss = self.objective.means(totals)["loss"]
        norm = tf.linalg.global_norm(gradients) / scale + 0 * loss  # It is not finite if the loss is not.
        factor = tf.minimum(1.0, self.settings.clip_norm / (norm + 1e-6)) if self.settings.clip_norm else 1.0
        self.optimizer.apply(handles, gradients, factor / scale, rate, update, tf.math.is_finite(norm))
        return totals | {"loss": loss, "gradient_norm": norm}

    @contextlib.contextmanager
    def _explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.ResourceExhaustedError, MemoryError):
            raise _out_of_memory(self.settings, self.devices.strategy.num_replicas_in_sync) from None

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


def _opened(x: tf.Tensor) -> tf.TensorSpec:
    """Leave the sizes after the first open, except the last one of floats, which counts labels and not tokens."""
    fixed, rest = x.shape[:1], x.shape[1:]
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

"""One update: gradient sums on each replica, an all-reduce, then clipping and the optimizer."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from maskwright import randomness
from maskwright.errors import UserError
from maskwright.models.dropout import Dropout
from maskwright.training.devices import Devices
from maskwright.training.objective import Batch, Objective, Sums, Totals
from maskwright.training.optimizer import AdamW
from maskwright.training.settings import TrainingSettings

Gradients = list[tf.Tensor]


class Step:
    def __init__(self, objective: Objective, settings: TrainingSettings, devices: Devices) -> None:
        self.objective = objective
        self.settings = settings
        self.strategy = devices.strategy
        self.local_replicas = self.strategy.num_replicas_in_sync // devices.team.size
        self.steps_per_call = devices.steps_per_call
        with self.strategy.scope():
            self.optimizer = AdamW(objective.parameters, settings, self.strategy.num_replicas_in_sync == 1)
        # XLA compiles only what one replica does alone: it cannot hold the all-reduce between CPU replicas.
        self._prepare = tf.function(self._prepared, jit_compile=devices.xla, autograph=False)
        self._differentiate = tf.function(self._gradients, jit_compile=devices.xla, autograph=False)
        self._run = tf.function(self._on_all_replicas, autograph=False, reduce_retracing=True)
        self._run_several = tf.function(self._in_a_loop, autograph=False, reduce_retracing=True)

    def __call__(self, batch: Batch, update: int, rate: float, loss_scale: float = 1.0) -> Totals:
        """Train on this worker's rows. Nothing moves if the `gradient_norm` among the totals is not finite."""
        with self._explaining_memory():
            totals = self._run(
                batch, np.array(update, np.int64), np.array(rate, np.float32), np.array(loss_scale, np.float32)
            )
            return {name: value.numpy() for name, value in totals.items()}

    def several(self, batches: list[Batch], update: int, rates: list[float], loss_scale: float) -> list[Totals]:
        """Up to `steps_per_call` steps. One that is not finite halves the loss scale, and is no update."""
        if self.steps_per_call == 1:
            return [self(batches[0], update, rates[0], loss_scale)]
        spare = self.steps_per_call - len(batches)  # so that the shapes never change
        stacked = {name: _stack([batch[name] for batch in batches + batches[:1] * spare]) for name in batches[0]}
        numbers = (
            np.array(update, np.int64),
            np.array(rates + [0] * spare, np.float32),
            np.array(loss_scale, np.float32),
        )
        with self._explaining_memory():
            totals = {
                name: value.numpy()
                for name, value in self._run_several(stacked, np.array(len(batches), np.int32), *numbers).items()
            }
        return [{name: values[index] for name, values in totals.items()} for index in range(len(batches))]

    def _in_a_loop(
        self, stacked: Batch, count: tf.Tensor, update: tf.Tensor, rates: tf.Tensor, scale: tf.Tensor
    ) -> Sums:
        def batch_at(index: tf.Tensor | int) -> Batch:
            return {name: tensor[index] for name, tensor in stacked.items()}

        def one(
            index: tf.Tensor, update: tf.Tensor, scale: tf.Tensor, kept: dict[str, tf.TensorArray]
        ) -> tuple[Any, ...]:
            totals = self._run(batch_at(index), update, rates[index], scale)
            finite = tf.math.is_finite(totals["gradient_norm"])
            kept = {name: array.write(index, totals[name]) for name, array in kept.items()}
            return (
                index + 1,
                update + tf.cast(finite, tf.int64),
                tf.where(finite, scale, tf.maximum(scale / 2, 1)),
                kept,
            )

        outputs = self._run.get_concrete_function(batch_at(0), update, rates[0], scale).structured_outputs
        empty = {
            name: tf.TensorArray(tf.float32, self.steps_per_call, element_shape=total.shape)
            for name, total in outputs.items()
        }
        *_, kept = tf.while_loop(lambda index, *_: index < count, one, (0, update, scale, empty), parallel_iterations=1)
        return {name: array.stack() for name, array in kept.items()}

    @contextlib.contextmanager
    def _explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.ResourceExhaustedError, MemoryError):
            parts, rows = (
                self.settings.accumulation_steps,
                self.settings.batch_size // self.strategy.num_replicas_in_sync,
            )
            finer = [f"--accumulation_steps={more}" for more in range(2 * parts, rows + 1) if rows % more == 0][:1]
            same_result = finer + ["--recompute"] * (not self.settings.recompute)
            remedy = (
                f"Add {' or '.join(same_result)}, which leave the training as it is. Or else lower"
                if same_result
                else "Lower"
            )
            raise UserError(
                f"A step ran out of memory, with {rows // parts} row(s) at once on a device. {remedy} --seq_length, "
                "or choose a smaller model."
            ) from None

    def _on_all_replicas(self, *arguments: Any) -> Sums:
        on_replica = tf.autograph.experimental.do_not_convert(lambda *arguments: self._on_replica(*arguments))
        return self.strategy.experimental_local_results(self.strategy.run(on_replica, arguments))[0]

    def _on_replica(self, batch: Batch, update: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor) -> Sums:
        context = tf.distribute.get_replica_context()
        replica = context.replica_id_in_sync_group
        batch, counts = self._prepare(_part(batch, replica % self.local_replicas, self.local_replicas))
        counts = context.all_reduce("sum", counts)
        seed = randomness.bits(self.settings.seed, update, replica)
        gradients, sums = context.all_reduce("sum", self._accumulate(batch, counts, seed, loss_scale))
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

    def _accumulate(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        parts = self.settings.accumulation_steps
        if parts == 1:
            return self._differentiate(batch, counts, seed, scale)

        def add_part(index: tf.Tensor, total: Any) -> tuple[tf.Tensor, Any]:
            part = self._differentiate(_part(batch, index, parts), counts, randomness.bits(seed, index), scale)
            return index + 1, tf.nest.map_structure(tf.add, total, part)

        traced = self._differentiate.get_concrete_function(_part(batch, 0, parts), counts, seed, scale)
        zeros = tf.nest.map_structure(lambda tensor: tf.zeros(tensor.shape), traced.structured_outputs)
        return tf.while_loop(lambda index, _: index < parts, add_part, (0, zeros), parallel_iterations=1)[1]

    def _gradients(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        """These rows' share of the global batch's gradient: their sums over the global counts."""
        with tf.GradientTape() as tape:
            sums = self.objective.sums(batch, Dropout(seed, self.settings.recompute))
            loss = self.objective.means(sums | counts)["loss"] * scale
        gradients = tape.gradient(loss, self.optimizer.variables, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], sums


def _part(batch: Batch, index: tf.Tensor | int, parts: int) -> Batch:
    """One of `parts` equal runs of rows."""

    def cut(tensor: tf.Tensor) -> tf.Tensor:
        rows = tensor.shape[0] // parts
        return tf.ensure_shape(tensor[index * rows : (index + 1) * rows], [rows, *tensor.shape[1:]])

    return batch if parts == 1 else {name: cut(tensor) for name, tensor in batch.items()}


def _stack(tensors: list[tf.Tensor]) -> tf.Tensor:
    """Batches of different widths are padded to the widest."""
    shape = np.max([tensor.shape for tensor in tensors], axis=0)
    padded = (one if one.shape == shape else tf.pad(one, [(0, more) for more in shape - one.shape]) for one in tensors)
    return tf.stack(list(padded))

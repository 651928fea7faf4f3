"""One replica's share of the global batch's gradient, however its rows are divided into parts and shards."""

from __future__ import annotations

from typing import Any

from maskwright import randomness
from maskwright.hardware.devices import Devices
from maskwright.models.dropout import Dropout
from maskwright.models.kernels import using_kernels
from maskwright.models.layers import recomputing
from maskwright.runtime import tf
from maskwright.training.objective import Batch, Joint, Objective, Sums
from maskwright.training.settings import TrainingSettings

Gradients = list["tf.Tensor"]


class Differentiator:
    def __init__(self, objective: Objective, settings: TrainingSettings, devices: Devices) -> None:
        self.objective, self.settings, self.devices = objective, settings, devices
        self.variables = [parameter.variable for parameter in objective.parameters]
        self._differentiate = tf.function(self._gradients, jit_compile=devices.xla, autograph=False)
        self._embed = tf.function(self._vectors, jit_compile=devices.xla, autograph=False)

    def __call__(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        """`counts` are the global batch's, and the loss is multiplied by `scale`."""
        find = self._jointly if isinstance(self.objective, Joint) else self._accumulate
        return find(batch, counts, seed, scale)

    def _accumulate(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        parts = self.settings.accumulation_steps
        if parts == 1:
            return self._side_by_side(batch, counts, seed, scale)

        def add_part(index: tf.Tensor, total: Any) -> tuple[tf.Tensor, Any]:
            part = self._side_by_side(_part(batch, index, parts), counts, randomness.bits(seed, index), scale)
            return index + 1, tf.nest.map_structure(tf.add, total, part)

        traced = self._differentiate.get_concrete_function(
            _part(batch, 0, parts * self.devices.shards), counts, seed, scale
        )
        zeros = tf.nest.map_structure(lambda tensor: tf.zeros(tensor.shape), traced.structured_outputs)
        return tf.while_loop(lambda index, _: index < parts, add_part, (0, zeros), parallel_iterations=1)[1]

    def _side_by_side(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        """The shards depend on nothing of each other's, so TensorFlow runs each on a core of its own."""
        each = [self._differentiate(rows, counts, own, scale) for rows, own in self._shards(batch, seed)]
        return _added(each)

    def _shards(self, batch: Batch, seed: tf.Tensor) -> list[tuple[Batch, tf.Tensor]]:
        if (count := self.devices.shards) == 1:
            return [(batch, seed)]
        return [(_part(batch, shard, count), randomness.bits(seed, shard)) for shard in range(count)]

    def _jointly(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        """With accumulation, all vectors are first found without a tape, and then again with one (Gao et al. 2021)."""
        if (parts := self.settings.accumulation_steps) == 1:
            return self._with_one_pass(batch, counts, seed, scale)

        def of_part(index: tf.Tensor) -> tf.Tensor:
            shards = self._shards(_part(batch, index, parts), randomness.bits(seed, index))
            return tf.concat([self._embed(*shard) for shard in shards], axis=0)

        vectors = tf.map_fn(of_part, tf.range(parts), fn_output_signature=tf.float32, parallel_iterations=1)
        vectors = tf.reshape(vectors, [-1, *vectors.shape[2:]])
        upstream, sums = self._upstream(vectors, batch, counts, scale)
        return self._accumulate(batch | {"upstream": upstream}, counts, seed, scale)[0], sums

    def _with_one_pass(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        tapes, vectors = [], []
        with using_kernels(self.devices.kernels), recomputing(self.settings.recompute):
            for shard in self._shards(batch, seed):
                with tf.GradientTape() as tape:
                    vectors.append((self._embed if self.devices.xla else self._vectors)(*shard))
                tapes.append(tape)
            upstream, sums = self._upstream(tf.concat(vectors, axis=0), batch, counts, scale)
            each = [
                tape.gradient(own, self.variables, wanted, unconnected_gradients="zero")
                for tape, own, wanted in zip(tapes, vectors, tf.split(upstream, len(tapes)), strict=True)
            ]
        return _added([list(map(tf.convert_to_tensor, gradients)) for gradients in each]), sums

    def _vectors(self, batch: Batch, seed: tf.Tensor) -> tf.Tensor:
        assert isinstance(self.objective, Joint)
        with using_kernels(self.devices.kernels), recomputing(self.settings.recompute):
            return self.objective.vectors(batch, Dropout(seed))

    def _upstream(self, vectors: tf.Tensor, batch: Batch, counts: Sums, scale: tf.Tensor) -> tuple[tf.Tensor, Sums]:
        """The gradient of the global batch's loss by this replica's vectors, and its share of the sums."""
        assert isinstance(self.objective, Joint)
        context = tf.distribute.get_replica_context()
        replicas, own = context.num_replicas_in_sync, context.replica_id_in_sync_group
        # A sum with zeros gathers on every kind of device.
        placed = [tf.tensordot(tf.one_hot(own, replicas), x, 0) for x in (vectors, batch["targets"])]
        everyones, targets = context.all_reduce("sum", placed)
        with tf.GradientTape() as tape:
            tape.watch(everyones)
            sums = self.objective.joint_sums(*(tf.reshape(x, [-1, *x.shape[2:]]) for x in (everyones, targets)))
            loss = self.objective.means(sums | counts)["loss"] * scale
        return tf.gather(tape.gradient(loss, everyones), own), {name: x / replicas for name, x in sums.items()}

    def _gradients(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        """These rows' share of the global batch's gradient: their sums over the global counts."""
        with using_kernels(self.devices.kernels), recomputing(self.settings.recompute):
            with tf.GradientTape() as tape:
                if "upstream" in batch:
                    sums, loss = {}, tf.reduce_sum(self._vectors(batch, seed) * batch["upstream"])
                else:
                    sums = self.objective.sums(batch, Dropout(seed))
                    loss = self.objective.means(sums | counts)["loss"] * scale
            gradients = tape.gradient(loss, self.variables, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], sums


def _added(each: list[Any]) -> Any:
    return each[0] if len(each) == 1 else tf.nest.map_structure(lambda *terms: tf.add_n(terms), *each)


def _part(batch: Batch, index: tf.Tensor | int, parts: int) -> Batch:
    """One of `parts` equal runs of rows. Under XLA, a slice at a run-time index would keep the whole batch's size."""
    rows = next(iter(batch.values())).shape[0] // parts
    return batch if parts == 1 else {name: tf.gather(x, index * rows + tf.range(rows)) for name, x in batch.items()}

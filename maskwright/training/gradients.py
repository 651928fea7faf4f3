"""One replica's share of the global batch's gradient, however its rows are divided into parts and shards."""

from __future__ import annotations

from typing import Any

from maskwright.hardware.devices import Devices, Mode
from maskwright.models.dropout import Dropout
from maskwright.models.kernels import inside_xla, using_kernels
from maskwright.models.layers import recomputing, sorting_gradients
from maskwright.runtime import tf
from maskwright.training.objective import Batch, Joint, Objective, Sums
from maskwright.training.settings import TrainingSettings

Gradients = list["tf.Tensor"]


class Differentiator:
    def __init__(self, objective: Objective, settings: TrainingSettings, devices: Devices) -> None:
        self.objective, self.settings, self.devices = objective, settings, devices
        self.variables = [parameter.variable for parameter in objective.parameters]
        self._differentiate = tf.function(self._of_shard, jit_compile=devices.xla, autograph=False)
        self._embed = tf.function(self._vectors, jit_compile=devices.xla, autograph=False)

    def __call__(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        """Return the gradients of the loss times `scale`, and these rows' sums. `counts` are the global batch's."""
        find = self._jointly if isinstance(self.objective, Joint) else self._accumulate
        with (
            using_kernels(self.devices.mode is Mode.KERNELS),
            inside_xla(self.devices.xla),
            recomputing(self.settings.recompute),
            sorting_gradients(self.settings.deterministic and self.devices.xla),
        ):
            return find(batch, counts, seed, scale)

    def _accumulate(self, batch: Batch, *shared: Any) -> tuple[Gradients, Sums]:
        """Add up the parts in turn. A part's shards need nothing of each other, so each runs on a core of its own."""

        def of_part(index: tf.Tensor | int) -> Any:
            return _added([self._differentiate(shard, *shared) for shard in self._shards(batch, index)])

        def add_part(index: tf.Tensor, total: Any) -> tuple[tf.Tensor, Any]:
            return index + 1, tf.nest.map_structure(tf.add, total, of_part(index))

        if (parts := self.settings.accumulation_steps) == 1:
            return of_part(0)
        traced = self._differentiate.get_concrete_function(self._shards(batch, 0)[0], *shared)
        zeros = tf.nest.map_structure(lambda tensor: tf.zeros(tensor.shape), traced.structured_outputs)
        return tf.while_loop(lambda index, _: index < parts, add_part, (0, zeros), parallel_iterations=1)[1]

    def _shards(self, batch: Batch, part: tf.Tensor | int) -> list[Batch]:
        """Cut out one part's shards. Under XLA, a slice at a run-time index would keep the whole batch's size."""
        shards, parts = self.devices.shards, self.settings.accumulation_steps
        if shards * parts == 1:
            return [batch]
        size = next(iter(batch.values())).shape[0] // (shards * parts)
        each = ((part * shards + shard) * size + tf.range(size) for shard in range(shards))
        return [{name: tf.gather(x, rows) for name, x in batch.items()} for rows in each]

    def _of_shard(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        with tf.GradientTape() as tape:
            if "upstream" in batch:
                sums, loss = {}, tf.reduce_sum(self._vectors(batch, seed) * batch["upstream"])
            else:
                sums = self.objective.sums(batch, Dropout(seed))
                loss = self.objective.means(sums | counts)["loss"] * scale
        return self._gradients(tape, loss), sums

    def _jointly(self, batch: Batch, counts: Sums, seed: tf.Tensor, scale: tf.Tensor) -> tuple[Gradients, Sums]:
        """With accumulation, all vectors are first found without a tape, and then again with one (Gao et al. 2021)."""

        def of_part(index: tf.Tensor) -> tf.Tensor:
            return tf.concat([self._embed(shard, seed) for shard in self._shards(batch, index)], axis=0)

        if (parts := self.settings.accumulation_steps) > 1:
            stacked = tf.map_fn(of_part, tf.range(parts), fn_output_signature=tf.float32, parallel_iterations=1)
            upstream, sums = self._upstream(tf.reshape(stacked, [-1, *stacked.shape[2:]]), batch, counts, scale)
            return self._accumulate(batch | {"upstream": upstream}, counts, seed, scale)[0], sums
        tapes, vectors = [], []
        for shard in self._shards(batch, 0):
            with tf.GradientTape() as tape:
                vectors.append((self._embed if self.devices.xla else self._vectors)(shard, seed))
            tapes.append(tape)
        upstream, sums = self._upstream(tf.concat(vectors, axis=0), batch, counts, scale)
        return _added(list(map(self._gradients, tapes, vectors, tf.split(upstream, len(tapes))))), sums

    def _vectors(self, batch: Batch, seed: tf.Tensor) -> tf.Tensor:
        assert isinstance(self.objective, Joint)
        return self.objective.vectors(batch, Dropout(seed))

    def _upstream(self, vectors: tf.Tensor, batch: Batch, counts: Sums, scale: tf.Tensor) -> tuple[tf.Tensor, Sums]:
        """Return the gradient of the global batch's loss by this replica's vectors, and its share of the sums."""
        assert isinstance(self.objective, Joint)
        context = tf.distribute.get_replica_context()
        replicas, own = context.num_replicas_in_sync, context.replica_id_in_sync_group
        # Each replica fills its own place among zeros, because a sum works on every kind of device.
        placed = [tf.tensordot(tf.one_hot(own, replicas), x, 0) for x in (vectors, batch["targets"])]
        everyones, targets = context.all_reduce("sum", placed)
        with tf.GradientTape() as tape:
            tape.watch(everyones)
            sums = self.objective.joint_sums(*(tf.reshape(x, [-1, *x.shape[2:]]) for x in (everyones, targets)))
            loss = self.objective.means(sums | counts)["loss"] * scale
        return tf.gather(tape.gradient(loss, everyones), own), {name: x / replicas for name, x in sums.items()}

    def _gradients(self, tape: tf.GradientTape, target: tf.Tensor, upstream: tf.Tensor | None = None) -> Gradients:
        gradients = tape.gradient(target, self.variables, upstream, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]


def _added(each: list[Any]) -> Any:
    return each[0] if len(each) == 1 else tf.nest.map_structure(lambda *terms: tf.add_n(terms), *each)

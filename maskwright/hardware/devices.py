"""Choosing the devices, the precision and the compiler for this machine."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import importlib.util
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from maskwright import runtime
from maskwright.console import log, say
from maskwright.errors import UserError
from maskwright.hardware import cpu, gpu
from maskwright.hardware.cluster import Cluster, join_cluster
from maskwright.hardware.settings import DeviceSettings
from maskwright.runtime import tf

_SMALLEST_SHARD = 512  # tokens
_TPU_MEMORY = 8e9  # of a core of the oldest kind
_MOST_SHARDS = 4  # each holds its own copy of the gradients
Feed = Any  # a batch, or a tuple with one for each of `Devices.hosts`


class Mode(enum.Enum):
    """How a step is run. Every mode gives the same result, apart from rounding."""

    PLAIN = "without XLA"
    KERNELS = "with XLA kernels between oneDNN's matrix products"
    GRADIENT = "with XLA for the masking and the gradient"
    XLA = "with XLA for all but the exchange between replicas"
    TPU = "as one XLA program with static shapes"


@dataclasses.dataclass(frozen=True)
class Devices:
    """Where a model runs, in which precision, and how."""

    strategy: tf.distribute.Strategy
    dtype: tf.DType
    mode: Mode = Mode.PLAIN
    shards: int = 1  # parts of a replica's rows that run side by side
    steps_per_call: int = 1
    cluster: Cluster = dataclasses.field(default_factory=Cluster)
    hosts: tuple[str, ...] = ()  # in a TPU pod, the CPUs that its cores are attached to, in the cores' order
    memory: float = math.inf  # All of the smallest device's. What is free would change a run's rounding by chance.

    @classmethod
    def one(cls) -> Self:
        """Return TensorFlow's default device, in float32."""
        return cls(tf.distribute.get_strategy(), tf.float32)

    @classmethod
    def for_predicting(cls) -> Self:
        """Return the default device. On a CPU it runs batches side by side, since one alone leaves cores idle."""
        one_core_each = tf.config.threading.get_intra_op_parallelism_threads() == 1  # as training's shards leave it
        shards = max(2, min(cpu.cores(), _MOST_SHARDS) * one_core_each)
        return dataclasses.replace(cls.one(), shards=1 if tf.config.get_visible_devices("GPU") else shards)

    @property
    def xla(self) -> bool:
        """Whether a replica's functions should be compiled one by one. A TPU compiles its whole step unasked."""
        return self.mode in (Mode.GRADIENT, Mode.XLA)

    @property
    def static(self) -> bool:
        """Whether every shape must be known when a function is traced."""
        return self.mode is Mode.TPU

    @property
    def local_replicas(self) -> int:
        """The number of replicas that this process drives."""
        return self.strategy.num_replicas_in_sync // self.cluster.size

    def on_each_host(self, function: Callable[..., Any], feed: Feed, *more: Feed) -> Feed:
        """Apply a function to the tensors of one or several feeds, each on the host where it lies."""
        if not isinstance(feed, tuple):
            return tf.nest.map_structure(function, feed, *more)
        results = []
        for host, *batches in zip(self.hosts, feed, *more, strict=True):
            with tf.device(host):
                results.append(tf.nest.map_structure(function, *batches))
        return tuple(results)

    def run(self, function: Callable[..., Any], feed: Feed, *shared: tf.Tensor) -> tuple[Any, ...]:
        """Return each local replica's result on its own share of the rows. Call this inside a `tf.function`."""
        by_host = isinstance(feed, tuple)
        each = self.local_replicas // (len(feed) if by_host else 1)
        parts = self.on_each_host(lambda rows: tf.split(rows, each) if each > 1 else [rows], feed)

        def own_rows(context: tf.distribute.experimental.ValueContext) -> dict[str, tf.Tensor]:
            host, part = divmod(context.replica_id_in_sync_group % self.local_replicas, each)
            return {name: split[part] for name, split in (parts[host] if by_host else parts).items()}

        rows = self.strategy.experimental_distribute_values_from_function(own_rows)
        plain = tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
        return self.strategy.experimental_local_results(self.strategy.run(plain, (rows, *shared)))

    def forward(self, function: Callable[..., Any], signature: Any = None) -> Callable[[Feed], tuple[Any, ...]]:
        """Trace `run` for a function without a gradient. The result gives NumPy arrays, and needs no other worker."""

        @tf.function(input_signature=signature and [signature], autograph=False)
        def traced(batch: Feed) -> tuple[Any, ...]:  # a TPU names operations after it, which a lambda's name cannot be
            return self.run(function, batch)

        def call(batch: Feed) -> tuple[Any, ...]:
            with self.cluster.waiting():  # so that a failure says whether it is this worker's own
                try:
                    return tf.nest.map_structure(np.asarray, traced(batch))
                except (tf.errors.ResourceExhaustedError, MemoryError):
                    rows, length = batch["ids"].shape
                    raise UserError(
                        f"Evaluating ran out of memory, with {rows // self.local_replicas} row(s) of {length:,} "
                        "tokens on a device. In a training run raise --accumulation_steps, and otherwise lower "
                        "--batch_size."
                    ) from None

        return call

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Variables that are made in here have a copy on every replica."""
        with self.cluster.waiting(), self.strategy.scope():
            yield

    def rows_at_once(self, settings: DeviceSettings) -> int:
        """Return how many rows go through the model together in training, and so are known to fit in memory."""
        return settings.batch_size // (settings.accumulation_steps * self.strategy.num_replicas_in_sync * self.shards)


def choose_devices(settings: DeviceSettings, heavy: bool = False) -> Devices:
    """Choose where and how to run, and say so. Kernels and shards repay their set-up only in `heavy` training."""
    cluster, on_tpu = join_cluster(settings), settings.strategy == "tpu"
    one_cpu = settings.strategy in ("auto", "single") and cluster.size == 1 and not tf.config.get_visible_devices("GPU")
    shards = _share_out_cores(settings) if one_cpu and heavy and settings.xla is None else 1
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    gpus = [] if on_tpu else gpu.working_gpus()
    if on_tpu:
        strategy = _tpu(settings.tpu)
        names = list(strategy.extended.worker_devices)
    elif cluster.strategy:
        strategy, names = cluster.strategy, list(cluster.strategy.extended.worker_devices)
    else:
        names = [device.name for device in gpus or tf.config.list_logical_devices("CPU")]
        names = names if settings.strategy == "mirrored" or (gpus and settings.strategy != "single") else names[:1]
        strategy = mirrored(*names) if len(names) > 1 else tf.distribute.get_strategy()
    if settings.batch_size % (parts := strategy.num_replicas_in_sync * settings.accumulation_steps):
        raise UserError(
            f"--batch_size={settings.batch_size} cannot be cut evenly over {strategy.num_replicas_in_sync} device(s) "
            f"and --accumulation_steps={settings.accumulation_steps}. Make it a multiple of {parts}."
        )
    fastest = "bfloat16" if on_tpu else gpu.fastest_precision() if gpus else cpu.fastest_precision()
    if len(set(cluster.gather(fastest))) > 1:
        fastest = "float32"  # the workers must agree on scaling the loss
    precision = fastest if settings.precision == "auto" else settings.precision
    if on_tpu:
        mode = Mode.TPU
    elif gpus or settings.xla is not None:
        mode = Mode.PLAIN if settings.xla is False else Mode.XLA
    elif heavy:  # oneDNN's products beat XLA's, most of all in half precision
        mode = Mode.KERNELS
    else:
        mode = Mode.GRADIENT if precision == "float32" else Mode.PLAIN
    if not on_tpu:
        with runtime.silenced():  # TensorFlow 2.20 announces its first compilation at any log level
            tf.function(tf.square, jit_compile=True, autograph=False)(tf.constant(1.0))
    place = f" on worker {cluster.index} of {cluster.size}" * (cluster.size > 1)
    say(f"Devices: {', '.join(name.rpartition('device:')[2] for name in names)}{place}; {precision}")
    log(f"A step runs in {shards} shard(s), {mode.value}" + ", deterministically" * settings.deterministic)
    steps_per_call = settings.steps_per_call or (20 if on_tpu else 10 if gpus else 1)
    hosts = _pod_hosts(names) if on_tpu else ()
    memory = min(cluster.gather(_TPU_MEMORY if on_tpu else gpu.least_memory() if gpus else cpu.memory() / len(names)))
    return Devices(strategy, tf.as_dtype(precision), mode, shards, steps_per_call, cluster, hosts, memory)


def _pod_hosts(cores: list[str]) -> tuple[str, ...]:
    """Return the hosts that a pod's cores are attached to. A TPU VM has none but the one that runs the command."""
    specs = (tf.DeviceSpec.from_string(core).replace(device_type="CPU", device_index=0) for core in cores)
    return tuple(dict.fromkeys(spec.to_string() for spec in specs if spec.job != "localhost"))


def _share_out_cores(settings: DeviceSettings) -> int:
    """Return the number of shards. If each core gets one, give operations one thread, so that no core waits."""
    cores, rows = cpu.cores(), settings.batch_size // settings.accumulation_steps
    most = min(cores, _MOST_SHARDS, rows * (settings.seq_length or 0) // _SMALLEST_SHARD)
    shards = max((count for count in range(1, most + 1) if rows % count == 0), default=1)
    if shards == cores and runtime.own_process and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):  # too late, if reading a remote file has started the threads
            tf.config.threading.set_intra_op_parallelism_threads(1)
    return shards


@functools.cache
def _tpu(name: str) -> tf.distribute.Strategy:
    # Looking for a TPU calls Google's servers, so it is not tried where there can be none.
    if not importlib.util.find_spec("libtpu"):
        raise UserError(
            "--strategy=tpu needs TensorFlow's TPU build. On a TPU VM, install it as deploy/tpu_vm.sh shows."
        )
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError) as error:
        raise UserError(
            f"--tpu={name} cannot be used ({error}). Check the name, and that no process holds it. "
            "For a pod, install with deploy/tpu_vm.sh, and not what TensorFlow suggests."
        ) from None


@functools.cache
def mirrored(*names: str) -> tf.distribute.Strategy:
    """Return the process's one strategy for these devices. A second would reuse the first one's all-reduce keys."""
    return tf.distribute.MirroredStrategy(list(names))

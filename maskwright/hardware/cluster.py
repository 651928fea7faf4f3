"""The workers that train together: how they find each other, and how they agree."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import functools
import json
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from maskwright import runtime
from maskwright.errors import TRY_AGAIN, UserError
from maskwright.hardware.settings import DeviceSettings
from maskwright.runtime import tf

_GREETING = b"maskwright"
_FIRST_WORDS, _MORE_WORDS = 64, 16_384  # an all-reduce must keep its shape, so values travel in blocks
_RESTART = "See its log. Start all workers again to resume."
_LOST = ("Unavailable", "Aborted", "Cancelled", "DeadlineExceeded")
# Errors of other kinds are this worker's own, unless they say that they came from a collective or the network.
_FROM_ELSEWHERE = re.compile(r"Collective ops is aborted|[Cc]oordination ?[Ss]ervice|remote process|network error")


@dataclasses.dataclass(frozen=True)
class ClusterSpec:
    addresses: list[str]  # the chief's first
    index: int

    def wait_for_all(self) -> None:
        """Return when every worker has started. TensorFlow's own wait has no end, and cannot be interrupted."""
        host, _, port = self.addresses[0].rpartition(":")
        if self.index == 0:
            _wait_for_callers(int(port), len(self.addresses) - 1)
            return
        while True:
            with contextlib.suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), 5) as chief:
                chief.sendall(_GREETING)
                chief.settimeout(None)
                if chief.recv(len(_GREETING), socket.MSG_WAITALL) == _GREETING:
                    return
            time.sleep(0.2)


def _wait_for_callers(port: int, others: int) -> None:
    """Wait until the other workers have called this port, which TensorFlow takes next, and then answer them all."""
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True} if socket.has_dualstack_ipv6() else {}
    present: list[socket.socket] = []
    with socket.create_server(("", port), **both) as server:  # type: ignore[arg-type]
        while len(present) < others:
            caller, _ = server.accept()
            caller.settimeout(5)
            with contextlib.suppress(OSError):
                present += [caller] * (caller.recv(len(_GREETING)) == _GREETING)
    for caller in present:
        with caller:
            caller.sendall(_GREETING)


def configured() -> ClusterSpec | None:
    if config := os.environ.get("TF_CONFIG", "").strip().removeprefix("{}"):
        return _from_tf_config(config)
    return _from_slurm() if int(os.environ.get("SLURM_STEP_NUM_TASKS") or 1) > 1 else None


def _from_tf_config(text: str) -> ClusterSpec | None:
    try:
        config = json.loads(text)
        if not (jobs := config.get("cluster")):
            return None
        if others := sorted(jobs.keys() - {"chief", "master", "worker"}):
            raise UserError(f"TF_CONFIG has {others[0]!r} tasks. Only a chief and workers are used: remove the rest.")
        addresses = [address for job in ("chief", "master", "worker") for address in jobs.get(job, [])]
        have_ports = all(address.rpartition(":")[2].isdecimal() for address in addresses)
        if len(set(addresses)) < len(addresses) or not have_ports:
            raise ValueError
        return ClusterSpec(addresses, addresses.index(jobs[config["task"]["type"]][int(config["task"]["index"])]))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            'TF_CONFIG is not valid. Write it as {"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, '
            '"task": {"type": "worker", "index": 0}}, with each address once.'
        ) from None


def _from_slurm() -> ClusterSpec:
    try:
        # Jobs that share a node must not share ports. Slurm deals out the GPUs, so these counts are only formal.
        port = 20_000 + 16 * (int(os.environ.get("SLURM_JOB_ID") or 0) % 750)
        resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(
            port_base=port, gpus_per_node=1024, gpus_per_task=1, auto_set_gpu=False
        )
        return ClusterSpec(resolver.cluster_spec().job_tasks("worker"), int(os.environ["SLURM_PROCID"]))
    except (RuntimeError, ValueError, KeyError) as error:
        raise UserError(f"Slurm's variables are incomplete ({error}). Start with `srun`, or set TF_CONFIG.") from None


class Cluster:
    """A single process that trains alone. `Workers` has the same methods for several."""

    index, size = 0, 1
    strategy: tf.distribute.Strategy | None = None

    @property
    def is_chief(self) -> bool:
        """Whether this is the first worker, which alone writes the run's files."""
        return self.index == 0

    def gather(self, value: Any = None) -> list[Any]:
        """Return every worker's value, which JSON must be able to hold. No worker goes on until all have called."""
        return [value]

    def gather_arrays(self, arrays: Iterable[np.ndarray]) -> Sequence[Iterable[np.ndarray]]:
        """Return every worker's float32 arrays, without making a Python object of each number as `gather` would."""
        return [arrays]

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        """Return a context for anything that needs the other workers. It ends the process if one of them is lost."""
        return contextlib.nullcontext()


class Workers(Cluster):
    def __init__(self, place: ClusterSpec, timeout: float) -> None:
        self.index, self.size, self.timeout = place.index, len(place.addresses), timeout
        self._deadline: float | None = None
        self._stderr = os.dup(2)
        threading.Thread(target=self._watch, daemon=True).start()
        task = {"type": "worker", "index": place.index}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": place.addresses}, "task": task})
        with self.waiting(), runtime.silenced():
            place.wait_for_all()
            # Unless NCCL is asked for, the gradients of GPUs go round a ring of gRPC calls.
            kinds = tf.distribute.experimental.CommunicationImplementation
            kind = kinds.NCCL if tf.config.get_visible_devices("GPU") else kinds.AUTO
            options = tf.distribute.experimental.CommunicationOptions(implementation=kind)
            self.strategy = strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the strategy's own handler would swallow it

        @tf.autograph.experimental.do_not_convert
        def on_replica(block: tf.Tensor) -> tf.Tensor:
            share = block * (self.size / strategy.num_replicas_in_sync)  # each of a worker's replicas adds it
            return tf.distribute.get_replica_context().all_reduce("sum", share)

        def add_up(block: tf.Tensor) -> tf.Tensor:
            return strategy.experimental_local_results(strategy.run(on_replica, (block,)))[0]

        self._add_up = tf.function(add_up, autograph=False)

    def gather(self, value: Any = None) -> list[Any]:
        data = json.dumps(value).encode()
        words = np.frombuffer(data + b" " * (-len(data) % 4), np.uint32)
        own = np.append(len(words), words)
        blocks = [self._exchange(own[:_FIRST_WORDS], _FIRST_WORDS)]
        for at in range(_FIRST_WORDS, blocks[0][:, 0].max() + 1, _MORE_WORDS):
            blocks.append(self._exchange(own[at : at + _MORE_WORDS], _MORE_WORDS))
        return [json.loads(row[1 : 1 + row[0]].tobytes()) for row in np.concatenate(blocks, axis=1)]

    def gather_arrays(self, arrays: Iterable[np.ndarray]) -> Sequence[Iterable[np.ndarray]]:
        shares = self.gather([(array.shape, base64.b64encode(array.tobytes()).decode()) for array in arrays])
        return [
            (np.frombuffer(base64.b64decode(data), np.float32).reshape(shape) for shape, data in own) for own in shares
        ]

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        outer, self._deadline = self._deadline, time.monotonic() + self.timeout
        try:
            yield
        except tf.errors.OpError as error:
            text = f"{type(error).__name__}: {error.message.strip()}"
            if isinstance(error, runtime.errors(*_LOST)) or _FROM_ELSEWHERE.search(error.message):
                self._give_up(f"Another worker has stopped or cannot be reached. {_RESTART}\n{text}")
            self._give_up(f"This worker has failed, and the others will stop too.\n{text}", status=1)
        finally:
            self._deadline = outer and time.monotonic() + self.timeout

    def _exchange(self, words: np.ndarray, width: int) -> np.ndarray:
        """Return all workers' words `[workers, width]`. They travel as float64, which every all-reduce sums exactly."""
        block = np.zeros((self.size, width))
        block[self.index, : len(words)] = words
        with self.waiting():
            return self._add_up(block).numpy().round().astype(np.uint32)

    def _watch(self) -> None:
        """End the process when a wait passes its deadline, because a peer that is stuck raises no error here."""
        while not ((deadline := self._deadline) and time.monotonic() > deadline):
            time.sleep(0.5)
        self._give_up(f"Another worker has not answered in --peer_timeout={self.timeout:g} seconds. {_RESTART}")

    def _give_up(self, message: str, status: int = TRY_AGAIN) -> NoReturn:
        sys.stdout.flush()
        os.write(self._stderr, f"\nerror: {message}\n".encode())
        os._exit(status)  # an orderly exit would wait for the others


def join_cluster(settings: DeviceSettings) -> Cluster:
    """Return this process's cluster. The first call must come before any TensorFlow operation."""
    may_join = settings.strategy in ("auto", "multi_worker")
    return _joined(settings.strategy, settings.peer_timeout) if may_join else Cluster()


def require_one_host(settings: DeviceSettings, what: str) -> None:
    if join_cluster(settings).size > 1:
        raise UserError(f"{what} runs on one host. Give --strategy=mirrored, or start a single process.")


@functools.cache
def _joined(strategy: str, timeout: float) -> Cluster:
    place = configured()
    if place is None and strategy == "multi_worker":
        raise UserError("--strategy=multi_worker finds no cluster. Set TF_CONFIG, or start the workers with `srun`.")
    return Workers(place, timeout) if place and len(place.addresses) > 1 else Cluster()


def merge_positions(positions: list[Any]) -> Any:
    """Merge the workers' positions in the data into one. Each has zeros for what only the others read."""
    if isinstance(positions[0], dict):
        return {key: merge_positions([position[key] for position in positions]) for key in positions[0]}
    return np.max(positions, axis=0).tolist()

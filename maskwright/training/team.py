"""The processes that train together, and how they agree."""

import contextlib
import functools
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from maskwright import runtime
from maskwright.command import TRY_AGAIN
from maskwright.errors import UserError
from maskwright.training import cluster
from maskwright.training.settings import TrainingSettings

_FIRST_WORDS, _MORE_WORDS = 64, 16_384  # an all-reduce must keep its shape, so values travel in blocks
_LOST = (
    *(tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.DeadlineExceededError),
    *(tf.errors.InternalError, tf.errors.UnknownError, tf.errors.FailedPreconditionError),
)


class Team:
    """One process alone."""

    index, size = 0, 1
    strategy: tf.distribute.Strategy | None = None

    @property
    def is_chief(self) -> bool:
        """The chief alone writes."""
        return self.index == 0

    def gather(self, value: Any = None) -> list[Any]:
        """Every worker's value, which JSON must be able to hold. No worker goes on until all have called this."""
        return [value]

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        """Around anything that needs the others."""
        return contextlib.nullcontext()


class Workers(Team):
    def __init__(self, place: cluster.Cluster, timeout: float) -> None:
        self.index, self.size, self.timeout = place.index, len(place.addresses), timeout
        self._deadline: float | None = None
        self._stderr = os.dup(2)
        threading.Thread(target=self._watch, daemon=True).start()
        os.environ["TF_CONFIG"] = place.as_tf_config()
        with self.waiting(), runtime.silenced():
            place.assemble()
            self.strategy = strategy = tf.distribute.MultiWorkerMirroredStrategy()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the strategy's own handler would swallow it

        def on_replica(block: tf.Tensor) -> tf.Tensor:
            share = block * (self.size / strategy.num_replicas_in_sync)  # each of a worker's replicas adds it
            return tf.distribute.get_replica_context().all_reduce("sum", share)

        def add_up(block: tf.Tensor) -> tf.Tensor:
            plain = tf.autograph.experimental.do_not_convert(on_replica)
            return strategy.experimental_local_results(strategy.run(plain, (block,)))[0]

        self._add_up = tf.function(add_up, autograph=False)

    def gather(self, value: Any = None) -> list[Any]:
        data = json.dumps(value).encode()
        words = np.frombuffer(data + b" " * (-len(data) % 4), np.uint32)
        own = np.append(len(words), words)
        blocks = [self._exchange(own[:_FIRST_WORDS], _FIRST_WORDS)]
        for at in range(_FIRST_WORDS, blocks[0][:, 0].max() + 1, _MORE_WORDS):
            blocks.append(self._exchange(own[at : at + _MORE_WORDS], _MORE_WORDS))
        return [json.loads(row[1 : 1 + row[0]].tobytes()) for row in np.concatenate(blocks, axis=1)]

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        outer, self._deadline = self._deadline, time.monotonic() + self.timeout
        try:
            yield
        except _LOST as error:
            self._give_up(f"Another worker has stopped or cannot be reached ({type(error).__name__}).")
        finally:
            self._deadline = outer and time.monotonic() + self.timeout

    def _exchange(self, words: np.ndarray, width: int) -> np.ndarray:
        """Each fills its own row. float64 holds them exactly, and every kind of all-reduce takes it."""
        block = np.zeros((self.size, width))
        block[self.index, : len(words)] = words
        with self.waiting():
            return self._add_up(block).numpy().round().astype(np.uint32)

    def _watch(self) -> None:
        """A peer that is stuck, or never starts, raises no error."""
        while not ((deadline := self._deadline) and time.monotonic() > deadline):
            time.sleep(0.5)
        self._give_up(f"Another worker has not answered in --peer_timeout={self.timeout:g} seconds.")

    def _give_up(self, cause: str) -> NoReturn:
        sys.stdout.flush()
        os.write(self._stderr, f"\nerror: {cause} See its log. Start all workers again to resume.\n".encode())
        os._exit(TRY_AGAIN)  # an orderly exit would wait for the others


def join(settings: TrainingSettings) -> Team:
    """The first call must come before any TensorFlow operation."""
    return (
        _joined(settings.strategy, settings.peer_timeout) if settings.strategy in ("auto", "multi_worker") else Team()
    )


@functools.cache
def _joined(strategy: str, timeout: float) -> Team:
    place = cluster.configured()
    if place is None and strategy == "multi_worker":
        raise UserError("--strategy=multi_worker finds no cluster. Set TF_CONFIG, or start the workers with `srun`.")
    return Workers(place, timeout) if place and len(place.addresses) > 1 else Team()

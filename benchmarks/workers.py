"""Starting the workers of a cluster as processes on this host. The tests use it too."""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence


class Worker(subprocess.Popen):
    def __init__(self, module: str, flags: Sequence[str], environment: dict[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        command = [sys.executable, "-m", module, *flags]
        super().__init__(command, stdout=self._log, stderr=self._log, env=os.environ | environment)

    @property
    def output(self) -> str:
        self._log.seek(0)
        return self._log.read()


@contextlib.contextmanager
def cluster(count: int, module: str, flags: Sequence[str]) -> Iterator[list[Worker]]:
    """Whatever is still running at the end is killed."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("localhost", 0))) for _ in range(count)]
        addresses = [f"localhost:{probe.getsockname()[1]}" for probe in probes]
    configs = ({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}} for index in range(count))
    workers = [Worker(module, flags, {"TF_CONFIG": json.dumps(config)}) for config in configs]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def until_step(step: int, output_dir: str, workers: Sequence[Worker]) -> None:
    """Wait until the run has logged this step or a later one."""
    until(lambda: logged_step(output_dir) >= step, workers)


def until(happened: Callable[[], object], workers: Sequence[Worker]) -> None:
    deadline = time.monotonic() + 300
    while not happened():
        if (any(worker.poll() is not None for worker in workers) and not happened()) or time.monotonic() > deadline:
            raise RuntimeError("\n".join(worker.output for worker in workers))
        time.sleep(0.001)


def logged_step(output_dir: str) -> int:
    path = pathlib.Path(output_dir, "metrics.jsonl")
    try:
        return json.loads(path.read_text().split("\n")[-2])["step"]
    except (FileNotFoundError, IndexError):
        return 0

"""Commands in processes of their own, as a user would run them: alone, or as the workers of a cluster."""

import contextlib
import json
import os
import pathlib
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

# These double PyTorch's speed on a CPU. Our commands make the same choice for themselves.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


def run(module: str, *flags: str, environment: dict[str, str] | None = None) -> str:
    """Run a command, and return the last line that it printed."""
    return measured(module, *flags, environment=environment)[0]


def measured(module: str, *flags: str, environment: dict[str, str] | None = None) -> tuple[str, float]:
    """Run a command, and return the last line that it printed and its peak resident memory in MB."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", module, *flags]
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=os.environ | (environment or {}))
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{module} failed:\n{errors.read()[-2000:]}")
        return ["", *output.read().splitlines()][-1], usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def logged(output_dir: str) -> list[dict[str, float]]:
    return [json.loads(line) for line in pathlib.Path(output_dir, "metrics.jsonl").read_text().splitlines()]


def spread(values: Sequence[float], digits: int = 0) -> str:
    """Format the median and the range of the values."""
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


class Worker(subprocess.Popen):
    def __init__(self, module: str, flags: Sequence[str], environment: dict[str, str], prefix: Sequence[str]) -> None:
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        command = [*prefix, sys.executable, "-m", module, *flags]
        super().__init__(command, stdout=self._log, stderr=self._log, env=os.environ | environment)

    @property
    def output(self) -> str:
        self._log.seek(0)
        return self._log.read()


@contextlib.contextmanager
def cluster(
    count: int, module: str, flags: Sequence[str], hosts: Mapping[str, str] | None = None
) -> Iterator[list[Worker]]:
    """Start workers on loopback, or in the namespaces that `hosts` maps to addresses, and kill them at the end."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("localhost", 0))) for _ in range(count)]
        names = hosts.values() if hosts else ["localhost"] * count
        addresses = [f"{name}:{probe.getsockname()[1]}" for name, probe in zip(names, probes, strict=False)]
    prefixes = [("ip", "netns", "exec", name) for name in hosts] if hosts else [()] * count
    configs = ({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}} for index in range(count))
    workers = [
        Worker(module, flags, {"TF_CONFIG": json.dumps(config)}, prefix)
        for config, prefix in zip(configs, prefixes, strict=False)
    ]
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

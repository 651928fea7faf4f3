"""Notices, progress bars and the log file. Standard output is left for results."""

import collections
import contextlib
import json
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


class _LogFile:
    """The log of the run in progress. Lines wait in memory until the folder is known to be this run's own."""

    def __init__(self) -> None:
        self.path: str | None = None  # local, and set by `begin`
        self.locate: Callable[[], str | None] = lambda: None  # `run_folder.working_in` says here where it lies
        self.waiting: collections.deque[str] = collections.deque(maxlen=10_000)
        self._lock = threading.Lock()  # the threads that read data log too

    def begin(self) -> None:
        """Write the lines that wait, and from now on each line as it comes."""
        self.path = self.path or self.locate()
        self.flush()

    def flush(self) -> None:
        with self._lock:
            while self.path and self.waiting:
                with open(self.path, "a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(self.waiting.popleft())

    def end(self) -> None:
        """Stop writing, and forget what waits, so that none of it reaches another run's log."""
        self.path, self.locate = None, lambda: None
        self.waiting.clear()


log_file = _LogFile()


def say(message: str) -> None:
    """Show a notice on standard error, and keep it in the run's log."""
    tqdm.write(message, file=sys.stderr)
    log(message)


def log(message: str) -> None:
    """Keep a detail in the run's log without showing it. A command that has no run's folder drops it."""
    log_file.waiting.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {message}\n")
    with contextlib.suppress(OSError):  # a full disk is reported by the next save, which matters more
        log_file.flush()


class _Bar(tqdm):
    def __exit__(self, failure: Any, *more: Any) -> None:
        if failure is None and self.total and self.n != self.total:  # the total was only a bound
            self.total = self.n
        super().__exit__(failure, *more)


def progress_bar(**options: Any) -> tqdm:
    # Redirected output keeps every redraw, so redraw seldom when nobody is watching.
    interval = 0.5 if sys.stderr.isatty() else 30
    return _Bar(file=sys.stderr, mininterval=interval, maxinterval=interval, dynamic_ncols=True, **options)


def counted(items: Iterable[_Item], size: Callable[[_Item], int] = lambda _: 1, **options: Any) -> Iterator[_Item]:
    """Yield the items under a progress bar, which ends full even if there are fewer than its `total`."""
    with progress_bar(**options) as bar:
        for item in items:
            yield item
            bar.update(size(item))


def print_for_a_pipe(result: object) -> None:
    """Print the result as one line of JSON, except at a terminal, where it would bury the summary before it."""
    if not sys.stdout.isatty():
        print(json.dumps(result))


def byte_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"

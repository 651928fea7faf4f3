"""Notices and progress bars. Both go to standard error, which leaves standard output for results."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def log(message: str) -> None:
    """For a detail that matters only when something has gone wrong."""
    say(message)


class _Bar(tqdm):
    def __exit__(self, failure: Any, *more: Any) -> None:
        if failure is None and self.total and self.n != self.total:  # the total was only a bound
            self.total = self.n
        super().__exit__(failure, *more)


def progress_bar(**options: Any) -> tqdm:
    # Every redraw stays in a log file, so redraw seldom when nobody is watching.
    interval = 0.5 if sys.stderr.isatty() else 30
    return _Bar(file=sys.stderr, mininterval=interval, maxinterval=interval, dynamic_ncols=True, **options)


def counted(items: Iterable[_Item], size: Callable[[_Item], int] = lambda _: 1, **options: Any) -> Iterator[_Item]:
    """With a bar that ends full, even if there are fewer than its `total`."""
    with progress_bar(**options) as bar:
        for item in items:
            yield item
            bar.update(size(item))


def print_for_a_pipe(result: object) -> None:
    """One line of JSON, unless it would bury what a person at a terminal has just been shown."""
    if not sys.stdout.isatty():
        print(json.dumps(result))


def byte_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"

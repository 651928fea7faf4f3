"""Hiding a bucket's latency: requests are made ahead of need and side by side, and their answers are kept."""

import collections
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

REQUESTS = 64  # This many may be under way at once.
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
pool = ThreadPoolExecutor(REQUESTS)  # Its threads start when they are first needed.


def overlapped(
    function: Callable[[_Item], _Result], items: Iterable[_Item], remote: bool = True, ahead: int = REQUESTS
) -> Iterator[_Result]:
    """Work as `map` does, with `ahead` calls under way if they are `remote`. Threads only slow a local disk."""
    if not remote:
        yield from map(function, items)
        return
    begun = ((pool.submit(function, item), item) for item in items)
    waiting = collections.deque(itertools.islice(begun, ahead))
    try:
        while waiting:
            future, item = waiting.popleft()
            waiting.extend(itertools.islice(begun, 1))
            # A call that has no thread yet is made here, so calls within calls cannot wait for each other.
            yield function(item) if future.cancel() else future.result()
    finally:
        for future, _ in waiting:
            future.cancel()


class Recent:
    """A cache of the answers used last, up to `limit` bytes. Threads that want the same one share a request."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._answers: collections.OrderedDict[Hashable, tuple[Future[bytes], int]] = collections.OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, size: int, fetch: Callable[[], bytes]) -> bytes:
        with self._lock:
            if is_new := key not in self._answers:
                self._answers[key] = Future(), (size := size + 2048)  # The entry itself takes memory too.
                self._size += size
            self._answers.move_to_end(key)
            answer, _ = self._answers[key]
            while self._size > self.limit:
                self._size -= self._answers.popitem(last=False)[1][1]
        if is_new:
            try:
                answer.set_result(fetch())
            except BaseException as error:
                answer.set_exception(error)
                with self._lock:  # A failure is not cached.
                    self._size -= self._answers.pop(key, (None, 0))[1]
        return answer.result()

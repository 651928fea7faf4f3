"""A local stand-in for a folder in a bucket, for code that appends to files or knows only local paths."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterable

from maskwright import storage
from maskwright.storage.overlap import overlapped

LEAST_PAUSE = 30.0  # seconds between uploads in the background
_RATE = 1 << 15  # bytes a second; a longer file is sent less often, so the total grows with time and not its square


class Mirror:
    """`folder` starts with copies of the `fetched` files. A local folder stands for itself, and nothing is copied."""

    def __init__(self, target: str, fetched: Iterable[str] = (), live: bool = False) -> None:
        """A `live` one also uploads in the background. Files may be added or grow, but not change otherwise."""
        self.target = self.folder = target
        self._remote = storage.is_remote(target)
        self._lock, self._closed = threading.Lock(), threading.Event()
        if not self._remote:
            return
        self._staged = tempfile.TemporaryDirectory(prefix="maskwright-")  # only its owner can enter it
        self.folder = self._staged.name
        list(overlapped(lambda name: storage.download(storage.join(target, name), f"{self.folder}/{name}"), fetched))
        self._sent = self._sizes()
        if live:
            threading.Thread(target=self._keep_uploading, daemon=True).start()

    def __enter__(self) -> str:
        return self.folder

    def __exit__(self, failure: object, *_: object) -> None:
        self.close(upload=failure is None)

    def upload(self) -> int:
        """Send what is new or has grown, and return its size."""
        with self._lock:
            if not self._remote or self._closed.is_set():
                return 0
            grown = dict(self._sizes().items() - self._sent.items())
            list(
                overlapped(lambda name: storage.upload(f"{self.folder}/{name}", storage.join(self.target, name)), grown)
            )
            self._sent |= grown
            return sum(grown.values())

    def close(self, upload: bool = True) -> None:
        try:
            if upload:
                self.upload()
        finally:
            with self._lock:
                self._closed.set()
                if self._remote:
                    self._staged.cleanup()

    def _sizes(self) -> dict[str, int]:
        return {os.path.relpath(path, self.folder): storage.size(path) for path in storage.files_under(self.folder)}

    def _keep_uploading(self) -> None:
        sent = 0
        while not self._closed.wait(max(LEAST_PAUSE, sent / _RATE)):
            with contextlib.suppress(Exception):  # the next upload that is waited for reports it
                sent = self.upload()

"""A local stand-in for a folder in a bucket, for code that appends to files or knows only local paths."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterable

from maskwright import storage
from maskwright.storage.overlap import overlapped

LEAST_PAUSE = 30.0  # seconds between uploads in the background
_RATE = 1 << 15  # Background uploads average at most this many bytes a second, however long the files grow.


class Mirror:
    """A private local `folder` whose new and grown files are uploaded to `target`. A local target is used directly.

    It starts with copies of the `fetched` files. It uploads when closed, and if `live` also in the background.
    """

    def __init__(self, target: str, fetched: Iterable[str] = (), live: bool = False) -> None:
        self.target = self.folder = target
        self._remote = storage.is_remote(target)
        self._lock, self._closed = threading.Lock(), threading.Event()
        if not self._remote:
            return
        self._staged = tempfile.TemporaryDirectory(prefix="maskwright-")
        self.folder = self._staged.name
        list(overlapped(self._download, fetched))
        self._sent = self._sizes()
        if live:
            threading.Thread(target=self._keep_uploading, daemon=True).start()

    def __enter__(self) -> str:
        return self.folder

    def __exit__(self, failure: object, *_: object) -> None:
        self.close(upload=failure is None)

    def upload(self) -> int:
        """Send the files that are new or have grown, and return their total size."""
        with self._lock:
            if not self._remote or self._closed.is_set():
                return 0
            grown = dict(self._sizes().items() - self._sent.items())
            list(overlapped(self._upload, grown))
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

    def _download(self, name: str) -> None:
        with storage.open_bytes(storage.join(self.target, name)) as file:
            storage.write(f"{self.folder}/{name}", iter(lambda: file.read(storage.LONGEST_REQUEST), b""))

    def _upload(self, name: str) -> None:
        storage.upload(f"{self.folder}/{name}", storage.join(self.target, name))

    def _sizes(self) -> dict[str, int]:
        return {os.path.relpath(path, self.folder): storage.size(path) for path in storage.files_under(self.folder)}

    def _keep_uploading(self) -> None:
        sent = 0
        while not self._closed.wait(max(LEAST_PAUSE, sent / _RATE)):
            with contextlib.suppress(Exception):  # The next upload in the foreground reports it.
                sent = self.upload()

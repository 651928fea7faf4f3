"""TensorFlow's file system in memory, so that its readers and writers see the same files."""

import contextlib
import posixpath
from typing import Any

import fsspec

from maskwright.runtime import tf


class TensorFlowFiles(fsspec.AbstractFileSystem):
    protocol = "ram"

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rstrip("/")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        if tf.io.gfile.isdir(path):
            return {"name": path, "type": "directory", "size": 0}
        try:
            found = tf.io.gfile.stat(path)
        except tf.errors.NotFoundError:
            raise FileNotFoundError(f"{path} does not exist") from None
        return {"name": path, "type": "file", "size": found.length, "mtime": found.mtime_nsec}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        if (found := self.info(path))["type"] == "file":
            return [found if detail else path]
        paths = [posixpath.join(found["name"], name.rstrip("/")) for name in tf.io.gfile.listdir(path)]
        return list(map(self.info, paths)) if detail else paths

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        start, end, _step = slice(start, end).indices(self.size(path))
        with tf.io.gfile.GFile(path, "rb") as file:
            file.seek(start)
            return file.read(max(0, end - start))

    def put_file(self, lpath: str, rpath: str, **_: Any) -> None:
        self.rm_file(rpath)  # TensorFlow 2.20 would append to it
        tf.io.gfile.copy(lpath, rpath, overwrite=True)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        tf.io.gfile.makedirs(path)

    def rm_file(self, path: str) -> None:
        with contextlib.suppress(tf.errors.NotFoundError):
            tf.io.gfile.remove(path)

    def rm(self, path: str, **_: Any) -> None:
        tf.io.gfile.rmtree(path)

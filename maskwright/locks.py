"""Keeping a second process away from an output. A dead process's lock never blocks."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError

HEARTBEAT = 5.0  # seconds


@contextlib.contextmanager
def file_lock(folder: str, wait: bool, stem: str = "") -> Iterator[bool]:
    """Lock a file in the folder, and give whether its file system can. Unless told to `wait`, raise TimeoutError."""
    with contextlib.ExitStack() as held:
        try:
            path = storage.join(folder, f"{stem}.lock")
            lock = filelock.FileLock(path, blocking=wait, fallback_to_soft=False)
            if locked := not storage.is_remote(folder) and bool(held.enter_context(lock)):
                held.callback(storage.remove, path)  # filelock starts again if the file that it locked is gone
        except TimeoutError:
            raise
        except OSError:  # network and FUSE mounts refuse locks in many ways
            locked = False
        yield locked


@contextlib.contextmanager
def only_writer(flag: str, folder: str, name: str = "") -> Iterator[None]:
    """Be the only process that writes a folder, or the file of this `name` in it. Refuse if another is at work."""
    stem = f".{name}" * bool(name)
    with contextlib.ExitStack() as held:
        try:
            if not held.enter_context(file_lock(folder, wait=False, stem=stem)):
                _start_heartbeat(storage.join(folder, f"{stem}.heartbeat"), flag, held)
        except TimeoutError:
            raise UserError(f"{flag} is in use by a running process. Stop that one, or choose another.") from None
        yield


def _start_heartbeat(path: str, flag: str, held: contextlib.ExitStack) -> None:
    """Stand in for a lock by rewriting a file until `held` closes. A file that stays the same is a dead process's."""
    ended = threading.Event()

    def read() -> bytes | None:
        return storage.read(path) if storage.exists(path) else None

    if (seen := read()) is not None:
        say(f"{flag} is locked. Waiting {3 * HEARTBEAT:g} seconds to see whether that process is alive.")
        for _ in range(3):
            time.sleep(HEARTBEAT)
            if read() not in (seen, None):
                raise TimeoutError

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT):
            with contextlib.suppress(Exception):  # a missed beat is no reason to stop training
                storage.write(path, uuid.uuid4().hex.encode())

    storage.write(path, uuid.uuid4().hex.encode())
    (thread := threading.Thread(target=keep_beating, daemon=True)).start()
    held.callback(storage.remove, path)
    held.callback(thread.join)
    held.callback(ended.set)

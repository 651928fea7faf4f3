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
    """Gives False where the file system has no locks. Raises a TimeoutError if it is held and we are not to `wait`."""
    with contextlib.ExitStack() as held:
        try:
            lock = filelock.FileLock(
                path := storage.join(folder, f"{stem}.lock"), blocking=wait, fallback_to_soft=False
            )
            if locked := not storage.is_remote(folder) and bool(held.enter_context(lock)):
                held.callback(storage.remove, path)  # filelock starts again if the file that it locked is gone
        except TimeoutError:
            raise
        except OSError:  # network and FUSE mounts refuse locks in many ways
            locked = False
        yield locked


@contextlib.contextmanager
def only_writer(flag: str, folder: str, name: str = "") -> Iterator[None]:
    """Of a folder, or of the file in it that has this name."""
    stem = f".{name}" * bool(name)
    with contextlib.ExitStack() as held:
        try:
            if not held.enter_context(file_lock(folder, wait=False, stem=stem)):
                _beat(storage.join(folder, f"{stem}.heartbeat"), flag, held)
        except TimeoutError:
            raise UserError(f"{flag} is in use by a running process. Stop that one, or choose another.") from None
        yield


def _beat(path: str, flag: str, held: contextlib.ExitStack) -> None:
    """Where there are no locks: a live process keeps changing a file, so one that stays the same is a dead one's."""
    ended = threading.Event()

    def read() -> bytes | None:
        return storage.read(path) if storage.exists(path) else None

    if (seen := read()) is not None:
        say(f"{flag} is locked. Waiting {3 * HEARTBEAT:g} seconds to see whether that process is alive.")
        for _ in range(3):
            time.sleep(HEARTBEAT)
            if read() not in (seen, None):
                raise TimeoutError

    def beat() -> None:
        storage.write(path, uuid.uuid4().hex.encode())

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT):
            with contextlib.suppress(Exception):  # a missed beat is no reason to stop training
                beat()

    beat()
    (thread := threading.Thread(target=keep_beating, daemon=True)).start()
    held.callback(storage.remove, path)
    held.callback(thread.join)
    held.callback(ended.set)

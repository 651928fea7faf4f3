"""Keeping a second process out of a live run's folder. A dead one's claim never blocks."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError

HEARTBEAT = 5.0  # seconds


@contextlib.contextmanager
def claimed(folder: str, active: bool = True) -> Iterator[None]:
    """Only the chief's claim is `active`."""
    if storage.exists(folder) and not storage.is_folder(folder):
        raise UserError(f"--output_dir={folder} is a file. Choose a new --output_dir.")
    with contextlib.ExitStack() as held:
        try:
            if active and not held.enter_context(storage.locked(folder, wait=False)):
                _beat(folder, held)
        except BlockingIOError:
            raise UserError(
                f"--output_dir={folder} is in use by a running process. Stop that one, or choose another folder."
            ) from None
        yield


def _beat(folder: str, held: contextlib.ExitStack) -> None:
    """Where there are no locks: a live process keeps changing a file, so one that stays the same is a dead one's."""
    path, ended = storage.join(folder, ".heartbeat"), threading.Event()

    def read() -> bytes | None:
        return storage.read(path) if storage.exists(path) else None

    if (seen := read()) is not None:
        say(f"{folder} has been claimed. Waiting {3 * HEARTBEAT:g} seconds to see whether that process is alive.")
        for _ in range(3):
            time.sleep(HEARTBEAT)
            if read() not in (seen, None):
                raise BlockingIOError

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

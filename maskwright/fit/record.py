"""fit.json: what has been decided and done, and the time that it took. With it, the same command retraces its steps."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from maskwright import storage
from maskwright.training.run_folder import FIT, read_record, refuse_another

FORMAT = 1
T = TypeVar("T")


class Record:
    def __init__(self, folder: str, identity: dict[str, Any], started: float) -> None:
        """`started` is the `time.monotonic()` of the command's start."""
        self.path = storage.join(folder, FIT)
        stored = read_record(self.path, FORMAT) if storage.exists(self.path) else {}
        refuse_another("fit", folder, stored.get("identity", {}), identity)
        self.identity, self.noted = identity, dict[str, Any](stored.get("noted", {}))
        self.budgets: list[float] = stored.get("budgets", [])  # in minutes from the very start, one for each round
        self._zero = started - stored.get("seconds", 0.0)

    @property
    def seconds(self) -> float:
        """The time of all commands so far."""
        return time.monotonic() - self._zero

    def allow(self, minutes: float) -> None:
        """Take the command's minutes. If they are more, they go to the round that is open, or else to a new one."""
        if minutes > max(self.budgets, default=0):
            self.budgets[sum(key.startswith("end ") for key in self.noted) :] = [minutes]

    def end_round(self, number: int) -> None:
        self.once(f"end {number}", lambda: None)

    def once(self, key: str, work: Callable[[], T]) -> T:
        """Return what is noted under the key, after doing the work if nothing is."""
        if key not in self.noted:
            self.noted[key] = work()
            self.save()
        return self.noted[key]

    def save(self) -> None:
        record = {"format": FORMAT, "identity": self.identity, "budgets": self.budgets, "seconds": self.seconds}
        storage.write(self.path, storage.json_bytes(record | {"noted": self.noted}))

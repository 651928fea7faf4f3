"""The room that a run's files will take."""

import dataclasses
import pathlib
import shutil

from maskwright import storage
from maskwright.training.objective import Objective
from maskwright.training.settings import TrainingSettings


@dataclasses.dataclass(frozen=True)
class Need:
    checkpoint: int  # bytes
    total: int
    free: int | None  # not known for a remote folder

    @classmethod
    def of(cls, objective: Objective, settings: TrainingSettings, steps: int | None) -> "Need":
        weights = 4 * sum(model.size for model in objective.models.values())
        checkpoint = 3 * weights  # with the optimizer's two slots
        snapshots = (steps or 0) // settings.keep_every if settings.keep_every else 0
        kept = settings.keep_last + snapshots + 2  # and the best, and the one being written
        free = None
        if not storage.is_remote(settings.output_dir):
            folder = pathlib.Path(settings.output_dir).absolute()
            free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        return cls(checkpoint, kept * checkpoint + weights, free)

    @property
    def warning(self) -> str | None:
        if self.free is None or self.total <= self.free:
            return None
        return (
            f"warning: checkpoints may take {in_words(self.total)}, and only {in_words(self.free)} is free. "
            "Make room, or keep fewer with --keep_last and --keep_every."
        )


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"

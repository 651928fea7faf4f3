"""Where the parts of a run are kept."""

import dataclasses

from maskwright import storage


@dataclasses.dataclass(frozen=True)
class Layout:
    root: str
    checkpoints: str
    tensorboard: str

    @classmethod
    def under(cls, root: str) -> "Layout":
        return cls(root, storage.join(root, "checkpoints"), storage.join(root, "tensorboard"))

    def __truediv__(self, name: str) -> "Layout":
        """The layout of a run that is part of this one."""
        if self == Layout.under(self.root):
            return Layout.under(storage.join(self.root, name))
        return Layout(*(storage.join(folder, name) for folder in dataclasses.astuple(self)))

    @property
    def model(self) -> str:
        return storage.join(self.root, "model")

    @property
    def flags(self) -> str:
        return storage.join(self.root, "run.flags")

    @property
    def log(self) -> str:
        return storage.join(self.root, "metrics.jsonl")

"""Checkpoints: saving, finding, checking and restoring them.

A checkpoint is a Transformers folder, the optimizer's state, and `state.json`, which is written last. That of step 0 is
kept only in case it stays the best. It has no optimizer and is never resumed, so it ties no run to its flags.
"""

import dataclasses
import hashlib
import itertools
import pathlib
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from maskwright import outputs, storage
from maskwright.console import byte_size, say
from maskwright.errors import UserError
from maskwright.flags import Origin
from maskwright.models.model import Model
from maskwright.models.weights import as_safetensors, read_safetensors
from maskwright.storage.mirror import Mirror
from maskwright.storage.overlap import overlapped
from maskwright.training.objective import Objective
from maskwright.training.optimizers import Optimizer
from maskwright.training.settings import TrainingSettings

FORMAT = 1
STATE = "state.json"
Models = Mapping[str, Model]  # by subfolder
WEIGHTS, OPTIMIZER = "model.safetensors", "optimizer.safetensors"


@dataclasses.dataclass
class State:
    step: int = 0
    skipped: int = 0  # steps that a float16 overflow kept from updating
    seconds: float = 0.0
    setup_seconds: float = 0.0  # the clock when the first step ended
    length: float | None = None  # the schedule's length, in steps or seconds
    rate: float = 0.0  # the learning rate of the last step
    extension: list[float] | None = None  # the progress and the rate when the run was last made longer
    position: Any = None  # where the data goes on from; its form is the stage's
    loss_scale: float = 2.0**15
    steps_at_scale: int = 0
    evaluation: dict[str, float] = dataclasses.field(default_factory=dict)  # this step's held-out scores, if any
    scores: list[float] = dataclasses.field(default_factory=list)  # of each evaluation after step 0; higher is better
    untrained: list[float] | None = None  # the score and the loss before the first step
    best_step: int | None = None
    best_score: float | None = None
    snapshots: list[int] = dataclasses.field(default_factory=list)  # the steps that --keep_every has kept
    log_sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # what a resume cuts the logs back to

    @property
    def score(self) -> float:
        """The score of the latest evaluation, which may be that of step 0."""
        return [*(self.untrained or ())[:1], *self.scores][-1]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    folder: str
    state: State
    identity: dict[str, Any]
    given: list[str] | None  # the flags that its command set; earlier releases did not note them


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """The folder of a run's checkpoints."""

    root: str

    def folder(self, step: int) -> str:
        return storage.join(self.root, f"step-{step:09d}")

    def steps(self) -> list[int]:
        """Return the steps after 0 whose checkpoints were written to the end."""
        return self._finished(self._begun())

    def newest(self) -> Checkpoint | None:
        """Return the newest checkpoint that is intact, or None if there has never been one."""
        steps = self.steps()
        for step in reversed(steps):
            if checkpoint := self.open(step):
                return checkpoint
            say(f"warning: {self.folder(step)} is damaged, and is passed over.")
        if steps:
            raise UserError(
                f"Every checkpoint in {self.root} is damaged. Restore a copy, or choose a new --output_dir."
            )
        return None

    def peek(self) -> Checkpoint | None:
        """Return the newest checkpoint whose JSON files are intact, without reading its weights."""
        return next(filter(None, (self._open(step, ".json") for step in reversed(self.steps()))), None)

    def best(self, state: State) -> Checkpoint | None:
        """Return the checkpoint of the best step or, if that is damaged, the best that has intact weights."""
        assert state.best_step is not None
        if found := self.open(state.best_step, weights_only=True):
            return found
        others = filter(None, (self.open(step, weights_only=True) for step in self._begun() if step <= state.step))
        best = max((one for one in others if one.state.evaluation), key=lambda one: one.state.score, default=None)
        instead = f" The best that is intact, of step {best.state.step:,}, takes its place." if best else ""
        say(f"warning: the best checkpoint, {self.folder(state.best_step)}, is damaged.{instead}")
        return best

    def open(self, step: int, weights_only: bool = False) -> Checkpoint | None:
        """Return a step's checkpoint, or None if its files, or just its weights, are not as they were written."""
        return self._open(step, WEIGHTS if weights_only else "")

    def _open(self, step: int, checked: str | tuple[str, ...]) -> Checkpoint | None:
        """Read `state.json`, and compare the checksums of the files whose names end as `checked` does."""
        folder = self.folder(step)
        try:
            record = storage.read_json(storage.join(folder, STATE))
        except (storage.InvalidJson, FileNotFoundError):
            return None
        if isinstance(record.get("format"), int) and record["format"] > FORMAT:
            raise UserError(
                f"{folder} has format {record['format']}, and this version reads {FORMAT}. Upgrade Maskwright."
            )
        if record.pop("checksum", None) != _checksum(storage.json_bytes(record)):
            return None
        for name, checksum in record["files"].items():
            path = storage.join(folder, name)
            if name.endswith(checked) and not (storage.exists(path) and _checksum(storage.read(path)) == checksum):
                return None
        return Checkpoint(folder, State(**record["state"]), record["identity"], record.get("given"))

    def save(self, state: State, identity: dict[str, Any], models: Models, optimizer: Optimizer) -> None:
        """Write a checkpoint, and remove those that are no longer wanted."""
        folder = self.folder(state.step)
        if state.step in (begun := self._begun()):
            self._remove(state.step)
        checksums = {}
        with Mirror(folder) as local:
            for name, data in _files(models, optimizer, state):
                storage.write(storage.join(local, name), _digested(data, digest := hashlib.sha256()))
                checksums[name] = digest.hexdigest()
        record = {"format": FORMAT, "identity": identity, "state": dataclasses.asdict(state), "files": checksums}
        record["given"] = [name for name, origin in optimizer.settings.origins.items() if origin is not Origin.RUN]
        record["checksum"] = _checksum(storage.json_bytes(record))
        storage.write(storage.join(folder, STATE), storage.json_bytes(record))
        if state.best_step is not None:
            name = self.folder(state.best_step).rpartition("/")[2]
            storage.write(storage.join(self.root, "best.txt"), f"{name}\n".encode())
        # A resume may fall back to any of the newest, and then needs the checkpoint that was best at that step.
        newest = [*self._finished([step for step in begun if step < state.step]), state.step]
        newest = newest[-optimizer.settings.keep_last :]
        states = overlapped(lambda step: self._open(step, ()), newest, storage.is_remote(self.root))
        best = [one.state.best_step for one in states if one]
        for step in set(begun) - {*newest, *best, *state.snapshots}:
            self._remove(step)

    def _finished(self, steps: list[int]) -> list[int]:
        steps = [step for step in steps if step > 0]
        marks = (storage.join(self.folder(step), STATE) for step in steps)
        return list(itertools.compress(steps, overlapped(storage.exists, marks, storage.is_remote(self.root))))

    def _begun(self) -> list[int]:
        return sorted(int(name[5:]) for name in storage.children(self.root) if re.fullmatch(r"step-\d{9,}", name))

    def _remove(self, step: int) -> None:
        storage.remove(storage.join(self.folder(step), STATE))  # first, so that half a folder never looks whole
        storage.remove(self.folder(step))


def restore(folder: str, models: Models, optimizer: Optimizer | None = None) -> None:
    """Load a checkpoint's weights into the models, and its optimizer's state if an optimizer is given."""
    for subfolder, model in models.items():
        weights = read_safetensors(storage.join(folder, subfolder, WEIGHTS))
        for module in model.subfolders:
            if storage.exists(path := storage.join(folder, subfolder, module, WEIGHTS)):  # older runs saved none
                weights |= {f"{module}/{name}": value for name, value in read_safetensors(path).items()}
        model.load(weights)
        if optimizer:
            tensors = read_safetensors(storage.join(folder, subfolder, OPTIMIZER))
            for slot in optimizer.slots:
                own = {name.rpartition("/")[0]: value for name, value in tensors.items() if name.endswith("/" + slot)}
                model.assign(own, optimizer.slot(slot))


def publish(folder: str, models: Models, settings: TrainingSettings, step: int, results: Mapping[str, float]) -> None:
    """Write a finished run's result. One that is there already may have been edited, so it stays."""
    if not is_published(folder, models):
        files = (
            (storage.join(subfolder, name), data)
            for subfolder in sorted(models, reverse=True)  # the main model's config.json comes last of all
            for name, data in models[subfolder].files_with_card(settings, step, results).items()
        )
        outputs.write_folder(folder, files)


def is_published(folder: str, subfolders: Iterable[str] = ("",)) -> bool:
    """Return whether a model's folder is whole, and is the result of the run at its present length."""
    if not storage.exists(storage.join(folder, "config.json")) or outputs.is_outdated(folder):
        return False
    try:
        return all(read_safetensors(storage.join(folder, subfolder, WEIGHTS)) for subfolder in subfolders)
    except (UserError, FileNotFoundError):
        say(f"warning: the weights in {folder} are missing or damaged, so it is written again.")
        return False


@dataclasses.dataclass(frozen=True)
class DiskNeed:
    """The room that a run's checkpoints will take."""

    checkpoint: int  # bytes
    total: int
    free: int | None  # not known for a remote folder

    @classmethod
    def of(cls, objective: Objective, settings: TrainingSettings, steps: int | None) -> "DiskNeed":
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
            f"warning: checkpoints may take {byte_size(self.total)}, and only {byte_size(self.free)} is free. "
            "Make room, or keep fewer with --keep_last and --keep_every."
        )


def _files(models: Models, optimizer: Optimizer, state: State) -> Iterator[tuple[str, storage.Content]]:
    for subfolder, model in models.items():
        for name, data in model.files_with_card(optimizer.settings, state.step, state.evaluation).items():
            yield storage.join(subfolder, name), data
        if not state.step:
            continue
        slots = {name: optimizer.slot(name) for name in optimizer.slots}
        shapes = {
            f"{stored}/{name}": shape
            for name, slot in slots.items()
            for stored, shape in model.stored_shapes(slot).items()
        }
        values = itertools.chain.from_iterable(map(model.stored_values, slots.values()))
        yield storage.join(subfolder, OPTIMIZER), as_safetensors(shapes, values)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digested(data: storage.Content, digest: Any) -> Iterator[bytes]:
    """Yield the parts of a file, and add each to the hash as it passes."""
    for part in storage.parts(data):
        digest.update(part)
        yield part

"""A run's folder: where its parts lie, which run it holds, and where its model is."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Any

from maskwright import outputs, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import values_of
from maskwright.hub import Repo
from maskwright.models.heads import is_tied
from maskwright.models.spec import ModelSpec
from maskwright.tables.files import RUN_OUTPUTS
from maskwright.training.checkpoints import Checkpoint, Checkpoints
from maskwright.training.settings import LENGTHS, TrainingSettings


@dataclasses.dataclass(frozen=True)
class RunPaths:
    root: str
    checkpoints: str
    tensorboard: str

    @classmethod
    def under(cls, root: str) -> "RunPaths":
        return cls(root, storage.join(root, "checkpoints"), storage.join(root, "tensorboard"))

    def __truediv__(self, name: str) -> "RunPaths":
        """The paths of a run that is part of this one."""
        if self == RunPaths.under(self.root):
            return RunPaths.under(storage.join(self.root, name))
        return RunPaths(*(storage.join(folder, name) for folder in dataclasses.astuple(self)))

    @property
    def model(self) -> str:
        return storage.join(self.root, "model")

    @property
    def flags(self) -> str:
        return storage.join(self.root, "run.flags")

    @property
    def metric_lines(self) -> str:
        return storage.join(self.root, "metrics.jsonl")


def stored_flags(kind: type[TrainingSettings], paths: RunPaths, begun: bool = False) -> dict[str, Any] | None:
    """Those of the run in this folder. None if there is none, or it died before it had `begun` to save."""
    if not storage.exists(paths.flags):
        return None
    if not (begun or storage.exists(paths.model) or Checkpoints(paths.checkpoints).steps()):
        return None
    try:
        return {name: value for name, value in values_of(kind, [f"--flagfile={paths.flags}"]).items() if value != ""}
    except UserError:  # it is another stage's, or an early version wrote a line break into it
        return {}


@contextlib.contextmanager
def working_in(paths: RunPaths, is_chief: bool = True) -> Iterator[None]:
    """Keep other processes out of the run's folder."""
    with outputs.locked(paths.root, is_chief):
        yield


def resume_point(paths: RunPaths, identity: dict[str, Any], settings: TrainingSettings) -> Checkpoint | None:
    """The checkpoint to go on from, or None for a new run. Refuses a folder where anything would be lost."""
    output_dir, remedy = paths.root, "Choose a new --output_dir"
    checkpoint = Checkpoints(paths.checkpoints).newest()
    if checkpoint is None:
        # A run that died before its first checkpoint left nothing of value.
        names = {
            name for name in storage.children(output_dir) if any(storage.files_under(storage.join(output_dir, name)))
        }
        if taken := names & ({"model"} if storage.exists(paths.flags) else RUN_OUTPUTS | {"config.json"}):
            raise UserError(f"--output_dir={output_dir} already holds {min(taken)}, and no run to resume. {remedy}.")
        return None
    # A flag that the stored run does not know was added since, with a default that behaves as before.
    stored = {f"--{field.name}": field.default for field in dataclasses.fields(settings)} | checkpoint.identity
    if stored["stage"] != identity["stage"]:
        raise UserError(f"--output_dir={output_dir} holds a different run: it is one of {stored['stage']}. {remedy}.")
    if changed := [name for name in identity if name in stored and not _goes_on(name, stored[name], identity[name])]:
        differences = "; ".join(_difference(name, stored[name], identity[name]) for name in changed)
        raise UserError(
            f"--output_dir={output_dir} holds a different run: {differences}. "
            f"{remedy}, or resume that run with --flagfile={paths.flags}."
        )
    return checkpoint


def read_record(path: str, format: int) -> dict[str, Any]:
    """What a folder of many runs notes of them."""
    if (record := storage.read_json(path)).get("format") != format:
        raise UserError(f"{path} is not of format {format}. Upgrade Maskwright, or choose a new --output_dir.")
    return record


def refuse_another(kind: str, output_dir: str, stored: dict[str, Any], identity: dict[str, Any]) -> None:
    """For a folder of many runs. What the stored identity lacks was added since."""
    if changed := [name for name in identity if stored.get(name, identity[name]) != identity[name]]:
        raise UserError(
            f"--output_dir={output_dir} holds a {kind} that differs in {', '.join(changed)}. Choose another."
        )


def find_model(flag: str, value: str) -> Repo:
    """The model that a flag names: a hub name, a model's folder, a checkpoint, or a run's folder."""
    repo = Repo.named(flag, value)
    if repo.find("config.json"):
        return repo
    if repo.on_hub:
        raise UserError(f"{repo.flag} is neither a folder nor a Transformers model on the Hub. Check the spelling.")
    paths = RunPaths.under(repo.location)
    if storage.exists(storage.join(paths.model, "config.json")):
        if outputs.is_outdated(paths.model):
            say(f"That run has been made longer and has not finished, so its earlier result is used: {paths.model}")
        return Repo(repo.flag, paths.model)
    if checkpoint := Checkpoints(paths.checkpoints).newest():
        say(f"That run has not finished, so its newest checkpoint is used: {checkpoint.folder}")
        return Repo(repo.flag, checkpoint.folder)
    raise UserError(f"{repo.flag} has no config.json. Give a run's folder, its model/ or one of its checkpoints.")


def run_of(repo: Repo) -> RunPaths | None:
    """The run that a model was found in, as its model/ or one of its checkpoints."""
    location = repo.location.rstrip("/") if storage.is_remote(repo.location) else os.path.realpath(repo.location)
    found = not repo.on_hub and re.fullmatch(r"(.*)/(model|checkpoints/step-\d+)", location)
    return paths if found and storage.exists((paths := RunPaths.under(found[1])).flags) else None


def run_identity(stage: str, settings: TrainingSettings, spec: ModelSpec, **data: str | None) -> dict[str, Any]:
    """What makes a run this run and no other."""
    shape = {key: spec.config[key] for key in ("model_type", *spec.family.defaults)}
    return {
        "stage": stage,
        "model": shape,
        **{f"model's {key}": spec.config.get(key) for key in spec.family.optional},
        "tying of its embeddings": is_tied(spec.config),
        "tokenizer": spec.tokenizer.fingerprint(),
        "starting model": spec.fingerprint(),
        **{name.replace("_", " "): value for name, value in data.items()},
        **settings.identity(),
    }


def _goes_on(name: str, before: Any, now: Any) -> bool:
    return before == now or (name in LENGTHS and None not in (before, now) and now > before)


def _difference(name: str, before: Any, now: Any) -> str:
    if not name.startswith("--"):
        return f"the {name} is not the same"
    return f"{name} was {'unset' if before is None else before} and is now {'unset' if now is None else now}"

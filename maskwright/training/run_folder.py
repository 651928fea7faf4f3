"""A run's folder: where its parts lie, which run it holds, and where its model is."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Any

from maskwright import flags, outputs, storage
from maskwright.console import log_file, say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import is_tied
from maskwright.models.spec import ModelSpec
from maskwright.models.weights import fingerprint
from maskwright.storage.mirror import Mirror
from maskwright.tables.files import RUN_OUTPUTS
from maskwright.training.checkpoints import WEIGHTS, Checkpoint, Checkpoints
from maskwright.training.settings import LENGTHS, TrainingSettings

LOG, FIT = "run.log", "fit.json"
_DATA = {"corpus", "evaluation text", "labelled data", "raw text"}  # the parts of an identity that files give
_OTHER_DATA = "Either the files have changed, or this version reads other examples or text from them."


@dataclasses.dataclass(frozen=True)
class RunPaths:
    root: str
    checkpoints: str
    tensorboard: str

    @classmethod
    def under(cls, root: str) -> "RunPaths":
        return cls(root, storage.join(root, "checkpoints"), storage.join(root, "tensorboard"))

    def __truediv__(self, name: str) -> "RunPaths":
        """Return the paths of a run inside this one, such as a seed or a trial."""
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


def stored_flags(kind: type[flags.Settings], paths: RunPaths) -> dict[str, Any] | None:
    """Return the values in the run's `run.flags`: None if no run has saved anything here, {} for the other stage's."""
    if not storage.exists(paths.flags) or not (storage.exists(paths.model) or Checkpoints(paths.checkpoints).steps()):
        return None
    try:
        if bool(flags.value_in(paths.flags, "objective")) != ("objective" in flags.rules(kind)):  # only pretraining's
            return {}
        # The first release wrote tabs and line breaks unquoted, which leaves an empty value or a stray line.
        lines = [line for line in flags.lines_of(paths.flags) if line.startswith("--") and line.partition("=")[2]]
        return flags.read(kind, lines)[0]
    except UserError as error:
        raise UserError(f"{paths.flags} cannot be read: {error} Correct that line, or upgrade Maskwright.") from None


@contextlib.contextmanager
def working_in(paths: RunPaths, is_chief: bool = True) -> Iterator[None]:
    """Keep other processes out of the run's folder, and let the chief write its log there.

    The log begins when training does, so a command that is refused, or finds its run finished, changes nothing.
    """
    with outputs.locked(paths.root, is_chief), contextlib.ExitStack() as cleanup:

        def locate() -> str:
            mirror = Mirror(paths.root, [LOG] * storage.exists(storage.join(paths.root, LOG)), live=True)
            cleanup.callback(mirror.close)
            return storage.join(mirror.folder, LOG)

        if is_chief:
            log_file.locate = locate
        try:
            yield
        finally:
            log_file.end()


def resume_point(paths: RunPaths, identity: dict[str, Any], settings: TrainingSettings) -> Checkpoint | None:
    """Return the checkpoint to go on from, or None for a new run. Refuse a folder where anything would be lost."""
    output_dir, remedy = paths.root, "Choose a new --output_dir"
    if not (checkpoint := Checkpoints(paths.checkpoints).newest()):
        # A run that died before its first checkpoint left nothing of value.
        valuable = {"model"} if storage.exists(paths.flags) else RUN_OUTPUTS - {LOG} | {"config.json"}
        for name, path in storage.entries(output_dir).items():
            if name in valuable and any(storage.files_under(path)):
                raise UserError(f"--output_dir={output_dir} already holds {name}, and no run to resume. {remedy}.")
        return None
    stored = settings.stored(checkpoint.identity)
    if stored["stage"] != identity["stage"]:
        raise UserError(f"--output_dir={output_dir} holds a different run: it is one of {stored['stage']}. {remedy}.")
    changed = [name for name in identity if name in stored and not _can_resume(name, stored[name], identity[name])]
    if not changed:
        return checkpoint
    differences = "; ".join(_difference(name, stored[name], identity[name]) for name in changed)
    remedy += f", or resume that run with --flagfile={paths.flags}."
    if _DATA.issuperset(changed):
        remedy = (
            f"{_OTHER_DATA} To go on from its weights, give --init_from={checkpoint.folder} and a new --output_dir."
        )
    raise UserError(f"--output_dir={output_dir} holds a different run: {differences}. {remedy}")


def read_record(path: str, format: int, flag: str = "output_dir") -> dict[str, Any]:
    """Return the JSON file in which a command records its work in the folder of `flag`, if it has this format."""
    if (record := storage.read_json(path)).get("format") != format:
        raise UserError(f"{path} is not of format {format}. Upgrade Maskwright, or choose a new --{flag}.")
    return record


def refuse_another(kind: str, output_dir: str, stored: dict[str, Any], identity: dict[str, Any]) -> None:
    """Refuse a folder that holds a different search or comparison. What its identity lacks was added since."""
    if changed := [name for name in identity if stored.get(name, identity[name]) != identity[name]]:
        cause = f" {_OTHER_DATA}" if _DATA.issuperset(changed) else ""
        raise UserError(
            f"--output_dir={output_dir} holds a {kind} that differs in {', '.join(changed)}.{cause} Choose another."
        )


def find_model(flag: str, value: str) -> Repo:
    """Return the model that a flag names: a hub name, a model's folder, a checkpoint, or a run's folder."""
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
    """Return the run that this model is the result or a checkpoint of, if any. A fit's model is of one of its steps."""
    location = repo.location.rstrip("/") if storage.is_remote(repo.location) else os.path.realpath(repo.location)
    if repo.on_hub or not (found := re.fullmatch(r"(.*)/(model|checkpoints/step-\d+)", location)):
        return None
    if not storage.exists(storage.join(found[1], FIT)):
        return paths if storage.exists((paths := RunPaths.under(found[1])).flags) else None
    steps = map(RunPaths.under, storage.entries(storage.join(found[1], "steps")).values())
    whole = (step for step in steps if storage.exists(storage.join(step.model, WEIGHTS)))
    wanted = fingerprint(repo)
    return next((step for step in whole if fingerprint(Repo("", step.model)) == wanted), None)


def run_identity(stage: str, settings: TrainingSettings, spec: ModelSpec, **data: str | None) -> dict[str, Any]:
    """Return all that must stay the same when a run resumes: its model, fingerprints of its `data`, and its flags."""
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


def _can_resume(name: str, before: Any, now: Any) -> bool:
    return before == now or (name in LENGTHS and None not in (before, now) and now > before)


def _difference(name: str, before: Any, now: Any) -> str:
    if not name.startswith("--"):
        return f"the {name} is not the same"
    return f"{name} was {'unset' if before is None else before} and is now {'unset' if now is None else now}"

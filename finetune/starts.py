"""What `--starts` names: trained models, random weights, and the snapshots of a pretraining run."""

import dataclasses
import json
import re
from collections.abc import Iterator

from maskwright import flags, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.presets import PRESETS
from maskwright.models.weights import fingerprint
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.run_folder import find_model, run_of

_RANDOM, _SNAPSHOTS = "random", "snapshots:"


@dataclasses.dataclass(frozen=True)
class Start:
    name: str
    model: str | None = None
    tokenizer: str | None = None
    init_from: str | None = None
    minutes: float | None = None  # of pretraining, if they are known

    @property
    def short_name(self) -> str:
        """The end of its name, fit for a folder. TensorBoard calls its runs by that."""
        words = re.findall(r"\w+", self.name.rstrip("/").removesuffix("/model").rpartition("/")[2])
        return "-".join(words)[-40:] or "start"

    @property
    def flags(self) -> dict[str, str | None]:
        return {"model": self.model, "tokenizer": self.tokenizer, "init_from": self.init_from}


def starts_of(given: str, model: str | None, tokenizer: str | None) -> list[Start]:
    """`model` and `tokenizer` are for random weights, which otherwise take the shape of the first trained start."""
    names = [name.strip() for name in given.split(",") if name.strip()]
    trained = [name.removeprefix(_SNAPSHOTS) for name in names if not _is_untrained(name)]
    starts: list[Start] = []
    for name in names:
        like = name.partition(":")[2] if name.startswith(f"{_RANDOM}:") else None
        if name.startswith(_SNAPSHOTS):
            starts += _snapshots(name.removeprefix(_SNAPSHOTS))
        elif not _is_untrained(name):
            starts.append(_trained(name, find_model("starts", name)))
        elif like or (name == _RANDOM and trained and not (model or tokenizer)):
            starts.append(_random(name, like or trained[0]))
        elif tokenizer:
            starts.append(Start(name, model if name == _RANDOM else name, tokenizer, minutes=0.0))
        else:
            raise UserError(f"--starts={name} has no vocabulary. Give --tokenizer, or write random:MODEL.")
    if len(starts) < 2:
        raise UserError(f"--starts={given} names only one start. Give another, as in --starts=random,{given}")
    if (model or tokenizer) and not any(one.tokenizer == tokenizer and not one.init_from for one in starts):
        raise UserError("--model and --tokenizer are for `random` among the --starts. Add it, or drop them.")
    origins = {_origin(one.init_from) for one in starts if one.init_from and one.minutes is not None}
    return [
        dataclasses.replace(one, minutes=0.0) if one.init_from in origins - {None} and one.minutes is None else one
        for one in starts
    ]


def _is_untrained(name: str) -> bool:
    is_shape = name in PRESETS or name.endswith(".json") or name.partition(":")[0] == _RANDOM
    return is_shape and not storage.is_folder(name)


def _random(name: str, like: str) -> Start:
    repo = find_model("starts", like)
    return Start(name, repo.find("config.json"), like if repo.on_hub else repo.location, minutes=0.0)


def _trained(name: str, repo: Repo) -> Start:
    return Start(name, init_from=name if repo.on_hub else repo.location, minutes=_minutes(repo))


def _minutes(repo: Repo) -> float | None:
    """Return how long a model was pretrained: as its checkpoint says, or else as long as its whole run took."""
    if not repo.on_hub and (state := repo.json("state.json").get("state")):
        return state["seconds"] / 60
    if not (run := run_of(repo)) or not flags.value_in(run.flags, "objective") or not storage.exists(run.metric_lines):
        return None
    return json.loads(storage.read(run.metric_lines).splitlines()[-1])["seconds"] / 60


def _origin(location: str) -> str | None:
    """Return the `--init_from` of the run that a model came from."""
    return flags.value_in(run.flags, "init_from") if (run := run_of(Repo("", location))) else None


def _snapshots(name: str) -> Iterator[Start]:
    last = find_model("starts", name)
    if not (run := run_of(last)) or not (newest := (checkpoints := Checkpoints(run.checkpoints)).newest()):
        raise UserError(f"--starts={_SNAPSHOTS}{name} is not a run with checkpoints. Give a pretraining --output_dir.")
    if not (origin := _origin(last.location)):
        yield _random(_RANDOM, last.location)
    elif fingerprint(repo := find_model("init_from", origin)) == newest.identity["starting model"]:
        yield dataclasses.replace(_trained(origin, repo), minutes=0.0)
    else:
        raise UserError(f"{name} began from {origin}, which has changed since. Name each start in --starts.")
    if not (steps := sorted(set(newest.state.snapshots).intersection(checkpoints.steps()) - {newest.state.step})):
        say(f"{name} has no snapshots, so only its start and its end are compared. --keep_every makes them.")
    for folder in map(checkpoints.folder, steps):
        yield _trained(folder, Repo(last.flag, folder))
    yield _trained(name, last)

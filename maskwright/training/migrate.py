"""The one migration: a stored run keeps what it began with, whatever today's recipes and defaults would choose.

Nothing here refuses a run. What the user asks for is left as it is, and `run_folder` compares that with the stored run.
"""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from maskwright import flags
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import Origin, S
from maskwright.hub import Repo
from maskwright.models.families import complete
from maskwright.models.spec import ModelSpec, remembered_in
from maskwright.tokenizer.loading import tokenizer_of
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.run_folder import RunPaths, stored_flags
from maskwright.training.settings import TrainingSettings

# These are free to change, yet their defaults shape the result.
_CHOSEN_FOR_THE_RUN = ("model", "init_from", "eval_every", "strip_markup", "drop_duplicates")
DROPS_REPEATS = "repeats dropped by default"  # A pretraining run whose identity lacks this key read every copy.


def for_run(settings: S, paths: RunPaths) -> S:
    """Return the settings with the flags of the run in this folder, except for those that the user gave."""
    checkpoint = Checkpoints(paths.checkpoints).peek()
    if not checkpoint or (written := stored_flags(type(settings), paths)) == {}:  # no run, or another stage's
        return settings
    free = {
        name: written.get(name, settings.__dataclass_fields__[name].default)
        for name, rule in flags.rules(type(settings)).items()
        if written and rule.free and (name in _CHOSEN_FOR_THE_RUN or settings.origins.get(name) is Origin.RECIPE)
    }
    if "drop_duplicates" in free and DROPS_REPEATS not in checkpoint.identity:
        free["drop_duplicates"] = bool(free["drop_duplicates"])
    return _keeping(settings, _fixed_flags(settings, checkpoint.identity) | free, checkpoint.given)


def for_identity(settings: S, identity: Mapping[str, Any]) -> S:
    """Return the settings with the flags of a stored search or comparison, except for those that the user gave."""
    return _keeping(settings, _fixed_flags(settings, identity), None)


def for_model(spec: ModelSpec, settings: TrainingSettings, paths: RunPaths) -> ModelSpec | None:
    """Return the starting model with the config and the tokenizer that the run in this folder read from the same files.

    None means that there is no run, or that `spec` is really another model than the one that it began with.
    """
    checkpoint = Checkpoints(paths.checkpoints).peek()
    if not checkpoint or checkpoint.identity["starting model"] != spec.fingerprint():
        return None
    repo, shape = Repo(f"--output_dir={paths.root}", checkpoint.folder), checkpoint.identity["model"]
    # The saved config still has the keys that the run passed over. Without our marks, it is read as its source is now.
    as_read_today = complete({k: v for k, v in repo.json("config.json").items() if "maskwright" not in k}, repo.flag)
    config = {key: was for key, was in shape.items() if was != as_read_today.get(key) == spec.config.get(key)}
    tokenizer, kept = tokenizer_of(repo), list(config)
    if tokenizer.fingerprint() != spec.tokenizer.fingerprint():
        written = stored_flags(type(settings), paths) or {}
        same_flags = all(written.get(key) == getattr(settings, key) for key in ("tokenizer", "cased", "strip_accents"))
        if not same_flags or tokenizer.vocabulary != spec.tokenizer.vocabulary:
            return None
        kept.append("tokenizer")
    if kept:
        say(f"The run keeps the {' and '.join(kept)} of its checkpoint, since its start is read differently now.")
    if spec.definition:
        spec = spec.redefined(similarity=repo.json("config_sentence_transformers.json")["similarity_fn_name"])
    return dataclasses.replace(spec.changed(**config), tokenizer=tokenizer)


def choices(paths: RunPaths) -> dict[str, Any]:
    """Return what the run in this folder took for its positive class and its longest answer, or {} if there is none."""
    if not (checkpoint := Checkpoints(paths.checkpoints).peek()):
        return {}
    config = Repo(f"--output_dir={paths.root}", checkpoint.folder).json("config.json")
    kept = {"positive_label": config.get("id2label", {}).get("1")} | remembered_in(config)
    return {name: kept.get(name) for name in ("positive_label", "max_answer_length")}


def _fixed_flags(settings: flags.Settings, identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored flags that may not change."""
    stored = settings.stored(identity)
    return {flag[2:]: stored[flag] for flag in settings.identity()}


def _keeping(settings: S, stored: dict[str, Any], given_then: Collection[str] | None) -> S:
    """Return the settings with the stored values of the flags that the user has left open, and say which differ.

    `given_then` are the flags that the run's own command set, if that is known. The others were chosen for it.
    """
    groups = {name: rule.group or name for name, rule in flags.rules(type(settings)).items()}
    users = {groups[n] for n in groups if settings.is_given(n) and settings.origins.get(n, Origin.USER) is Origin.USER}
    kept = {name: value for name, value in stored.items() if groups[name] not in users}
    if _is_of_another_recipe(settings, kept):
        return settings
    try:
        migrated = settings.changed(**kept).with_origins({**settings.origins, **dict.fromkeys(kept, Origin.RUN)})
    except UserError:  # the user's flags contradict the stored ones, so it is another run
        return settings
    differing = [
        f"no --{name}" if value is None else f"--{name}={flags.spelled(value)}"
        for name, value in kept.items()
        if value != (now := getattr(settings, name)) and (now is not None or given_then is None or name in given_then)
    ]
    if differing:
        say(f"The run keeps the flags that it began with: {', '.join(differing)}.")
    return migrated


def _is_of_another_recipe(settings: flags.Settings, stored: dict[str, Any]) -> bool:
    """Return whether the stored flags differ from the recipe that is asked for, and are as near to another or to none.

    A run does not record its recipe's name. A recipe that has changed is still nearer to its runs than any other is.
    """

    def distance(recipe: dict[str, Any]) -> int:
        values = {name: recipe.get(name, settings.__dataclass_fields__[name].default) for name in stored}
        return sum(value not in (None, stored[name]) for name, value in values.items())

    asked = {name: getattr(settings, name) for name in stored if settings.origins.get(name) is Origin.RECIPE}
    if asked.items() <= stored.items():
        return False
    others: list[dict[str, Any]] = [{}]
    for path in flags.recipes().values():
        with contextlib.suppress(UserError):  # it is for another command
            values, _ = flags.read(type(settings), [f"--flagfile={path}"])
            others.append({name: value for name, value in values.items() if name in stored})
    return any(distance(other) <= distance(asked) for other in others if other != asked)

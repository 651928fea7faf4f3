"""What a later command takes from an earlier run: its flags and its split."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from finetune.data.settings import DataSettings
from finetune.dataset import Dataset
from finetune.plan import before_reading, with_beir_files
from finetune.reading import capped, read_dataset
from finetune.settings import FinetuneSettings
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import rules, value_in
from maskwright.hub import Repo
from maskwright.tables.files import is_there
from maskwright.training import migrate
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.run_folder import RunPaths, run_of, stored_flags

_FILES = ("train_file", "dev_file", "test_file", "label_names", "data_dir", "beir_dir")
OF_THE_SPLIT = ("dev_fraction", "test_fraction", "split_seed", "group_near_duplicates")
_SCORE_ALL = "To score all of a file, give it as --test_file, and no --train_file."


def resumed(settings: FinetuneSettings, paths: RunPaths) -> FinetuneSettings:
    """The settings with whatever the command leaves out taken from the run in its folder, if there is one."""
    stored, settings = stored_flags(FinetuneSettings, paths) or {}, with_beir_files(migrate.for_run(settings, paths))
    reading = [name for name, rule in rules(DataSettings).items() if rule.free]
    is_same_file = settings.train_file == stored.get("train_file")  # Another file may have other columns.
    return _inherited(settings, stored, ["seeds", "show_text", *(reading if is_same_file else ["test_file"])])


def resumed_search(settings: FinetuneSettings, first_trial: RunPaths, identity: dict[str, Any]) -> FinetuneSettings:
    """The same for a search, whose `identity` is stored once its first trial has ended."""
    kept = migrate.for_identity(settings, identity) if identity else migrate.for_run(settings, first_trial)
    never = storage.exists(first_trial.flags) and value_in(first_trial.flags, "eval_every") == "0"
    return kept.changed(eval_every=settings.eval_every).with_defaults(eval_every=0 if never else None)


def examples_to_score(asked: FinetuneSettings, repo: Repo) -> Dataset:
    """The examples for `--evaluate_only`. A training file is split exactly as the model's own run split it."""
    config, run, asked = repo.json("config.json"), run_of(repo), with_beir_files(asked)
    stored = (run and stored_flags(FinetuneSettings, run)) or {}
    own_files = asked.train_file or not (asked.dev_file or asked.test_file or asked.glue_task)
    settings = before_reading(
        _inherited(asked, stored, [*rules(DataSettings), "metric"] if own_files else ["show_text"])
    )
    if not (settings.train_file or settings.dev_file or settings.test_file or settings.glue_task):
        raise UserError("--evaluate_only finds no examples to score. Give a --test_file.")
    if not settings.train_file or (settings.dev_file and (settings.test_file or not settings.test_fraction)):
        return read_dataset(settings, config)
    if not run or not stored:
        if "maskwright" in config:
            raise UserError(
                f"{repo.flag} is apart from its run, so it is not known which rows of {settings.train_file} it was "
                f"trained on. Give the run's folder. {_SCORE_ALL}"
            )
        say(f"warning: {settings.train_file} is split afresh. If the model was trained on it, the scores are too high.")
        return read_dataset(settings, config)
    for name in OF_THE_SPLIT:
        if asked.is_given(name) and getattr(asked, name) != stored.get(name, False):
            raise UserError(
                f"--{name} is not that of the run, so the model would be scored on rows that it trained on. Drop it."
            )
    added = {name: getattr(settings, name) for name in ("dev_file", "test_file") if name not in stored}
    as_it_ran = settings.changed(**dict.fromkeys(added), max_examples=stored.get("max_examples"))
    data = read_dataset(as_it_ran, config)
    if not (checkpoint := Checkpoints(run.checkpoints).newest()):
        say(f"warning: the run has no checkpoints left, so nothing shows whether {settings.train_file} is the same.")
    elif checkpoint.identity["labelled data"] != data.fingerprint():
        raise UserError(
            f"{settings.train_file} does not give the examples that the run had, so its split cannot be made again. "
            f"Give the run's own file. {_SCORE_ALL}"
        )
    splits = data.splits
    if any(added.values()):
        only_added = as_it_ran.changed(**dict.fromkeys(("train_file", "dev_file", "test_file")) | added)
        splits = splits | read_dataset(only_added, config).splits
    return dataclasses.replace(data, splits=capped(splits, data.task, data.labels, settings))


def _inherited(settings: FinetuneSettings, stored: dict[str, Any], names: Iterable[str]) -> FinetuneSettings:
    """The settings with the stored value of each of these flags that is not given, unless its file is gone."""
    taken = {name: stored[name] for name in names if name in stored and not settings.is_given(name)}
    taken = {name: value for name, value in taken.items() if name not in _FILES or is_there(value)}
    if settings.train_file or settings.glue_task:  # Either one replaces the other.
        taken = {name: value for name, value in taken.items() if name not in ("train_file", "glue_task", "data_dir")}
    if changed := [name for name, value in taken.items() if value != getattr(settings, name)]:
        say(f"As in the run itself: {', '.join(f'--{name}' for name in changed)}.")
    return settings.changed(**taken)

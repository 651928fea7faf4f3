"""What a later command takes from an earlier run: its flags and its split."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from finetune.data.duplicates import MARK
from finetune.data.settings import DataSettings
from finetune.dataset import Dataset
from finetune.holding_out import HoldOut
from finetune.plan import before_reading, with_beir_files
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from finetune.tasks.choosing import task_of
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import rules, value_in
from maskwright.hub import Repo
from maskwright.models.heads import Config
from maskwright.models.spec import trained_on
from maskwright.tables.files import is_there
from maskwright.training import migrate
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.run_folder import RunPaths, run_of, stored_flags

_FILES = ("train_file", "dev_file", "test_file", "label_names", "data_dir", "beir_dir")
OF_THE_SPLIT = ("folds", "dev_fraction", "test_fraction", "split_seed", "holdout")
_SCORE_ALL = "To score all of a file, give it as --test_file, and no --train_file."


def resumed(settings: FinetuneSettings, paths: RunPaths) -> FinetuneSettings:
    """Return the settings with whatever the command leaves out taken from the run in its folder, if there is one."""
    stored, settings = stored_flags(FinetuneSettings, paths) or {}, with_beir_files(migrate.for_run(settings, paths))
    reading = [name for name, rule in rules(DataSettings).items() if rule.free]
    is_same_file = settings.train_file == stored.get("train_file")  # Another file may have other columns.
    return _inherited(settings, stored, ["seeds", "show_text", *(reading if is_same_file else ["test_file"])])


def resumed_search(settings: FinetuneSettings, first_trial: RunPaths, identity: dict[str, Any]) -> FinetuneSettings:
    """Return the same for a search, whose `identity` is stored once its first trial has ended."""
    kept = migrate.for_identity(settings, identity) if identity else migrate.for_run(settings, first_trial)
    never = storage.exists(first_trial.flags) and value_in(first_trial.flags, "eval_every") == "0"
    return kept.changed(eval_every=settings.eval_every).with_defaults(eval_every=0 if never else None)


def trained_rows(repo: Repo) -> bytes:
    """Return the marks of the rows that a model was trained on. Without a record, its run's files are read again."""
    if (record := trained_on(repo)) or not (run := run_of(repo)):
        return record
    data = examples_of(run, repo.json("config.json"))
    return data.trained_on if data and _is_the_split_of(run, data) else b""


def fold_models(repo: Repo, count: int) -> list[Repo]:
    """Return the models of the folds that scored a model, or none unless its run has kept exactly so many."""
    if not (run := run_of(repo)) or not repo.location.rstrip("/").endswith("/model"):
        return []
    folds = [Repo(repo.flag, (run / f"folds/{number}").model) for number in range(1, count + 2)]
    return folds[:-1] if [bool(one.find("config.json")) for one in folds] == [True] * count + [False] else []


def known_before(models: Iterable[Repo]) -> bytes:
    """Return the marks of the rows that all these models of folds know, which are those that no fold could hold out."""
    return functools.reduce(np.intersect1d, (np.frombuffer(trained_on(one), MARK) for one in models)).tobytes()


def knows_only(repo: Repo, data: Dataset) -> bool:
    """Return whether a model has learned from no row but those that training on this data set learns from."""
    return bool(np.isin(np.frombuffer(trained_on(repo), MARK), np.frombuffer(data.trained_on, MARK)).all())


def examples_of(run: RunPaths, config: Config | None = None) -> Dataset | None:
    """Return what a fine-tuning run's files hold now, or None if they are gone or cannot be read."""
    if stored := _as_it_ran(run):
        with contextlib.suppress(UserError), contextlib.redirect_stderr(io.StringIO()):
            return read_dataset(before_reading(FinetuneSettings(**stored)), config)
    return None


def examples_behind(repo: Repo) -> Dataset | None:
    """Return the examples of the run that made a model, if they can be read."""
    return examples_of(run) if (run := run_of(repo)) else None


def refuse_unknown_past(repo: Repo, data: Dataset) -> None:
    """Refuse to cut splits for a model without a record, if it was fine-tuned here on labels like these."""
    config, settings = repo.json("config.json"), data.settings
    is_alike = "maskwright" in config and set(task_of(config)[1].labels) == set(data.labels)
    cuts = not settings.dev_file or settings.folds or (settings.test_fraction and not settings.test_file)
    if is_alike and settings.holdout == "strict" and settings.train_file and cuts:
        raise UserError(
            f"{repo.flag} was fine-tuned on these labels, and has no record of its rows, so it may know those that "
            f"would be held out. Give its run's folder, or only files to score it on. If it never saw "
            f"{settings.train_file}, give --holdout=near."
        )


def examples_to_score(asked: FinetuneSettings, repo: Repo) -> Dataset:
    """Return the examples for `--evaluate_only`. A training file is split exactly as the model's own run split it."""
    config, run, asked, seen = repo.json("config.json"), run_of(repo), with_beir_files(asked), trained_rows(repo)
    stored = _as_it_ran(run) if run else {}
    own_files = asked.train_file or not (asked.dev_file or asked.test_file or asked.glue_task)
    settings = before_reading(
        _inherited(asked, stored, [*rules(DataSettings), "metric"] if own_files else ["show_text"])
    )
    if not (settings.train_file or settings.dev_file or settings.test_file or settings.glue_task):
        raise UserError("--evaluate_only finds no examples to score. Give a --test_file.")
    needs_no_split = not settings.train_file or (
        settings.dev_file and (settings.test_file or not settings.test_fraction)
    )
    if needs_no_split or (settings.embeds and not stored and (run or repo.on_hub)):  # The latter has seen no pairs.
        return read_dataset(settings, config, seen)
    if not run or not stored:
        raise UserError(
            f"{repo.flag} is apart from its run, so it is not known which rows of {settings.train_file} it was "
            f"trained or chosen on. Give the run's folder. {_SCORE_ALL}"
        )
    for name in OF_THE_SPLIT:
        if asked.is_given(name) and getattr(asked, name) != stored.get(name):
            raise UserError(
                f"--{name} is not that of the run, so the model would be scored on rows that it trained on. Drop it."
            )
    files = {name: getattr(settings, name) for name in ("dev_file", "test_file")}
    own = dict.fromkeys(files)
    for name in files.keys() & stored.keys():
        own[name] = stored[name] if is_there(stored[name]) else files[name]  # The run's file may have moved.
    as_it_ran = settings.changed(**own, max_examples=stored.get("max_examples"))
    # The model knows every row of its folds, so those can be dealt again only from what their own models know.
    folds = fold_models(repo, stored.get("folds") or 0)
    data = read_dataset(as_it_ran, config, known_before(folds) if folds else trained_on(repo))
    if not _is_the_split_of(run, data):
        raise UserError(
            f"{settings.train_file} is not known to give the examples that the run had, so its split cannot be made "
            f"again. That needs the run's own file, and a checkpoint. {_SCORE_ALL}"
        )
    splits = data.splits
    if added := {name: path for name, path in files.items() if path != own[name]}:
        only_added = as_it_ran.changed(**dict.fromkeys(("train_file", *files)) | added, holdout=asked.holdout)
        splits = splits | read_dataset(only_added, config, seen).splits
    return dataclasses.replace(data, splits=HoldOut(settings, data.task, data.labels).capped(splits))


def _as_it_ran(run: RunPaths) -> dict[str, Any]:
    """Return the flags of a fine-tuning run, with the way in which it held rows out. It is empty for any other run."""
    if not (stored := stored_flags(FinetuneSettings, run)):
        return {}
    checkpoint = Checkpoints(run.checkpoints).peek()
    began = FinetuneSettings.stored(checkpoint.identity if checkpoint else {})
    return {"holdout": began["--holdout"], "folds": 0} | stored


def _is_the_split_of(run: RunPaths, data: Dataset) -> bool:
    checkpoint = Checkpoints(run.checkpoints).peek()
    return bool(checkpoint and checkpoint.identity["labelled data"] == data.fingerprint())


def _inherited(settings: FinetuneSettings, stored: dict[str, Any], names: Iterable[str]) -> FinetuneSettings:
    """Return the settings with the stored value of each of these flags that is not given, unless its file is gone."""
    taken = {name: stored[name] for name in names if name in stored and not settings.is_given(name)}
    taken = {name: value for name, value in taken.items() if name not in _FILES or is_there(value)}
    if settings.train_file or settings.glue_task:  # Either one replaces the other.
        taken = {name: value for name, value in taken.items() if name not in ("train_file", "glue_task", "data_dir")}
    if changed := [name for name, value in taken.items() if value != getattr(settings, name)]:
        say(f"As in the run itself: {', '.join(f'--{name}' for name in changed)}.")
    return settings.changed(**taken)

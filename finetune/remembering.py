"""What a later command takes from an earlier run: its flags, its split and its results."""

import dataclasses
import math
from typing import Any

from finetune.data.dataset import Dataset, capped, load_dataset
from finetune.data.settings import DataSettings
from finetune.settings import FinetuneSettings
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import rules
from maskwright.hub import Repo
from maskwright.tables.files import is_there
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.run_folder import RunPaths, run_of, stored_flags

_FILES = ("train_file", "dev_file", "test_file", "label_names", "data_dir", "beir_dir")
_OF_THE_SPLIT = ("dev_fraction", "test_fraction", "split_seed", "group_near_duplicates")
# Keys of metrics.json.
_BY_SPLIT = (
    "intervals",
    "truncated",
    "baseline",
    "seeds",
    "undefined_auc",
    "by_type",
    "documents",
    "frozen",
    "teacher",
)


def running_again(settings: FinetuneSettings, paths: RunPaths) -> FinetuneSettings:
    """With the run's own files, columns and seeds, where the command leaves them out."""
    stored = stored_flags(FinetuneSettings, paths)
    reading = [name for name, rule in rules(DataSettings).items() if rule.free]
    same = settings.train_file == (stored or {}).get("train_file")  # another file may have other columns
    return _inherited(settings, stored, ["seeds", "show_text", "fit_head", *(reading if same else ["test_file"])])


def examples_to_score(settings: FinetuneSettings, repo: Repo) -> tuple[FinetuneSettings, Dataset]:
    """For `--evaluate_only`. Whatever is split off a training file is what the model's own run split off it."""
    config, run = repo.json("config.json"), run_of(repo)
    stored = stored_flags(FinetuneSettings, run) if run else None
    settings = settings.with_beir_files()
    own_files = bool(settings.train_file or not (settings.dev_file or settings.test_file or settings.glue_task))
    asked = settings
    settings = _inherited(asked, stored, [*rules(DataSettings), "metric"] if own_files else ["show_text"])
    if not (settings.train_file or settings.dev_file or settings.test_file or settings.glue_task):
        raise UserError("--evaluate_only finds no examples to score. Give a --test_file.")
    if not settings.train_file or (settings.dev_file and (settings.test_file or not settings.test_fraction)):
        return load_dataset(settings, config)
    remedy = "To score all of a file, give it as --test_file, and no --train_file."
    if not run or not stored:
        if "maskwright" in config:
            raise UserError(
                f"{repo.flag} is apart from its run, so it is not known which rows of {settings.train_file} it was "
                f"trained on. Give the run's folder. {remedy}"
            )
        say(f"warning: {settings.train_file} is split afresh. If the model was trained on it, the scores are too high.")
        return load_dataset(settings, config)
    if others := [
        name for name in _OF_THE_SPLIT if asked.is_given(name) and getattr(asked, name) != stored.get(name, False)
    ]:
        raise UserError(
            f"--{others[0]} is not that of the run, so the model would be scored on rows that it was trained on. "
            "Drop it."
        )
    added = {name: getattr(settings, name) for name in ("dev_file", "test_file") if name not in stored}
    as_it_ran = settings.changed(**dict.fromkeys(added), max_examples=stored.get("max_examples"))
    as_it_ran, data = load_dataset(as_it_ran, config)
    if not (checkpoint := Checkpoints(run.checkpoints).newest()):
        say(
            f"warning: the run has no checkpoints left, so it cannot be checked that {settings.train_file} is the same."
        )
    elif checkpoint.identity["labelled data"] != data.fingerprint():
        raise UserError(
            f"{settings.train_file} does not give the examples that the run had, so its split cannot be made again. "
            f"Give the run's own file. {remedy}"
        )
    splits = data.splits
    if any(added.values()):
        more = as_it_ran.changed(**dict.fromkeys(("train_file", "dev_file", "test_file")) | added)
        splits = splits | load_dataset(more, config)[1].splits
    settings = as_it_ran.changed(max_examples=settings.max_examples)
    return settings, dataclasses.replace(
        data, splits=capped(data.task, splits, settings) if settings.max_examples else splits
    )


def _inherited(settings: FinetuneSettings, stored: dict[str, Any] | None, names: list[str]) -> FinetuneSettings:
    taken = {name: (stored or {})[name] for name in names if name in (stored or {}) and not settings.is_given(name)}
    taken = {name: value for name, value in taken.items() if name not in _FILES or is_there(value)}
    if settings.train_file or settings.glue_task:  # they are alternatives
        taken = {name: value for name, value in taken.items() if name not in ("train_file", "glue_task", "data_dir")}
    if changed := [name for name, value in taken.items() if value != getattr(settings, name)]:
        say(f"As in the run itself: {', '.join(f'--{name}' for name in changed)}.")
    return settings.changed(**taken)


def with_earlier_results(results: dict[str, Any], path: str) -> dict[str, Any]:
    """Scores that this command did not ask for stay. If they are of other weights, they stay in a file of their own."""
    try:
        earlier = storage.read_json(path) if storage.exists(path) else {}
    except storage.InvalidJson:
        return results

    def is_unchanged(split: str) -> bool:
        """Or was not scored this time."""
        before, now = (one.get(split, {}).get("loss", math.nan) for one in (earlier, results))
        return split not in results or math.isclose(before, now, rel_tol=1e-3, abs_tol=1e-6)

    if earlier.get("step") == results["step"] and is_unchanged("dev"):
        kept = {
            key: {name: one for name, one in earlier.get(key, {}).items() if is_unchanged(name)} for key in _BY_SPLIT
        }
        merged = {key: both for key in _BY_SPLIT if (both := kept[key] | results.get(key, {}))}
        return results | {key: earlier[key] for key in earlier if key not in (*_BY_SPLIT, *results)} | merged
    if lost := sorted(earlier.keys() & {"test", "seeds"} - results.keys()):
        aside = f"{path.removesuffix('.json')}-step-{earlier.get('step', 0)}.json"
        storage.write(aside, storage.json_bytes(earlier))
        say(f"warning: the earlier {' and '.join(lost)} scores are of other weights, so they have moved to {aside}")
    return results

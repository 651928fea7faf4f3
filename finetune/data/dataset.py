"""All of a run's examples: read, checked and split before any training."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any

from finetune.data import glue, splits
from finetune.data.duplicates import near_pairs, warn_of_overlap
from finetune.data.examples import Examples, Splits, is_empty
from finetune.data.labels import first_index, point_out_missing, read_names, with_class_names, without_missing
from finetune.settings import FinetuneSettings
from finetune.tasks import TASKS, choose_task, task_of
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.models.heads import Config
from maskwright.tables.sources import open_tables


@dataclasses.dataclass(frozen=True)
class Dataset:
    task: Task
    splits: Splits  # train, dev, and perhaps test or dev_mismatched
    reading: dict[str, Any]  # the columns and the header, which the model remembers for predicting
    submissions: Splits  # GLUE's unlabelled tests

    @property
    def held_out(self) -> Splits:
        return {name: split for name, split in self.splits.items() if name != "train"}

    def fingerprint(self, names: Iterable[str] = ("train", "dev")) -> str:
        """By default, of the splits that decide the weights."""
        digest = hashlib.sha256(repr(self.task.labels).encode())
        for name in names:
            texts, targets = self.splits[name].texts, self.splits[name].targets
            ragged = targets.dtype == object
            digest.update(repr(texts).encode() + (repr(targets.tolist()).encode() if ragged else targets.tobytes()))
        return digest.hexdigest()[:16]


def load_dataset(settings: FinetuneSettings, trained: Config | None = None) -> tuple[FinetuneSettings, Dataset]:
    """Also fills in the flags that follow from the data. `trained` is the config of a model to score, or to teach."""
    settings, names = settings.with_beir_files(), read_names(settings.label_names) if settings.label_names else None
    if trained is not None:
        own = task_of(trained, settings.task)
        if settings.task not in (None, own.name) or (names and own.labels not in (names, own.labels_for(names))):
            raise UserError(f"This model is one for {own.name}, with its own labels. Drop --task and --label_names.")
        settings, names = settings.with_defaults(task=own.name), own.labels
    elif names and settings.task:
        names = TASKS[settings.task].labels_for(names)
    if benchmark := glue.named(settings.glue_task) if settings.glue_task else None:
        settings = settings.with_defaults(task=benchmark.task, metric=benchmark.metric)
    remembered = {} if settings.embeds else (trained or {}).get("maskwright", {})
    read, reading = _read(settings, benchmark, remembered, names)
    read, names = _by_declared_names(read, names, settings)
    read = {name: _complete_rows(examples, settings, benchmark) for name, examples in read.items()}
    by_index = names and not benchmark and "first_label" in TASKS[settings.task or next(iter(TASKS))].flags
    if names and by_index and (first := remembered.get("first_label") or first_index(read, names)):
        settings = settings.with_defaults(first_label=first)

    kind = choose_task(settings.task, next(iter(read.values())), bool(names))
    _check_flags(kind, settings)
    as_trained = {name: remembered.get(name) for name in ("positive_label", "max_answer_length")}
    task, targets = kind.parse(read, names, settings.with_defaults(**as_trained))
    if not settings.missing_label and not task.by_offsets:
        point_out_missing(next(iter(read.values())))
    read = {name: dataclasses.replace(examples, targets=targets[name]) for name, examples in read.items()}
    settings = settings.with_defaults(
        task=task.name, split_seed=settings.seed, test_fraction=0.1 * (list(read) == ["train"])
    )
    if "train" in read:
        given, read = set(read), _split(task, read, settings)
        warn_of_overlap(read, read.keys() - given, settings.group_near_duplicates)
    if settings.max_examples:
        read = capped(task, read, settings)
    if settings.trains:
        _check_training(task, read["train"], settings.show_text)
    for warning in (
        () if benchmark else task.cautions(next(iter(read.values())).targets, settings.metric, settings.show_text)
    ):
        say(f"warning: {warning}")
    tests = benchmark.unlabelled_tests(settings.data_dir or "") if benchmark and not settings.max_examples else {}
    say("Examples: " + ", ".join(f"{len(examples):,} {name}" for name, examples in read.items()))
    return settings, Dataset(task, read, reading, tests)


def _read(
    settings: FinetuneSettings, benchmark: glue.GlueTask | None, trained: dict[str, Any], names: list[str] | None
) -> tuple[Splits, dict[str, Any]]:
    files = (
        {name: ("data_dir", path) for name, path in benchmark.files(settings.data_dir or "").items()}
        if benchmark
        else {}
    )
    for name in ("train", "dev", "test"):
        if path := getattr(settings, f"{name}_file"):
            files[name] = (f"{name}_file", path)
    known: dict[str, str] = {
        flag: trained[flag] for flag in ("text_column", "text_pair_column", "label_column") if flag in trained
    }
    kind, known = TASKS[settings.task] if settings.task else Task, benchmark.columns if benchmark else known
    sought = [getattr(settings, f"{one}_column") or known.get(f"{one}_column", one) for one in ("text", "label")]
    options: dict[str, Any] = {"bare_tabs": bool(benchmark), "columns": sought, "exact": kind.by_offsets}
    with contextlib.ExitStack() as keep:
        tables = {
            name: open_tables(path, flag, settings, keep, documents=not kind.by_offsets, **options)
            for name, (flag, path) in files.items()
        }
        read, reading = kind.read(tables, known, settings, names or ())
    if settings.missing_label:
        read = {name: without_missing(examples, settings.missing_label) for name, examples in read.items()}
    return read, reading


def _by_declared_names(
    read: Splits, names: list[str] | None, settings: FinetuneSettings
) -> tuple[Splits, list[str] | None]:
    """The names that files declare hold, unless the user or a model has others."""
    declared = next((examples.class_names for examples in read.values() if examples.class_names), None)
    takes_names = "label_names" in TASKS[settings.task].flags if settings.task else True
    if not declared or not takes_names or (names and not set(declared) <= set(names)):
        return read, names
    return {name: with_class_names(one) if one.class_names else one for name, one in read.items()}, names or declared


def _complete_rows(examples: Examples, settings: FinetuneSettings, benchmark: glue.GlueTask | None) -> Examples:
    """Each of the others stops the command, or is counted."""
    empty = [row for row in examples.rows if is_empty(row.text)]
    if empty and settings.empty_text == "skip":
        say(f"{examples.where(empty)}: {len(empty):,} row(s) without text are skipped.")
        examples = examples.take([at for at, row in enumerate(examples.rows) if not is_empty(row.text)])
    if not examples.rows:
        raise UserError(f"No row of {examples.path} has both a text and a label. Check the columns.")
    policy = benchmark.unlabelled if benchmark and settings.unlabelled == "error" else settings.unlabelled
    if policy != "keep" and (bare := [row for row in examples.rows if not any(row.cells)]):
        if policy == "error" or len(bare) == len(examples):
            may_keep = (settings.task and "unlabelled=keep" in TASKS[settings.task].flags) or len(bare[0].cells) > 1
            keep = ", or --unlabelled=keep if no label applies" * may_keep
            raise UserError(f"{examples.where(bare)}: there is no label. Fill it in, or give --unlabelled=skip{keep}.")
        say(f"{examples.where(bare)}: {len(bare):,} row(s) without a label are skipped.")
        examples = examples.take([at for at, row in enumerate(examples.rows) if any(row.cells)])
    if empty := [row for row in examples.rows if not all(row.parts)]:
        if not benchmark:
            raise UserError(f"{examples.where(empty)}: there is no text. Fill it in, or give --empty_text=skip.")
        say(f"warning: {examples.where(empty)}: a text is empty. The benchmark is used as it stands.")
    if settings.group_column and (loose := [row for row in examples.rows if not row.group.strip()]):
        raise UserError(f"{examples.where(loose)}: --group_column={settings.group_column} is empty. Fill it in.")
    return examples


def _check_flags(kind: type[Task], settings: FinetuneSettings) -> None:
    for flag in sorted({flag for other in TASKS.values() for flag in other.flags} - set(kind.flags)):
        name, _, value = flag.partition("=")
        if (given := getattr(settings, name)) and value in ("", given):
            takers = " or ".join(other.name for other in TASKS.values() if flag in other.flags)
            raise UserError(f"--{flag} means nothing in {kind.name}, and would need --task={takers}. Drop it.")


def _split(task: Task, read: Splits, settings: FinetuneSettings) -> Splits:
    rest, whole = read["train"], len(read["train"])
    made, linked = {}, None
    if settings.group_near_duplicates:  # once, since the pairs that are found depend on the other rows
        linked = splits.families(rest.rows, near=near_pairs(rest.rows).tolist())
    for name, fraction in (("test", settings.test_fraction), ("dev", settings.dev_fraction)):
        if name in read or not fraction:
            continue
        families = splits.families(rest.rows) if linked is None else linked
        held = splits.stratified(
            task.strata(rest.targets), families, fraction * whole / len(rest), settings.split_seed, name
        )
        if not held:
            raise UserError(
                f"{rest.path} has too few distinct texts or groups to split. Add examples, or give a --dev_file."
            )
        left = [at for at in range(len(rest)) if at not in held]
        made[name], rest, linked = rest.take(sorted(held)), rest.take(left), linked and [linked[at] for at in left]
    return {"train": rest} | {name: (read | made)[name] for name in sorted({*read, *made} - {"train"})}


def capped(task: Task, read: Splits, settings: FinetuneSettings) -> Splits:
    most = settings.max_examples
    assert most and settings.split_seed is not None
    kept = dict(read)
    for name, examples in read.items():
        if len(examples) > most:
            say(f"--max_examples keeps {most:,} of the {len(examples):,} {name} examples.")
            kept[name] = examples.take(splits.sample(task.strata(examples.targets), most, settings.split_seed))
    return kept


def _check_training(task: Task, train: Examples, show_text: bool) -> None:
    first = task.answers(train.targets[:1])
    if all(task.answers(train.targets[at : at + 1]) == first for at in range(len(train))):
        raise UserError(
            f"Every training row of {train.path} has the same label. Check --label_column, or add examples."
        )
    counts = dict(enumerate(task.label_counts(train.targets)))
    for count, problem in ((0, "no training example"), (1, "only one example, which stays in training")):
        if rare := [repr(task.labels[at]) if show_text else f"number {at}" for at in counts if counts[at] == count]:
            more = f" and {len(rare) - 10:,} more" * (len(rare) > 10)
            say(f"warning: {len(rare):,} label(s) have {problem}: {', '.join(rare[:10])}{more}.")

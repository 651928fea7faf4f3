"""From files to a `Dataset`: every example is read, checked and put in a split before any training."""

import contextlib
import dataclasses
from collections import Counter
from typing import Any

from finetune.data import glue
from finetune.data.columns import refuse_other_than_text, refuse_second_text
from finetune.data.examples import Example, Examples, Splits
from finetune.data.labels import first_index, read_names, with_class_names
from finetune.data.numbers import without_totals
from finetune.data.texts import is_empty
from finetune.data.unlabelled import without_marks
from finetune.dataset import Dataset
from finetune.holding_out import HoldOut
from finetune.inference.decoder import Decoder
from finetune.plan import with_splits
from finetune.settings import FinetuneSettings
from finetune.tasks import TASKS, classification
from finetune.tasks.choosing import task_for, task_of
from finetune.tasks.tagging.annotations import is_for_tagging
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.models.heads import CLASSIFIER, Config
from maskwright.models.spec import remembered_in
from maskwright.randomness import hashed
from maskwright.tables.formats.class_folders import ClassFolders
from maskwright.tables.sources import open_tables


def read_dataset(settings: FinetuneSettings, trained: Config | None = None, seen: bytes = b"") -> Dataset:
    """`trained` is the config of a model that is to be scored or to teach, whose task, labels and columns hold.

    `seen` marks the rows that a model has trained on, which cannot be held out.
    """
    names, remembered = read_names(settings.label_names) if settings.label_names else None, {}
    if trained is not None and not settings.embeds:
        (own, decoder), remembered = task_of(trained), remembered_in(trained)
        if settings.task not in (None, own.name) or (
            names and decoder.labels not in (names, own.reader.labels_for(names))
        ):
            raise UserError(f"This model is one for {own.name}, with its own labels. Drop --task and --label_names.")
        kept = {
            name: getattr(settings, name) or remembered.get(name) for name in ("positive_label", "max_answer_length")
        }
        settings, names = settings.changed(task=own.name, **kept), decoder.labels
        if remembered and not settings.trains:  # A model that names no positive class was scored on its second.
            settings = settings.with_defaults(positive_label=decoder.choices().get("positive_label"))
    elif names and settings.task:
        names = TASKS[settings.task].reader.labels_for(names)
    asked = TASKS[settings.task] if settings.task else classification.TASK  # The labels may yet show another.
    benchmark = glue.named(settings.glue_task) if settings.glue_task else None

    read, reading = _read_files(asked, settings, benchmark, remembered, names)
    declared = next(
        (one.class_names for one in read.values() if one.class_names and "label_names" in asked.flags), None
    )
    read = without_marks(read, names or declared or (), settings, numeric="decimal_mark" in asked.flags)
    if declared and set(declared) <= set(names or declared):  # Otherwise the user or a model has other names.
        read = {name: with_class_names(one) if one.class_names else one for name, one in read.items()}
        names = names or declared
    if not (benchmark or asked.reader.exact):
        read = {name: without_totals(examples, settings) for name, examples in read.items()}
    blank = [row for row in read["train"].rows if not any(row.cells)] if "train" in read else []
    read = {name: _complete_rows(one, asked, settings, benchmark, name == "train") for name, one in read.items()}
    if names and not benchmark and "first_label" in asked.flags and settings.first_label is None:
        first = remembered.get("first_label") or first_index(read, names)
        settings = settings.changed(first_label=first if first or trained else None)
    task = task_for(settings.task, next(iter(read.values())), bool(names))
    _check_flags(task, settings)
    decoder, targets = task.reader.parse(read, names, settings)

    read = {name: dataclasses.replace(examples, targets=targets[name]) for name, examples in read.items()}
    settings = with_splits(settings, read)
    grouped = [row for one in read.values() for row in one.rows if row.group]  # Splitting renames their groups.
    read = (hold_out := HoldOut(settings, task, decoder.labels, seen))(read)
    families = hold_out.for_folds(read["train"]) if "train" in read and settings.folds != 0 else []
    if settings.trains:
        _check_training(task, decoder, read["train"], settings.show_text)
    tests = benchmark.unlabelled_tests(settings.data_dir or "") if benchmark and not settings.max_examples else {}
    say("Examples: " + ", ".join(f"{len(examples):,} {name}" for name, examples in read.items()))
    reading |= {"first_label": settings.first_label}
    raw = _apart(blank, grouped, read) if settings.unlabelled == "raw" else []
    return Dataset(settings, task, decoder, read, reading, tests, seen, families, raw)


def _apart(rows: list[Example], grouped: list[Example], read: Splits) -> list[Example]:
    """Return the rows that are of no held-out group, in an order that makes the first ones a fair sample."""
    texts = {row.text for name, split in read.items() if name != "train" for row in split.rows}
    held = {row.group for row in grouped if row.text in texts}
    return sorted((row for row in rows if row.group not in held), key=lambda row: hashed(row.text))


def _read_files(
    task: Task, settings: FinetuneSettings, benchmark: glue.GlueTask | None, trained: Config, names: list[str] | None
) -> tuple[Splits, dict[str, Any]]:
    found = benchmark.files(settings.data_dir or "") if benchmark else {}
    files = {name: (path, "data_dir") for name, path in found.items()}
    for name in ("train", "dev", "test"):
        if path := getattr(settings, f"{name}_file"):
            files[name] = (path, f"{name}_file")
    remembered = {flag: name for flag, name in trained.items() if flag.endswith("_column") and flag != "group_column"}
    known, exact = benchmark.columns if benchmark else remembered, task.reader.exact
    sought = [getattr(settings, f"{one}_column") or known.get(f"{one}_column", one) for one in ("text", "label")]
    options: dict[str, Any] = {"bare_tabs": bool(benchmark), "columns": sought, "exact": exact, "documents": not exact}
    with contextlib.ExitStack() as keep:
        tables = {name: open_tables(*file, settings, keep, **options) for name, file in files.items()}
        if not (settings.task or benchmark) and is_for_tagging(first := next(iter(tables.values()))[0], settings):
            raise UserError(f"The labels of {first.path} are words' tags, or spans. Give --task=tagging.")
        read, reading = task.reader.read(tables, known, settings, names or ())
        if isinstance(next(iter(tables.values()))[0].format, ClassFolders):
            reading |= {"documents": "file"}
        if task.head is CLASSIFIER and not known:
            columns = {flag: value for flag, value in reading.items() if flag.endswith("_column")}
            refuse_second_text(next(iter(tables.values()))[0], columns, reading["header"], settings)
    for examples in read.values():
        for at, flag in enumerate(("text_column", "text_pair_column")[: len(examples.rows[0].parts)]):
            refuse_other_than_text(examples, [(row, row.parts[at]) for row in examples.rows], flag)
    return read, reading


def _complete_rows(
    examples: Examples, task: Task, settings: FinetuneSettings, benchmark: glue.GlueTask | None, is_training: bool
) -> Examples:
    """Return the rows that have a text and a label. Any other row stops the command, or is skipped and counted."""
    empty = [row for row in examples.rows if is_empty(row.text)]
    if empty and settings.empty_text == "skip":
        say(f"{examples.where(empty)}: {len(empty):,} row(s) without text are skipped.")
        examples = examples.take([at for at, row in enumerate(examples.rows) if not is_empty(row.text)])
    if not examples.rows:
        raise UserError(f"No row of {examples.path} has both a text and a label. Check the columns.")
    policy = benchmark.unlabelled if benchmark and settings.unlabelled == "error" else settings.unlabelled
    if policy != "keep" and (bare := [row for row in examples.rows if not any(row.cells)]):
        if policy == "error" or len(bare) == len(examples):
            may_keep = "unlabelled=keep" in task.flags or len(bare[0].cells) > 1
            keep = ", or --unlabelled=keep if no label applies" * may_keep
            raise UserError(f"{examples.where(bare)}: there is no label. Fill it in, or give --unlabelled=skip{keep}.")
        fate = "are raw text" if policy == "raw" and is_training else "are skipped"
        say(f"{examples.where(bare)}: {len(bare):,} row(s) without a label {fate}.")
        examples = examples.take([at for at, row in enumerate(examples.rows) if any(row.cells)])
    if empty := [row for row in examples.rows if not all(row.parts)]:
        if not benchmark:
            raise UserError(f"{examples.where(empty)}: there is no text. Fill it in, or give --empty_text=skip.")
        say(f"{examples.where(empty)}: a text is empty. The benchmark is used as it stands.")
    if settings.group_column and (loose := [row for row in examples.rows if not row.group.strip()]):
        raise UserError(f"{examples.where(loose)}: --group_column={settings.group_column} is empty. Fill it in.")
    return examples


def _check_flags(task: Task, settings: FinetuneSettings) -> None:
    for flag in sorted({flag for other in TASKS.values() for flag in other.flags} - set(task.flags)):
        name, _, value = flag.partition("=")
        if (given := getattr(settings, name)) and value in ("", given):
            takers = " or ".join(other.name for other in TASKS.values() if flag in other.flags)
            raise UserError(f"--{flag} means nothing in {task.name}, and would need --task={takers}. Drop it.")


def _check_training(task: Task, decoder: Decoder, train: Examples, show_text: bool) -> None:
    first, *others = task.scorecard(decoder, train).true()
    if all(one == first for one in others):
        raise UserError(
            f"Every training row of {train.path} has the same label. Check --label_column, or add examples."
        )
    if "class_weights" not in task.flags:  # Only a task that can weigh its labels has one stratum for each.
        return
    counts = Counter(label for own in task.reader.strata(train.targets, decoder.labels) for label in own)
    for count, problem in ((0, "no training example"), (1, "only one example, which stays in training")):
        if rare := [
            repr(name) if show_text else f"number {at}" for at, name in enumerate(decoder.labels) if counts[at] == count
        ]:
            more = f" and {len(rare) - 10:,} more" * (len(rare) > 10)
            say(f"{len(rare):,} label(s) have {problem}: {', '.join(rare[:10])}{more}.")

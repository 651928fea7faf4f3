"""From the cells of label columns to a task, its labels' names and an array of targets for each split."""

import re
import unicodedata
from collections import Counter

import numpy as np

from finetune import label_lists, numbers
from finetune.examples import Examples
from finetune.label_lists import Lists
from finetune.settings import FinetuneSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.text.settings import Reading
from maskwright.text.tables import Table

MOST_CLASSES = 10_000
MOST_CELLS = 1 << 30  # rows times labels, in multilabel; 4 GB
Targets = dict[str, np.ndarray]  # by split: class indices `[rows]`, or floats `[rows, labels]`


def infer_task(examples: Examples, settings: FinetuneSettings, named: bool) -> str:
    """Scores and lists of labels are never taken for classes in silence."""
    cells = {row.cells[0] for row in examples.rows}
    about = f"The labels of {examples.path}"
    if settings.task not in (None, "classification"):
        return settings.task
    if not settings.task and (len(examples.label_columns) > 1 or all(map(label_lists.is_list, cells - {""}))):
        say(f"{about} come several to a row, so this is --task=multilabel.")
        return "multilabel"
    values = [numbers.readings(cell, set()) for cell in cells - {""}]
    numeric = sum(map(bool, values)) > 0.9 * len(values)
    doubt = None
    if any(len(parts := re.split(r"\s*[,;|]\s*", cell)) > 1 and set(parts) <= cells for cell in cells):
        doubt = (
            "look like lists, which need --task=multilabel" + ", or like scores, which need --task=regression" * numeric
        )
    elif numeric and any(value and not value[0].is_integer() for value in values):
        doubt = "look like scores, which need --task=regression"
    if doubt and not settings.task:
        raise UserError(f"{about} {doubt}. If each value is a class, give --task=classification.")
    if doubt:
        say(f"warning: {about} {doubt}. Each of the {len(values):,} values is taken for a class.")
    elif numeric and len(values) > 2 and not named:
        say(f"{about} are numbers, taken for {len(values):,} classes. If they are scores, give --task=regression.")
    return "classification"


def read_names(path: str) -> list[str]:
    names = [row.text("text_column") for row in Table(path, "label_names", Reading()).lines()]
    while names and not names[-1]:
        names.pop()
    seen = {""}
    for line, name in enumerate(names, 1):
        if _key(name) in seen:
            raise UserError(
                f"{path}, line {line}: this name is blank or a repeat. Give each label once, on its own line."
            )
        seen.add(_key(name))
    return names


def parse(
    task: str, splits: dict[str, Examples], names: list[str] | None, settings: FinetuneSettings
) -> tuple[list[str], Targets]:
    """`names` fixes the labels and their order. Otherwise they are those of the first split."""
    first = next(iter(splits.values()))
    if task != "multilabel" and len(first.label_columns) > 1:
        raise UserError(f"--label_column={settings.label_column} is several columns. Give one, or --task=multilabel.")
    if task == "regression":
        column = first.label_columns[0]
        return names or ["value" if column.isdecimal() else column], _values(splits)
    if task == "multilabel":
        lists, shown = label_lists.read(splits, settings.label_delimiter)
    else:
        lists, shown = {name: [row.cells for row in split.rows] for name, split in splits.items()}, None
    counts = Counter(label for rows in lists.values() for row in rows for label in row)
    names = names or shown or _usual_spellings(next(iter(lists.values())))
    if not 2 <= len(names) <= MOST_CLASSES:
        raise UserError(
            f"{first.path} has {len(names):,} distinct label(s). A classifier needs from 2 to {MOST_CLASSES:,}: "
            "check --label_column, or give --task=regression for scores."
        )
    ids = _ids(counts, names, settings.show_text)
    _check_known(splits, lists, ids, settings)
    if task == "classification":
        return names, {name: np.array([ids[label] for (label,) in rows], np.int32) for name, rows in lists.items()}
    if sum(map(len, splits.values())) * len(names) > MOST_CELLS:
        raise UserError(f"{first.path}: rows times labels come to over {MOST_CELLS:,}. Drop the rarest labels.")
    targets = {name: np.zeros((len(rows), len(names)), np.float32) for name, rows in lists.items()}
    for name, rows in lists.items():
        for at, row in enumerate(rows):
            targets[name][at, [ids[label] for label in row]] = 1
    return names, targets


def _key(label: str) -> str:
    """`Spam.` and `spam` are one class, as are `1` and `1.0`."""
    return re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", " ".join(unicodedata.normalize("NFKC", label).split()).casefold())


def _usual_spellings(rows: list[list[str]]) -> list[str]:
    usual: dict[str, str] = {}
    for label, _ in Counter(label for row in rows for label in row).most_common():
        usual.setdefault(_key(label), label)
    # Class 10 comes after class 9.
    return sorted(usual.values(), key=lambda label: (len(label) if label.isdecimal() else 1 << 30, label.casefold()))


def _ids(spellings: Counter[str], names: list[str], show_text: bool) -> dict[str, int]:
    """The index of each spelling that means one of the names."""
    by_key = {_key(name): index for index, name in enumerate(names)}
    ids = {label: by_key[_key(label)] for label in spellings if _key(label) in by_key}
    for label, index in ids.items():
        if label != names[index]:
            say(
                f"The label {label!r} is read as {names[index]!r}."
                if show_text
                else "Two spellings are read as one label."
            )
    if ids:
        return ids
    by_index = {str(index): index for index in range(len(names))}
    ids = {label: by_index[_key(label)] for label in spellings if _key(label) in by_index}
    if ids:
        say("The labels are read as indices from 0" + f": 0 is {names[0]!r}" * show_text + ".")
    return ids


def _check_known(splits: dict[str, Examples], lists: Lists, ids: dict[str, int], settings: FinetuneSettings) -> None:
    for name, split in splits.items():
        if unknown := next((label for row in lists[name] for label in row if label not in ids), None):
            rows = [row for row, labels in zip(split.rows, lists[name], strict=True) if unknown in labels]
            fault = (
                f"is not in {settings.label_names}. Correct it, or add it there"
                if settings.label_names
                else "never occurs in training. Correct it, or add examples of it"
            )
            raise UserError(f"{split.where(rows)}: the label{f' {unknown[:50]!r}' * settings.show_text} {fault}.")


def _values(splits: dict[str, Examples]) -> Targets:
    targets = {}
    for name, split in splits.items():
        cells = [row.cells[0] for row in split.rows]
        marks = numbers.decimal_marks(cells)
        values = [numbers.readings(cell, marks) for cell in cells]
        faults = {
            0: "the label is not a number, which --task=regression needs. Correct it",
            2: "the label's mark could be a decimal one or separate thousands. Write numbers as in 1200.5",
        }
        for count, fault in faults.items():
            if rows := [row for row, value in zip(split.rows, values, strict=True) if len(value) == count]:
                raise UserError(f"{split.where(rows)}: {fault}.")
        targets[name] = np.array(values, np.float32)
    return targets

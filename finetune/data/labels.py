"""Which spellings and numbers mean the same label, and which mean none."""

import contextlib
import functools
import json
import math
import re
from collections import Counter

from finetune.data.examples import Examples, Splits
from finetune.data.settings import DataSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tables.columns import label_key
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table

MOST_CLASSES = 10_000
Lists = dict[str, list[list[str]]]  # by split, each example's labels
_LOOKS_MISSING = re.compile(r"-1|-9+|-100|nan|null|n/?a|#n/a|<na>|\?+|-+|unlabell?ed|unsup")


def read_names(path: str) -> list[str]:
    names = [row.text("text_column") for row in Table(path, "label_names", Reading()).lines()]
    while names and not names[-1]:
        names.pop()
    seen = {""}
    for line, name in enumerate(names, 1):
        if label_key(name) in seen:
            raise UserError(
                f"{path}, line {line}: this name is blank or a repeat. Give each label once, on its own line."
            )
        seen.add(label_key(name))
    return names


def index_labels(
    splits: Splits, lists: Lists, names: list[str] | None, settings: DataSettings
) -> tuple[list[str], dict[str, int]]:
    """The labels in order, and the index of each spelling. Without `names`, they are those of the first split."""
    names = names or _usual_spellings(next(iter(lists.values())))
    if not 2 <= len(names) <= MOST_CLASSES:
        raise UserError(
            f"{next(iter(splits.values())).path} has {len(names):,} distinct label(s). A classifier needs from 2 to "
            f"{MOST_CLASSES:,}: check --label_column, or give --task=regression for scores."
        )
    ids = _ids(Counter(label for rows in lists.values() for row in rows for label in row), names, settings)
    _check_known(splits, lists, ids, settings)
    return names, ids


def single_cells(splits: Splits, settings: DataSettings) -> dict[str, list[str]]:
    """Each example's one label as it was written, by split."""
    if len(next(iter(splits.values())).label_columns) > 1:
        raise UserError(f"--label_column={settings.label_column} is several columns. Give one, or --task=multilabel.")
    return {name: [row.cells[0] for row in split.rows] for name, split in splits.items()}


def _usual_spellings(rows: list[list[str]]) -> list[str]:
    usual: dict[str, str] = {}
    for label, _ in Counter(label for row in rows for label in row).most_common():
        usual.setdefault(label_key(label), label)
    # Class 10 comes after class 9.
    return sorted(usual.values(), key=lambda label: (len(label) if label.isdecimal() else 1 << 30, label.casefold()))


def _ids(spellings: Counter[str], names: list[str], settings: DataSettings) -> dict[str, int]:
    """The index of each spelling that means one of the names."""
    by_key = {label_key(name): index for index, name in enumerate(names)}
    ids = {label: by_key[label_key(label)] for label in spellings if label_key(label) in by_key}
    for label, index in ids.items():
        if label != names[index]:
            say(
                f"The label {label!r} is read as {names[index]!r}."
                if settings.show_text
                else "Two spellings are read as one label."
            )
    if ids:
        return ids
    first = settings.first_label or 0
    by_index = {str(first + index): index for index in range(len(names))}
    ids = {label: by_index[label_key(label)] for label in spellings if label_key(label) in by_index}
    if ids:
        example = f": {first} is {names[0]!r}" * settings.show_text
        say(f"The labels are read as indices from {first}{example}. If not, give --first_label={1 - first}.")
    return ids


def _check_known(splits: Splits, lists: Lists, ids: dict[str, int], settings: DataSettings) -> None:
    for name, split in splits.items():
        if unknown := next((label for row in lists[name] for label in row if label not in ids), None):
            rows = [row for row, labels in zip(split.rows, lists[name], strict=True) if unknown in labels]
            fault = f"is not in {settings.label_names}" if settings.label_names else "never occurs in training"
            if _LOOKS_MISSING.fullmatch(label_key(unknown)):
                fault += f". If it means no label, give --missing_label={unknown} and --unlabelled=skip"
            elif not settings.label_names:
                fault += ". Correct it, or add examples of it"
            else:
                fault += ". Correct it" + (", or check --first_label" if unknown.isdecimal() else ", or add it there")
            raise UserError(f"{split.where(rows)}: the label{f' {unknown[:50]!r}' * settings.show_text} {fault}.")


def first_index(splits: Splits, names: list[str]) -> int:
    """The index that means the first name: 1 if the labels run from 1 to the number of names, and otherwise 0."""
    cells = {cell for split in splits.values() for row in split.rows for cell in row.cells}
    numbers = {int(number) for cell in cells for number in re.findall(r"(?<![\w.-])\d{1,9}(?=(?:\.0)?(?![\w.]))", cell)}
    return int(bool(numbers) and min(numbers) > 0 and max(numbers) == len(names))


def with_class_names(examples: Examples) -> Examples:
    """The examples with the names that their file declares in place of numbers. A negative number is no label."""
    names = examples.class_names or []

    @functools.cache
    def named(cell: str) -> str:
        numbers = [int(number) for number in re.findall(r"-?\d+", label_key(cell))]
        if not re.fullmatch(r"\[?[-\d\s,]+\]?", label_key(cell)) or any(number >= len(names) for number in numbers):
            return cell
        if any(number < 0 for number in numbers):
            return ""
        return json.dumps([names[number] for number in numbers]) if cell.startswith("[") else names[numbers[0]]

    if none := {at for at, row in enumerate(examples.rows) if row.cells[0] and not named(row.cells[0])}:
        say(
            f"warning: {examples.where(examples.rows[at] for at in sorted(none))}: {len(none):,} row(s) are skipped, "
            f"since -1 means no label where a file declares its {len(names)} classes. To say so yourself, give "
            "--missing_label=-1 and --unlabelled=skip."
        )
    kept = examples.take([at for at in range(len(examples)) if at not in none])
    return kept.relabelled(lambda cells: [named(cells[0])])


def without_missing(examples: Examples, value: str) -> Examples:
    """The examples with their labels blanked wherever any label column holds this value."""
    is_missing = functools.cache(lambda cell: label_key(cell) == label_key(value))
    return examples.relabelled(lambda cells: [""] * len(cells) if any(map(is_missing, cells)) else cells)


def point_out_missing(examples: Examples) -> None:
    """Warn of labels that look like a mark for none. A -1 is ordinary beside other negatives, or as one of two."""
    counts = Counter(row.cells[0] for row in examples.rows if len(row.cells) == 1)
    negative = {cell for cell in counts if re.match(r"-[\d.]", cell)}
    for cell, count in counts.items():
        ordinary = cell in negative and (len(negative) > 1 or len(counts) == 2)
        if (_LOOKS_MISSING.fullmatch(label_key(cell)) or cell == "None") and not ordinary:
            say(
                f"warning: {examples.path}: {count:,} row(s) have the label {cell!r}, which is taken as it stands. "
                f"If it means no label, give --missing_label={cell} and --unlabelled=skip."
            )


def class_weights(flag: str | None, labels: list[str]) -> dict[str, float] | None:
    """The weights that `--class_weights` gives by label, or None for `balanced`."""
    if flag == "balanced":
        return None
    weights = {}
    for part in flag.split(",") if flag else ():
        label, _, number = map(str.strip, part.rpartition(":"))
        with contextlib.suppress(ValueError):
            weights[label] = float(number)
        if label not in labels or not 0 < weights.get(label, 0) < math.inf:
            raise UserError(
                f"--class_weights: {part!r} is not one of the labels, a colon and a number above 0. "
                "Write it as in spam:5,ham:1, or give `balanced`."
            )
    return weights

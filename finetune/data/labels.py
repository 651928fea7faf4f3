"""Which spellings and numbers mean the same label."""

import contextlib
import functools
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from finetune.data.examples import Examples, Splits
from finetune.data.settings import DataSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.tables.columns import label_key
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table

MOST_CLASSES = 10_000
Lists = dict[str, list[list[str]]]  # by split, each example's labels
YES, NO = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}


def read_names(path: str) -> list[str]:
    names = [row.text("text_column") for row in Table(path, "label_names", Reading()).lines()]
    while names and not names[-1]:
        names.pop()
    seen = {""}
    for line, name in enumerate(names, 1):
        if name in seen:
            raise UserError(
                f"{path}, line {line}: this name is blank or a repeat. Give each label once, on its own line."
            )
        seen.add(name)
    if not names:
        raise UserError(f"{path} has no names. Give a label on each line.")
    return names


def index_labels(
    splits: Splits, lists: Lists, names: list[str] | None, settings: DataSettings
) -> tuple[list[str], dict[str, int]]:
    """Return the labels in order, and the index of each spelling. Without `names`, they are the first split's."""
    names = names or usual_spellings(next(iter(splits.values())).path, next(iter(lists.values())), settings.show_text)
    if not 2 <= len(names) <= MOST_CLASSES:
        raise UserError(
            f"{next(iter(splits.values())).path} has {len(names):,} distinct label(s). A classifier needs from 2 to "
            f"{MOST_CLASSES:,}: check --label_column, or give --task=regression for scores."
        )
    ids = _ids(Counter(label for rows in lists.values() for row in rows for label in row), names, settings)
    _check_known(splits, lists, ids, settings)
    return names, ids


def single_cells(splits: Splits, settings: DataSettings) -> dict[str, list[str]]:
    """Return each example's one label as it was written, by split."""
    if len(next(iter(splits.values())).label_columns) > 1:
        raise UserError(f"--label_column={settings.label_column} is several columns. Give one, or --task=multilabel.")
    return {name: [row.cells[0] for row in split.rows] for name, split in splits.items()}


def indices_among(names: list[str], spellings: Iterable[str]) -> dict[str, int]:
    """Return the index of each spelling that is one of the names, or differs only in form from exactly one of them."""
    exact, by_key = {name: at for at, name in enumerate(names)}, defaultdict(list)
    for at, name in enumerate(names):
        by_key[label_key(name)].append(at)
    found = {label: [exact[label]] if label in exact else by_key[label_key(label)] for label in spellings}
    return {label: indices[0] for label, indices in found.items() if len(indices) == 1}


def usual_spellings(path: str, rows: list[list[str]], show_text: bool) -> list[str]:
    """Return the commonest spelling of each label. Spellings that may be two labels, as CO and Co may, are refused.

    A second case is a slip if it is rare, or if most labels have one and this label is no short code.
    """
    counts, by_key = Counter(label for row in rows for label in row), defaultdict(list)
    for label, _ in counts.most_common():
        by_key[label_key(label)].append(label)
    cases = {key: [one for one in own[1:] if _cases(one) != _cases(own[0])] for key, own in by_key.items()}
    is_habit = sum(map(bool, cases.values())) > max(1, len(cases) / 2)
    for key, others in cases.items():
        usual, is_word = by_key[key][0], key in YES | NO or (is_habit and len(key) > 2)
        if others and counts[others[0]] >= max(2, counts[usual] / 10) and not (is_word and len(cases) > 1):
            raise UserError(
                f"{path}: two labels{f', {usual!r} and {others[0]!r},' * show_text} differ only in case. Give "
                "--label_names a file with a label on each line: with both to keep them apart, or one to merge them."
            )
    # Class 10 comes after class 9.
    usuals = (own[0] for own in by_key.values())
    return sorted(usuals, key=lambda label: (len(label) if label.isdecimal() else 1 << 30, label.casefold()))


def _cases(label: str) -> list[bool]:
    return [letter.isupper() for letter in label if letter.isalpha()]


def _ids(spellings: Counter[str], names: list[str], settings: DataSettings) -> dict[str, int]:
    """Return the index of each spelling that means one of the names."""
    ids = indices_among(names, spellings)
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
    if ids and settings.first_label is None and min(ids.values()) > 0:
        raise UserError(
            f"Neither 0 nor {len(names):,} is among the labels, so they could count the {len(names):,} names from 0 or "
            "from 1. Give --first_label=0 or --first_label=1."
        )
    if ids:
        say(f"The labels are read as indices from {first}{f': {first} is {names[0]!r}' * settings.show_text}.")
    return ids


def _check_known(splits: Splits, lists: Lists, ids: dict[str, int], settings: DataSettings) -> None:
    for name, split in splits.items():
        if unknown := next((label for row in lists[name] for label in row if label not in ids), None):
            rows = [row for row, labels in zip(split.rows, lists[name], strict=True) if unknown in labels]
            fault = f"is not in {settings.label_names}" if settings.label_names else "never occurs in training"
            if not settings.label_names:
                fault += ". Correct it, add examples of it, or list it in --label_names"
            else:
                fault += ". Correct it" + (", or check --first_label" if unknown.isdecimal() else ", or add it there")
            raise UserError(f"{split.where(rows)}: the label{f' {unknown[:50]!r}' * settings.show_text} {fault}.")


def first_index(splits: Splits, names: list[str]) -> int:
    """Return the index that means the first name: 1 if the labels run from 1 to the number of names, or else 0."""
    cells = {cell for split in splits.values() for row in split.rows for cell in row.cells}
    numbers = {int(number) for cell in cells for number in re.findall(r"(?<![\w.-])\d{1,9}(?=(?:\.0)?(?![\w.]))", cell)}
    return int(bool(numbers) and min(numbers) > 0 and max(numbers) == len(names))


def with_class_names(examples: Examples) -> Examples:
    """Return the examples with the names that their file declares for its numbers. A negative number is no label."""
    names = examples.class_names or []

    @functools.cache
    def named(cell: str) -> str:
        numbers = [int(number) for number in re.findall(r"-?\d+", label_key(cell))]
        if not re.fullmatch(r"\[?[-\d\s,]+\]?", label_key(cell)) or any(number >= len(names) for number in numbers):
            return cell
        if any(number < 0 for number in numbers):
            return ""
        return json.dumps([names[number] for number in numbers]) if cell.startswith("[") else names[numbers[0]]

    return examples.relabelled(lambda cells: [named(cells[0])])


def class_weights(flag: str | None, labels: list[str]) -> dict[str, float] | None:
    """Return the weights that `--class_weights` gives by label, or None for `balanced`."""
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

"""The ways in which a table says which labels apply to a row."""

import ast
import json
import re

from finetune.examples import Example, Examples
from maskwright.errors import UserError

_YES, _NO = {"1", "1.0", "1,0", "true", "yes", "y", "x"}, {"0", "0.0", "0,0", "false", "no", "n"}
Lists = dict[str, list[list[str]]]  # by split, each row's labels


def is_list(cell: str) -> bool:
    return _bracketed(cell) is not None


def read(splits: dict[str, Examples], delimiter: str | None) -> tuple[Lists, list[str] | None]:
    """Each row's labels, and all labels in order if the form shows them."""
    first = next(iter(splits.values()))
    if len(first.label_columns) > 1:
        if len(set(first.label_columns)) < len(first.label_columns):
            raise UserError(f"--label_column names a column of {first.path} twice. Give each label once.")
        return {
            name: [_ticked(split, row) for row in split.rows] for name, split in splits.items()
        }, first.label_columns

    cells = {row.cells[0] for split in splits.values() for row in split.rows}
    parsed = {cell: _bracketed(cell) for cell in cells}
    delimiter = delimiter or _likeliest_delimiter([cell for cell in cells if parsed[cell] is None])
    labels = {
        cell: [
            label
            for part in (cell.split(None if delimiter == "space" else delimiter) if parts is None else parts)
            if (label := part.strip())
        ]
        for cell, parts in parsed.items()
    }
    names = None
    sizes = {len(parts) for parts in labels.values()}
    if len(sizes) == 1 and min(sizes) > 1 and all(set(parts) <= {"0", "1", "0.0", "1.0"} for parts in labels.values()):
        names = [str(index) for index in range(min(sizes))]  # such as [0, 1, 0], with a place for each label
        labels = {cell: [str(at) for at, part in enumerate(parts) if part in _YES] for cell, parts in labels.items()}
    return {name: [labels[row.cells[0]] for row in split.rows] for name, split in splits.items()}, names


def _ticked(split: Examples, row: Example) -> list[str]:
    """A blank means no, except in a row that spells no out."""
    marks = [cell.casefold() for cell in row.cells]
    allowed = _YES | (_NO if _NO.intersection(marks) else {""})
    for column, mark in zip(split.label_columns, marks, strict=True):
        if mark not in allowed:
            raise UserError(f"{split.where([row])}: the label column {column!r} must hold 0 or 1. Correct it.")
    return [column for column, mark in zip(split.label_columns, marks, strict=True) if mark in _YES]


def _bracketed(cell: str) -> list[str] | None:
    """A list as JSON, Python or NumPy prints it."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if re.fullmatch(r"\[[\d\s]*\]", cell):
        return cell[1:-1].split()
    for parse in (json.loads, lambda text: ast.literal_eval(re.sub(r"'\s+'", "', '", text))):
        try:
            items = parse(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if all(isinstance(item, str | int | float) for item in items):
            return [str(int(item) if isinstance(item, bool) else item) for item in items]
    return None


def _likeliest_delimiter(cells: list[str]) -> str:
    text = "\n".join(cells)
    return next((mark for mark in ";|," if mark in text), "space" if re.fullmatch(r"[\d\s]*", text) else ",")

"""What a flag such as `--text_column=title,3:5` says: names, indices from 0, and ranges that include both ends."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from maskwright.errors import UserError


def fold(name: str) -> str:
    """Return a name without regard to case, spacing and underscores, for comparing."""
    return " ".join(name.replace("_", " ").split()).casefold()


def value_of(record: Mapping[str, str], key: str) -> str | None:
    """Return the value under this key, or else under a key that folds to the same."""
    if key in record:
        return record[key]
    return next((value for name, value in record.items() if fold(name) == fold(key)), None)


def names_in(values: Iterable[str]) -> set[str]:
    """Return, folded, everything in these flag values that could be a column's name."""
    return {fold(name) for value in values if _named_parts(value) for name in (value, *_named_parts(value))}


def is_among(value: str, folded_names: set[str]) -> bool:
    """Return whether every column that a flag's value names is among these."""
    return fold(value) in folded_names or set(map(fold, _named_parts(value))) <= folded_names


def find(flag: str, value: str, first: list[str], named: bool, path: str, show_text: bool, hint: str = "") -> list[int]:
    """Return the indices that a flag means in a table whose first row is `first`, a header if `named`."""

    def one(column: str) -> int | None:
        exact = [index for index, name in enumerate(first) if name == column]
        found = named and (exact or [index for index, name in enumerate(first) if fold(name) == fold(column)])
        if found and len(found) > 1:
            raise UserError(f"--{flag}={value}: {path} has {len(found)} such columns. Give one's index: {found}.")
        if found:
            return found[0]
        return int(column) if column.strip().isdecimal() and int(column) < len(first) else None

    def several(part: str) -> list[int]:
        if (index := one(part)) is not None:
            return [index]
        low, colon, high = part.partition(":")
        if colon and (start := one(low)) is not None and (end := one(high)) is not None and start <= end:
            return list(range(start, end + 1))
        # Without a header, the first row is somebody's text.
        listing = f" ({', '.join(repr(name[:30]) for name in first[:20])})" if show_text else ""
        raise UserError(
            f"--{flag}={value}: {path} has no such column among its {len(first)}{listing}. "
            "Give a name from its header, or an index from 0." + hint
        )

    parts = [value] if one(value) is not None else value.split(",")  # A name may hold a comma.
    return [index for part in parts for index in several(part)]


def _named_parts(value: str) -> list[str]:
    return [part for part in re.split("[,:]", value) if not part.strip().isdecimal()]


def label_key(label: str) -> str:
    """Return what all spellings of a label share: `Spam.` and `spam` are one class, as are `1` and `1.0`."""
    return re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", " ".join(unicodedata.normalize("NFKC", label).split()).casefold())


def is_number(cell: str) -> bool:
    """Return whether a cell looks like a number, a date or a time."""
    return bool(re.fullmatch(r"[-+.]?\d[-+\d.,:/ eETZ]*", cell[:50]))

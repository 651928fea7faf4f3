"""Writing tables, as CSV and for a terminal. In both, the user's text stays text."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from finetune.scoring.metrics import OF_ONE_CLASS
from finetune.tasks.task import Scorecard

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


def csv_bytes(rows: Iterable[Iterable[Any]], delimiter: str = ",") -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue().encode()


def text_table(rows: Sequence[dict[str, Any]]) -> str:
    """Return the rows in aligned columns, under their keys."""
    table = Table(*rows[0] if rows else (), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_on_one_line, row.values()))
    Console(
        file=(text := io.StringIO()), width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False
    ).print(table)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines())).strip("\n")


def score_title(metric: str, positive_label: str | None, show_text: bool) -> str:
    """Return a score's name, with the class that it is about if that is one of two."""
    if not positive_label or metric not in OF_ONE_CLASS:
        return metric
    return f"{metric} of {repr(positive_label) if show_text else 'the positive class'}"


def baseline_names(scorecard: type[Scorecard]) -> dict[str, str]:
    """Return what each baseline is called, by its key in metrics.json."""
    own = {"baseline": scorecard.baseline_name, "fused": f"fused with {scorecard.baseline_name}"}
    return own | {"frozen": "frozen encoder", "majority": scorecard.constant_name}


def distinct(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Return the names of columns that we add to the user's, each with as many underscores as make it new."""
    used, found = set(taken), []
    for name in names:
        found.append(next(new for count in itertools.count() if (new := name + "_" * count) not in used))
        used.add(found[-1])
    return found


def shown_costs(costs: dict[str, float]) -> dict[str, str]:
    return {"parameters": f"{costs['parameters']:,}", "texts a second": f"{costs['texts_per_second']:,.0f}"}


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if value is None:
        return "undefined"
    return (", ".join(map(str, value)) or "(none)") if isinstance(value, list) else str(value)


def _on_one_line(value: Any) -> str:
    return text if len(text := " ".join(shown(value).split())) <= 100 else text[:99] + "…"


def _cell(value: Any) -> Any:
    """Return a value as a cell. A spreadsheet would run one that starts like a formula, but for an apostrophe."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value

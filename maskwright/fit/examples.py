"""Reading labelled examples without being told their columns or their task."""

import contextlib
import io
import re
from typing import Any

from finetune import pipeline
from finetune.data.columns import is_prose, unread
from finetune.data.examples import column_among
from finetune.dataset import Dataset
from finetune.plan import before_reading
from finetune.tasks import multilabel
from finetune.tasks.choosing import OtherTask
from finetune.tasks.tagging.annotations import is_for_tagging
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.fit.settings import FitSettings
from maskwright.flags import as_flagfile
from maskwright.storage.damage import SkippedErrors
from maskwright.tables.columns import fold
from maskwright.tables.headers import has_header
from maskwright.tables.sources import open_tables
from maskwright.tables.table import Table

_LABELS = ("labels", "class", "category", "target", "intent", "sentiment", "topic", "score", "rating", "quality")
_NUMBERED = (("1", "2"), (" 1", " 2"), (" a", " b"))
_PAIRS = [("premise", "hypothesis"), ("question", "sentence"), ("#1 string", "#2 string"), ("text", "text pair")]
_PAIRS += [(name + a, name + b) for name in ("text", "sentence", "question") for a, b in _NUMBERED]
_NOT_A_LABEL = re.compile(r"(.* )?(id|idx|index|date|time|split)|unnamed.*")
_ROWS = 100_000


def read(settings: FitSettings) -> tuple[dict[str, Any], Dataset]:
    """Return the flags that were found, and the examples that they give."""
    found = _columns(settings)

    def attempt() -> Dataset:
        if found:
            say(f"{settings.train_file} is read with {' '.join(as_flagfile(found).splitlines())}")
        return pipeline.read(before_reading(settings.changed(**found)))

    try:
        data = attempt()
    except OtherTask as other:
        found["task"] = other.task
        data = attempt()
    if data.task is multilabel.TASK and data.unlabelled and not settings.is_given("unlabelled"):
        raise UserError(
            f"{data.splits['train'].where(data.unlabelled)}: an empty cell may mean that no label applies, or that "
            "the row has no labels yet. Give --unlabelled=keep for the first, or --unlabelled=raw for the second."
        )
    return found, data


def _columns(settings: FitSettings) -> dict[str, str]:
    """Return the flags that the training file needs and the user has not given. Its reader has the last word."""
    if not settings.train_file or settings.beir_dir or settings.task in ("tagging", "qa", "embedding"):
        return {}
    with contextlib.ExitStack() as keep, contextlib.redirect_stderr(io.StringIO()):
        sought = [settings.text_column or "text", settings.label_column or "label"]
        table = open_tables(settings.train_file, "train_file", settings, keep, SkippedErrors(), columns=sought)[0]
        if not settings.task and (task := _task_of_its_own(table, settings)):
            return {"task": task}
        flags = ("text_column", "text_pair_column", "label_column", "group_column")
        given = {flag: value for flag in flags if (value := getattr(settings, flag)) not in (None, "none")}
        if table.format.text_column or given.keys() >= {"text_column", "label_column"}:
            return {}
        header = bool(column_among(table, ("text", "label", *_LABELS, *sum(_PAIRS, ())))) and settings.header is None
        columns = unread(table, given, header or has_header(table, given), _ROWS)
    if columns and not any(columns.values()):
        raise UserError(f"{table.path} has no rows. Give a table with a text and a label in each row.")
    found = {} if settings.text_column else _texts(table, columns, pairs=not settings.text_pair_column)
    others = {name: cells for name, cells in columns.items() if name not in found.values()}
    found |= {} if settings.label_column else {"label_column": _label(table, others)}
    return {flag: name for flag, name in found.items() if f"{fold(name)}_column" != flag}


def _task_of_its_own(table: Table, settings: FitSettings) -> str | None:
    """Return the task, if it is one whose reader finds its own columns."""

    def has(*names: str) -> bool:
        return bool(column_among(table, names))

    if is_for_tagging(table, settings):
        return "tagging"
    if has("question") and has("context") and has("answers", "answer", "answer_text"):
        return "qa"
    finds = has("query", "anchor", "question") and has("positive", "document", "passage", "answer")
    return "embedding" if finds and not (settings.label_column or has("label", *_LABELS)) else None


def _texts(table: Table, columns: dict[str, list[str]], pairs: bool) -> dict[str, str]:
    names = {fold(name): name for name in columns}
    for pair in _PAIRS if pairs else ():
        if names.keys() >= set(pair):
            return {"text_column": names[pair[0]], "text_pair_column": names[pair[1]]}
    prose = [name for name, cells in columns.items() if is_prose(cells)]
    varied = [name for name, cells in columns.items() if len(set(filter(_has_words, cells))) > len(cells) / 2]
    return {"text_column": _only(table, "text", [names["text"]] if "text" in names else prose or varied, columns)}


def _label(table: Table, columns: dict[str, list[str]]) -> str:
    values = {name: [cell for cell in cells if cell] for name, cells in columns.items()}
    named = [name for name in columns if fold(name) == "label"] or [name for name in columns if fold(name) in _LABELS]
    if len(named) == 1:
        return named[0]
    possible = [
        name for name, cells in values.items() if len(set(cells)) > 1 and not _NOT_A_LABEL.fullmatch(fold(name))
    ]
    repeating = [name for name in possible if len(set(values[name])) < len(values[name])] or possible
    if len(repeating) > 2 and all(set(values[name]) <= {"0", "1"} for name in repeating):
        return ",".join(repeating)
    return _only(table, "label", named or repeating, columns)


def _has_words(cell: str) -> bool:
    return sum(map(str.isalpha, cell)) > len(cell) / 2


def _only(table: Table, role: str, candidates: list[str], columns: dict[str, list[str]]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    shown = ", such as one of " + ", ".join(repr(name[:30]) for name in [*(candidates or columns)][:20])
    raise UserError(
        f"{table.path}: it is not clear which column is the {role}. Give --{role}_column"
        f"{shown * bool(columns and table.reading.show_text)}."
    )

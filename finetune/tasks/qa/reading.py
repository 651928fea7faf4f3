"""Questions, their contexts and their answers, from SQuAD's JSON or any table."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from finetune.data.cells import nearest, offset, structured
from finetune.data.examples import Example, Examples, column_among, group_of, in_few_groups, place_of
from finetune.data.settings import DataSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.randomness import hashed
from maskwright.tables.formats.format import as_text
from maskwright.tables.table import Row, Table

_ANSWERS = ("answers", "answer", "answer_text", "label")
_BESIDE = {"start": ("answer_start", "start"), "impossible": ("is_impossible",), "title": ("title",)}


class Answers(NamedTuple):
    accepted: list[str]  # none if the context has no answer
    span: tuple[int, int] | None  # of the first that is in the context


def read(tables: Sequence[Table], columns: dict[str, str], settings: DataSettings, trains: bool) -> Examples:
    """Each label cell is `Answers`. The questions on one article, or else on one context, are a group."""
    examples = Examples.joined([_of_table(table, columns, settings, trains) for table in tables])
    by_context = in_few_groups(examples) and not settings.group_column
    rows = [
        dataclasses.replace(row, group=str(hashed(row.parts[1])))
        if by_context or not (row.group or settings.group_column)
        else row
        for row in examples.rows
    ]
    return dataclasses.replace(examples, rows=rows)


def answers(row: Example) -> Answers:
    return Answers(*json.loads(row.cells[0]))


def _of_table(table: Table, columns: dict[str, str], settings: DataSettings, trains: bool) -> Examples:
    columns = columns | {"label_column": settings.label_column or column_among(table, _ANSWERS) or "answers"}
    columns |= {key: name for key, usual in _BESIDE.items() if (name := column_among(table, usual))}
    columns |= {"group_column": settings.group_column} if settings.group_column else {}
    rows, skips = [], settings.unlabelled == "skip"
    odd: dict[str, list[Example]] = {"blank": [], "moved": [], "guessed": [], "absent": []}
    for row in table.select(columns, settings.header):
        question, context = row.text("text_column"), row.text("text_pair_column", exact=True)
        cell, impossible = row.text("label_column"), row.text("impossible").lower() in ("true", "1", "1.0")
        example = Example(
            (question, context),
            [""],
            group_of(row) or row.text("title") * (not settings.group_column),
            *place_of(table, row),
        )
        if cell and cell == settings.missing_label:
            rows.append(example)
            continue
        try:
            given = [] if impossible or not cell else _given(row, context)
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{Examples(table.path, [], [example]).where([example])}: these are not answers. Give the answer's "
                'words, or {"text": [...], "answer_start": [...]}.'
            ) from None
        found = next(((span, text, start) for text, start in given if (span := nearest(context, text, start))), None)
        is_blank, is_absent = not cell and not impossible, bool(given) and not found
        kinds = {
            "blank": is_blank and settings.unlabelled == "error",
            "absent": is_absent,
            "moved": found and 0 <= found[2] != found[0][0],
            "guessed": found and found[2] < 0 and context.count(found[1]) > 1,
        }
        for kind in filter(kinds.__getitem__, kinds):
            odd[kind].append(example)
        is_lost = skips and (is_blank or (is_absent and trains))
        label = "" if is_lost else json.dumps(Answers([text for text, _ in given], found[0] if found else None))
        rows.append(dataclasses.replace(example, cells=[label]))
    if not rows:
        raise UserError(f"{table.path} has no rows. Give a question, a context and an answer in each.")
    examples = Examples(table.path, ["answers"], rows)
    if odd["absent"] and trains and not skips:
        raise UserError(
            f"{examples.where(odd['absent'])}: the answer is not in its context. Correct it, or give --unlabelled=skip."
        )
    fates = {
        "blank": "row(s) have no answer, and are taken for unanswerable. --unlabelled=skip leaves them out",
        "moved": "answer(s) are not at their offsets, and were found nearby",
        "guessed": "answer(s) have no offset and occur more than once, so the first is taken. Add an answer_start",
        "absent": "answer(s) are not in their contexts",
    }
    for kind, own in odd.items():
        if own:
            say(f"warning: {examples.where(own)}: {len(own):,} {fates[kind]}.")
    return examples


def _given(row: Row, context: str) -> list[tuple[str, int]]:
    """Each answer with its offset, or -1."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    cell = row.text("label_column", exact=True)
    value = structured(cell.strip())
    if value is None or (value and cell.strip() in context):
        value = {"text": cell, "answer_start": row.text("start")}
    pairs: list[tuple[Any, Any]] = []
    for one in listed(value):
        one = one if isinstance(one, dict) else {"text": one}
        texts, starts = listed(one["text"]), one.get("answer_start", one.get("start"))
        pairs += zip(texts, [None] * len(texts) if starts in (None, "") else listed(starts), strict=True)
    spelled = [(as_text(text), -1 if start is None else offset(start)) for text, start in pairs]
    return [
        (text.strip(), start if start < 0 else start + text.index(text.strip()))
        for text, start in spelled
        if text.strip()
    ]

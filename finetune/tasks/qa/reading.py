"""Questions, their contexts and their answers, from SQuAD's JSON or any table."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from finetune.batching.rows import Windows
from finetune.data.cells import nearest, offset, structured
from finetune.data.examples import Example, Examples, Splits, Tables, column_among, in_few_groups
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.inference.spans import Span
from finetune.tasks.task import BySplit, Reader
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.randomness import hashed
from maskwright.tables.formats.format import as_text
from maskwright.tables.table import Row, Table

_ANSWERS = ("answers", "answer", "answer_text", "label")
_BESIDE = {"start": ("answer_start", "start"), "impossible": ("is_impossible",)}


class Answers(NamedTuple):
    accepted: list[str]  # It is empty if the context has no answer.
    span: tuple[int, int] | None  # the characters of the first accepted answer that is in the context


class QuestionReader(Reader):
    columns: ClassVar[dict[str, str]] = {"text_column": "question", "text_pair_column": "context"}
    exact = True

    def read(
        self, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        columns = {flag: getattr(settings, flag) or columns.get(flag, usual) for flag, usual in self.columns.items()}
        each = {name: [_of_table(one, columns, settings, name == "train") for one in tables[name]] for name in tables}
        return {name: _grouped(Examples.joined(parts), settings) for name, parts in each.items()}, columns

    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Span, BySplit]:
        """A target is `Answers`."""
        targets = {name: np.fromiter(map(answers, split.rows), object) for name, split in splits.items()}
        return Span(["start", "end"], max_answer_length=settings.max_answer_length), targets

    def strata(self, targets: np.ndarray, labels: list[str]) -> Strata:
        return [[int(bool(one.accepted))] for one in targets]

    def check_rows(self, rows: Windows, examples: Examples, decoder: Span, show_text: bool) -> None:
        first, last = answer_tokens(rows, examples).T
        holds = (rows.firsts <= first[rows.examples]) & (last[rows.examples] < rows.firsts + rows.counts)
        unseen, too_long = ~np.logical_or.reduceat(holds, rows.first_rows[:-1]), last - first >= decoder.longest
        problems = {
            "fit in no window. Raise --window_overlap or --seq_length": unseen & (first >= 0),
            f"have over {decoder.longest} tokens, which no prediction can. Raise --max_answer_length": too_long,
        }
        for problem, which in problems.items():
            if which.any():
                where = examples.where(examples.rows[at] for at in np.flatnonzero(which))
                say(f"{'warning: ' * int(which.mean() > 0.02)}{where}: {which.sum():,} answer(s) {problem}.")


def answers(row: Example) -> Answers:
    return Answers(*json.loads(row.cells[0]))


def tokens_of(spans: np.ndarray, span: tuple[int, int] | None) -> list[int]:
    """The first and the last token that a span of characters touches, or -1 for both if it touches none."""
    start, end = span or (0, 0)
    first, after = np.searchsorted(spans[:, 1], start, "right"), np.searchsorted(spans[:, 0], end)
    return [int(first), int(after - 1)] if first < after else [-1, -1]


def answer_tokens(rows: Windows, examples: Examples) -> np.ndarray:
    """`tokens_of` each answer, `[examples, 2]`, counted among the tokens of all contexts."""
    own = np.array([tokens_of(rows.spans[rows.tokens_of(at)], one.span) for at, one in enumerate(examples.targets)])
    return np.where(own < 0, -1, own + rows.first_tokens[:-1, None])


def _grouped(examples: Examples, settings: DataSettings) -> Examples:
    """Unless a column names the groups, the questions on one article are a group, or else those on one context."""
    if settings.group_column:
        return examples
    few = in_few_groups(examples)
    return examples.regrouped(lambda row: str(hashed(row.parts[1])) if few or not row.group else row.group)


def _of_table(table: Table, columns: dict[str, str], settings: DataSettings, trains: bool) -> Examples:
    columns = columns | {"label_column": settings.label_column or column_among(table, _ANSWERS) or "answers"}
    columns |= {key: name for key, usual in _BESIDE.items() if (name := column_among(table, usual))}
    columns |= {"group_column": group} if (group := settings.group_column or column_among(table, ["title"])) else {}
    rows, skips = [], settings.unlabelled == "skip"
    odd: dict[str, list[Example]] = {"blank": [], "moved": [], "guessed": [], "absent": []}
    for row in table.select(columns, settings.header):
        question, context = row.text("text_column"), row.text("text_pair_column", exact=True)
        cell, impossible = row.text("label_column"), row.text("impossible").lower() in ("true", "1", "1.0")
        example = Example.of(table, row, (question, context), [""])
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
    """Each of a row's answers with its offset, which is -1 if the row gives none."""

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

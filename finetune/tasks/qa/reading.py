"""Questions, their contexts and their answers, from SQuAD's JSON or any table."""

import bisect
import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from finetune.batching.rows import Windows
from finetune.data.cells import Bounds, Mark, located, offset, structured
from finetune.data.examples import Example, Examples, Splits, Tables, column_among, in_few_groups
from finetune.data.labels import NO, YES
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.data.unlabelled import means_none
from finetune.inference.spans import Span
from finetune.tasks.task import BySplit, Reader
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.randomness import hashed
from maskwright.tables.formats.format import as_text
from maskwright.tables.table import Row, Table
from maskwright.tokenizer.words import touched

_ANSWERS = ("answers", "answer", "answer_text", "label")
_BESIDE = {
    "start": ("answer_start", "start", "start_char"),
    "impossible": ("is_impossible", "impossible", "unanswerable", "no_answer"),
    "possible": ("answerable", "is_answerable", "has_answer"),
}
WORD = r"[^\W\u0e00-\u0eff\u3040-\u9fff]+|\w"  # In a script without spaces, it is one character.
# A short answer such as "no" is not found within "know". In other scripts, it may well be a part of a word.
_EDGE, _SHORT = r"(?i:(?!(?<=[a-z])[a-z]|(?<=\d)\d))", 5
_DRIFT = 20  # the characters by which an offset may miss its words, as after a change of spacing


class Answers(NamedTuple):
    accepted: list[str]  # It is empty if the context has no answer.
    span: tuple[int, int] | None  # the characters of the first accepted answer that is in the context


class QuestionReader(Reader):
    columns: ClassVar[dict[str, str]] = {"text_column": "question", "text_pair_column": "context"}
    label_column, exact = _ANSWERS[0], True

    def read(
        self, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        columns = {flag: getattr(settings, flag) or columns.get(flag, usual) for flag, usual in self.columns.items()}
        each = {name: [_of_table(one, columns, settings, name == "train") for one in tables[name]] for name in tables}
        return {name: _grouped(Examples.joined(parts), settings) for name, parts in each.items()}, columns

    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Span, BySplit]:
        """A target is `Answers`."""
        targets = {name: np.fromiter(map(answers, split.rows), object) for name, split in splits.items()}
        longest = settings.max_answer_length or (None if names else _room_for(next(iter(targets.values()))))
        return Span(["start", "end"], max_answer_length=longest), targets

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
                say(f"{where}: {which.sum():,} answer(s) {problem}.")


def answers(row: Example) -> Answers:
    return Answers(*json.loads(row.cells[0])) if row.cells[0] else Answers([], None)


def _room_for(targets: np.ndarray) -> int | None:
    """Return the tokens that nearly all answers fit in, at one and a half a word, or None if the usual 30 will do."""
    words = [len(re.findall(rf"{WORD}|\S", one.accepted[0])) for one in targets if one.accepted]
    tokens = min(round(1.5 * float(np.quantile(words or [0], 0.98))), 4096)
    return tokens if tokens > Span([]).longest else None


def likeness(question: str, context: str) -> list[tuple[int, re.Match[str]]]:
    """Return each sentence of a context, after the number of words that it shares with the question."""
    asked = set(re.findall(WORD, question.lower()))
    sentences = re.finditer(r"(?s).+?(?:[.!?](?=\s)|[。！？]|$)", context)
    return [(len(asked & set(re.findall(WORD, one[0].lower()))), one) for one in sentences]


def tokens_of(spans: np.ndarray, span: tuple[int, int] | None) -> list[int]:
    """Return the first and the last token that a span of characters touches, or -1 for both if it touches none."""
    own = touched(spans, *span or (0, 0))
    return [own.start, own.stop - 1] if own.start < own.stop else [-1, -1]


def answer_tokens(rows: Windows, examples: Examples) -> np.ndarray:
    """`tokens_of` each answer, `[examples, 2]`, counted among the tokens of all contexts."""
    own = np.array([tokens_of(rows.spans[rows.tokens_of(at)], one.span) for at, one in enumerate(examples.targets)])
    return np.where(own < 0, -1, own + rows.first_tokens[:-1, None])


def _grouped(examples: Examples, settings: DataSettings) -> Examples:
    """Unless a column names the groups, the questions on one article are a group, or else those on one context."""
    if settings.group_column:
        return examples
    few = in_few_groups(examples)
    return examples.grouped(str(hashed(row.parts[1])) if few or not row.group else row.group for row in examples.rows)


def _of_table(table: Table, columns: dict[str, str], settings: DataSettings, trains: bool) -> Examples:
    columns = columns | {"label_column": settings.label_column or column_among(table, _ANSWERS) or "answers"}
    columns |= {key: name for key, usual in _BESIDE.items() if (name := column_among(table, usual))}
    columns |= {"group_column": group} if (group := settings.group_column or column_among(table, ["title"])) else {}
    rows, given = [], []
    for row in table.select(columns, settings.header, every_field=table.is_small):
        question, context = row.text("text_column"), row.text("text_pair_column", exact=True)
        rows.append(Example.of(table, row, (question, context), [""]))
        try:
            given.append(_stated(row, context, settings))
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{Examples(table.path, [], rows).where(rows[-1:])}: these are not answers. Give the answer's "
                'words, or {"text": [...], "answer_start": [...]}.'
            ) from None
    if not rows:
        raise UserError(f"{table.path} has no rows. Give a question, a context and an answer in each.")

    places = iter(located([mark for own in given for mark in own or () if mark.start >= 0], table.path))
    absent, chosen = [], []
    for at, (example, marks) in enumerate(zip(rows, given, strict=True)):
        spans = [next(places) if mark.start >= 0 else None for mark in marks or ()]
        found = next(filter(None, map(_places, marks or (), spans, [example.parts[0]] * len(spans))), [])
        absent += [example] * bool(marks and not found)
        chosen += [example] * (len(found) > 1)
        if marks is not None and (found or not marks or not trains):
            label = Answers([mark.quoted or "" for mark in marks], found[0] if found else None)
            rows[at] = dataclasses.replace(example, cells=[json.dumps(label)])
    examples = Examples(table.path, ["answers"], rows)
    if absent and trains and settings.unlabelled != "skip":
        raise UserError(
            f"{examples.where(absent)}: the answer is not in its context. Correct it, or give --unlabelled=skip."
        )
    if absent:
        fate = "so their rows have no label" if trains else "and are scored all the same"
        say(f"{examples.where(absent)}: {len(absent):,} answer(s) are not in their contexts, {fate}.")
    if chosen:
        say(
            f"{examples.where(chosen)}: {len(chosen):,} answer(s) occur more than once and have no offset that fits, "
            "so they are taken from the sentence that is most like the question."
        )
    return examples


def _places(mark: Mark, span: Bounds | None, question: str) -> list[Bounds]:
    """Return where an answer may be, the likeliest first: at its offset's `span`, or wherever its words are."""
    if span and span[0] - _DRIFT <= mark.start <= len(mark.text[: span[0]].encode()) + _DRIFT:
        return [span]
    words = r"\s+".join(map(re.escape, (mark.quoted or "").split()))
    edge = _EDGE * (len(mark.quoted or "") <= _SHORT)
    patterns = (rf"(?<!\w){words}(?!\w)", f"{edge}{words}{edge}", f"(?i){edge}{words}{edge}")
    found = next(filter(None, ([one.span() for one in re.finditer(each, mark.text)] for each in patterns)), [])
    if len(found) < 2:
        return found
    shared, ends = zip(*((count, one.end()) for count, one in likeness(question, mark.text)), strict=True)
    return sorted(found, key=lambda one: -shared[bisect.bisect(ends, one[0])])


def _stated(row: Row, context: str, settings: DataSettings) -> list[Mark] | None:
    """Return a row's answers. They are [] if it says that the context has none, and None if it has no label."""
    impossible, possible = (row.text(key).lower().removesuffix(".0") for key in ("impossible", "possible"))
    if impossible in YES or possible in NO:
        return []
    cell = row.text("label_column")
    if means_none(cell, settings, or_may=True) and (
        cell == settings.missing_label or cell not in re.findall(WORD, context)
    ):
        return None
    marks = [Mark(context, start, None, text) for text, start in _given(row, context, settings)]
    return None if not marks and (impossible in NO or possible in YES) else marks


def _given(row: Row, context: str, settings: DataSettings) -> list[tuple[str, int]]:
    """Return each of a row's answers with its offset, which is -1 if the row gives none."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    cell = row.text("label_column", exact=True)
    given = "" if means_none(row.text("start"), settings, or_may=True) else row.text("start")
    value = structured(cell.strip())
    if value is None or (value and cell.strip() in context):
        value = {"text": cell, "answer_start": structured(given) or given}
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

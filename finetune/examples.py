"""Labelled examples, read and checked before any training."""

import dataclasses
import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from finetune.settings import FinetuneSettings
from finetune.splits import stratified
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.text.tables import Table

MOST_CLASSES = 10_000


@dataclasses.dataclass(frozen=True)
class Example:
    text: str
    label: str
    line: int


@dataclasses.dataclass(frozen=True)
class Data:
    splits: dict[str, list[Example]]  # train, dev and perhaps test
    labels: list[str]
    header: bool | None

    def fingerprint(self, *splits: str) -> str:
        digest = hashlib.sha256()
        for split in splits:
            digest.update(repr([(example.text, example.label) for example in self.splits[split]]).encode())
        return digest.hexdigest()[:16]


def load(settings: FinetuneSettings) -> Data:
    paths = {"train": settings.train_file, "dev": settings.dev_file, "test": settings.test_file}
    tables = {split: Table(path, f"{split}_file", settings.show_text) for split, path in paths.items() if path}
    header = _has_header(tables["train"], settings)
    splits = _one_spelling(
        {split: _read(table, settings, header) for split, table in tables.items()}, settings.show_text
    )
    labels = sorted({example.label for example in splits["train"]}, key=_natural)
    if not 2 <= len(labels) <= MOST_CLASSES:
        raise UserError(
            f"--label_column={settings.label_column} has {len(labels):,} distinct value(s) in {settings.train_file}. "
            f"A classifier needs from 2 to {MOST_CLASSES:,}: check the column."
        )
    for split, examples in splits.items():
        _check_known(tables[split].path, examples, set(labels), settings.show_text)
    if "dev" not in splits:
        splits["train"], splits["dev"] = _split(splits["train"], settings)
    return Data(splits, labels, header)


def _has_header(table: Table, settings: FinetuneSettings) -> bool | None:
    """Columns given by index leave it open. A first label that never comes again is taken for a column's name."""
    if settings.header is not None or table.is_json or not all(map(str.isdecimal, settings.columns.values())):
        return settings.header
    labels = [label.casefold() for _, (_, label) in table.rows(settings.columns, header=False)]
    header = len(labels) > 1 and labels[0] not in labels[1:]
    if header:
        say(f"The first row of {table.path} is taken for a header. If it is an example, give --header=false.")
    return header


def _read(table: Table, settings: FinetuneSettings, header: bool | None) -> list[Example]:
    examples = [Example(text, label, line) for line, (text, label) in table.rows(settings.columns, header)]
    if not examples:
        raise UserError(f"{table.path} has no rows. Give a table with a text and a label in each row.")
    for field in ("text", "label"):
        if empty := [example for example in examples if not getattr(example, field)]:
            raise UserError(f"{table.path}, {_lines(empty)}: there is no {field}. Fill it in, or remove the row.")
    return examples


def _one_spelling(splits: dict[str, list[Example]], show_text: bool) -> dict[str, list[Example]]:
    """`Spam.` and `spam` are one class, as are `1` and `1.0`. It is spelled as training mostly spells it."""

    def key(label: str) -> str:
        return re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", " ".join(unicodedata.normalize("NFKC", label).split()).casefold())

    usual: dict[str, str] = {}
    for examples in splits.values():
        for label, _ in Counter(example.label for example in examples).most_common():
            if usual.setdefault(key(label), label) != label:
                named = f"The label {label!r} is read as {usual[key(label)]!r}."
                say(named if show_text else "Two spellings of one label are read as one class.")
    return {
        split: [dataclasses.replace(example, label=usual[key(example.label)]) for example in examples]
        for split, examples in splits.items()
    }


def _check_known(path: str, examples: list[Example], labels: set[str], show_text: bool) -> None:
    if unknown := [example for example in examples if example.label not in labels]:
        first = [example for example in unknown if example.label == unknown[0].label]
        named = f" {unknown[0].label[:50]!r}" if show_text else ""
        raise UserError(
            f"{path}, {_lines(first)}: the label{named} never occurs in training. Correct it, or add examples of it."
        )


def _split(examples: list[Example], settings: FinetuneSettings) -> tuple[list[Example], list[Example]]:
    held = stratified([e.label for e in examples], [e.text for e in examples], settings.dev_fraction, settings.seed)
    if not held:
        raise UserError(f"{settings.train_file} is too small to split. Add examples, or give a --dev_file.")
    say(f"There is no --dev_file, so {len(held):,} of the {len(examples):,} examples are held out.")
    return [e for at, e in enumerate(examples) if at not in held], [e for at, e in enumerate(examples) if at in held]


def _lines(examples: Iterable[Example]) -> str:
    lines = [example.line for example in examples]
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"


def _natural(label: str) -> tuple[int, str]:
    """So that class 10 comes after class 9."""
    return (len(label), label) if label.isdecimal() else (1 << 30, label)

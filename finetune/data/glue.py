"""The nine GLUE tasks (Wang et al. 2018), in the layout that their download has."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from finetune.data.examples import Examples
from maskwright import storage
from maskwright.errors import UserError
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table


@dataclasses.dataclass(frozen=True)
class GlueTask:
    name: str  # of its folder
    texts: tuple[str, ...]
    label: str = "label"
    metric: str = "accuracy"
    task: str = "classification"
    test_texts: tuple[str, ...] = ()  # where the test file's columns differ
    answer: Callable[[dict[str, Any]], str] = lambda prediction: prediction["label"]  # as the leaderboard takes it
    unlabelled: str = "error"
    dev: dict[str, str] = dataclasses.field(default_factory=lambda: {"dev": "dev.tsv"})
    tests: dict[str, str] = dataclasses.field(default_factory=dict)  # by submission; default: test.tsv

    def folder(self, data_dir: str) -> str:
        inside = [
            storage.join(data_dir, name) for name in storage.children(data_dir) if _fold(name) == _fold(self.name)
        ]
        for folder in (*inside, data_dir):
            if storage.exists(storage.join(folder, "train.tsv")):
                return folder
        raise UserError(f"--data_dir={data_dir} has neither train.tsv nor {self.name}/train.tsv. Check the path.")

    def files(self, data_dir: str) -> dict[str, str]:
        folder = self.folder(data_dir)
        return {split: storage.join(folder, name) for split, name in ({"train": "train.tsv"} | self.dev).items()}

    @property
    def columns(self) -> dict[str, str]:
        return _text_columns(self.texts) | {"label_column": self.label}

    def submission(self, examples: Examples, predictions: list[dict[str, Any]]) -> bytes:
        lines = (f"{row.cells[0]}\t{self.answer(one)}\n" for row, one in zip(examples.rows, predictions, strict=True))
        return ("index\tprediction\n" + "".join(lines)).encode()

    def unlabelled_tests(self, data_dir: str) -> dict[str, Examples]:
        """By the name of their submission. Each row's index stands in its label's place."""
        folder = self.folder(data_dir)
        paths = {name: storage.join(folder, file) for name, file in (self.tests or {self.name: "test.tsv"}).items()}
        columns = _text_columns(self.test_texts or self.texts) | {"label_column": "0"}  # called index, or id
        return {
            name: Examples.read(Table(path, "data_dir", Reading(), bare_tabs=True), columns, header=True)
            for name, path in paths.items()
            if storage.exists(path)
        }


_PAIR = ("sentence1", "sentence2")
GLUE_TASKS = (
    GlueTask("CoLA", ("3",), "1", "matthews", test_texts=("sentence",)),
    GlueTask("SST-2", ("sentence",)),
    GlueTask("MRPC", ("#1 String", "#2 String"), "Quality", "f1"),
    GlueTask(
        "STS-B", _PAIR, "score", "pearson", "regression", answer=lambda row: f"{min(max(row['value'], 0), 5):.3f}"
    ),
    GlueTask("QQP", ("question1", "question2"), "is_duplicate", "f1", unlabelled="skip"),  # some rows are cut short
    GlueTask(
        "MNLI",
        _PAIR,
        "gold_label",
        dev={"dev": "dev_matched.tsv", "dev_mismatched": "dev_mismatched.tsv"},
        tests={"MNLI-m": "test_matched.tsv", "MNLI-mm": "test_mismatched.tsv", "AX": "../diagnostic/diagnostic.tsv"},
    ),
    GlueTask("QNLI", ("question", "sentence")),
    GlueTask("RTE", _PAIR),
    GlueTask("WNLI", _PAIR),
)


def named(name: str) -> GlueTask:
    for task in GLUE_TASKS:
        if _fold(task.name) == _fold(name):
            return task
    raise UserError(f"--glue_task={name}: it must be one of {', '.join(task.name for task in GLUE_TASKS)}.")


def _text_columns(names: tuple[str, ...]) -> dict[str, str]:
    return dict(zip(("text_column", "text_pair_column"), names, strict=False))


def _fold(name: str) -> str:
    return re.sub("[-_ ]", "", name).casefold()

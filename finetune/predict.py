"""Label texts with a fine-tuned model. Prints one JSON object for each, in order."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from finetune.data.examples import Text, is_empty, text_of
from finetune.data.rows import in_groups
from finetune.serving.answers import Answered, Sheet, json_line, writer_for
from finetune.serving.inputs import InputSettings, rows_of_texts, selector
from finetune.serving.predictor import Predictor, takes_pairs
from finetune.tasks import task_of
from maskwright import outputs
from maskwright.cli import Command
from maskwright.console import counted, say
from maskwright.flags import REQUIRED, flag
from maskwright.hub import Repo
from maskwright.tables.damage import Tally
from maskwright.tables.table import Row, Selection
from maskwright.training.run_folder import find_model


class PredictSettings(InputSettings):
    model: str = flag(REQUIRED, "A fine-tuning run's folder, its model/, one of its checkpoints or a hub name.")
    output: str | None = flag(
        None, "A new file. .csv, .tsv, .xlsx and .parquet get the input's columns too. Any other is JSON Lines."
    )
    top_n: int | None = flag(None, "Show only this many scores, the highest first.", at_least=1)
    threshold: float | None = flag(
        None,
        "The least score of a label that applies, the positive one of two classes, an entity or an answer. "
        "Default: as in training.",
        above=0,
        below=1,
    )
    batch_size: int = flag(32, "Texts that the model takes at once.", at_least=1)


def predict(settings: PredictSettings) -> None:
    writer = writer_for(settings.output or "")
    with contextlib.ExitStack() as keep:
        file = keep.enter_context(outputs.new_file("output", settings.output)) if settings.output else None
        repo = find_model("model", settings.model)
        select = selector(settings, repo, keep, writer.has_columns)
        if writer.check:
            writer.check(select())
        selection = select()
        answerer = Answerer(settings, repo)
        answered = answerer.of_rows(selection, selection.path)
        if not file:
            sys.stdout.writelines(json_line(answer) for _, answer in answered)
        else:
            writer.write(file, answerer.sheet(selection), counted(answered, unit=" rows"))
    if settings.output:
        say(f"Wrote {answerer.count:,} prediction(s) to {settings.output}")


def of_table(settings: PredictSettings) -> list[dict[str, Any]]:
    with contextlib.ExitStack() as keep:
        selection = selector(settings, repo := find_model("model", settings.model), keep)()
        return [answer for _, answer in Answerer(settings, repo).of_rows(selection, selection.path)]


def of_texts(settings: PredictSettings, texts: Iterable[Text]) -> list[dict[str, Any]]:
    repo = find_model("model", settings.model)
    config = repo.json("config.json")
    rows = rows_of_texts(texts, takes_pairs(config) or (False if task_of(config).by_offsets else None))
    return [answer for _, answer in Answerer(settings, repo).of_rows(rows, "texts")]


class Answerer:
    """Gives each row an answer, in its place. That of a row without text has the same keys, and nothing under them."""

    def __init__(self, settings: PredictSettings, repo: Repo) -> None:
        self.predictor = Predictor.load(repo, settings.batch_size, threshold=settings.threshold)
        self.predictor.task.check_predicting(settings.threshold, settings.top_n)
        self.top_n, self.count = settings.top_n, 0

    def of_rows(self, rows: Iterable[Row], source: str) -> Iterator[Answered]:
        empty, task = Tally(), self.predictor.task
        for group in in_groups(rows, lambda row: row.fields):
            texts = [text_of(row, exact=task.by_offsets) for row in group]
            answers = self._answers([text for text in texts if not is_empty(text)])
            for row, text in zip(group, texts, strict=True):
                self.count += 1
                if is_empty(text):
                    empty.add(row.line)
                    yield row, task.blank()
                else:
                    yield row, next(answers)
        if empty:
            say(f"warning: {source}, {empty}: {empty.count:,} empty text(s) get no label or value.")

    def sheet(self, selection: Selection) -> Sheet:
        return Sheet(selection.names, self.predictor.task.sample(self.top_n), ranked=bool(self.top_n))

    def _answers(self, texts: list[Text]) -> Iterator[dict[str, Any]]:
        """A few at a time, since each may name thousands of labels."""
        values = self.predictor.outputs(texts) if texts else np.zeros(0)
        for at in range(0, len(values), 32):
            yield from self.predictor.task.predictions(values[at : at + 32], self.top_n)


COMMAND = Command(PredictSettings, predict, __doc__)

if __name__ == "__main__":
    COMMAND.main()

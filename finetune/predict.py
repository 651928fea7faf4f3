"""Label texts with a fine-tuned model. Prints one JSON object for each, in order."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from finetune.batching.framing import in_groups
from finetune.data.examples import text_of
from finetune.data.texts import is_empty
from finetune.inference.decoder import Prediction
from finetune.serving.inputs import InputSettings, given_rows, selector
from finetune.serving.predictor import labeller
from finetune.serving.writers import Answered, Sheet, json_line, writer_for
from finetune.tasks.choosing import task_of
from maskwright import outputs
from maskwright.cli import Command
from maskwright.console import counted, say
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Topic, flag, warn_of_idle
from maskwright.hub import Repo
from maskwright.storage.damage import Tally
from maskwright.tables.table import Row
from maskwright.training.run_folder import find_model


class PredictSettings(InputSettings):
    essentials = ("model", "input", "text", "output")

    model: str = flag(REQUIRED, "A fine-tuning run's folder, its model/, one of its checkpoints or a hub name.")
    output: str | None = flag(
        None, "A new file. .csv, .tsv, .xlsx and .parquet get the input's columns too. Any other is JSON Lines."
    )
    top_n: int | None = flag(None, "Show only this many scores, the highest first.", at_least=1, topic=Topic.OUTPUT)
    threshold: float | None = flag(
        None,
        "The least score of a label that applies, the positive one of two classes, an entity or an answer. "
        "Default: as in training.",
        above=0,
        below=1,
    )
    batch_size: int = flag(32, "Texts that the model takes at once.", at_least=1, topic=Topic.HARDWARE)


def predict(settings: PredictSettings) -> None:
    writer = writer_for(settings.output or "")
    with contextlib.ExitStack() as keep:
        file = keep.enter_context(outputs.new_file("output", settings.output)) if settings.output else None
        repo = find_model("model", settings.model)
        select = selector(settings, repo.json("config.json"), keep, writer.has_columns)
        if writer.check:
            writer.check(select())
        selection, answerer = select(), Answerer(settings, repo)
        answered = answerer.of_rows(selection, selection.path)
        if not file:
            sys.stdout.writelines(json_line(*one) for one in answered)
            return
        sheet = Sheet(selection.names, answerer.predictor.decoder.sample(settings.top_n), ranked=bool(settings.top_n))
        writer.write(file, sheet, counted(answered, unit=" rows"))
    say(f"Wrote {answerer.count:,} prediction(s) to {settings.output}")


def predictions(settings: PredictSettings, texts: Any) -> list[Prediction]:
    """Return the predictions for the table in `--input`, or else for these strings or pairs."""
    repo = find_model("model", settings.model)
    rows, source = given_rows(settings, repo.json("config.json"), texts)
    return [answer for _, answer in Answerer(settings, repo).of_rows(rows, source)]


class Answerer:
    """Gives each row an answer, in its place. A row without text gets the same keys, with nothing under them."""

    def __init__(self, settings: PredictSettings, repo: Repo) -> None:
        self.predictor = predictor = labeller(repo, settings.batch_size, settings.threshold)
        self.top_n, self.count = settings.top_n, 0
        if settings.threshold and not predictor.decoder.takes_threshold:
            raise UserError(
                "--threshold needs two classes or several labels a text, and this model has neither. Drop it."
            )
        if settings.top_n and "scores" not in predictor.decoder.sample():
            warn_of_idle("top_n", f"in {task_of(repo.json('config.json'))[0].name}")

    def of_rows(self, rows: Iterable[Row], source: str) -> Iterator[Answered]:
        predictor, empty, cut = self.predictor, Tally(), 0
        for group in in_groups(rows, lambda row: row.fields):
            texts = [text_of(row, predictor.encoder.offsets) for row in group]
            answers, truncated = predictor.answers(texts, self.top_n)
            self.count, cut = self.count + len(group), cut + truncated
            for row, text, answer in zip(group, texts, answers, strict=True):
                if is_empty(text):
                    empty.add(row.line)
                yield row, answer
        if cut:
            say(
                f"{cut:,} of the {self.count:,} texts are truncated to fit {predictor.encoder.length:,} tokens, "
                "as this model was trained to read them."
            )
        if empty:
            say(f"{source}, {empty}: {empty.count:,} empty text(s) get no label or value.")


COMMAND = Command(PredictSettings, predict, __doc__)

if __name__ == "__main__":
    COMMAND.main()

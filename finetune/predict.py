"""Label texts with a fine-tuned model. Prints one JSON object for each, in order."""

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from finetune.data.examples import Text, is_empty, parts_of, text_of
from finetune.data.rows import in_groups
from finetune.serving.answers import Answered, Sheet, json_line, writer_for
from finetune.serving.predictor import Predictor, takes_pairs
from maskwright import outputs
from maskwright.cli import Command
from maskwright.console import counted, say
from maskwright.corpus.columns import names_in
from maskwright.corpus.damage import StrictErrors, Tally
from maskwright.corpus.formats.delimited import Delimited
from maskwright.corpus.formats.format import as_text, names_found
from maskwright.corpus.frames import is_missing
from maskwright.corpus.layout import starts_with_header
from maskwright.corpus.settings import Reading
from maskwright.corpus.tables import Row, Selection, Table
from maskwright.corpus.text_file import suffix
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.hub import Repo
from maskwright.training.run_folder import find_model

_COLUMNS = ("text_column", "text_pair_column")


class PredictSettings(Reading):
    model: str = flag(REQUIRED, "A fine-tuning run's folder, its model/, one of its checkpoints or a hub name.")
    input: str | None = flag(None, "A table, or a .txt with one text a line.", group="texts")
    text: str | None = flag(None, "One text.", group="texts", literal=True)
    text_pair: str | None = flag(None, "The second text, for a model of pairs.", literal=True)
    text_column: str | None = flag(None, "Header names or indices from 0. Default: as in training.", literal=True)
    text_pair_column: str | None = flag(None, "The second text of a pair. Default: as in training.", literal=True)
    output: str | None = flag(
        None, "A new file. .csv, .tsv, .xlsx and .parquet get the input's columns too. Any other is JSON Lines."
    )
    top_n: int | None = flag(None, "Show only this many scores, the highest first.", at_least=1)
    threshold: float | None = flag(
        None,
        "The least score of a label that applies, or of the positive one of two classes. Default: as in training.",
        above=0,
        below=1,
    )
    batch_size: int = flag(32, "Texts that the model takes at once.", at_least=1)

    def idle(self) -> dict[str, str | None]:
        of_files = ("text_column", "text_pair_column", "header", "delimiter", "quote", "sheet", "encoding")
        return super().idle() | dict.fromkeys(of_files, "on a --text" if self.text else None)


def predict(settings: PredictSettings) -> None:
    writer = writer_for(settings.output or "")
    with outputs.new_file("output", settings.output) if settings.output else contextlib.nullcontext() as file:
        repo = find_model("model", settings.model)
        select = functools.partial(_select, settings, repo, writer.has_columns, StrictErrors())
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
    selection = _select(settings, repo := find_model("model", settings.model))
    return [answer for _, answer in Answerer(settings, repo).of_rows(selection, selection.path)]


def of_texts(settings: PredictSettings, texts: Iterable[Text]) -> list[dict[str, Any]]:
    repo = find_model("model", settings.model)
    given = [texts] if isinstance(texts, str) else list(texts.to_pylist() if hasattr(texts, "to_pylist") else texts)
    pairs, rows = takes_pairs(repo.json("config.json")), []
    for index, one in enumerate(given):
        parts = list(one) if (is_pair := isinstance(one, tuple | list)) else [one]
        parts = ["" if is_missing(part) else part for part in parts]
        if len(parts) != 1 + (is_pair or pairs) or not all(isinstance(part, str) for part in parts):
            wanted = "a pair of strings, as this model takes" if pairs else "a string"
            raise UserError(f"texts[{index}] is a {type(one).__name__}. Give {wanted}.")
        rows.append(Row(index + 1, [], {flag: [as_text(part)] for flag, part in zip(_COLUMNS, parts, strict=False)}))
    return [answer for _, answer in Answerer(settings, repo).of_rows(rows, "texts")]


class Answerer:
    """Gives each row an answer, in its place. That of a row without text has the same keys, and nothing under them."""

    def __init__(self, settings: PredictSettings, repo: Repo) -> None:
        self.predictor = Predictor.load(repo, settings.batch_size, threshold=settings.threshold)
        self.predictor.task.check_predicting(settings.threshold, settings.top_n)
        self.top_n, self.count = settings.top_n, 0

    def of_rows(self, rows: Iterable[Row], source: str) -> Iterator[Answered]:
        empty = Tally()
        for group in in_groups(rows, lambda row: row.fields or parts_of(text_of(row))):
            texts = list(map(text_of, group))
            answers = self._answers([text for text in texts if not is_empty(text)])
            for row, text in zip(group, texts, strict=True):
                self.count += 1
                if is_empty(text):
                    empty.add(row.line)
                    yield row, {key: {} if isinstance(value, dict) else None for key, value in self._sample.items()}
                else:
                    yield row, next(answers)
        if empty:
            say(f"warning: {source}, {empty}: {empty.count:,} empty text(s) get no label or value.")

    def sheet(self, selection: Selection) -> Sheet:
        return Sheet(selection.names, self._sample, ranked=bool(self.top_n))

    @functools.cached_property
    def _sample(self) -> dict[str, Any]:
        return next(self._answers(["a"]))

    def _answers(self, texts: list[Text]) -> Iterator[dict[str, Any]]:
        """A few at a time, since each may name thousands of labels."""
        values = self.predictor.outputs(texts) if texts else np.zeros(0)
        for at in range(0, len(values), 32):
            yield from self.predictor.task.predictions(values[at : at + 32], self.top_n)


def _select(
    settings: PredictSettings, repo: Repo, every_field: bool = False, errors: StrictErrors | None = None
) -> Selection:
    config = repo.json("config.json")
    trained = config.get("maskwright", {})
    pair_column = settings.text_pair_column or trained.get("text_pair_column")
    if (settings.text_pair or settings.text_pair_column) and "text_column" in trained and not takes_pairs(config):
        say(f"warning: {repo.flag} was fine-tuned on single texts, so it has never seen a pair.")
    if settings.text:
        if takes_pairs(config) and not settings.text_pair:
            raise UserError("This model takes pairs of texts. Give the second as --text_pair.")
        texts = [text.encode(errors="replace").decode() for text in (settings.text, settings.text_pair) if text]
        at = {flag: [index] for index, flag in enumerate(_COLUMNS[: len(texts)])}
        return Selection("--text", ["text", "text_pair"][: len(texts)], at, iter([(1, texts)]))
    if not settings.input or settings.text_pair:
        raise UserError("Give --input with a file of texts, or --text with one. --text_pair goes with --text.")
    table = Table(settings.input, "input", settings, errors, every_row=True)
    columns = {"text_column": settings.text_column or trained.get("text_column", "text")}
    columns |= {"text_pair_column": pair_column} if pair_column else {}
    if not (settings.text_column or pair_column or settings.header or settings.delimiter) and _is_lines(table, columns):
        return table.lines()
    header = settings.header
    if header is None and not table.format.always_named and not names_in(columns.values()):
        header = starts_with_header(table, config.get("label2id", {}), likely=trained.get("header") is not False)
    return table.select(columns, header, every_field)


def _is_lines(table: Table, columns: dict[str, str]) -> bool:
    """A .txt has one text a line, unless it is a table whose header names the model's column."""
    if suffix(table.path) != ".txt" or not isinstance(table.format, Delimited):
        return False
    lines = [line.strip() for line in table.file.head.splitlines()[:200]] or [""]
    if "\t" in lines[0] and names_found(names_in(columns.values()), lines[0].split("\t")):
        return False
    if sum("\t" in line for line in lines) > len(lines) / 2:
        table.errors.note(
            f"warning: each line of {table.path} is read as one text, tabs and all. For a table, give --text_column."
        )
    return True


COMMAND = Command(PredictSettings, predict, __doc__)

if __name__ == "__main__":
    COMMAND.main()

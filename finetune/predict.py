"""Label texts with a fine-tuned model. Prints one JSON object for each, in order."""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any

from maskwright import command, runtime
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Settings, flag
from maskwright.text.tables import Table
from maskwright.training.folder import model_source


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictSettings(Settings):
    model: str = flag(REQUIRED, "A fine-tuning run's folder, its model/ or one of its checkpoints.")
    input: str | None = flag(None, "A CSV, TSV or JSON Lines file, or a .txt with one text a line.", group="texts")
    text: str | None = flag(None, "One text.", group="texts", literal=True)
    text_column: str | None = flag(None, "A header name or an index from 0. Default: as in training.")
    header: bool | None = flag(None, "Whether a CSV or TSV file starts with column names. Default: as in training.")
    batch_size: int = flag(32, "Texts that the model takes at once.", at_least=1)


def predict(settings: PredictSettings) -> None:
    source = model_source("model", settings.model)
    texts = _texts(settings, source.json("config.json").get("maskwright", {}))
    first = list(itertools.islice(texts, 1))  # a wrong column shows before the model loads
    runtime.start_tensorflow()
    from finetune.predictor import Predictor

    for prediction in Predictor(source, settings.batch_size)(itertools.chain(first, texts)):
        print(json.dumps(prediction))


def _texts(settings: PredictSettings, trained: dict[str, Any]) -> Iterator[str]:
    if settings.text:
        return iter([settings.text.encode(errors="replace").decode()])
    if not settings.input:
        raise UserError("Give --input with a file of texts, or --text with one.")
    table = Table(settings.input, "input")
    if settings.input.lower().endswith(".txt") and not table.is_json and not settings.text_column:
        rows = table.lines()
    else:
        column = settings.text_column or trained.get("text_column", "text")
        header = settings.header
        if header is None and column.isdecimal():
            # Training on named columns means that its files had a header.
            header = trained.get("header") is not False
        rows = table.rows({"text_column": column}, header)
    return (text for _, (text,) in rows)


if __name__ == "__main__":
    command.main(PredictSettings, predict, __doc__)

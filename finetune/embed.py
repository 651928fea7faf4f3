"""A vector for each text, in order. Prints one JSON object for each, or writes them to a file."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from finetune.batching.framing import in_groups
from finetune.data.texts import is_empty
from finetune.serving import vectors
from finetune.serving.inputs import InputSettings, given_rows, selector
from finetune.serving.predictor import embedder
from maskwright import outputs
from maskwright.cli import Command
from maskwright.console import counted, say
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Topic, flag
from maskwright.hub import Repo
from maskwright.storage.damage import Tally
from maskwright.tables.table import Row
from maskwright.training.run_folder import find_model


class EmbedSettings(InputSettings):
    essentials = ("model", "input", "text", "output")

    model: str = flag(REQUIRED, "A run's folder, a model, a checkpoint or a hub name.")
    output: str | None = flag(None, "A new .npy or .jsonl file, or a .parquet, which gets the input's columns too.")
    prompt: str | None = flag(
        None, "What comes before each text. Default: the model's.", literal=True, group="prompt", topic=Topic.MODEL
    )
    prompt_name: str | None = flag(None, "One of the model's prompts, such as query or document.", group="prompt")
    seq_length: int | None = flag(
        None, "The tokens that are read of a text. Default: as many as the model has learned.", at_least=8
    )
    batch_size: int = flag(32, "Texts that the model takes at once.", at_least=1, topic=Topic.HARDWARE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_pair or self.text_pair_column:
            raise UserError("A vector is of one text. To join columns, give them all as --text_column.")


def embed(settings: EmbedSettings) -> None:
    write = vectors.writer_for(settings.output)
    with contextlib.ExitStack() as keep:
        file = keep.enter_context(outputs.new_file("output", settings.output)) if settings.output else sys.stdout.buffer
        repo = find_model("model", settings.model)
        selection = selector(settings, {}, keep, write is vectors.parquet)()
        model = TextEmbedder(settings, repo)
        embedded = model.of_rows(selection, selection.path)
        shown = counted(embedded, lambda group: len(group[0]), unit=" rows") if settings.output else embedded
        write(file, selection.names, model.width, shown)
    if settings.output:
        say(f"Wrote {model.count:,} vector(s) of {model.width:,} numbers to {settings.output}")


def embeddings(settings: EmbedSettings, texts: Any) -> np.ndarray:
    """Return the vectors of the table in `--input`, or else of these strings."""
    rows, source = given_rows(settings, {}, texts, may_be_pairs=False)
    model = TextEmbedder(settings, find_model("model", settings.model))
    return np.concatenate([np.zeros((0, model.width), np.float32), *(own for _, own in model.of_rows(rows, source))])


class TextEmbedder:
    def __init__(self, settings: EmbedSettings, repo: Repo) -> None:
        self.predictor, name = embedder(repo, settings.batch_size, settings.seq_length), settings.prompt_name
        definition = self.predictor.definition
        if name and name not in (known := [one for one, text in definition.prompts.items() if text]):
            raise UserError(
                f"{repo.flag} has no prompt named {name}. Give its words as --prompt"
                + (f", or one of these names: {', '.join(known)}." if known else ".")
            )
        if prompt := definition.prompts[name] if name else settings.prompt:
            self.predictor = self.predictor.with_prompts({"given": prompt}, "given")
        elif any(definition.prompts.values()) and not definition.default_prompt:
            say(f"No prompt is used. --prompt_name chooses one of the model's: {', '.join(definition.prompts)}.")
        self.width, self.count = definition.width(self.predictor.width), 0

    def of_rows(self, rows: Iterable[Row], source: str) -> Iterator[vectors.Embedded]:
        encoder, empty, cut = self.predictor.encoder, Tally(), 0
        for group in in_groups(rows, lambda row: row.fields):
            tokens = encoder.prompted(texts := [row.text("text_column", exact=True) for row in group])
            for row, text in zip(group, texts, strict=True):
                if is_empty(text):
                    empty.add(row.line)
            self.count, cut = self.count + len(group), cut + tokens.truncated_examples
            yield group, self.predictor.forward(tokens)
        if cut:
            say(f"{cut:,} of the {self.count:,} texts are truncated to {encoder.length:,} tokens.")
        if empty:
            say(f"{source}, {empty}: {empty.count:,} text(s) are empty. They get the vector of an empty text.")


COMMAND = Command(EmbedSettings, embed, __doc__)

if __name__ == "__main__":
    COMMAND.main()

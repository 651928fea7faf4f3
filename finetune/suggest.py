"""Choose the rows to label next. They are varied, new, and those that a fine-tuned model is least sure of."""

import contextlib
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from finetune import earlier_runs
from finetune.batching.framing import in_groups
from finetune.data.duplicates import MARK, Words
from finetune.data.examples import Example, text_of
from finetune.data.texts import Text, is_empty
from finetune.inference.whole_texts import unit
from finetune.serving.choosing import Candidate, Shortlist, varied
from finetune.serving.inputs import InputSettings, selector, takes_pairs
from finetune.serving.predictor import Predictor
from finetune.serving.sheets import Layout
from finetune.serving.writers import Sheet, writer_for
from maskwright import outputs
from maskwright.cli import Command
from maskwright.console import counted, say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Topic, flag
from maskwright.hub import Repo
from maskwright.tables.table import Row, Selection
from maskwright.training.run_folder import find_model

_SHORTLISTED = 10  # texts for each that is chosen


class SuggestSettings(InputSettings):
    essentials = ("model", "input", "corpus", "count", "output")

    model: str = flag(REQUIRED, "A fine-tuning run's folder, or its model/.")
    corpus: str | None = flag(None, "In place of --input: raw text, in any form that pretraining reads.", group="texts")
    count: int = flag(100, "How many rows to choose.", at_least=1, at_most=5000)
    output: str = flag(REQUIRED, "The new sheet to fill in: a .csv, .tsv, .xlsx, .parquet or .jsonl file.")
    batch_size: int = flag(32, "Texts that the model takes at once.", at_least=1, topic=Topic.HARDWARE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.input or self.corpus):
            raise UserError("Give the unlabelled texts to choose from, as a table in --input or as a --corpus.")


def suggest(settings: SuggestSettings) -> None:
    writer, repo = writer_for(settings.output), find_model("model", settings.model)
    with contextlib.ExitStack() as keep:
        file, config = keep.enter_context(outputs.new_file("output", settings.output)), repo.json("config.json")
        select = _documents(settings, repo) if settings.corpus else selector(settings, config, keep, every_field=True)
        layout = Layout.of(selection := select(), config)
        predictor, left_out = Predictor.load(repo, settings.batch_size), Counter[str]()
        # A table in which every row has a label can only be meant as the texts to choose from.
        has_blanks = bool(layout.labels) and any(
            any(row.cells("text_column")) and not layout.is_labelled(row) for row in select()
        )

        def is_open(row: Row) -> bool:
            left_out["have a label"] += (is_done := has_blanks and layout.is_labelled(row))
            return not is_done

        rows = filter(is_open, counted(selection, unit=" rows"))
        if not (listed := _shortlist(rows, predictor, _labelled(repo), _SHORTLISTED * settings.count, left_out)):
            raise UserError(f"{selection.path} has no text that is not labelled already. Give other texts.")
        chosen = [listed[at] for at in varied(_vectors(predictor, [one.text for one in listed]), settings.count)]
        filled = [dataclasses.replace(one.source, fields=layout.cells(one.source)) for one in chosen if one.source]
        if writer.check:
            writer.check(Selection(selection.path, layout.names, {}, ((row.line, row.fields) for row in filled)))
        as_objects = ({} if writer.has_columns else dict(zip(layout.names, row.fields, strict=True)) for row in filled)
        sheet = Sheet(layout.names, {}, ranked=False, has_header=layout.has_header)
        writer.write(file, sheet, zip(filled, as_objects, strict=True))
    if counts := [f"{count:,} that {reason}" for reason, count in left_out.items() if count]:
        say(f"Rows that were left out: {', '.join(counts)}.")
    extent = ", all that are new and distinct" * (len(chosen) < settings.count)
    say(f"Wrote {len(chosen):,} row(s) to {settings.output}{extent}.")
    say(f"Fill in their labels, and train in a new --output_dir with --train_file=YOUR_LABELS,{settings.output}")


def _documents(settings: SuggestSettings, repo: Repo) -> Callable[[], Selection]:
    """Return a function that makes a pass over `--corpus`, as a table of one column."""
    if takes_pairs(repo.json("config.json")):
        raise UserError("--corpus has single texts, and this model takes pairs. Give a table as --input.")
    shared = {name: getattr(settings, name) for name in vars(settings).keys() & CorpusSettings.__dataclass_fields__}
    shared["documents"] = settings.documents or "line"
    corpus = Corpus(settings.corpus or "", settings=CorpusSettings(**shared))

    def select() -> Selection:
        texts = itertools.chain.from_iterable(corpus.each(range(corpus.blocks)))
        return Selection(corpus.flag, ["text"], {"text_column": [0]}, enumerate(([text] for text in texts), 1))

    return select


def _labelled(repo: Repo) -> list[Example]:
    """Return the texts in the files of a model's run, which may have grown since."""
    if not (data := earlier_runs.examples_behind(repo)):
        say(f"The labelled files of {repo.flag} cannot be read, so only the rows that it trained on are left out.")
    return [Example(row.text) for own in (data.splits.values() if data else ()) for row in own.rows]


def _shortlist(
    rows: Iterable[Row], predictor: Predictor, labelled: list[Example], size: int, left_out: Counter[str]
) -> list[Example]:
    """Return the most uncertain rows that are neither labelled nor known to the model. `left_out` counts those."""
    known = set(np.frombuffer(predictor.model.spec.trained_on, MARK).tolist())
    known.update(Words(labelled).marks.tolist() if labelled else ())
    shortlist, text = Shortlist(size, labelled), functools.partial(text_of, exact=predictor.task.reader.exact)
    for group in in_groups(rows, lambda row: row.fields):
        filled = [Example(own, line=row.line, source=row) for row in group if not is_empty(own := text(row))]
        marks = Words(filled).marks.tolist() if filled else []
        new = [(mark, one) for mark, one in zip(marks, filled, strict=True) if mark not in known]
        left_out.update({"are empty": len(group) - len(filled), "repeat labelled rows": len(filled) - len(new)})
        if new:
            values = predictor.decoder.uncertainty(predictor.outputs([one.text for _, one in new])).tolist()
            shortlist.add(Candidate(value, *each) for value, each in zip(values, new, strict=True))
    return [one.example for one in shortlist.prune()]


def _vectors(predictor: Predictor, texts: list[Text]) -> np.ndarray:
    """Return the direction of each text's mean state, in its first row. Texts that it sees alike lie close."""
    states = Predictor.of_states(predictor.model.spec, predictor.forward.batch_size)
    encoder = dataclasses.replace(predictor.encoder, truncation="head")
    vectors = np.concatenate([states.forward(encoder(texts[at : at + 4096])) for at in range(0, len(texts), 4096)])
    return unit(vectors - vectors.mean(axis=0))


COMMAND = Command(SuggestSettings, suggest, __doc__)

if __name__ == "__main__":
    COMMAND.main()

"""The flags that say where the labelled examples are, and how they are read and split."""

import functools
from collections.abc import Mapping
from typing import Any

from maskwright.errors import UserError
from maskwright.flags import Topic, flag
from maskwright.tables.settings import Reading

# These may change when a run resumes, since it is tied to the examples that come out, and not to how they were named.
_free = functools.partial(flag, None, free=True)
_text = functools.partial(_free, literal=True)


class DataSettings(Reading):
    train_file: str | None = _free(
        "Labelled examples: tables or globs of them, a data set, class folders or an archive.",
        group="data",
        topic=Topic.DATA,
    )
    dev_file: str | None = _free("Examples that choose the best weights. Default: a part of --train_file, or --folds.")
    test_file: str | None = _free("Examples that are scored once, at the end.")
    glue_task: str | None = _free("A GLUE task, such as mrpc, in place of files and columns.", group="data")
    data_dir: str | None = _free("That task's folder, or the folder that holds all of GLUE.")
    beir_dir: str | None = _free(
        "For embedding: a folder with corpus.jsonl, queries.jsonl and qrels/. The splits' files are then qrels."
    )
    empty_text: str = flag("error", "What to do with a row that has no text.", choices=("error", "skip"), free=True)

    text_column: str | None = _text(
        "The text's column, by name or by index from 0. Several, split by commas, are joined. Default: text.",
        topic=Topic.COLUMNS,
    )
    text_pair_column: str | None = _text("The second text of a pair, or `none`.")
    label_column: str | None = _text(
        "The label's column, or 0/1 columns such as joy,fear or 2:9. Default: label. For embedding, it may be `none`."
    )
    negative_column: str | None = _text(
        "For embedding: columns with wrong documents. Default: negative, negative_1 and so on."
    )
    group_column: str | None = _text("Rows that agree here, such as one patient's, are split together.")

    label_names: str | None = _free("A file with a label a line. Tables may then use indices.", topic=Topic.LABELS)
    first_label: int | None = _free(
        "The index that means the first of the names. Default: 0, or 1 if the indices run from 1 to their number.",
        at_least=0,
        at_most=1,
    )
    positive_label: str | None = flag(
        None,
        "Of two classes, the one that f1, precision and recall are about. Default: 1, true or yes, or else the rarer.",
        literal=True,
    )
    decimal_mark: str | None = _free(
        "For regression: what 1.200 and 1,200 mean. Default: as the other values show.", choices=(".", ",")
    )
    label_delimiter: str | None = _text(
        "What separates a row's labels: a character, `space` or `tab`. Default: whichever of ; | , occurs."
    )
    max_answer_length: int | None = flag(
        None, "For qa: the most tokens in an answer. Default: 30, or more for longer answers.", at_least=1, at_most=4096
    )
    missing_label: str | None = _text(
        "Values, such as -1,NA, that mean no label, as an empty cell and NaN do. With `blank`, only an empty cell does."
    )
    unlabelled: str = flag(
        "error",
        "What to do with a row that has no label. raw learns from its text, with a teacher. keep, where that can be, "
        "takes it to mean that no label applies.",
        choices=("error", "skip", "raw", "keep"),
        free=True,
    )

    holdout: str = flag(
        "strict",
        "To match published scores, near and exact use given files as they stand, and split only such duplicates "
        "together.",
        choices=("strict", "near", "exact"),
        topic=Topic.SPLITS,
    )
    folds: int | None = flag(
        None,
        "Score by cross-validation in this many folds, and train the model on every label. 0 cuts a dev split instead. "
        "Default: 5 or 3, for up to 1,000 examples without a --dev_file.",
        at_least=0,
        at_most=100,
    )
    dev_fraction: float = flag(0.1, "The share of --train_file split off without a --dev_file.", above=0, below=1)
    test_fraction: float | None = flag(
        None, "The same for testing. Default: 0.1 without folds, a dev file or a test file.", at_least=0, below=1
    )
    split_seed: int | None = flag(None, "Decides the splits. Default: --seed.", at_least=0)
    max_examples: int | None = flag(None, "For a trial run: use at most this many of each split.", at_least=2)

    @classmethod
    def stored(cls, identity: Mapping[str, Any]) -> dict[str, Any]:
        """A run from before `--holdout` or `--folds` keeps its split."""
        holdout = "near" if identity.get("--group_near_duplicates") else "exact"
        return super().stored({"--holdout": holdout, "--folds": 0, **identity})

    def idle(self) -> dict[str, str | None]:
        columns = ("text_column", "text_pair_column", "label_column", "negative_column", "group_column")
        return super().idle() | {
            **dict.fromkeys(columns, "with --beir_dir" if self.beir_dir else None),
            "dev_fraction": "beside a --dev_file or --folds" if self.dev_file or self.glue_task or self.folds else None,
            "test_fraction": "beside a --test_file" if self.test_file and self.test_fraction else None,
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds == 1:
            raise UserError("--folds=1 leaves nothing to train on. Give 2 or more, or 0 to cut a dev split instead.")

"""The flags of fine-tuning."""

import dataclasses

from finetune import cloud
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.training.settings import TrainingSettings

METRICS = (
    *("loss", "accuracy", "f1", "precision", "recall", "auc", "macro_f1", "micro_f1", "matthews"),
    *("micro_auc", "macro_auc", "pearson", "spearman", "rmse"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneSettings(TrainingSettings):
    output_dir: str = flag(
        REQUIRED, "The run's folder. The same command resumes from it.", free=True, otherwise=cloud.output_dir
    )
    task: str | None = flag(
        None,
        "What to predict. Default: classification, unless the labels show otherwise.",
        choices=("classification", "multilabel", "regression"),
    )

    # A run is tied to the examples that these yield, and not to how they were named.
    train_file: str | None = flag(None, "A table of labelled examples.", free=True, group="data")
    dev_file: str | None = flag(
        None, "Examples that choose the best weights. Default: a split of the above.", free=True
    )
    test_file: str | None = flag(None, "Examples that are scored once, at the end.", free=True)
    glue_task: str | None = flag(
        None, "A GLUE task, such as mrpc, in place of files and columns.", free=True, group="data"
    )
    data_dir: str | None = flag(None, "That task's folder, or the folder that holds all of GLUE.", free=True)
    text_column: str | None = flag(
        None, "A header name or an index from 0; several, split by commas, are joined. Default: text.", free=True
    )
    text_pair_column: str | None = flag(None, "The second text of a pair.", free=True)
    label_column: str | None = flag(
        None, "The label's column, or several 0/1 columns such as joy,fear or 2:9. Default: label.", free=True
    )
    group_column: str | None = flag(None, "Rows that agree here, such as one patient's, are split together.", free=True)
    label_names: str | None = flag(None, "A file with a label a line. Tables may then use indices from 0.", free=True)
    label_delimiter: str | None = flag(
        None, "What separates a row's labels, or `space`. Default: whichever of ; | , occurs.", free=True
    )
    unlabelled: str = flag(
        "error",
        "What to do with a row that has no label. keep, for multilabel, takes it to mean that none applies.",
        choices=("error", "skip", "keep"),
        free=True,
    )
    dev_fraction: float = flag(0.1, "The share of --train_file split off without a --dev_file.", above=0, below=1)
    test_fraction: float | None = flag(
        None, "The same for testing. Default: 0.1 if there is neither a dev nor a test file.", at_least=0, below=1
    )
    split_seed: int | None = flag(None, "Decides the splits. Default: --seed.", at_least=0)
    max_examples: int | None = flag(None, "For a trial run: use at most this many of each split.", at_least=2)
    truncation: str | None = flag(None, "What is kept of a long text. Default: head.", choices=("head", "head_tail"))
    cache_dir: str | None = flag(
        None, "Where tokenized examples are kept. Default: in the run's folder, unless --show_text=false.", free=True
    )

    metric: str | None = flag(
        None, "The dev score that chooses the best weights. Default: the task's.", choices=METRICS
    )
    patience: int = flag(0, "Stop after this many evaluations without a new best; 0 for never.", at_least=0)
    threshold: float | None = flag(
        None, "For multilabel: the least score of a label that applies. Default: tuned on dev.", above=0, below=1
    )
    class_weights: str | None = flag(None, "`balanced`, or weights in the loss such as spam:5,ham:1.")
    head_dropout: float | None = flag(None, "The dropout before the output. Default: the model's.", at_least=0, below=1)

    seeds: int = flag(1, "Train with this many seeds from --seed on, for a mean and a spread.", at_least=1, free=True)
    baseline: bool = flag(True, "Also score a linear model on TF-IDF features.", free=True)
    evaluate_only: bool = flag(
        False, "Score the run in --output_dir, or else --init_from, without training.", free=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.glue_task) != bool(self.data_dir):
            raise UserError("--glue_task and --data_dir go together. Give both, or a --train_file.")
        if not (self.train_file or self.glue_task or (self.evaluate_only and (self.dev_file or self.test_file))):
            raise UserError(
                "--train_file is required: a table of labelled examples. Or give --glue_task and --data_dir."
            )
        if (0 if self.test_file else self.test_fraction or 0) + (0 if self.dev_file else self.dev_fraction) >= 1:
            raise UserError("--dev_fraction and --test_fraction leave nothing to train on. Lower them.")

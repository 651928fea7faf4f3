"""The flags of fine-tuning."""

from typing import ClassVar

from finetune import vertex
from finetune.data.settings import DataSettings
from finetune.tasks import TASKS
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Topic, flag
from maskwright.models.heads import CLASSIFIER, EMBEDDER
from maskwright.training.settings import TrainingSettings

_SCORED = [one.scorecard for task in TASKS.values() for one in (task, *task.variants)]
METRICS = ("loss", *dict.fromkeys(name for kind in _SCORED for name in kind.metrics))


class FinetuneSettings(TrainingSettings, DataSettings):
    essentials: ClassVar[tuple[str, ...]] = (
        "train_file",
        "init_from",
        "output_dir",
        "task",
        "text_column",
        "label_column",
    )

    output_dir: str = flag(
        REQUIRED,
        "The run's folder. The same command resumes from it.",
        free=True,
        otherwise=vertex.output_dir,
        topic=Topic.OUTPUT,
    )
    cache_dir: str | None = flag(
        None, "Where tokenized examples are kept. Default: in the run's folder, unless --show_text=false.", free=True
    )

    task: str | None = flag(
        None,
        "What to predict. Default: classification, unless the labels show otherwise.",
        choices=tuple(TASKS),
        topic=Topic.TASK,
    )
    class_weights: str | None = flag(None, "`balanced`, or weights in the loss such as spam:5,ham:1.")
    head_dropout: float | None = flag(None, "The dropout before the output. Default: the model's.", at_least=0, below=1)
    fit_head: bool | None = flag(
        None,
        "Fit the output layer to the frozen model first. There is then no head dropout, and few examples get fewer "
        "updates. Default: with few examples and a trained start.",
    )

    truncation: str | None = flag(
        None,
        "What is kept of a long text. Default: windows, which reads all of it, or head in embedding and GLUE.",
        choices=("head", "head_tail", "windows"),
        topic=Topic.LONG_TEXTS,
    )
    window_overlap: int | None = flag(
        None,
        "Tokens that two windows share. Default: an eighth of a row, a quarter in tagging and a third in qa.",
        at_least=0,
    )
    max_windows: int | None = flag(
        None, "The most windows of one text that are pooled in a training step. Default: 16.", at_least=1
    )

    teacher: str | None = flag(
        None, "A fine-tuned model, whose outputs are learned besides the labels.", free=True, topic=Topic.TEACHER
    )
    corpus: str | None = flag(None, "Raw text for --teacher to label, in any form that pretraining reads.", free=True)
    corpus_column: str | None = flag(
        None, "The text's column, if --corpus is a table. Default: the one clear candidate.", free=True, literal=True
    )
    corpus_texts: int | None = flag(None, "The most texts that are taken from --corpus. Default: 50,000.", at_least=0)
    teacher_temperature: float = flag(
        1.0, "The teacher's logits are divided by this. Below 1 its guesses are sharpened.", above=0
    )
    baseline_weight: float = flag(
        0.0, "For classes and label sets: this multiple of TF-IDF's logits is added to the teacher's.", at_least=0
    )
    mask_rate: float = flag(
        0.0, "The share of tokens that are hidden from the model as it trains.", at_least=0, below=1
    )

    metric: str | None = flag(
        None,
        "The held-out score that chooses the best weights. Default: the task's.",
        choices=METRICS,
        topic=Topic.SCORING,
    )
    threshold: float | None = flag(
        None,
        "The least score of a label that applies, or of an answer. Default: tuned when held out.",
        above=0,
        below=1,
    )
    seeds: int = flag(1, "Train with this many seeds from --seed on, for a mean and a spread.", at_least=1, free=True)
    baseline: bool = flag(True, "Also score a simple model, such as a linear one on TF-IDF features.", free=True)
    evaluate_only: bool = flag(
        False, "Score the run in --output_dir, or else --init_from, without training.", free=True
    )

    @property
    def trains(self) -> bool:
        return not self.evaluate_only

    @property
    def has_teacher(self) -> bool:
        return bool(self.teacher)

    @property
    def embeds(self) -> bool:
        return bool(self.task and TASKS[self.task].head is EMBEDDER) or bool(self.beir_dir)

    def open_corpus(self) -> Corpus | None:
        if not self.corpus:
            return None
        reading = CorpusSettings(corpus=self.corpus, text_column=self.corpus_column, show_text=self.show_text)
        return Corpus(self.corpus, "corpus", reading)

    def idle(self) -> dict[str, str | None]:
        cuts = self.embeds or (self.truncation or ("head" if self.glue_task else "windows")) != "windows"
        pools = not cuts and (not self.task or TASKS[self.task].head is CLASSIFIER)
        return super().idle() | {
            "teacher": None if self.trains else "with --evaluate_only",
            **dict.fromkeys(
                ("corpus_column", "corpus_texts", "teacher_temperature", "baseline_weight"),
                None if self.has_teacher else "without --teacher",
            ),
            "head_dropout": "in embedding" if self.embeds else None,
            "window_overlap": "without --truncation=windows" if cuts and self.trains else None,
            "max_windows": None if pools else "where no windows are pooled",
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task and self.truncation not in (None, *(known := TASKS[self.task].truncations)):
            how = "all of a text, in windows" if "windows" in known else "the start of a text"
            raise UserError(f"--task={self.task} reads {how}. Drop --truncation.")
        if self.beir_dir and self.task and TASKS[self.task].head is not EMBEDDER:
            raise UserError(f"--beir_dir is for --task=embedding. Drop --task={self.task}.")
        if self.corpus and not self.has_teacher:
            raise UserError("--corpus is text for a --teacher to label. Give one, or use `pretrain.run` on it.")
        if bool(self.glue_task) != bool(self.data_dir):
            raise UserError("--glue_task and --data_dir go together. Give both, or a --train_file.")
        if not (self.train_file or self.glue_task or self.beir_dir or self.evaluate_only):
            raise UserError(
                "--train_file is required: a table of labelled examples. Or give --glue_task and --data_dir."
            )
        if self.folds and self.patience and not (self.dev_file or self.glue_task):
            raise UserError("--patience needs a dev split, and --folds cuts none. Drop one, or give a --dev_file.")
        dev_fraction = 0 if self.dev_file or self.folds else self.dev_fraction
        if (0 if self.test_file else self.test_fraction or 0) + dev_fraction >= 1:
            raise UserError("--dev_fraction and --test_fraction leave nothing to train on. Lower them.")

"""Everything that is particular to a kind of prediction. The defaults suit one row and one label vector an example."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from finetune.data.examples import Examples, Splits, Tables, Text, read_tables
from finetune.data.rows import RowEncoder, Rows, RowTargets
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.data.windows import Windows, windows
from finetune.reporting.metrics import Measure, defined
from finetune.reporting.probes import Linear
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.models.heads import CLASSIFIER, Config, Head
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.models.weights import Tensors
from maskwright.runtime import tf
from maskwright.training.objective import Batch

Targets = dict[str, np.ndarray]  # by split
Run = Callable[[Rows], Any]  # the model's outputs for each row


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """`targets` and `outputs` are arrays with an entry for each example. Only the task knows what an entry is."""

    labels: list[str]
    threshold: float | None = None  # where a task has one
    positive_label: str | None = None  # if the user has chosen one

    name: ClassVar[str]  # as `--task` has it
    metrics: ClassVar[tuple[str, ...]]  # what `--metric` may name besides the loss; the first is the default
    other_metrics: ClassVar[tuple[str, ...]] = ()  # those of a variant that `parse` may choose
    lower_is_better: ClassVar[tuple[str, ...]] = ()  # besides the loss
    flags: ClassVar[tuple[str, ...]] = ()  # those that it acts on, and that tasks without them refuse
    head: ClassVar[Head] = CLASSIFIER
    problem_type: ClassVar[str | None] = None  # Transformers' name for it
    columns: ClassVar[dict[str, str]] = {"text_column": "text"}  # of the texts to predict, unless training had others
    # Its labels are parts of a text. So it reads every character, and always in windows, which are not pooled.
    by_offsets: ClassVar[bool] = False
    moving: ClassVar[int | None] = None  # the text of a pair that windows move over, if not the longer
    usual_length: ClassVar[int] = 128
    overlap: ClassVar[float] = 1 / 8  # of a row, between windows
    truncations: ClassVar[tuple[str, ...]] = ("head", "head_tail", "windows")  # the first is the default
    rate_share: ClassVar[float] = 1  # of the model's usual learning rate
    baseline_name: ClassVar[str] = "TF-IDF"
    agreement_name: ClassVar[str] = "share of equal predictions"
    baseline_learns: ClassVar[bool] = True  # from training examples

    @classmethod
    def saved(cls, labels: list[str], remembered: dict[str, Any]) -> Self:
        return cls(labels, remembered.get("threshold"), remembered.get("positive_label"))

    # From files to targets

    @classmethod
    def read(
        cls, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        """The examples, and what the model should remember of how they were read."""
        return read_tables(tables, {"text_column": "text", "label_column": "label"} | columns, settings, names)

    @classmethod
    @abc.abstractmethod
    def parse(cls, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Self, Targets]:
        """From the examples' label cells. `names` fixes the labels and their order."""

    @classmethod
    def labels_for(cls, names: list[str]) -> list[str]:
        """Those of a model that is trained with these `--label_names`."""
        return names

    @abc.abstractmethod
    def strata(self, targets: np.ndarray) -> Strata:
        """What each example counts as when they are split."""

    def label_counts(self, targets: np.ndarray) -> Sequence[int]:
        """The examples of each label, if labels can be rare."""
        return []

    def cautions(self, targets: np.ndarray, metric: str | None, show_text: bool) -> Iterator[str]:
        """What would make its scores on such labels mislead."""
        return iter(())

    # From examples to rows, and back

    def encoder(self, spec: ModelSpec) -> RowEncoder:
        """As the model remembers, or else as this task reads by default."""
        truncation = "windows" if self.by_offsets else spec.remembered.get("truncation", "head")
        overlap = spec.remembered.get("window_overlap", round(self.overlap * spec.text_length))
        return RowEncoder(spec.tokenizer, spec.text_length, truncation, overlap * (truncation == "windows"))

    def rows(self, encoder: RowEncoder, texts: Sequence[Text], cache_dir: str | None = None) -> Rows:
        return (
            windows(encoder, texts, self.moving)
            if encoder.truncation == "windows"
            else encoder.cached(texts, cache_dir)
        )

    def training_rows(self, encoder: RowEncoder, examples: Examples, cache_dir: str | None) -> Rows:
        return self.rows(encoder, examples.texts, cache_dir)

    def misfits(self, rows: Any, examples: Examples, show_text: bool) -> None:
        """Warn of labels that these rows cannot show."""
        return None

    def row_targets(self, rows: Any, targets: np.ndarray) -> RowTargets:
        return lambda chosen, width: targets[rows.examples[chosen]]

    def outputs(self, rows: Any, row_outputs: Sequence[np.ndarray], texts: Sequence[Text]) -> np.ndarray:
        """Each example's, from what the model gave for each row."""
        return rows.pooled(np.asarray(row_outputs)) if isinstance(rows, Windows) else np.asarray(row_outputs)

    def answered(
        self, run: Run, encoder: RowEncoder, rows: Mapping[str, Rows], splits: Splits
    ) -> dict[str, np.ndarray]:
        """The outputs for these held-out splits."""
        return {name: self.outputs(rows[name], run(rows[name]), split.texts) for name, split in splits.items()}

    # Training

    def config(self) -> Config:
        """What it adds to config.json."""
        return {
            "id2label": {str(id_): label for id_, label in enumerate(self.labels)},
            "label2id": {label: id_ for id_, label in enumerate(self.labels)},
        } | ({"problem_type": self.problem_type} if self.problem_type else {})

    def head_start(self, targets: np.ndarray) -> tuple[np.ndarray, float]:
        """The first bias of a new output layer, and the unit that its outputs are learned in."""
        return np.zeros(len(self.labels)), 1.0

    def start_head(self, model: Model, tensors: Tensors, before: Config, targets: np.ndarray) -> Tensors:
        """The weights to load. A start that had labels keeps its output rows by name, never by position."""
        bias, model.output_unit = self.head_start(targets)
        model.variables["classifier.bias"].assign(np.float32(bias / model.output_unit))
        old = {label: int(id_) for id_, label in before.get("id2label", {}).items()}
        old = old if self.head.suffix in str(before.get("architectures") or self.head.suffix) else {}
        shared, tensors = {new: old[label] for new, label in enumerate(self.labels) if label in old}, dict(tensors)
        for name in ("classifier.weight", "classifier.bias"):
            (stored,) = model.stored_names(name)
            if (rows := tensors.pop(stored, None)) is not None and shared:
                tensors[stored] = model.variables[name].numpy() * model.output_unit
                tensors[stored][list(shared)] = rows[list(shared.values())]
        if stored in tensors:
            say(f"  {len(shared):,} of the {len(self.labels):,} labels keep their output weights, by name")
        return tensors

    @abc.abstractmethod
    def losses(self, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
        """`[rows]`, from the model's outputs and `row_targets`, with a weight for each label."""

    def loss_counts(self, batch: Batch) -> tf.Tensor:
        """`[rows]`: how many predictions each row's loss is the sum of. Rows that are all padding have none."""
        return tf.cast(tf.reduce_any(batch["segment_ids"] > 0, list(range(1, batch["ids"].shape.rank))), tf.float32)

    def loss_weights(self, targets: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        """For `--class_weights`: from the user's, or else those that balance the labels."""
        raise NotImplementedError

    def linear(self, features: np.ndarray, targets: np.ndarray) -> Linear | None:
        """The output layer that fits these fixed features, if the task has one such layer for a whole text."""
        return None

    # Learning from a teacher, for tasks that have that among their `flags`

    def check_teaching(self, flag: str) -> None:
        """Of the task of a model that is to teach."""
        if "teacher" not in self.flags:
            raise UserError(
                f"{flag} is a model for {self.name}, and only classes, labels, numbers and tags are taught."
            )

    def soft_labels(self, outputs: np.ndarray) -> list[np.ndarray]:
        """What a student learns from the teacher's outputs for each text, whatever its tokenizer."""
        return list(outputs)

    def taught_targets(self, rows: Any, soft: Sequence[np.ndarray], targets: np.ndarray) -> RowTargets:
        """As `row_targets`. The first texts also have true `targets`, which count as much as the teacher's."""
        mixed = np.array(soft, np.float32)
        true = targets if targets.ndim > 1 else targets[:, None] == np.arange(len(self.labels))
        mixed[: len(true)] = (mixed[: len(true)] + true) / 2
        return self.row_targets(rows, mixed)

    # Scores

    @abc.abstractmethod
    def measure(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        """Each of `metrics`."""

    def tuned(self, outputs: np.ndarray, targets: np.ndarray, metric: str) -> Self:
        """With whatever is chosen on dev examples."""
        return self

    def unweighted_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        weights, parts = np.ones(len(self.labels), np.float32), zip(_in_parts(outputs), _in_parts(targets), strict=True)
        return np.concatenate(
            [self.losses(tf.constant(some, tf.float32), tf.constant(true), weights) for some, true in parts]
        )

    def measure_with_loss(self, outputs: np.ndarray, targets: np.ndarray) -> Measure:
        losses, measure = self.unweighted_losses(outputs, targets), self.measure(outputs, targets)
        return lambda weights: {"loss": np.average(losses, weights=weights), **measure(weights)}

    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        return defined(self.measure_with_loss(outputs, targets), len(targets))

    def defined_metrics(self, targets: np.ndarray) -> list[str]:
        """Those that these examples have, whatever the model."""
        return list(self.scores(np.broadcast_to(np.float32(0), (len(targets), len(self.labels))), targets))

    def merit(self, metric: str, value: float) -> float:
        """Higher is better. It is its own inverse."""
        return -value if metric in ("loss", *self.lower_is_better) else value

    @abc.abstractmethod
    def baseline(self, splits: Splits) -> dict[str, np.ndarray] | None:
        """For each held-out split, the outputs of a simple model that needs no pretraining."""

    # The report

    def heading(self, outputs: np.ndarray) -> str:
        """What was scored."""
        return f"{len(outputs):,} examples"

    @abc.abstractmethod
    def answers(self, targets: np.ndarray) -> list[Any]:
        """Targets in the form of a prediction's first value."""

    @abc.abstractmethod
    def picture(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[str, bytes]:
        """A name, and a PNG."""

    def mistakes(
        self, outputs: np.ndarray, examples: Examples, show_text: bool
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """The worst first, each with the number of its example."""
        losses, true = self.unweighted_losses(outputs, examples.targets), self.answers(examples.targets)
        predicted = self.decisions(outputs)
        for at in np.argsort(-losses, kind="stable"):
            if predicted[at] != true[at]:
                texts = dict(zip(("text", "text_pair"), examples.rows[at].parts if show_text else (), strict=False))
                yield at, {"true": true[at], "predicted": predicted[at], "loss": round(float(losses[at]), 4), **texts}

    def choices(self) -> dict[str, Any]:
        """What its scores depend on, as keys of metrics.json."""
        return {"threshold": self.threshold} if self.threshold else {}

    def per_label(self, outputs: np.ndarray, targets: np.ndarray) -> list[dict[str, Any]]:
        return []

    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """More keys for metrics.json, each with its value for one split."""
        return {}

    def warnings(self, split: str, outputs: np.ndarray, targets: np.ndarray, show_text: bool) -> Iterator[str]:
        if len(set(map(repr, self.decisions(outputs)))) == 1 and len(set(map(repr, self.answers(targets)))) > 1:
            yield (
                f"the model predicts only one class or value, the same for all {len(targets):,} {split} examples. "
                "Try another --learning_rate, more --epochs, or --class_weights=balanced."
            )

    # Predictions

    def check_predicting(self, threshold: float | None, top_n: int | None) -> None:
        """Of flags that this model has no use for."""
        if threshold and "threshold" not in self.flags:
            raise UserError(
                "--threshold needs two classes or several labels a text, and this model has neither. Drop it."
            )

    @abc.abstractmethod
    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[dict[str, Any]]:
        """As `finetune.predict` prints them."""

    @abc.abstractmethod
    def served(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """The same inside an exported graph, for rows of ids. Each tensor has a row for each."""

    def served_windows(self, windows: Any, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """For texts that the graph has cut into windows. Each tensor has a row for each text."""
        return self.served(windows.pooled(outputs))

    def sample(self, top_n: int | None = None) -> dict[str, Any]:
        """A prediction that shows the keys and the types of all."""
        return self.predictions(np.zeros((1, len(self.labels)), np.float32), top_n)[0]

    def blank(self) -> dict[str, Any]:
        """The prediction for an empty text."""
        return {key: {} if isinstance(value, dict) else None for key, value in self.sample().items()}

    def decisions(self, outputs: np.ndarray) -> list[Any]:
        """Each prediction's first value."""
        return [next(iter(row.values())) for some in _in_parts(outputs) for row in self.predictions(some, top_n=1)]

    def agreement(self, outputs: np.ndarray, others: np.ndarray) -> float:
        """Between two versions of a model, as `agreement_name` says. Scores do not count."""

        def bare(decision: Any) -> Any:
            return (
                [one | {"score": 0} if isinstance(one, dict) else one for one in decision]
                if isinstance(decision, list)
                else decision
            )

        pairs = zip(self.decisions(outputs), self.decisions(others), strict=True)
        return float(np.mean([bare(one) == bare(other) for one, other in pairs]))

    def named(self, scores: np.ndarray, top_n: int | None) -> dict[str, float]:
        """One row's scores: all in the labels' order, or the highest first."""
        shown: Iterable[Any] = range(len(scores))
        if top_n:
            shown = [scores.argmax()] if top_n == 1 else np.argsort(-scores, kind="stable")[:top_n]
        return {self.labels[index]: round(float(scores[index]), 7) for index in shown}

    def label_rows(self, outputs: tf.Tensor) -> tf.Tensor:
        """`[examples, labels]`: the names that go with served scores."""
        return tf.tile([self.labels], [tf.shape(outputs)[0], 1])


def _in_parts(values: np.ndarray) -> Iterator[np.ndarray]:
    """With thousands of labels, each copy of all examples' outputs would take gigabytes."""
    return (values[at : at + 1024] for at in range(0, len(values), 1024))

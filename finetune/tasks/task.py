"""A task is three parts: a reader, a loss, and a scorecard with the decoder that gives its answers.

The defaults here suit one label vector for each text. `targets` and `outputs` are arrays with an entry for each
example, and only the task knows what an entry is.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows, RowTargets
from finetune.data.examples import Examples, Splits, Tables, read_tables
from finetune.data.settings import DataSettings
from finetune.data.splits import Strata
from finetune.inference.decoder import Decoder
from finetune.inference.tags import Entity
from finetune.scoring import calibration
from finetune.scoring.metrics import Measure, defined
from finetune.scoring.probes import Linear
from maskwright.console import say
from maskwright.models.heads import CLASSIFIER, Config, Head
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.models.weights import Tensors
from maskwright.runtime import tf

BySplit = dict[str, np.ndarray]
Run = Callable[[Rows], Any]  # It gives the model's logits for each row.
Mistake = tuple[int, dict[str, Any]]  # an example's number, and a row of the report
_ENOUGH_FOR_A_TEMPERATURE = 3000  # examples


class Excerpt(NamedTuple):
    title: str
    text: str
    marks: Sequence[Entity] = ()  # the parts to highlight


class Case(NamedTuple):
    """An example as people read it, with the answer that it was given and the model's."""

    given: Any
    predicted: Any
    passages: list[Excerpt]
    about: Mapping[str, Any] = {}  # which part of the text the answers are about, if not the whole


class Reader(abc.ABC):
    """From tables to examples, their targets and their rows."""

    columns: ClassVar[dict[str, str]] = {"text_column": "text"}  # where texts are, unless flags or a model say
    label_column: ClassVar[str] = "label"  # where labels are, likewise
    exact: ClassVar[bool] = False  # Labels count a text's characters, so not even a space may be stripped.

    def read(
        self, tables: Tables, columns: dict[str, str], settings: DataSettings, names: Sequence[str]
    ) -> tuple[Splits, dict[str, Any]]:
        """Return the examples, and what the model should remember of how they were read."""
        return read_tables(tables, self.columns | {"label_column": self.label_column} | columns, settings, names)

    def suits(self, examples: Examples) -> bool:
        """Return whether these examples are of this variant of a task."""
        return True

    def labels_for(self, names: list[str]) -> list[str]:
        """Return the labels of a model that is trained with these `--label_names`."""
        return names

    @abc.abstractmethod
    def parse(self, splits: Splits, names: list[str] | None, settings: DataSettings) -> tuple[Decoder, BySplit]:
        """Return the decoder and the targets that the label cells give. `names` fixes the labels and their order."""

    def strata(self, targets: np.ndarray, labels: list[str]) -> Strata:
        """Return the kinds that each example counts as, of which every split gets its share."""
        return [[0]] * len(targets)

    def rows(self, encoder: RowEncoder, texts: Sequence[Any]) -> Rows:
        return encoder(texts)

    def check_rows(self, rows: Any, examples: Examples, decoder: Any, show_text: bool) -> None:
        """Warn of labels that these rows cannot show to the model."""
        return None


@dataclasses.dataclass(frozen=True)
class Loss(abc.ABC):
    """What a model learns from the training examples."""

    decoder: Any
    examples: Examples
    class_weights: Mapping[str, float] | None = dataclasses.field(default_factory=dict)  # None balances the labels.

    def training_rows(self, encoder: RowEncoder) -> Rows | None:
        """Return the rows to train on, if they are not the reader's."""
        return None

    def row_targets(self, rows: Any, soft_labels: Sequence[np.ndarray] | None = None) -> RowTargets:
        """With a teacher's `soft_labels`, raw texts follow the examples, and a true label counts as much as its."""
        targets = true = self.examples.targets
        if soft_labels is not None:
            true = true if true.ndim > 1 else true[:, None] == np.arange(len(self.decoder.labels))
            targets = np.array(soft_labels, np.float32)
            targets[: len(true)] = (targets[: len(true)] + true) / 2
        return lambda chosen, width: targets[rows.examples[chosen]]

    @abc.abstractmethod
    def __call__(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Return each row's loss, `[rows]`."""

    def counts(self, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Return how many predictions each row's loss is the sum of, `[rows]`. A row of padding has none."""
        return tf.cast(tf.reshape(batch["segment_ids"], [batch["ids"].shape[0], -1])[:, 0] > 0, tf.float32)

    def first_outputs(self) -> tuple[np.ndarray, float]:
        """Return the bias of a new output layer, and the unit that its outputs are learned in."""
        return np.zeros(len(self.decoder.labels)), 1.0

    def start(self, model: Model, tensors: Tensors, before: Config) -> Tensors:
        """Return the weights to load. A start that had labels keeps its output rows by name, never by position."""
        labels, (bias, model.output_unit) = self.decoder.labels, self.first_outputs()
        model.variables["classifier.bias"].assign(np.float32(bias / model.output_unit))
        old = {label: int(id_) for id_, label in before.get("id2label", {}).items()}
        old = old if model.head.suffix in str(before.get("architectures") or model.head.suffix) else {}
        shared, tensors = {new: old[label] for new, label in enumerate(labels) if label in old}, dict(tensors)
        for name in ("classifier.weight", "classifier.bias"):
            (stored,) = model.stored_names(name)
            if (rows := tensors.pop(stored, None)) is not None and shared:
                tensors[stored] = model.variables[name].numpy() * model.output_unit
                tensors[stored][list(shared)] = rows[list(shared.values())]
        if stored in tensors:
            say(f"{len(shared):,} of the {len(labels):,} labels keep their output weights, by name.")
        return tensors

    def linear(self, features: np.ndarray) -> Linear | None:
        """Return the output layer that best fits these fixed features of the examples, if the task can fit one."""
        return None


@dataclasses.dataclass(frozen=True)
class Scorecard(abc.ABC):
    """How good some outputs are on one split. Without outputs, it tells only of the split's true answers."""

    decoder: Any
    examples: Examples
    outputs: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    metrics: ClassVar[tuple[str, ...]]  # `--metric` may name these or the loss. The first is the default.
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    baseline_name: ClassVar[str] = "TF-IDF"
    baseline_learns: ClassVar[bool] = True  # whether the baseline needs training examples
    has_logits: ClassVar[bool] = True  # whether the outputs stand for probabilities, which a temperature can mend
    constant_name: ClassVar[str] = "majority class"

    @classmethod
    def outputs_for(cls, splits: Splits, rows: Mapping[str, Rows], run: Run, encoder: Any, decoder: Any) -> BySplit:
        """Return the model's outputs for these held-out splits."""
        return {name: decoder.outputs(rows[name], run(rows[name]), split.texts) for name, split in splits.items()}

    @classmethod
    def baseline(cls, splits: Splits, decoder: Any) -> BySplit | None:
        """Return, for each held-out split, the outputs of a simple model that needs no pretraining."""
        return None

    @classmethod
    def constant(cls, train: Examples, decoder: Any) -> np.ndarray | None:
        """Return the best output for a model that does not read the text, if the task has one."""
        return None

    def fused_with(self, baseline: Scorecard) -> Self | None:
        """Return the scorecard of the model and its baseline together, if the task serves them together."""
        return None

    @classmethod
    def merit(cls, metric: str, value: float) -> float:
        """Return the value with the sign that makes higher better."""
        return -value if metric in ("loss", *cls.lower_is_better) else value

    @abc.abstractmethod
    def true(self) -> list[Any]:
        """Return each example's right answer, in the form of a decision."""

    @abc.abstractmethod
    def losses(self) -> np.ndarray:
        """Return each example's loss, without class weights."""

    @abc.abstractmethod
    def measure(self) -> Measure:
        """Return the `metrics`, as a function of a weight for each example."""

    def measure_with_loss(self) -> Measure:
        losses, measure = self.losses(), self.measure()
        return lambda weights: {"loss": np.average(losses, weights=weights), **measure(weights)}

    @functools.cached_property
    def scores(self) -> dict[str, float]:
        error = {calibration.ERROR: self.sureness.error} if self.sureness else {}
        return defined(self.measure_with_loss(), len(self.examples)) | error

    def without_loss(self) -> dict[str, float]:
        """Return the scores that even a model without probabilities has."""
        return defined(self.measure(), len(self.examples))

    @functools.cached_property
    def sureness(self) -> calibration.Sureness | None:
        """How sure the model is of each answer, and whether that is right. It is None without such answers."""
        return None

    def tempered(self, temperature: float) -> Self:
        """Return the scorecard with its logits divided by a temperature. An object as output has them as `logits`."""
        if self.outputs.dtype != object:
            return dataclasses.replace(self, outputs=self.outputs / temperature)
        each = (one if one.logits is None else one._replace(logits=one.logits / temperature) for one in self.outputs)
        return dataclasses.replace(self, outputs=np.fromiter(each, object))

    def temperature(self) -> float:
        """Return the divisor of the logits with which the probabilities hold best on this split."""
        if not self.has_logits:
            return 1.0
        some = range(0, len(self.examples), len(self.examples) // _ENOUGH_FOR_A_TEMPERATURE + 1)
        sample = dataclasses.replace(self, examples=self.examples.take(some), outputs=self.outputs[some])
        return calibration.temperature(lambda value: sample.tempered(value).losses().sum())

    @property
    def resamples(self) -> int:
        """How many draws an interval takes. A large split gets fewer, since its interval is narrow anyway."""
        return 1000 if self.examples.targets.size <= 200_000 else 200

    def defined_metrics(self) -> Sequence[str]:
        """Return the metrics that this split gives a value to, whatever the model."""
        return self.metrics

    def best_threshold(self, metric: str) -> float | None:
        """Return the threshold that does best on this split, if the task has one."""
        return None

    def decisions(self) -> list[Any]:
        return self.decoder.decisions(self.outputs)

    def gives_one_answer(self) -> bool:
        """Return whether every example gets the same answer, though their true answers differ."""
        return len(set(map(repr, self.decisions()))) == 1 and len(set(map(repr, self.true()))) > 1

    def mistakes(self, show_text: bool) -> Iterator[Mistake]:
        """Yield the wrong answers, the worst first."""
        losses, true, predicted = self.losses(), self.true(), self.decisions()
        for at in np.argsort(-losses, kind="stable"):
            if predicted[at] != true[at]:
                texts = dict(zip(("text", "text_pair"), self.examples.rows[at].parts * show_text, strict=False))
                yield at, {"true": true[at], "predicted": predicted[at], "loss": round(float(losses[at]), 4), **texts}

    def doubts(self) -> np.ndarray:
        """Return how far each example's label goes against the outputs, as the loss of its least likely part."""
        return self.losses()

    def cases(self, chosen: Iterable[int], show_text: bool) -> Iterator[Case]:
        """These examples. Their passages hold the user's text even without `show_text`, but their answers do not."""
        true, predicted = self.true(), self.decisions()
        for at in chosen:
            yield Case(true[at], predicted[at], [Excerpt("", part) for part in self.examples.rows[at].parts])

    def heading(self) -> str:
        return f"{len(self.examples):,} examples"

    def pictures(self) -> dict[str, bytes]:
        """PNGs for the report, by name."""
        return {}

    def per_label(self) -> list[dict[str, Any]]:
        return []

    def remarks(self) -> dict[str, Any]:
        """More keys for metrics.json, each with its value for this split."""
        return {}

    def warnings(self, split: str, show_text: bool) -> Iterator[str]:
        if self.gives_one_answer():
            yield (
                f"the model predicts only one class or value, the same for all {len(self.examples):,} {split} "
                "examples. Try another --learning_rate, more --epochs, or --class_weights=balanced."
            )

    def finding_nothing(self, split: str) -> Iterator[str]:
        """Yield the `warnings` of a task whose answers are parts of a text."""
        if any(self.true()) and not any(self.decisions()):
            yield f"the model finds nothing in any {split} example. Try more --epochs, or another --learning_rate."


@dataclasses.dataclass(frozen=True)
class Task:
    name: str  # as `--task` spells it
    reader: Reader
    loss: type[Loss]
    scorecard: type[Scorecard]
    decoder: type[Decoder]
    head: Head = CLASSIFIER
    problem_type: str | None = None  # Transformers' name for it
    flags: tuple[str, ...] = ()  # It acts on these, and a task that does not list one refuses it.
    usual_length: int = 128
    truncations: tuple[str, ...] = ("head", "head_tail", "windows")  # The last reads the most, and is the default.
    overlap: float = 1 / 8  # the share of a row that two windows have in common
    moving: int | None = None  # the text of a pair that windows move over, if it is not the longer one
    variants: tuple[Task, ...] = ()  # One of these takes its place if its reader suits the examples.

    @property
    def fits_head(self) -> bool:
        """Whether its output layer can be fitted to a frozen encoder."""
        return self.loss.linear is not Loss.linear

    def config(self, labels: list[str]) -> Config:
        """Return what the task adds to config.json."""
        if not labels or self.head.outputs:
            return {}
        names = {"id2label": {str(id_): label for id_, label in enumerate(labels)}}
        ids = {"label2id": {label: id_ for id_, label in enumerate(labels)}}
        return names | ids | ({"problem_type": self.problem_type} if self.problem_type else {})

    def encoder(self, spec: ModelSpec, cache_dir: str | None = None) -> RowEncoder:
        """It reads texts as the model remembers. A model from elsewhere reads them as it does in Transformers."""
        remembered, length = spec.remembered, spec.text_length
        truncation = remembered["truncation"] if remembered.get("truncation") in self.truncations else None
        overlap = remembered.get("window_overlap", round(self.overlap * length))
        way = truncation or self.truncations[0], overlap, self.moving, remembered.get("whole_pairs", False)
        return RowEncoder(spec.tokenizer, length, *way, self.reader.exact, spec.definition, cache_dir)

"""A run's examples with their task: their rows, and the scores of any outputs for them."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows
from finetune.data import splits
from finetune.data.duplicates import MARK, Words
from finetune.data.examples import Example, Examples, Splits
from finetune.data.texts import Text
from finetune.inference.decoder import Decoder
from finetune.settings import FinetuneSettings
from finetune.tasks.task import BySplit, Run, Scorecard, Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.weights import fingerprint
from maskwright.storage.cache import digest

Scorecards = dict[str, Scorecard]  # by scored split
FOLDS = "cross_validation"  # the name under which the training rows are scored, each by a model that did not see it
_MOST_UNKNOWN = 0.05  # of the tokens
_RAW_PER_LABELLED = 4  # A student's epoch repeats the labelled texts until it has about this many raw ones for each.


@dataclasses.dataclass(frozen=True)
class Dataset:
    settings: FinetuneSettings  # that it was read with
    task: Task
    decoder: Decoder
    splits: Splits  # train, dev, and perhaps test or dev_mismatched
    remembered: dict[str, Any]  # how the tables were read, which the model keeps for predicting
    submissions: Splits  # GLUE's unlabelled tests
    seen: bytes = b""  # the marks of the rows that the start or the teacher was trained on
    families: list[str] = dataclasses.field(default_factory=list)  # with folds, of each training row that is scored
    unlabelled: list[Example] = dataclasses.field(default_factory=list)  # the rows that `--unlabelled=raw` keeps
    teacher: Repo | None = None
    raw_texts: list[Text] = dataclasses.field(default_factory=list)  # for the teacher to label
    # By `teacher` or `init_from`: the models of its own folds, each of which takes its place in the same fold here.
    by_fold: dict[str, list[Repo]] = dataclasses.field(default_factory=dict)
    _rows: dict[tuple[str, RowEncoder], Rows] = dataclasses.field(default_factory=dict, init=False)
    _folds: dict[int, list["Fold"]] = dataclasses.field(default_factory=dict, init=False)

    @property
    def labels(self) -> list[str]:
        return self.decoder.labels

    @property
    def held_out(self) -> Splits:
        return {name: split for name, split in self.splits.items() if name != "train"}

    @functools.cached_property
    def scored(self) -> Splits:
        """The held-out splits, after the training rows that folds hold out in turn."""
        if not self.families:
            return self.held_out
        return {FOLDS: self.splits["train"].grouped(self.families).take(self._in_folds), **self.held_out}

    @property
    def deciding(self) -> str | None:
        """The split on which every choice is made. There is none if a start or a teacher knows all training rows."""
        return next((name for name in ("dev", FOLDS) if name in self.scored), None)

    def deciding_for(self, purpose: str) -> str:
        """Return the same for a command that cannot do without one."""
        if not self.deciding:
            raise UserError(
                f"A start or the teacher was trained on all of {self.splits['train'].path}, so no row can score "
                f"{purpose}. Give a --dev_file with new examples."
            )
        return self.deciding

    @property
    def sample_texts(self) -> list[Text]:
        """The texts that a model's speed is measured on."""
        return self.splits.get("dev", self.splits["train"]).texts

    @property
    def _in_folds(self) -> list[int]:
        return [at for at, family in enumerate(self.families) if family]

    def folds(self, count: int) -> list["Fold"]:
        if not self.families:
            return []
        if count not in self._folds:
            scored, train = self.scored[FOLDS], self.splits["train"]
            strata, groups = self.task.reader.strata(scored.targets, self.labels), [row.group for row in scored.rows]
            dealt, self._folds[count] = np.array(splits.folds(strata, groups, count, self.settings.split_seed or 0)), []
            for held in (np.flatnonzero(dealt == fold).tolist() for fold in np.unique(dealt)):
                taught = np.delete(np.arange(len(train)), np.take(self._in_folds, held)).tolist()
                own = {"train": train.take(taught), "dev": scored.take(held)}
                places: dict[str, Any] = {"taught": taught, "held": held, "index": len(self._folds[count])}
                self._folds[count].append(
                    Fold(self.settings, self.task, self.decoder, own, {}, {}, self.seen, **places)
                )
        return self._folds[count]

    @property
    def repeats(self) -> int:
        """How often an epoch goes through the training examples."""
        return max(1, round(len(self.raw_texts) / len(self.splits["train"]) / _RAW_PER_LABELLED))

    @property
    def training_examples(self) -> Examples:
        return self.splits["train"].take([*range(len(self.splits["train"]))] * self.repeats)

    @property
    def training_texts(self) -> list[Text]:
        return self.splits["train"].texts * self.repeats + self.raw_texts

    def taught_by(self, fold: "Fold") -> np.ndarray:
        """Return the places among `training_texts` of those that a fold learns from."""
        taught = np.isin(np.arange(len(self.splits["train"])), fold.taught)
        return np.flatnonzero(np.append(np.tile(taught, self.repeats), [True] * len(self.raw_texts)))

    @functools.cached_property
    def trained_on(self) -> bytes:
        """The marks of all rows that a model knows once it has learned from these, in an order that tells nothing."""
        return np.union1d(Words(self.splits["train"].rows).marks, np.frombuffer(self.seen, MARK)).astype(MARK).tobytes()

    def fingerprint(self, names: Iterable[str] = ("train", "dev")) -> str:
        """Return a hash of these splits. Stored runs hold it, so the names of a target's class and fields must stay."""
        found = hashlib.sha256(repr(self.labels).encode())
        for name in filter(self.splits.__contains__, names):
            texts, targets = self.splits[name].texts, self.splits[name].targets
            ragged = targets.dtype == object
            found.update(repr(texts).encode() + (repr(targets.tolist()).encode() if ragged else targets.tobytes()))
        found.update("\n".join(self.families).encode())
        return found.hexdigest()[:16]

    def fingerprints(self) -> dict[str, str]:
        """Return the hashes of all that the weights are learned from and chosen on."""
        taught = {"teacher": fingerprint(self.teacher), "raw_text": digest(self.raw_texts)} if self.teacher else {}
        return {"labelled_data": self.fingerprint()} | taught

    def rows(self, split: str, encoder: RowEncoder) -> Rows:
        """Return a split's rows. They are made once, and what the user should know of them is said then."""
        if (split, encoder) not in self._rows:
            examples, task = self.splits[split], self.task
            own = task.loss(self.decoder, examples).training_rows(encoder) if split == "train" else None
            rows = self._rows[split, encoder] = own or task.reader.rows(encoder, examples.texts)
            self._describe(rows, split, encoder)
        return self._rows[split, encoder]

    def training_rows(self, encoder: RowEncoder) -> Rows:
        labelled = self.rows("train", encoder)
        if self.raw_texts and ("taught", encoder) not in self._rows:
            self._rows["taught", encoder] = self.task.reader.rows(encoder, self.training_texts)
        return self._rows.get(("taught", encoder), labelled)

    def outputs(self, run: Run, encoder: RowEncoder, names: Iterable[str] = ()) -> BySplit:
        """Return a model's outputs for these splits, or else for all that are held out."""
        chosen = {name: self.splits[name] for name in names} or self.held_out
        rows = {name: self.rows(name, encoder) for name in chosen}
        return self.task.scorecard.outputs_for(chosen, rows, run, encoder, self.decoder) if chosen else {}

    def scorecards(self, outputs: BySplit, tune_for: str | None, threshold: float | None = None) -> Scorecards:
        """Return each split's scorecard. If the task has a threshold and none is given, it is tuned for `tune_for`."""
        if tune_for and not threshold and (name := self.deciding) in outputs:
            threshold = self.task.scorecard(self.decoder, self.scored[name], outputs[name]).best_threshold(tune_for)
        decoder = dataclasses.replace(self.decoder, threshold=threshold)
        return {name: self.task.scorecard(decoder, self.scored[name], own) for name, own in outputs.items()}

    def scores_of_another(self, outputs: BySplit, metric: str) -> dict[str, dict[str, float]]:
        """Return the scores of a baseline or a teacher, which gets a threshold of its own."""
        return {name: card.without_loss() for name, card in self.scorecards(outputs, metric).items()}

    def _describe(self, rows: Rows, split: str, encoder: RowEncoder) -> None:
        cut, count, in_windows = rows.truncated_examples, len(self.splits[split]), encoder.truncation == "windows"
        if cut and in_windows:
            say(f"In {cut:,} of the {count:,} {split} pairs, the text in every window is truncated to half a row.")
        elif cut:
            say(f"{cut:,} of the {count:,} {split} texts are truncated to --seq_length={encoder.length}.")
        self.task.reader.check_rows(rows, self.splits[split], self.decoder, self.settings.show_text)
        if in_windows and len(rows.lengths) > count:
            say(f"The {count:,} {split} texts are read in {len(rows.lengths):,} windows.")
        if split == "train" and (unknown := np.mean(rows.ids == encoder.tokenizer.unk_id)) > _MOST_UNKNOWN:
            say(
                f"warning: {unknown:.0%} of the training tokens are unknown to the tokenizer. Check the file's "
                "--encoding, and that the model is for this language."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fold(Dataset):
    """One fold's view of the training rows: its own are the dev split, and all others the training split."""

    index: int
    taught: list[int]  # the places of its training rows among the run's
    held: list[int]  # the places of its dev rows among those that all folds score

    def _describe(self, rows: Rows, split: str, encoder: RowEncoder) -> None:
        """All has been said of these rows as the run's training rows."""


def split_title(name: str | None) -> str:
    return "cross-validation" if name == FOLDS else name or "dev"


def pooled(folds: Sequence[Fold], outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return each fold's outputs for its dev rows, as one array in the order of the training file."""
    return np.concatenate(outputs)[np.argsort([at for fold in folds for at in fold.held])]

"""Every default of fine-tuning: first those that reading needs, then those that follow from the data and the model."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows
from finetune.data import glue
from finetune.data.examples import Splits
from finetune.data.labels import class_weights
from finetune.data.texts import rough_tokens
from finetune.dataset import Dataset, Fold, split_title
from finetune.forward import learned_length
from finetune.settings import FinetuneSettings
from finetune.tasks.task import Loss
from maskwright import runtime, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import Origin, rules
from maskwright.hardware.cluster import Cluster, join_cluster
from maskwright.models.heads import CLASSIFIER
from maskwright.models.spec import ModelSpec
from maskwright.training import migrate
from maskwright.training.contrast import for_contrast
from maskwright.training.initialization import shared_defaults, starting_model
from maskwright.training.run_folder import RunPaths, run_identity, stored_flags

_MODEL = "modernbert-tiny"
_TEST_FRACTION, _RAW_TEXTS = 0.1, 50_000
_MOST_FOR_FOLDS = 1000  # examples; a tenth of them would give an accuracy only to within ten points
_USUAL_FOLDS, _FEWER_FOLDS = 5, 3  # where an epoch is light, and where it is not
_USUAL_BATCH, _SMALL_BATCH, _LONG_BATCH = 32, 16, 8  # texts in a step: usually, of a small table, and if they are long
_MOST_WINDOWS = 16  # of one text in a step
_USUAL_EPOCHS, _MOST_EPOCHS = 4, 40
_FEWEST_UPDATES, _FEWEST_WITH_A_TEACHER = 200, 4000
_FITTED_UPDATES = (100, 300)  # after fitting the output layer: usually, and for a tiny model with several labels
_TINY_BULK = 4 * 256  # as `ModelSpec.bulk` counts
_LIGHT_EPOCH = 1.5e9  # in tokens times layers times the squared width: about a second of two cores
_LOGGED_POINTS, _SCORED_POINTS = 25, 4  # the fewest that a learning curve gets
_ENOUGH_TO_CHOOSE_ON = 100  # dev examples
# In tokens times layers times width: about ten seconds of two cores, and a step that kernels make no faster.
_LONG_EPOCH, _SMALL_STEP = 4e7, 2e5


def with_beir_files(settings: FinetuneSettings) -> FinetuneSettings:
    """The judgements in `--beir_dir` are the files of the splits, unless others are given."""
    if not settings.beir_dir or (not settings.trains and (settings.dev_file or settings.test_file)):
        return settings.with_defaults(task="embedding" if settings.beir_dir else None)
    splits = ("train", "dev", "test") if settings.trains else ("dev", "test")
    paths = {f"{name}_file": storage.join(settings.beir_dir, "qrels", f"{name}.tsv") for name in splits}
    settings = settings.with_defaults(
        task="embedding", **{flag: at for flag, at in paths.items() if storage.exists(at)}
    )
    if settings.trains and not settings.train_file:
        raise UserError(
            f"--beir_dir={settings.beir_dir} has no qrels/train.tsv. Give --evaluate_only to score a model."
        )
    if not (settings.train_file or settings.dev_file or settings.test_file):
        raise UserError(f"--beir_dir={settings.beir_dir} has no qrels/test.tsv. Check the path.")
    return settings


def before_reading(settings: FinetuneSettings) -> FinetuneSettings:
    """Return the settings with the defaults that follow from other flags alone."""
    settings = with_beir_files(settings)
    if settings.glue_task:
        settings = settings.with_defaults(task=(one := glue.named(settings.glue_task)).task, metric=one.metric)
    settings = settings.with_defaults(split_seed=settings.seed)
    return settings.with_defaults(corpus_texts=_RAW_TEXTS) if settings.teacher else settings.changed(corpus_texts=None)


def with_splits(settings: FinetuneSettings, read: Splits) -> FinetuneSettings:
    """Return the settings with what is cut from the training file. `--folds` stays unset if the plan is to count them.

    A small table gets folds, unless a flag asks for a dev split or for a time limit, or a student would learn the same
    raw text in each.
    """
    wants_dev = settings.is_given("dev_fraction") or settings.patience or settings.eval_every
    is_small = "train" in read and len(read["train"]) <= _MOST_FOR_FOLDS
    if "dev" in read or wants_dev or settings.train_minutes or settings.teacher or not (is_small and settings.trains):
        settings = settings.with_defaults(folds=0)
    is_alone = bool(settings.train_file and not (settings.dev_file or settings.test_file))
    return settings.with_defaults(test_fraction=_TEST_FRACTION * (is_alone and settings.folds == 0))


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a run that is settled before its first step."""

    settings: FinetuneSettings  # with every default filled in
    data: Dataset
    start: ModelSpec  # as `--init_from` or `--model` has it
    loss: Loss
    cluster: Cluster
    chosen: tuple[str, ...] = ()  # the flags whose values are the plan's and not the user's

    @classmethod
    def of(cls, asked: FinetuneSettings, data: Dataset, paths: RunPaths, start: ModelSpec | None = None) -> Self:
        """A `start` that another plan has read already is not read again."""
        runtime.start_tensorflow()
        begun = migrate.choices(paths).items()  # Its dev scores so far must stay comparable.
        if kept := {name: was for name, was in begun if getattr(data.decoder, name) not in (None, was)}:
            data = dataclasses.replace(data, decoder=dataclasses.replace(data.decoder, **kept))
        asked = asked.with_defaults(model=_MODEL, test_fraction=data.settings.test_fraction, folds=data.settings.folds)
        task, cluster = data.task, join_cluster(asked)
        start = start or starting_model(asked, paths)
        shared = shared_defaults(asked, start, task.usual_length)
        settings = _with_recipe(asked, data, start).with_defaults(
            task=task.name,
            metric=task.scorecard.metrics[0],
            truncation="head" if asked.glue_task else task.truncations[-1],  # GLUE's published scores are of cut texts.
            **shared | {"seq_length": learned_length(start, shared["seq_length"])},
        )
        deciding = data.scored.get(data.deciding or "", data.splits["train"])
        known = ["loss", *task.scorecard(data.decoder, deciding).defined_metrics()]
        if settings.metric not in known:
            raise UserError(
                f"--metric={settings.metric} is not defined on the held-out examples. Choose from {', '.join(known)}."
            )
        if settings.fit_head and not task.fits_head:
            raise UserError(f"--fit_head means nothing in {task.name}. Drop it.")
        loss = task.loss(data.decoder, data.splits["train"], class_weights(settings.class_weights, data.labels))
        sized = cls(settings, data, start, loss, cluster)
        settings = settings.with_defaults(eval_every=sized.per_epoch * ("dev" in data.splits))
        if sized.steps and not settings.is_given("log_every"):
            settings = settings.changed(log_every=min(settings.log_every, max(1, sized.steps // _LOGGED_POINTS)))
        chosen = tuple(name for name in rules(FinetuneSettings) if getattr(asked, name) != getattr(settings, name))
        return cls(settings, data, start, loss, cluster, chosen).keeping(stored_flags(FinetuneSettings, paths))

    def with_seed(self, seed: int, paths: RunPaths) -> Self:
        settings = self.settings.changed(seed=seed, seeds=1, output_dir=paths.root)
        return dataclasses.replace(self, settings=settings).keeping(stored_flags(FinetuneSettings, paths))

    def keeping(self, begun: Mapping[str, Any] | None) -> Self:
        """Return the plan with the flags of a run that has begun, if there is one, in place of its own choices."""
        stored = {"fit_head": None, "head_dropout": None, **begun} if begun else {}  # Unset flags are not stored.
        kept = {name: stored[name] for name in self.chosen if name in stored}
        if others := [f"--{name}" for name, value in kept.items() if value != getattr(self.settings, name)]:
            say(f"As in the run itself: {', '.join(others)}.")
        return dataclasses.replace(self, settings=self.settings.changed(**kept))

    @functools.cached_property
    def spec(self) -> ModelSpec:
        """The model as it will be saved, with an output layer for the task."""
        settings, data = self.settings, self.data
        spec = self.start.with_dropout(settings.dropout).without_labels().changed(**data.task.config(data.labels))
        spec = spec.having_trained_on(data.trained_on)
        if spec.definition:
            spec = spec.with_prompts(query=settings.query_prompt, document=settings.document_prompt)
            return for_contrast(spec.redefined(length=settings.seq_length))
        if settings.head_dropout is not None:
            spec = spec.changed(**{spec.family.head_dropout_key: settings.head_dropout})
        spec = spec.remembering(whole_pairs=data.task.head is CLASSIFIER or None)
        return spec.remembering(task=data.task.name, **remembered_flags(settings, data), **data.remembered)

    @functools.cached_property
    def encoder(self) -> RowEncoder:
        own = self.data.settings  # The seeds and trials of one command share a cache. Token ids give the text away.
        cache_dir = own.cache_dir or (storage.join(own.output_dir, "tokenized") if own.show_text else None)
        return self.data.task.encoder(self.spec, cache_dir if self.cluster.is_chief else None)

    @property
    def per_epoch(self) -> int:
        """The steps in an epoch. A classifier's batch counts texts, whatever their windows, and any other's rows."""
        count = len(self.data.training_texts if self.data.task.head is CLASSIFIER else self.rows.lengths)
        return math.ceil(count / self.settings.batch_size)

    @property
    def metric(self) -> str:
        return self.settings.metric or ""

    @property
    def steps(self) -> int | None:
        """It is None for a run that goes by the clock."""
        return self.steps_of(self.per_epoch)

    def steps_of(self, per_epoch: int) -> int | None:
        """Return the steps of the run or of a fold, whose epoch has this many.

        Confidence grows with the steps, so a fold takes as many as the run, unless that adds over a quarter to it.
        """
        per_epoch = self.per_epoch if len(self.folds) >= _USUAL_FOLDS else per_epoch
        return math.ceil(self.settings.epochs * per_epoch) if self.settings.epochs else self.settings.train_steps

    def curve_every(self, steps: int | None) -> int:
        """Return the steps between evaluations that only draw the curve, or 0 if there are enough, or each is slow."""
        every, is_open = self.settings.eval_every, "eval_every" in self.chosen or "dev" not in self.data.splits
        if not (steps and is_open) or self.data.splits["train"].documents or 0 < (every or 0) <= steps / _SCORED_POINTS:
            return 0
        return math.ceil(steps / _SCORED_POINTS)

    @property
    def folds(self) -> list[Fold]:
        return self.data.folds(self.settings.folds or 0)

    @property
    def most_windows(self) -> int | None:
        """How many windows of a text are pooled in one step, or None if none are."""
        pools = self.encoder.truncation == "windows" and self.data.task.head is CLASSIFIER
        return self.settings.max_windows or _MOST_WINDOWS if pools else None

    @property
    def widest(self) -> float:
        """The tokens that each example takes in the largest batch, which is padded to the longest row."""
        windows = np.sort(np.bincount(self.rows.examples))[-self.settings.batch_size :] if self.most_windows else 1
        return float(self.rows.lengths.max() * np.mean(np.minimum(windows, self.most_windows or 1)))

    @property
    def rows(self) -> Rows:
        return self.data.training_rows(self.encoder)

    @property
    def is_heavy(self) -> bool:
        """Whether an epoch, in all folds, is long enough to repay the time that compiling kernels takes."""
        work = int(self.rows.lengths.sum()) * self.spec.bulk
        return (work - self.per_epoch * _SMALL_STEP) * (len(self.folds) or 1) > _LONG_EPOCH

    def identity(self) -> dict[str, Any]:
        return run_identity("fine-tuning", self.settings, self.spec, **self.data.fingerprints())

    def __str__(self) -> str:
        settings, data, length = self.settings, self.data, self.encoder.length
        labels = f" with {len(data.labels):,} labels" * (len(data.labels) > 1 and not data.task.head.outputs)
        texts = {"windows": f"whole, in windows of {length:,} tokens", "head": f"their first {length:,} tokens"}
        duration = f"{self.steps:,} steps" if self.steps else f"{settings.train_minutes:g} minutes"
        epochs = f" ({settings.epochs:g} epochs)" if settings.epochs else ""
        fitted = ", after fitting the output layer" * bool(settings.fit_head)
        kept = f"the start or the last step, by {split_title(data.deciding)} {self.metric}"
        if not data.deciding:
            kept = "the last step, since no training row is new to the start or the teacher"
        elif settings.eval_every and "dev" in data.splits:
            kept = f"the best by dev {self.metric}, scored every {settings.eval_every:,} steps"
        folds = f"\n  Folds: {len(self.folds)} more trainings, each without a part of the examples, to score them"
        learned = learned_length(self.start, length)
        beyond = f", of which pretraining reached {learned:,} and training must learn the rest" * (learned < length)
        return (
            f"Plan: {data.task.name}{labels}, from {settings.init_from or f'a random {settings.model}'}\n"
            f"  Texts: {texts.get(self.encoder.truncation, f'{length:,} tokens from their two ends')}{beyond}\n"
            f"  Training: {duration}{epochs} in batches of {settings.batch_size:,}, "
            f"at a rate of {settings.learning_rate:g}{fitted}\n"
            f"  Weights: {kept}{folds * bool(self.folds)}"
        )


def remembered_flags(settings: FinetuneSettings, data: Dataset) -> dict[str, Any]:
    """Return what a saved model keeps, so that it reads texts and decides as it did in training."""
    given = {name: getattr(settings, name) for name in ("seq_length", "truncation", "window_overlap", "threshold")}
    return given | {name: getattr(data.decoder, name) for name in ("positive_label", "max_answer_length")}


def _with_recipe(settings: FinetuneSettings, data: Dataset, start: ModelSpec) -> FinetuneSettings:
    """Return the settings with the rate, batch, length, folds and weights to keep, where they are not given.

    The table and the model decide the recipe, so a flag replaces its own value and no other. A table is small if four
    epochs of its usual batches make under 200 updates. It then gets smaller batches and more epochs, and a trained
    start gets a fitted output layer. A student gets more epochs too.
    """
    task, batch, updates = data.task, _USUAL_BATCH, _FEWEST_WITH_A_TEACHER if data.teacher else _FEWEST_UPDATES
    tokens = np.array(list(map(rough_tokens, data.training_texts)))
    is_light = not settings.embeds and tokens.sum() * start.bulk * start.shape["hidden_size"] <= _LIGHT_EPOCH
    settings = settings.with_defaults(
        learning_rate=start.finetuning_rate(for_vectors=settings.embeds),
        folds=min(_USUAL_FOLDS if is_light else _FEWER_FOLDS, max(2, len(set(data.families) - {""}))),
    )
    if settings.embeds:
        return settings.with_defaults(epochs=float(_USUAL_EPOCHS))
    rows, classifies = tokens / task.usual_length, task.head is CLASSIFIER
    if classifies and np.minimum(rows, _MOST_WINDOWS).mean() >= 2:
        batch = _LONG_BATCH
    count = len(rows) if classifies else np.ceil(rows).sum()
    if not data.teacher and _USUAL_EPOCHS * math.ceil(count / batch) < updates:
        can_choose = len(data.splits.get("dev", ())) >= _ENOUGH_TO_CHOOSE_ON or settings.patience
        fits, batch = bool(settings.init_from) and task.fits_head, min(batch, _SMALL_BATCH)
        settings = _choosing(settings, fit_head=fits or None, eval_every=None if can_choose else 0)
        is_slow = start.bulk <= _TINY_BULK and len(data.labels) > 2  # A number or a yes is soon learned by heart.
        updates = _FITTED_UPDATES[is_slow] if settings.fit_head else 2 * updates
    return _choosing(settings, batch_size=batch).with_defaults(
        epochs=float(np.clip(math.ceil(updates / math.ceil(count / batch)), _USUAL_EPOCHS, _MOST_EPOCHS)),
        head_dropout=0.0 if settings.fit_head else None,  # Fitted weights are large, and would magnify its noise.
    )


def _choosing(settings: FinetuneSettings, **values: Any) -> FinetuneSettings:
    """Return the settings with these values for the flags that the command leaves open."""
    given = {name for name, origin in settings.origins.items() if origin is not Origin.RUN}
    return settings.changed(**{name: values[name] for name in values.keys() - given if not settings.is_changed(name)})

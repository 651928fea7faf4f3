"""Training on labelled examples: what runs, searches and comparisons share."""

from __future__ import annotations

import dataclasses
import functools
import gc
import math
import time
from collections.abc import Callable, Generator
from typing import Any, Self

import numpy as np

from finetune import few_labels, vertex
from finetune.data.dataset import Dataset, load_dataset
from finetune.data.packing import PackedBatches, is_worth_packing
from finetune.data.rows import Batches, RowEncoder, Rows, best_widths
from finetune.data.windows import PooledBatches, Windows
from finetune.distilling import FEWEST_UPDATES, Teacher
from finetune.objective import loss_weights, objective_for
from finetune.reporting.report import Assessment
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from finetune.tasks.task import Task
from maskwright import outputs, runtime, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.cluster import Cluster, join_cluster
from maskwright.hardware.devices import Devices, choose_devices
from maskwright.models.heads import CLASSIFIER
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.training.checkpoints import Checkpoints, State, is_published, publish, restore
from maskwright.training.contrast import for_contrast
from maskwright.training.initialization import build_model, shared_defaults, starting_model
from maskwright.training.loop import Evaluation, Job, Loop, warn_if_worse
from maskwright.training.objective import Batch
from maskwright.training.run_folder import RunPaths, resume_point, run_identity

_MOST_UNKNOWN, _MANY_CUT = 0.05, 0.05
_MOST_WINDOWS = 16
# In tokens times layers times width: about ten seconds of two cores, and a step that kernels make no faster.
_LONG_EPOCH, _SMALL_STEP = 4e7, 2e5


@dataclasses.dataclass
class Experiment:
    """What the seeds of a run, or the trials of a search, share."""

    data: Dataset
    original: ModelSpec
    cache_dir: str | None
    cluster: Cluster
    show_text: bool
    teacher: Teacher | None
    devices: Devices = dataclasses.field(init=False)  # of the last training
    _rows: dict[tuple[str, int, str, int], Rows] = dataclasses.field(default_factory=dict)

    @classmethod
    def plan(cls, settings: FinetuneSettings) -> tuple[FinetuneSettings, Self]:
        """Also fills in the flags that follow from the data, the task and the model."""
        return cls.on(*read_examples(settings))

    @classmethod
    def on(cls, settings: FinetuneSettings, data: Dataset, teacher: Teacher | None) -> tuple[FinetuneSettings, Self]:
        runtime.start_tensorflow()
        cluster = join_cluster(settings)
        settings = settings.with_defaults(model="modernbert-tiny")
        original = starting_model(settings, RunPaths.under(settings.output_dir))
        settings = settings.with_defaults(**shared_defaults(settings, original, data.task.usual_length))
        settings = settings.with_defaults(truncation=data.task.truncations[0], metric=data.task.metrics[0])
        # Token ids give the text away.
        usual_cache = storage.join(settings.output_dir, "tokenized") if settings.show_text else None
        experiment = cls(
            data,
            original,
            (settings.cache_dir or usual_cache) if cluster.is_chief else None,
            cluster,
            settings.show_text,
            teacher,
        )
        if teacher:
            epochs = np.clip(math.ceil(FEWEST_UPDATES / experiment.per_epoch(settings)), 4, 40)
            settings = settings.with_defaults(epochs=float(epochs))
        settings = few_labels.with_defaults(settings, data, experiment.per_epoch(settings))
        share = few_labels.FITTED_RATE if settings.fit_head else data.task.rate_share
        return settings.with_defaults(learning_rate=original.finetuning_rate(share)), experiment

    def train(self, settings: FinetuneSettings, paths: RunPaths, watch: Callable[[State], None]) -> State:
        """Train, or go on training. The result is the checkpoint of the state's best step."""
        started, size, metric, cluster = time.monotonic(), settings.batch_size, settings.metric or "", self.cluster
        targets, dev = self.data.splits["train"].targets, self.data.splits["dev"]
        task, spec, identity = self.task(settings), self.spec(settings), self.identity(settings)
        if metric not in (known := task.defined_metrics(dev.targets)):
            raise UserError(f"--metric={metric} is not defined on these dev examples. Choose from {', '.join(known)}.")
        weights = loss_weights(settings.class_weights, task, targets)
        resume = resume_point(paths, identity, settings)

        encoder = self.data.task.encoder(spec)
        rows, dev_rows = self.training_rows(encoder), self.rows("dev", encoder)
        work = int(rows.lengths.sum()) * spec.shape["num_hidden_layers"] * spec.shape["hidden_size"]
        per_epoch = self.per_epoch(settings)
        self.devices = devices = choose_devices(settings, heavy=work - per_epoch * _SMALL_STEP > _LONG_EPOCH)
        with devices.scope():
            start_head = functools.partial(task.start_head, before=self.original.config, targets=targets)
            model = build_model(spec, task.head, devices.dtype, settings.seed, start_head)
            model.narrow(rows.ids)
        predictor = Predictor(model, task, devices.rows_at_once(settings), devices)
        if settings.fit_head and not resume:
            few_labels.fit_head(predictor, self.rows("train", encoder), targets, cluster)
        dealt = self.batches(settings, rows, task)
        devices = dataclasses.replace(devices, any_width=not (devices.static or dealt.has_one_shape))

        def batches(position: Any) -> Generator[tuple[Batch, Any], None, None]:
            """Not through `tf.data`, which would take longer than cutting them from the rows does."""
            for arrays, after in dealt(size, settings.seed, position, cluster.index, cluster.size):
                yield {name: tf.constant(array) for name, array in arrays.items()}, after

        def evaluate() -> Evaluation:
            def run(rows: Rows) -> Any:
                found = predictor.row_outputs(rows, cluster)
                if not all(np.isfinite(one).all() for one in found):
                    raise FloatingPointError
                return found

            try:
                values = task.answered(run, encoder, {"dev": dev_rows}, {"dev": dev})["dev"]
            except FloatingPointError:
                return Evaluation({"loss": math.nan}, math.nan)
            scores = task.tuned(values, dev.targets, metric).scores(values, dev.targets)
            return Evaluation(scores, task.merit(metric, scores[metric]))

        steps = math.ceil(settings.epochs * per_epoch) if settings.epochs else settings.train_steps
        settings = settings.with_defaults(eval_every=per_epoch)
        objective = objective_for(model, task, weights, dealt.widths[-1])
        job = Job(settings, paths, identity, devices, objective, batches, evaluate, steps, started, watch)
        return Loop(job, resume).run()

    def batches(self, settings: FinetuneSettings, rows: Rows, task: Task) -> Batches:
        def few(lengths: np.ndarray, limit: int, unit: int) -> list[int]:
            sizes = best_widths(lengths, limit, self.devices.xla, unit)
            return sizes[-1:] if self.devices.static else sizes  # a call of many steps is padded to its widest anyway

        assert settings.seq_length
        pad_id = self.original.tokenizer.pad_id
        if self.teacher:
            targets = self.teacher.targets(rows, self.devices, self.devices.rows_at_once(settings))
        else:
            targets = task.row_targets(rows, self.data.splits["train"].targets)
        if not isinstance(rows, Windows) or task.by_offsets:
            size, devices = settings.batch_size, self.devices
            if not settings.embeds and is_worth_packing(rows.lengths, size):
                parts = size // devices.rows_at_once(settings)
                return PackedBatches.fitted(rows, targets, pad_id, size, parts, devices.static)
            return Batches(rows, targets, few(rows.lengths, max(settings.seq_length, rows.lengths.max()), 8), pad_id)
        counts, most = np.diff(rows.first_rows), settings.max_windows or _MOST_WINDOWS
        if longer := (counts > most).sum():
            say(
                f"{longer:,} training texts have over {most} windows, so each epoch trains on another {most} of them. "
                "Scores use them all. --max_windows raises that."
            )
        depths = few(np.minimum(counts, most), most, 1)
        return PooledBatches(rows, targets, few(rows.lengths, settings.seq_length, 8), pad_id, depths)

    def per_epoch(self, settings: FinetuneSettings) -> int:
        """A batch has whole examples where each has one output, and otherwise rows."""
        task, count = self.data.task, len(self.teacher.texts if self.teacher else self.data.splits["train"])
        if task.head is not CLASSIFIER:
            count = len(self.training_rows(task.encoder(self.spec(settings))).lengths)
        return math.ceil(count / settings.batch_size)

    def task(self, settings: FinetuneSettings) -> Task:
        return dataclasses.replace(self.data.task, threshold=settings.threshold)

    def spec(self, settings: FinetuneSettings) -> ModelSpec:
        """The starting model, with an output layer for the task."""
        spec = self.original.with_dropout(settings.dropout).without_labels().changed(**self.data.task.config())
        if spec.definition:
            return for_contrast(spec.redefined(length=settings.seq_length))
        if settings.head_dropout is not None:
            spec = spec.changed(**{spec.family.head_dropout_key: settings.head_dropout})
        return spec.remembering(**remembered(settings, self.data.task), **self.data.reading)

    def identity(self, settings: FinetuneSettings) -> dict[str, Any]:
        data = {"labelled_data": self.data.fingerprint()} | (self.teacher.fingerprints() if self.teacher else {})
        return run_identity("fine-tuning", settings, self.spec(settings), **data)

    def training_rows(self, encoder: RowEncoder) -> Rows:
        """With a teacher, also of the raw text."""
        labelled = self.rows("train", encoder)
        if not self.teacher:
            return labelled
        if (key := ("taught", encoder.length, encoder.truncation, encoder.overlap)) not in self._rows:
            self._rows[key] = self.data.task.rows(encoder, self.teacher.texts, self.cache_dir)
        return self._rows[key]

    def rows(self, split: str, encoder: RowEncoder) -> Rows:
        if (key := (split, encoder.length, encoder.truncation, encoder.overlap)) in self._rows:
            return self._rows[key]
        rows = self._rows[key] = rows_of(self.data, split, encoder, self.cache_dir, self.show_text)
        if (unknown := np.mean(rows.ids == encoder.tokenizer.unk_id)) > _MOST_UNKNOWN and split == "train":
            say(
                f"warning: {unknown:.0%} of the training tokens are unknown to the tokenizer. Check the file's "
                "--encoding, and that the model is for this language."
            )
        reached = self.original.pretrained_length
        if split == "train" and 0 < reached < encoder.length and (longer := (rows.lengths > reached).sum()):
            say(
                f"warning: {longer:,} training texts are longer than the {reached} tokens that pretraining reached, so "
                f"the model meets positions it never learned. Give --seq_length={reached}, or pretrain on longer rows."
            )
        return rows


def read_examples(settings: FinetuneSettings) -> tuple[FinetuneSettings, Dataset, Teacher | None]:
    if not settings.teacher:
        return *load_dataset(settings.changed(corpus_texts=None)), None
    settings, teacher = Teacher.plan(settings)
    return settings, teacher.data, teacher


def rows_of(data: Dataset, split: str, encoder: RowEncoder, cache_dir: str | None, show_text: bool) -> Rows:
    examples = data.splits[split]
    task = data.task
    rows = (
        task.training_rows(encoder, examples, cache_dir)
        if split == "train"
        else task.rows(encoder, examples.texts, cache_dir)
    )
    cut, among = rows.truncated_examples, f"of the {len(examples):,} {split}"
    if not isinstance(rows, Windows) and cut:
        remedy = " --truncation=windows reads all of each." * (
            cut > _MANY_CUT * len(examples) and "windows" in task.truncations
        )
        say(f"{cut:,} {among} texts are truncated to --seq_length={encoder.length}.{remedy}")
    elif cut:
        say(f"In {cut:,} {among} pairs, the text that is in every window is truncated to half of --seq_length.")
    if isinstance(rows, Windows) and len(rows.lengths) > len(examples):
        say(f"The {len(examples):,} {split} texts are read in {len(rows.lengths):,} windows.")
    data.task.misfits(rows, examples, show_text)
    return rows


def one_seed(
    experiment: Experiment, settings: FinetuneSettings, paths: RunPaths, export: str | None = None
) -> tuple[Predictor, Assessment, State]:
    """Its best weights are read back and scored in float32, as whoever loads them will run them."""
    metric, data, cluster = settings.metric or "", experiment.data, experiment.cluster

    def watch(state: State) -> None:
        if cluster.is_chief:
            vertex.report(metric, state.evaluation[metric], state.step)

    state = experiment.train(settings, paths, watch)
    gc.collect()  # the optimizer's memory
    state, weights = _best_weights(state, paths, cluster)
    devices, task = experiment.devices, experiment.task(settings)
    with devices.scope():
        model = Model(experiment.spec(settings), task.head)
    restore(weights, {"": model})
    predictor = Predictor(model, task, devices.rows_at_once(settings), devices)
    rows = {name: experiment.rows(name, predictor.encoder) for name in data.splits}
    assessment = Assessment.of(predictor, data, rows, cluster)
    predictor.task = task.tuned(assessment.outputs["dev"], data.splits["dev"].targets, metric)
    assessment = dataclasses.replace(assessment, task=predictor.task)
    if predictor.task.threshold:
        model.spec = model.spec.remembering(threshold=predictor.task.threshold)
    flat = {f"{split} {name}": value for split, scores in assessment.scores().items() for name, value in scores.items()}
    if export and state.extension and cluster.is_chief:
        outputs.outdate(export)  # it is of the shorter run
    for folder in filter(None, (paths.model, export)) if cluster.is_chief else ():
        publish(folder, {"": model}, settings, state.best_step or 0, flat)
    return predictor, assessment, state


def _best_weights(state: State, paths: RunPaths, cluster: Cluster) -> tuple[State, str]:
    """The folder of the best that are intact, and the state with their step as its best."""
    assert state.best_step
    checkpoints, results = Checkpoints(paths.checkpoints), storage.join(paths.root, "metrics.json")
    best = checkpoints.open(state.best_step, weights_only=True)
    if not best and is_published(paths.model) and storage.exists(results):
        return dataclasses.replace(state, best_step=storage.read_json(results)["step"]), paths.model
    if not best and not (best := checkpoints.best(state)):
        raise UserError(
            f"No checkpoint in {paths.checkpoints} is both evaluated and intact. Start again in a new --output_dir."
        )
    if cluster.is_chief:
        if best.state.step != state.best_step:
            outputs.outdate(paths.model)
        warn_if_worse(best.state)
    return dataclasses.replace(state, best_step=best.state.step), best.folder


def remembered(settings: FinetuneSettings, task: Task) -> dict[str, Any]:
    flags = {
        name: getattr(settings, name)
        for name in ("seq_length", "truncation", "window_overlap", "threshold", "first_label", "max_answer_length")
    }
    return flags | {"positive_label": task.positive_label}

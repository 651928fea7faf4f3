"""Pretraining, from settings to a saved model."""

import dataclasses
import functools
import math
import time
from collections.abc import Generator, Iterator
from typing import Any, Self

import numpy as np

from maskwright import runtime
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.cluster import join_cluster
from maskwright.hardware.devices import Devices, Feed, choose_devices
from maskwright.hardware.speed import training_rate
from maskwright.models.spec import SHORTEST_ROW, ModelSpec
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training import memory, migrate
from maskwright.training.checkpoints import Checkpoints, DiskNeed, State, is_published, publish, restore
from maskwright.training.initialization import shared_defaults, starting_model
from maskwright.training.loop import Job, Loop
from maskwright.training.run_folder import RunPaths, resume_point, run_identity, stored_flags, working_in
from pretrain import adapting, cooccurrence, sizing
from pretrain.data.checks import Sample, Survey
from pretrain.data.mixture import Mixture
from pretrain.data.packing import Cutter
from pretrain.objectives import OBJECTIVES
from pretrain.objectives.evaluation import held_out_evaluation
from pretrain.objectives.objective import Pretraining
from pretrain.settings import PretrainSettings

_QUICK_SAMPLE, _EPOCH_SAMPLE, _COUNTED = 200_000, 4_000_000, 8_000_000  # characters of a source


def pretrain(settings: PretrainSettings) -> str:
    """Train, or go on training, and return the folder of the model."""
    paths = RunPaths.under(settings.output_dir)
    if settings.model == sizing.AUTO and (begun := (stored_flags(PretrainSettings, paths) or {}).get("model")):
        settings = sizing.sized(settings, begun)
    settings = migrate.for_run(settings, paths)
    mixture = Mixture.open(settings)
    runtime.start_tensorflow()
    started, cluster = time.monotonic(), join_cluster(settings)
    plan = Plan.of(settings, mixture)
    settings, identity = plan.settings, plan.identity()
    with working_in(paths, cluster.is_chief):
        resume = resume_point(paths, identity, settings)
        for survey in plan.surveys() if cluster.is_chief and not resume else ():
            for remark in survey.remarks(settings):
                say(remark)

        plan, devices = plan.on_devices()
        settings, objective = plan.settings, plan.objective(devices)
        if settings.cooccurrence and not (resume or any(spec.repo for spec in plan.specs.values())):
            cooccurrence.start(objective, mixture, cluster, settings.cache_dir)
        if not resume and (shortage := DiskNeed.of(objective, settings, plan.steps).warning):
            say(shortage)
        if not (evaluate := held_out_evaluation(objective, settings, mixture, devices)):
            say("No text is held out to evaluate on. Give more text, or an --eval_corpus that the tokenizer knows.")

        batches = functools.partial(plan.batches, devices)
        if not resume and (guesser := adapting.guesser(objective)) and guesser.masked_lm.lacking:
            adapting.fit_head(guesser, plan.token_counts, settings, plan.steps, devices, batches)
        job = Job(
            settings, paths, identity, devices, objective, batches, evaluate, plan.steps, started, logs_start=True
        )
        state = Loop(job, resume).run()
        if cluster.gather(cluster.is_chief and not is_published(paths.model, objective.models))[0]:
            state = _at_its_best(state, paths, objective)
            if settings.start_share and settings.init_from:
                adapting.blend(objective.models[""], settings.start_share)
                state = dataclasses.replace(state, evaluation=evaluate().metrics if evaluate else {})
            if cluster.is_chief:
                publish(paths.model, objective.models, settings, state.step, state.evaluation)
        cluster.gather()
        mixture.sum_up()
    return paths.model


def _at_its_best(state: State, paths: RunPaths, objective: Pretraining) -> State:
    """Put back the weights of the best evaluation, unless the last are as good, and return the state of those."""
    checkpoints = Checkpoints(paths.checkpoints)
    if state.best_step is None or state.score == state.best_score or not (best := checkpoints.best(state)):
        return state
    say(
        f"The model gets the weights of step {best.state.step:,}, which scored best on the held-out text. "
        f"The last are in {checkpoints.folder(state.step)}"
    )
    restore(best.folder, objective.models)
    return best.state


def _affordable(settings: PretrainSettings, mixture: Mixture) -> str:
    """Return the model that the run's minutes pay for on its hardware. All workers go by the slowest."""
    rates = join_cluster(settings).gather(training_rate(settings))
    operations = 60 * (settings.train_minutes or 0) * min(rates) * len(rates)
    text = sum(source.corpus.size / source.coverage for source in mixture.sources)
    vocabulary = load_tokenizer(settings.tokenizer or "", settings.cased, settings.strip_accents).size
    say(f"--model=auto chooses {(model := sizing.largest(operations, int(text), vocabulary, settings.mask_rate))}.")
    return model


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a run that is settled before its first step."""

    settings: PretrainSettings  # with every default filled in
    mixture: Mixture
    specs: dict[str, ModelSpec]  # by subfolder; "" is the main model
    samples: list[Sample]  # a quick one of each source
    length: int
    steps: int | None  # None when the run goes by the clock

    @classmethod
    def of(cls, settings: PretrainSettings, mixture: Mixture) -> Self:
        """Choose every default, and refuse text that does not suit the model."""
        objective = OBJECTIVES[settings.objective]
        if mixture.records and settings.embeds:
            raise UserError("Records keep no whole documents to draw pairs from. Give the text itself as --corpus.")
        if mixture.records:
            settings = settings.with_defaults(seq_length=mixture.records[0].manifest["seq_length"])
        if settings.model == sizing.AUTO:
            settings = sizing.sized(settings, _affordable(settings, mixture))
        settings = settings.with_defaults(model=objective.default_model)
        spec = starting_model(settings, RunPaths.under(settings.output_dir))
        settings = settings.with_defaults(**shared_defaults(settings, spec))
        settings = settings.with_defaults(
            epochs=1.0, eval_every=1000, learning_rate=objective.default_rate(spec, settings)
        )
        spec, tokenizer, length = spec.without_labels().framed(strictly=True), spec.tokenizer, settings.seq_length
        assert length
        specs = objective.plan(settings, spec)
        for records in mixture.records:
            records.check(tokenizer, length)
        mixture.keep_apart(settings, tokenizer, objective.cutter(spec))
        samples = [Sample.draw(source, tokenizer, _QUICK_SAMPLE) for source in mixture.sources]
        for source, sample in zip(mixture.sources, samples, strict=True):
            if not len(sample.tokenized.ids):
                raise UserError(f"{source.corpus.flag} holds only invisible characters. Give files with text in them.")
            for remark in objective.remarks(sample, length):
                say(remark)
        steps = settings.train_steps
        if settings.epochs:  # they count passes over the first source
            rows: float
            if mixture.records:
                rows = sum(mixture.records[0].files.values())
            else:
                sample = Sample.draw(mixture.sources[0], tokenizer, _EPOCH_SAMPLE)
                rows = sample.rows_per_epoch(length, objective.cutter(spec))
            steps = math.ceil(settings.epochs * rows / mixture.shares[0] / settings.batch_size)
        reached = min(length, max(int(sample.lengths.max()) for sample in samples))
        spec = specs[""].pretrained_up_to(reached)
        if settings.embeds and not spec.is_embedder:  # It must cut texts before the positions that it never learned.
            spec = spec.redefined(length=min(length, max(reached, spec.pretrained_length, SHORTEST_ROW)))
        return cls(settings, mixture, specs | {"": spec}, samples, length, steps)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.specs[""].tokenizer

    @property
    def cutter(self) -> Cutter:
        return OBJECTIVES[self.settings.objective].cutter(self.specs[""])

    @functools.cached_property
    def token_counts(self) -> np.ndarray:
        """How often each token occurs in a sample of the text, which is all of it if there is little."""
        ids = [Sample.draw(source, self.tokenizer, _COUNTED).tokenized.ids for source in self.mixture.sources]
        return np.bincount(np.concatenate(ids), minlength=self.specs[""].config["vocab_size"])

    def identity(self) -> dict[str, Any]:
        others = {name: spec.fingerprint() for name, spec in self.specs.items() if name}
        data = self.mixture.fingerprints() | {migrate.DROPS_REPEATS: "yes"}
        return run_identity("pretraining", self.settings, self.specs[""], **data, **others)

    def surveys(self, characters: int = _QUICK_SAMPLE) -> Iterator[Survey]:
        """Look over about this many characters of each source."""
        for source, quick in zip(self.mixture.sources, self.samples, strict=True):
            sample = quick if characters == _QUICK_SAMPLE else Sample.draw(source, self.tokenizer, characters)
            yield Survey.of(source, sample, characters)

    def epochs(self, survey: Survey, share: float, steps: int) -> float:
        """Return how often that many steps go through a source that gives this share of the rows."""
        return steps * self.settings.batch_size * share / survey.sample.rows_per_epoch(self.length, self.cutter)

    def on_devices(self) -> tuple[Self, Devices]:
        """Choose the devices, and return them after a plan whose batches fit on them."""
        devices = choose_devices(self.settings, heavy=True)
        guessed = self.settings.mask_rate * (not self.settings.embeds)
        settings = memory.fitted(self.settings, self.specs.values(), devices, self.length, guessed)
        return dataclasses.replace(self, settings=settings), devices

    def objective(self, devices: Devices) -> Pretraining:
        """Build the models, and the objective on them."""
        with devices.scope():
            objective = OBJECTIVES[self.settings.objective].build(self.settings, self.specs, devices.dtype)
            if self.settings.task_corpus and self.settings.init_from and (guesser := adapting.guesser(objective)):
                guesser.narrow(np.flatnonzero(self.token_counts))
        return objective

    def batches(self, devices: Devices, position: Any = None) -> Generator[tuple[Feed, Any], None, None]:
        return self.mixture.batches(self.settings, self.tokenizer, devices, position, self.cutter)

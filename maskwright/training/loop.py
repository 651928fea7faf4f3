"""The one training loop."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from maskwright import storage
from maskwright.console import say
from maskwright.errors import Diverged, Interrupted
from maskwright.training import saving
from maskwright.training.checkpoints import Checkpoint, Checkpoints
from maskwright.training.devices import Devices
from maskwright.training.layout import Layout
from maskwright.training.objective import Batch, Objective, Totals, add
from maskwright.training.reporting import Reporter
from maskwright.training.schedule import Schedule
from maskwright.training.settings import TrainingSettings
from maskwright.training.signals import stop_requests
from maskwright.training.state import State
from maskwright.training.step import Step

_STEPS_BEFORE_DOUBLING = 2000  # float16's loss scale, as in PyTorch


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    score: float  # higher is better
    examples: str = ""  # may hold the user's text


@dataclasses.dataclass(frozen=True)
class Job:
    """What a stage hands to the loop."""

    settings: TrainingSettings
    layout: Layout
    identity: dict[str, Any]
    devices: Devices
    objective: Objective
    batches: Callable[[Any], Generator[tuple[Batch, Any], None, None]]  # from a position, or from None; never ends
    evaluate: Callable[[], Evaluation] | None
    steps: int | None  # None when the run goes by the clock
    started: float  # time.monotonic() after the imports
    patience: int = 0  # stop after this many evaluations without a new best; 0 for never
    watch: Callable[[State], None] = lambda state: None  # called when an evaluation has been logged


class Loop:
    def __init__(self, job: Job, resume: Checkpoint | None) -> None:
        self.job = job
        self.settings = job.settings
        self.schedule = Schedule.fitted(job.settings, job.steps)
        self.step = Step(job.objective, job.settings, job.devices)
        self.checkpoints = Checkpoints(job.layout.checkpoints)
        self.state = resume.state if resume else State()
        if resume:
            saving.restore(resume.folder, job.objective.models, self.step.optimizer)
            say("This run has already finished." if self.finished else f"Resuming after step {self.state.step:,}.")
        self._clock_zero = job.started - self.state.seconds
        self._totals: Totals = {}  # since the last logged line
        self._logged_at = self._stepped_at = time.monotonic()

    @property
    def finished(self) -> bool:
        scores, patience = self.state.scores, self.job.patience
        out_of_patience = 0 < patience < len(scores) and max(scores[-patience:]) <= max(scores[:-patience])
        return out_of_patience or self.schedule.progress(self.state) >= 1

    def run(self) -> State:
        settings, state = self.settings, self.state
        if self.finished:
            return state
        storage.write(self.job.layout.flags, settings.as_flagfile().encode())
        with (
            contextlib.closing(Reporter(self.job.layout, self.job.identity, state, self.schedule)) as reporter,
            contextlib.closing(self.job.batches(state.position)) as batches,
            stop_requests() as stop,
        ):
            reporter.text("flags", state.step, settings.as_flagfile())
            for batch, position in batches:
                rate = self.schedule.rate(state)
                self._train(batch, position, rate, reporter)
                stopping = stop.is_set()
                evaluation = self.job.evaluate() if self.job.evaluate and self._due(settings.eval_every) else None
                state.evaluation = evaluation.metrics if evaluation else {}
                best = evaluation is not None and self._is_best(evaluation)
                save = best or stopping or self._due(settings.save_every) or self._every(settings.keep_every)
                if save or evaluation or self._due(settings.log_every):
                    self._log(reporter, rate, evaluation)
                if save:
                    self._save(reporter)
                if evaluation:
                    self.job.watch(state)
                if self.finished:
                    break
                if stopping:
                    raise Interrupted(f"Stopped and saved after step {state.step:,}. The same command resumes.")
        return state

    def _every(self, steps: int | None) -> bool:
        return steps is not None and steps > 0 and self.state.step % steps == 0

    def _due(self, every: int | None) -> bool:
        return self.finished or self._every(every)

    def _train(self, batch: Batch, position: Any, rate: float, reporter: Reporter) -> None:
        state, scaled = self.state, self.job.devices.dtype.name == "float16"
        totals = self.step(batch, state.step - state.skipped + 1, rate, state.loss_scale if scaled else 1.0)
        now = time.monotonic()
        state.step, state.position, state.seconds = state.step + 1, position, now - self._clock_zero
        if state.step == 1:
            state.setup_seconds = state.seconds
        if math.isfinite(totals["gradient_norm"]):
            self._totals = add(self._totals, totals | {"steps": 1})
            reporter.advance(state, float(totals["loss"]), float(totals["tokens"]), now - self._stepped_at)
            state.steps_at_scale += scaled
            if state.steps_at_scale >= _STEPS_BEFORE_DOUBLING:
                state.loss_scale, state.steps_at_scale = state.loss_scale * 2, 0
        elif scaled and state.loss_scale > 1:
            state.loss_scale, state.steps_at_scale, state.skipped = state.loss_scale / 2, 0, state.skipped + 1
        else:
            raise self._not_finite("The loss or its gradient")
        self._stepped_at = now

    def _is_best(self, evaluation: Evaluation) -> bool:
        state = self.state
        if not all(map(math.isfinite, evaluation.metrics.values())):
            raise self._not_finite("The held-out loss")
        state.scores.append(evaluation.score)
        if state.best_score is None or evaluation.score > state.best_score:
            state.best_step, state.best_score = state.step, evaluation.score
        return state.best_step == state.step

    def _log(self, reporter: Reporter, rate: float, evaluation: Evaluation | None) -> None:
        totals, now = self._totals, self._stepped_at
        train = {"learning_rate": rate, "tokens_per_second": totals.get("tokens", 0) / (now - self._logged_at)}
        if totals:  # there are none if every step overflowed
            norm = totals["gradient_norm"] / totals["steps"]
            train = {**self.job.objective.report(totals), **train, "gradient_norm": norm}
        if evaluation and evaluation.examples and self.settings.show_text:
            reporter.text("examples", self.state.step, evaluation.examples)
        reporter.log(self.state.step, train | {"seconds": self.state.seconds}, self.state.evaluation)
        self._totals, self._logged_at = {}, now

    def _save(self, reporter: Reporter) -> None:
        if not all(np.isfinite(variable.numpy()).all() for variable in self.step.optimizer.variables):
            raise self._not_finite("A weight")
        if self._every(self.settings.keep_every):
            self.state.snapshots.append(self.state.step)
        self.state.log_sizes = reporter.log_sizes()
        files = saving.checkpoint_files(self.job.objective.models, self.step.optimizer, self.state)
        self.checkpoints.save(self.state, self.job.identity, files)
        self.checkpoints.prune(self.state, self.settings.keep_last)

    def _not_finite(self, what: str) -> Diverged:
        return Diverged(
            f"{what} is not finite at step {self.state.step}. The last good checkpoint is untouched. "
            "Resume with --precision=float32, or start again with a lower --learning_rate."
        )

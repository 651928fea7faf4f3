"""The one training loop."""

import contextlib
import dataclasses
import itertools
import math
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from maskwright import outputs, runtime, storage
from maskwright.console import log, log_file, say
from maskwright.errors import Diverged, Interrupted, UserError
from maskwright.hardware.cluster import merge_positions
from maskwright.hardware.devices import Devices, Feed
from maskwright.training.checkpoints import Checkpoint, Checkpoints, State, restore
from maskwright.training.logs import Logger, Profile
from maskwright.training.objective import Objective
from maskwright.training.run_folder import RunPaths
from maskwright.training.schedule import Schedule
from maskwright.training.settings import TrainingSettings
from maskwright.training.step import LossScale, Step


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    score: float  # higher is better
    examples: str = ""  # may hold the user's text


@dataclasses.dataclass(frozen=True)
class Job:
    """What a stage hands to the loop."""

    settings: TrainingSettings
    paths: RunPaths
    identity: dict[str, Any]
    devices: Devices
    objective: Objective
    batches: Callable[[Any], Generator[tuple[Feed, Any], None, None]]  # this worker's rows, from a position or None
    evaluate: Callable[[], Evaluation] | None
    steps: int | None  # None when the run goes by the clock
    started: float  # time.monotonic() after the imports
    watch: Callable[[State], None] = lambda state: None  # called when an evaluation has been logged
    logs_start: bool = False  # the evaluation before the first step has a line of its own
    curve_every: int = 0  # steps between further evaluations, which only give the learning curve its points
    chooses: bool = True  # whether evaluations choose the best weights; if not, they are logged and not shown


class Loop:
    def __init__(self, job: Job, resume: Checkpoint | None, step: Step | None = None) -> None:
        """An earlier loop's `step` for the same objective is not compiled again."""
        self.job, self.settings, self.cluster = job, job.settings, job.devices.cluster
        self.state = state = resume.state if resume else State()
        if len(set(self.cluster.gather(repr((state.step, job.identity))))) > 1:
            raise UserError(
                "The workers differ in flags, data or checkpoints. Give all one command, and a shared --output_dir."
            )
        self.schedule = Schedule.fitted(job.settings, job.steps)
        self.loss_scale = LossScale(state, job.devices.dtype)
        with self.cluster.waiting():
            self.step = step or Step(job.objective, job.settings, job.devices)
        if resume:
            restore(resume.folder, job.objective.models, self.step.optimizer)
            if not self.finished:
                self.schedule.extend(state)
                if state.best_step is not None:  # If its weights are lost, a lesser evaluation is worth keeping.
                    best = Checkpoints(job.paths.checkpoints).best(state)
                    state.best_step, state.best_score = (best.state.step, best.state.score) if best else (None, None)
            say("Training has already finished." if self.finished else f"Resuming after step {state.step:,}.")
        state.length = self.schedule.length
        self.logger: Logger | None = None  # the chief's, while it trains
        self._clock_zero, self._saved_at = job.started - state.seconds, state.seconds

    def run(self) -> State:
        """Train to the end and return the last state. On a signal to stop, save and raise `Interrupted`."""
        job, settings, state = self.job, self.settings, self.state
        if self.finished:
            return state
        with (
            self._logging(),
            contextlib.closing(job.batches(state.position)) as batches,
            contextlib.closing(Profile(job.paths.tensorboard, settings.profile_steps * self.cluster.is_chief)) as trace,
            _stop_requests() as stop,
        ):
            if job.evaluate and not state.step:
                self._keep_start(job.evaluate())
            runtime.release_memory()
            while not self.finished:
                with trace.call(state.step + 1, steps := self._steps_in_call()):
                    stopping = self._train(self._take(batches, steps), stop)
                evaluation = self._evaluate()
                save = stopping or state.best_step == state.step or self._time_to_save()
                if self.logger and (save or evaluation or self._due(settings.log_every)):
                    self.logger.write(evaluation.examples if evaluation else "")
                if save:
                    self._save()
                if evaluation and self._due(settings.eval_every):
                    job.watch(state)
                if stopping and not self.finished:
                    raise Interrupted(f"Stopped and saved after step {state.step:,}. The same command resumes.")
        if self.schedule.progress(state) < 1:
            say(f"--patience ends the run: no evaluation since step {state.best_step:,} has been better.")
        if state.best_step == 0:
            say(
                "Training did not improve on the start's held-out score, so the weights of step 0 are the best. "
                "To gain from it, try another --learning_rate or more data, in a new --output_dir."
            )
        return state

    def _keep_start(self, evaluation: Evaluation) -> None:
        """Save the weights of step 0 as the best so far, so that no run ends worse than it began."""
        job, state = self.job, self.state
        if job.chooses and math.isfinite(evaluation.score):
            state.untrained, state.evaluation = [evaluation.score, evaluation.metrics["loss"]], evaluation.metrics
            state.best_step, state.best_score = 0, evaluation.score
        if self.logger:
            self.logger.untrained = evaluation.metrics if job.logs_start else {}
        if self.logger and job.chooses:
            Checkpoints(job.paths.checkpoints).save(state, job.identity, job.objective.models, self.step.optimizer)
        self.cluster.gather()  # The others wait here, and not inside the first step.

    def _take(self, batches: Iterator[tuple[Feed, Any]], count: int) -> list[tuple[Feed, Any]]:
        try:
            return list(itertools.islice(batches, count))
        except (UserError, OSError):
            # The data has failed, but the steps so far are good. Other workers would not join in a save.
            if self.cluster.size == 1 and self.state.seconds > self._saved_at:
                self._save()
                say(f"Saved after step {self.state.step:,}.")
            raise

    def _train(self, batches: list[tuple[Feed, Any]], stop: threading.Event) -> bool:
        """Make a step on each batch, and return whether any worker was asked to stop. All go by the chief's clock."""
        state = self.state
        coming = [dataclasses.replace(state, step=state.step + ahead) for ahead in range(len(batches))]
        rates, progress = list(map(self.schedule.rate, coming)), list(map(self.schedule.progress, coming))
        update, feeds = state.step - state.skipped + 1, [feed for feed, _ in batches]
        with self.cluster.waiting():
            outcomes = self.step.several(feeds, update, rates, self.loss_scale.value, progress)
        clocks, requests = zip(*self.cluster.gather([time.monotonic() - self._clock_zero, stop.is_set()]), strict=True)
        state.position, state.seconds, state.rate = batches[-1][1], clocks[0], rates[-1]
        if state.step == 0:
            state.setup_seconds = state.seconds
        for totals in outcomes:
            state.step += 1
            if math.isfinite(totals["gradient_norm"]):
                self.loss_scale.succeeded()
                if self.logger:
                    self.logger.add_step(totals)
            elif not self.loss_scale.overflowed():
                raise self._not_finite("The loss or its gradient")
        return any(requests)

    def _evaluate(self) -> Evaluation | None:
        """Evaluate if it is time to, and note whether this step is the best so far."""
        job, state, is_due = self.job, self.state, self._due(self.settings.eval_every)
        evaluation = job.evaluate() if job.evaluate and (is_due or self._every(job.curve_every)) else None
        state.evaluation = evaluation.metrics if evaluation else {}
        if not all(map(math.isfinite, state.evaluation.values())):
            raise self._not_finite("The held-out loss")
        if evaluation and is_due and job.chooses:
            state.scores.append(evaluation.score)
            if is_best(evaluation, state, chooses=bool(self.settings.eval_every)):
                state.best_step, state.best_score = state.step, evaluation.score
        return evaluation

    def _save(self) -> None:
        """Write a checkpoint. Every worker must call this, though only the chief writes."""
        job, state, optimizer = self.job, self.state, self.step.optimizer
        if not all(np.isfinite(variable.numpy()).all() for variable in optimizer.variables):
            raise self._not_finite("A weight")
        if self._every(self.settings.keep_every):
            state.snapshots.append(state.step)
        self._saved_at = state.seconds
        state.position = merge_positions(self.cluster.gather(state.position))
        if self.logger:
            state.log_sizes = self.logger.sizes()
            if state.extension:
                outputs.outdate(job.paths.model)
            Checkpoints(job.paths.checkpoints).save(state, job.identity, job.objective.models, optimizer)
            log(f"Saved the checkpoint of step {state.step:,}.")
        self.cluster.gather()  # so that none exits, or reads it, before it is whole

    @contextlib.contextmanager
    def _logging(self) -> Iterator[None]:
        """On the chief, write `run.flags`, begin `run.log`, and keep a logger while the block runs."""
        if not self.cluster.is_chief:
            yield
            return
        job = self.job
        storage.write(job.paths.flags, self.settings.as_flagfile().encode())
        log_file.begin()
        self.logger = Logger(
            job.paths, job.identity, self.state, self.schedule, job.objective, say if job.chooses else log
        )
        with contextlib.closing(self.logger):
            self.logger.write_flags(self.settings)
            yield
            self.logger.bar.finish(self.state)

    @property
    def finished(self) -> bool:
        """Whether the schedule is at its end, or `--patience` has run out."""
        scores, patience = self.state.scores, self.settings.patience
        out_of_patience = 0 < patience < len(scores) and max(scores[-patience:]) <= max(scores[:-patience])
        return out_of_patience or self.schedule.progress(self.state) >= 1

    def _every(self, steps: int | None) -> bool:
        return steps is not None and steps > 0 and self.state.step % steps == 0

    def _due(self, every: int | None) -> bool:
        return self.finished or self._every(every)

    def _time_to_save(self) -> bool:
        late = 0 < 60 * self.settings.save_minutes <= self.state.seconds - self._saved_at
        return late or self._due(self.settings.save_every) or self._every(self.settings.keep_every)

    def _steps_in_call(self) -> int:
        """Return how many steps may run without returning to Python: up to the next at which anything is due."""
        job, settings = self.job, self.settings
        periods = [job.devices.steps_per_call, self.schedule.steps, job.curve_every]
        periods += [settings.log_every, settings.eval_every, settings.save_every, settings.keep_every]
        return min(every - self.state.step % every for every in periods if every)

    def _not_finite(self, what: str) -> Diverged:
        return Diverged(
            f"{what} is not finite at step {self.state.step}. The last good checkpoint is untouched. "
            "Resume with --precision=float32, or start again with a lower --learning_rate."
        )


def is_best(evaluation: Evaluation, state: State, chooses: bool) -> bool:
    """Return whether this evaluation's weights replace the best so far. The start must not win by chance on few rows.

    So it loses a tie unless the loss has doubled. Where a run `chooses` nothing by its held-out examples, since they
    may be few, the start stays only if its loss is better too.
    """
    if state.best_step == 0 and state.untrained:
        (score, before), loss = state.untrained, evaluation.metrics["loss"]
        if (evaluation.score == score and loss <= 2 * before) or (loss < before and not chooses):
            return True
    return state.best_score is None or evaluation.score > state.best_score


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Give an event that Ctrl-C or SIGTERM sets. A second signal has its usual effect."""
    requested = threading.Event()
    # Only the main thread may set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in numbers:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()

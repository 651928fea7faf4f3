"""How far along a run is, and the learning rate that goes with that."""

import dataclasses
import math

from maskwright.console import say
from maskwright.training.checkpoints import State
from maskwright.training.settings import TrainingSettings

DEFAULT_WARMUP = 0.1
_WSD_HOLD = 0.3
_LONGEST_TIMED_WARMUP = 0.25  # a clock cannot know beforehand whether --warmup_steps will fit


@dataclasses.dataclass(frozen=True)
class Schedule:
    settings: TrainingSettings
    steps: int | None  # None when the run goes by the clock

    @classmethod
    def fitted(cls, settings: TrainingSettings, steps: int | None) -> "Schedule":
        """Return the schedule of a run of this length, with a shorter warm-up if the given one does not fit."""
        if steps is not None and (settings.warmup_steps or 0) > steps:
            say(f"--warmup_steps={settings.warmup_steps} is longer than the run, so it warms up for a tenth of it.")
            settings = settings.changed(warmup_steps=None, warmup_fraction=DEFAULT_WARMUP)
        return cls(settings, steps)

    @property
    def seconds(self) -> float:
        return 60 * (self.settings.train_minutes or 0)

    def progress(self, state: State) -> float:
        """Return how far along the run is, from 0 to 1. By the clock, set-up and compiling do not count."""
        if self.steps is not None:
            return state.step / self.steps
        if state.step == 0:
            return 0.0
        if state.seconds >= self.seconds:
            return 1.0
        return (state.seconds - state.setup_seconds) / (self.seconds - state.setup_seconds)

    @property
    def length(self) -> float:
        return self.steps or self.seconds

    def extend(self, state: State) -> None:
        """Note in a resumed run's state that the run has been made longer, if it has."""
        if state.length and self.length > state.length:
            say("The run is now longer. Its rate climbs from where it was to the longer schedule.")
            if state.length <= (state.step if self.steps else state.seconds):  # it had finished
                state.snapshots += filter(None, (state.step, state.best_step))
            state.extension = [self.progress(state), state.rate]

    def rate(self, state: State) -> float:
        """Return the next step's learning rate. An extended run moves to its new schedule over a tenth of the rest."""
        planned = self._planned_rate(state)
        if not state.extension:
            return planned
        start, before = state.extension
        climb = DEFAULT_WARMUP * (1 - start)
        return before + (planned - before) * min(1, (self.progress(state) - start) / climb)

    def _planned_rate(self, state: State) -> float:
        """Return the rate that warms up, holds, and decays to the floor. Without a hold, it is Transformers'."""
        settings, progress = self.settings, self.progress(state)
        assert settings.learning_rate is not None
        warmup = self._warmup(state.step, progress)
        if progress < warmup:
            return settings.learning_rate * progress / warmup
        start = warmup + hold_fraction(settings)
        left = 1.0 if progress <= start else (1 - progress) / (1 - start)
        height = (math.sin(left * math.pi / 2) ** 2 if settings.schedule == "cosine" else left) ** settings.decay_power
        return settings.learning_rate * (settings.floor_fraction + (1 - settings.floor_fraction) * height)

    def _warmup(self, step: int, progress: float) -> float:
        """Return the warm-up's share of the run."""
        steps = self.settings.warmup_steps
        if steps is None:
            return DEFAULT_WARMUP if self.settings.warmup_fraction is None else self.settings.warmup_fraction
        if self.steps is not None:
            return steps / self.steps
        if steps and not progress:
            return _LONGEST_TIMED_WARMUP
        return min(progress * steps / max(step, 1), _LONGEST_TIMED_WARMUP)


def hold_fraction(settings: TrainingSettings) -> float:
    return _WSD_HOLD * (settings.schedule == "wsd") if settings.hold_fraction is None else settings.hold_fraction

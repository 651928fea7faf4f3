"""Everything about a run, besides its tensors, that resuming needs."""

import dataclasses
from typing import Any


@dataclasses.dataclass
class State:
    step: int = 0
    skipped: int = 0  # steps that a float16 overflow kept from updating
    seconds: float = 0.0
    setup_seconds: float = 0.0  # the clock when the first step ended
    length: float | None = None  # of the schedule, in steps or seconds
    rate: float = 0.0  # of the last step
    extension: list[float] | None = None  # the progress and the rate when the run was last made longer
    position: Any = None  # where the data goes on from; its form is the stage's
    loss_scale: float = 2.0**15
    steps_at_scale: int = 0
    evaluation: dict[str, float] = dataclasses.field(default_factory=dict)  # of this step, if it had one
    scores: list[float] = dataclasses.field(default_factory=list)  # of every evaluation; higher is better
    best_step: int | None = None
    best_score: float | None = None
    snapshots: list[int] = dataclasses.field(default_factory=list)  # the steps that --keep_every has kept
    log_sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # what a resume cuts the logs back to

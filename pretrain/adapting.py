"""What keeps a trained model from harm: a new head is fitted first, and the end is blended with the start."""

import contextlib
import copy
import itertools
import time
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from maskwright.console import counted, log
from maskwright.hardware.devices import Devices, Feed
from maskwright.models.model import Model
from maskwright.training.objective import Objective
from maskwright.training.step import Step
from pretrain.objectives.mlm import MaskedLanguageModelling
from pretrain.settings import PretrainSettings

_HEAD_STEPS, _HEAD_RATE, _HEAD_SHARE = 200, 3e-3, 0.25  # The last is of the run's length.


def guesser(objective: Objective) -> MaskedLanguageModelling | None:
    """Return the objective if all that it does is guess words. Only then can its head be fitted or narrowed."""
    return objective if type(objective) is MaskedLanguageModelling else None


def blend(model: Model, share: float) -> None:
    """Move the weights this share of the way back to the start's, which keeps what it knew (Wortsman et al. 2022)."""
    start = model.spec.weights()
    model.assign({name: own + share * (start.get(name, own) - own) for name, own in model.export().items()})


def fit_head(
    objective: MaskedLanguageModelling,
    counts: np.ndarray,
    settings: PretrainSettings,
    steps: int | None,
    devices: Devices,
    batches: Callable[[], Generator[tuple[Feed, Any], None, None]],
) -> None:
    """Train a new head on the frozen encoder, which a random head's gradients would distort (Kumar et al. 2022)."""
    if (bias := objective.masked_lm.variables.get("output.bias")) is not None:
        bias.assign(np.log((counts + 0.1) / (counts + 0.1).sum(), dtype=np.float32))
    head = copy.copy(objective)
    head.is_frozen = True
    step = Step(head, settings.changed(optimizer="adamw", layer_decay=1.0), devices)
    most = min(_HEAD_STEPS, int(_HEAD_SHARE * steps)) if steps else _HEAD_STEPS
    end, update = time.monotonic() + _HEAD_SHARE * 60 * (settings.train_minutes or np.inf), 0
    with contextlib.closing(batches()) as stream:
        for feed, _ in counted(itertools.islice(stream, most), total=most, desc="Fitting the new head", unit="step"):
            with devices.cluster.waiting():
                loss = step(feed, update := update + 1, _HEAD_RATE)["loss"]
            if devices.cluster.gather(time.monotonic() > end)[0]:
                break
    if update:
        log(f"The new head has a loss of {loss:.3f}, after {update:,} steps on the frozen encoder.")

"""What a small table needs: enough updates, a head that starts fitted, and the frozen encoder to compare with."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable

import numpy as np

from finetune.data.dataset import Dataset
from finetune.data.rows import Rows
from finetune.reporting import probes
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.cluster import Cluster
from maskwright.models.attention import Tokens
from maskwright.models.definition import Definition
from maskwright.models.dropout import Dropout
from maskwright.models.heads import CLASSIFIER, mean_pooled
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf

FEW = 2000  # training examples
FITTED_RATE = 1 / 3  # of the usual one
_USUAL_EPOCHS, _MOST_EPOCHS, _FEWEST_UPDATES = 4, 40, 200
_ENOUGH_TO_CHOOSE_ON = 100  # dev examples


def with_defaults(settings: FinetuneSettings, data: Dataset, per_epoch: int) -> FinetuneSettings:
    """Fills in the flags that depend on how many examples there are."""
    is_given = settings.epochs or settings.train_steps or settings.train_minutes
    if not (is_given or _USUAL_EPOCHS * per_epoch >= _FEWEST_UPDATES or settings.embeds):
        settings = settings.with_defaults(fit_head=(bool(settings.init_from) and data.task.head is CLASSIFIER) or None)
        updates, dev = _FEWEST_UPDATES // (1 + bool(settings.fit_head)), len(data.splits["dev"])
        epochs = min(max(math.ceil(updates / per_epoch), _USUAL_EPOCHS), _MOST_EPOCHS)
        settings = settings.with_defaults(epochs=float(epochs))
        notice = f"With few examples, training takes {epochs} epochs"
        if dev < _ENOUGH_TO_CHOOSE_ON and not settings.patience and settings.eval_every is None:
            notice += f", and keeps the last weights, since {dev} dev examples cannot choose among them"
            settings = settings.with_defaults(eval_every=0)
        say(f"{notice}.")
    # Fitted weights are large, and would magnify the noise of dropout.
    return settings.with_defaults(epochs=float(_USUAL_EPOCHS), head_dropout=0.0 if settings.fit_head else None)


def fit_head(predictor: Predictor, rows: Rows, targets: np.ndarray, cluster: Cluster) -> None:
    """A random head's first gradients would distort what the encoder knows (Kumar et al. 2022).

    Few labels are learned better from the mean of the states than from what the head sees, so it imitates that fit.
    """
    model, task = predictor.model, predictor.task
    if model.head is not CLASSIFIER:
        raise UserError(f"--fit_head means nothing in {task.name}. Drop it.")
    headless = copy.copy(model.network)
    headless.output = lambda features: features

    def seen_by(network: Callable[[Tokens, Dropout], tf.Tensor]) -> np.ndarray:
        twin, devices = copy.copy(model), predictor.devices
        twin.network, twin.output_unit = network, 1.0
        reader = Predictor(twin, task, predictor.batch_size // devices.local_replicas, devices)
        return task.outputs(rows, reader.row_outputs(rows, cluster), ())

    means = seen_by(lambda tokens, dropout: mean_pooled(tf.cast(headless.encoder(tokens, dropout), tf.float32), tokens))
    if probe := task.linear(means, targets):
        fitted = probes.ridge(seen_by(headless), means @ probe[0].T + probe[1])
        for leaf, values in zip(("weight", "bias"), fitted, strict=True):
            model.variables[f"classifier.{leaf}"].assign(values / np.float32(model.output_unit))


def frozen_outputs(
    start: ModelSpec, data: Dataset, batch_size: int, rows: dict[str, Rows]
) -> dict[str, np.ndarray] | None:
    """For each held-out split, those of a linear model on the starting model's mean states, from the same rows."""
    task = data.task
    if not start.repo or task.head is not CLASSIFIER or len(data.splits["train"]) > FEW:
        return None
    plain = dataclasses.replace(start.without_labels(), definition=Definition(start.max_length))
    embedder = Predictor.of_vectors(plain, batch_size)
    vectors = {name: task.outputs(own, embedder.row_outputs(own, Cluster()), ()) for name, own in rows.items()}
    if not (found := task.linear(vectors.pop("train"), data.splits["train"].targets)):
        return None
    return {name: own @ found[0].T + found[1] for name, own in vectors.items()}

"""What a small table needs: enough updates, a head that starts fitted, and the frozen encoder to compare with."""

import copy
import dataclasses
import math

import numpy as np

from finetune.data.dataset import Dataset
from finetune.data.rows import Rows
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.cluster import Cluster
from maskwright.models.definition import Definition
from maskwright.models.heads import CLASSIFIER
from maskwright.models.spec import ModelSpec

FEW = 2000  # training examples
_USUAL_EPOCHS, _MOST_EPOCHS, _FEWEST_UPDATES = 4, 40, 200
_ENOUGH_TO_CHOOSE_ON = 100  # dev examples


def with_length(settings: FinetuneSettings, data: Dataset, per_epoch: int) -> FinetuneSettings:
    """Fills in the flags that depend on how many examples there are."""
    epochs = min(math.ceil(_FEWEST_UPDATES / per_epoch), _MOST_EPOCHS)
    is_given = settings.epochs or settings.train_steps or settings.train_minutes
    if is_given or epochs <= _USUAL_EPOCHS or settings.is_first_edition or settings.embeds:
        return settings.with_defaults(epochs=float(_USUAL_EPOCHS))
    notice = f"With so few examples, training takes {epochs} epochs"
    if len(data.splits["dev"]) < _ENOUGH_TO_CHOOSE_ON and not settings.patience and settings.eval_every is None:
        notice += (
            f", and keeps the last weights, since {len(data.splits['dev']):,} dev examples cannot choose among them"
        )
        settings = settings.with_defaults(eval_every=0)
    say(f"{notice}.")
    fits = bool(settings.init_from) and data.task.head is CLASSIFIER
    return settings.with_defaults(epochs=float(epochs), fit_head=fits or None)


def fit_head(predictor: Predictor, rows: Rows, targets: np.ndarray, cluster: Cluster) -> None:
    """A random head's first gradients would distort what the encoder knows (Kumar et al. 2022)."""
    model, task = predictor.model, predictor.task
    if model.head is not CLASSIFIER:
        raise UserError(f"--fit_head means nothing in {task.name}. Drop it.")
    headless = copy.copy(model)
    headless.network, headless.output_unit = copy.copy(model.network), 1.0
    headless.network.output = lambda features: features
    size = predictor.batch_size // predictor.devices.local_replicas
    features = task.outputs(rows, Predictor(headless, task, size, predictor.devices).row_outputs(rows, cluster), ())
    for leaf, values in zip(("weight", "bias"), task.linear(features, targets) or (), strict=False):
        model.variables[f"classifier.{leaf}"].assign(values / np.float32(model.output_unit))


def frozen_outputs(
    start: ModelSpec, data: Dataset, reading: Predictor, rows: dict[str, Rows]
) -> dict[str, np.ndarray] | None:
    """For each held-out split, those of a linear model on the starting model's mean states, from the same rows."""
    task = data.task
    if not start.repo or task.head is not CLASSIFIER or len(data.splits["train"]) > FEW:
        return None
    plain = dataclasses.replace(start.without_labels(), definition=Definition(start.max_length))
    embedder = Predictor.of_vectors(plain, reading.batch_size)
    vectors = {name: task.outputs(own, embedder.row_outputs(own, Cluster()), ()) for name, own in rows.items()}
    if not (found := task.linear(vectors.pop("train"), data.splits["train"].targets)):
        return None
    return {name: own @ found[0].T + found[1] for name, own in vectors.items()}

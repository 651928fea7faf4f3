"""What the training loop is given for a plan: the model with its first weights, its batches, and the dev evaluation."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from finetune.batching.batcher import Batcher
from finetune.batching.rows import Rows
from finetune.forward import Forward, Network
from finetune.objective import Compared, Supervised
from finetune.plan import Plan
from finetune.scoring import probes
from maskwright.console import say
from maskwright.hardware.devices import Devices
from maskwright.models.heads import EMBEDDER, mean_pooled
from maskwright.models.model import Model
from maskwright.runtime import tf
from maskwright.training.initialization import build_model
from maskwright.training.loop import Evaluation
from maskwright.training.objective import Batch


def first_model(plan: Plan, devices: Devices) -> Model:
    """The start with an output layer for the task. Only the embeddings of tokens that training sees will learn."""
    with devices.scope():
        adapt = functools.partial(plan.loss.start, before=plan.start.config)
        model = build_model(plan.spec, plan.data.task.head, devices.dtype, plan.settings.seed, adapt)
        model.narrow(plan.rows.ids)
    return model


def fit_head(plan: Plan, model: Model, devices: Devices) -> None:
    """Fit the output layer, since a random one's first gradients distort what the encoder knows (Kumar et al. 2022).

    Few labels are learned better from the mean of the states than from what the head sees, so it imitates that fit.
    """
    rows, headless = plan.data.rows("train", plan.encoder), copy.copy(model.network)
    headless.output = lambda features: features

    def features(network: Network) -> np.ndarray:
        forward = Forward.of(model, devices, devices.rows_at_once(plan.settings), network)
        return plan.data.decoder.outputs(rows, forward(rows, plan.cluster), ())

    means = features(lambda tokens, off: mean_pooled(tf.cast(headless.encoder(tokens, off), tf.float32), tokens))
    if probe := plan.loss.linear(means):
        fitted = probes.ridge(features(headless), means @ probe[0].T + probe[1])
        for leaf, values in zip(("weight", "bias"), fitted, strict=True):
            model.variables[f"classifier.{leaf}"].assign(values / np.float32(model.output_unit))


def objective_and_batches(
    plan: Plan, model: Model, devices: Devices, soft_labels: Sequence[np.ndarray] | None
) -> tuple[Supervised, Callable[[Any], Generator[tuple[Batch, int], None, None]]]:
    settings, cluster, most = plan.settings, plan.cluster, plan.most_windows
    batcher = Batcher(
        plan.rows,
        dataclasses.replace(plan.loss, examples=plan.data.training_examples).row_targets(plan.rows, soft_labels),
        settings.batch_size,
        plan.encoder.length,
        plan.spec.tokenizer.pad_id,
        most_windows=most,
        parts=settings.batch_size // devices.rows_at_once(settings),
        most_shapes=1 if devices.static else 3 if devices.xla else 6,  # XLA compiles the step again for each shape.
    )
    if most and (longer := (batcher.counts > most).sum()):
        say(
            f"{longer:,} training texts have over {most} windows, so each epoch trains on another {most} of them. "
            "Scores use them all. --max_windows raises that."
        )

    def batches(position: int | None) -> Generator[tuple[Batch, int], None, None]:
        """They do not go through `tf.data`, which would take longer than cutting them from the rows does."""
        for arrays, after in batcher(settings.seed, position, cluster.index, cluster.size):
            yield {name: tf.constant(array) for name, array in arrays.items()}, after

    kind = Compared if model.head is EMBEDDER else Supervised
    return kind(model, plan.loss, batcher.widths[-1], not batcher.has_one_shape), batches


def dev_evaluation(plan: Plan, model: Model, devices: Devices) -> Callable[[], Evaluation]:
    forward = Forward.of(model, devices, devices.rows_at_once(plan.settings))

    def run(rows: Rows) -> Any:
        logits = forward(rows, plan.cluster)
        if not all(np.isfinite(one).all() for one in logits):
            raise FloatingPointError
        return logits

    def evaluate() -> Evaluation:
        try:
            outputs = plan.data.outputs(run, plan.encoder, ["dev"])
        except FloatingPointError:
            return Evaluation({"loss": math.nan}, math.nan)
        card = plan.data.scorecards(outputs, plan.metric, plan.settings.threshold)["dev"]
        return Evaluation(card.scores, card.merit(plan.metric, card.scores[plan.metric]))

    return evaluate

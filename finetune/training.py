"""Training by a plan: one model with its batches and its compiled step, which the run and its folds use in turn."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from finetune.batching.batcher import Batcher
from finetune.batching.rows import Rows, RowTargets
from finetune.dataset import Dataset, Fold
from finetune.forward import Forward
from finetune.objective import Compared, Supervised
from finetune.plan import Plan
from finetune.scoring import metrics, probes
from finetune.tasks.task import Run
from maskwright.console import say
from maskwright.hardware.devices import Devices
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import CLASSIFIER, EMBEDDER, mean_pooled
from maskwright.models.layers import pick
from maskwright.models.spec import ModelSpec, temperature_of
from maskwright.runtime import tf
from maskwright.training.checkpoints import Checkpoint, State
from maskwright.training.initialization import build_model
from maskwright.training.loop import Evaluation, Job, Loop
from maskwright.training.objective import Batch
from maskwright.training.run_folder import RunPaths
from maskwright.training.step import Step

SoftLabels = Callable[[Fold | None], Sequence[np.ndarray] | None]  # what a teacher says, in the run or in a fold
_FITTED_SHARE = 0.25  # A fully fitted layer leaves so little loss that the encoder learns nothing from it.
_LARGEST_FITTED = 500  # A label's weights have a norm of about 10. Far larger ones make a huge loss of any dropout.


class Trainer:
    def __init__(self, plan: Plan, devices: Devices, soft_labels: SoftLabels) -> None:
        """Build the start with an output layer. Only the embeddings of tokens that training sees will learn."""
        self.plan, self.devices, self.soft_labels, settings = plan, devices, soft_labels, plan.settings
        with devices.scope():
            adapt = functools.partial(plan.loss.start, before=plan.start.config)
            self.model = model = build_model(plan.spec, plan.data.task.head, devices.dtype, settings.seed, adapt)
            model.narrow(np.append(plan.rows.ids, plan.spec.tokenizer.mask_id) if settings.mask_rate else plan.rows.ids)
        self.batcher = batcher = _batcher(plan, devices, _targets(plan, soft_labels(None)))
        kind = Compared if model.head is EMBEDDER else Supervised
        self.objective = kind(model, plan.loss, batcher.widths[-1], not batcher.has_one_shape, settings.mask_rate)
        forward = Forward.of(model, devices, devices.rows_at_once(settings))
        self.forward: Run = functools.partial(forward, cluster=plan.cluster)
        self._first = [(own, own.numpy()) for own in model.variables.values()] if plan.folds else []
        self._step: Step | None = None
        self._steps: int | None = None  # that the model took

    def begin(self, fold: Fold | None = None) -> None:
        """Give the model its weights of step 0, for all training rows or for a fold's."""
        if self._step:
            self._step.optimizer.reset()
            for variable, values in self._first:
                variable.assign(values)
        if (starts := self.plan.data.by_fold.get("init_from")) and (fold or self._step):
            start = ModelSpec.saved(starts[fold.index]) if fold else self.plan.start
            self.model.load(self.plan.loss.start(self.model, start.weights(), start.config))
            assert start.repo and self.plan.start.repo
            self.model.divide_logits(temperature_of(self.plan.start.repo) / temperature_of(start.repo))
            vars(self).pop("_features", None)
        if self.plan.settings.fit_head:
            self._fit_head(fold.taught if fold else list(range(len(self.plan.data.splits["train"]))))

    def train(
        self, paths: RunPaths, identity: dict[str, Any], resume: Checkpoint | None, fold: Fold | None, **more: Any
    ) -> State:
        """Train to the end, from a checkpoint or from where `begin` left the model. `more` are fields of `Job`."""
        plan, cluster = self.plan, self.plan.cluster
        batcher = self.batcher.among(plan.data.taught_by(fold)) if fold else self.batcher
        if fold and "teacher" in plan.data.by_fold:
            batcher.targets = _targets(plan, self.soft_labels(fold))

        def batches(position: int | None) -> Generator[tuple[Batch, int], None, None]:
            """They do not go through `tf.data`, which would take longer than cutting them from the rows does."""
            for arrays, after in batcher(plan.settings.seed, position, cluster.index, cluster.size):
                yield {name: tf.constant(array) for name, array in arrays.items()}, after

        steps = plan.steps_of(batcher.per_epoch) or self._steps  # Under a clock, folds take the model's steps.
        more |= {"steps": steps, "curve_every": plan.curve_every(steps)}
        loop = Loop(
            Job(plan.settings, paths, identity, self.devices, self.objective, batches, **more), resume, self._step
        )
        self._step = loop.step
        state = loop.run()
        self._steps = self._steps if fold else state.step
        return state

    def evaluation(self, data: Dataset, run: Run | None = None) -> Evaluation:
        """Return the scores of the present weights on a dev split, before any temperature."""

        def finite(rows: Rows) -> Any:
            logits = (run or self.forward)(rows)
            if not all(np.isfinite(one).all() for one in logits):
                raise FloatingPointError
            return logits

        try:
            outputs = data.outputs(finite, self.plan.encoder, ["dev"])
        except FloatingPointError:
            return Evaluation({"loss": math.nan}, math.nan)
        card = data.scorecards(outputs, metric := self.plan.metric, self.plan.settings.threshold)["dev"]
        scores = metrics.defined(card.measure_with_loss(), len(card.examples))
        return Evaluation(scores, card.merit(metric, scores.get(metric, math.nan)))

    def _fit_head(self, taught: list[int]) -> None:
        """Fit the output layer, since a random one's gradients distort what the encoder knows (Kumar et al. 2022).

        Few labels are learned better from the mean of the states than from what a classifier's head sees, so it
        imitates that fit.
        """
        plan, features = self.plan, self._features[taught]
        loss = dataclasses.replace(plan.loss, examples=plan.data.splits["train"].take(taught))
        means, seen = np.hsplit(features, [plan.spec.shape["hidden_size"]]) if self._pools else (features, features)
        if probe := loss.linear(means):
            weight, bias = probes.ridge(seen, means @ probe[0].T + probe[1]) if self._pools else probe
            if np.linalg.norm(weight * _FITTED_SHARE / self.model.output_unit, axis=1).max() > _LARGEST_FITTED:
                say("The start's head sees nearly the same for every text, so the output layer is left as it is.")
                return
            usual = loss.first_outputs()[0]
            for leaf, values in (("weight", weight * _FITTED_SHARE), ("bias", usual + (bias - usual) * _FITTED_SHARE)):
                self.model.variables[f"classifier.{leaf}"].assign(np.float32(values / self.model.output_unit))

    @property
    def _pools(self) -> bool:
        return self.model.head is CLASSIFIER

    @functools.cached_property
    def _features(self) -> np.ndarray:
        """What the start's output layer sees of each training example, in a classifier after the mean of its states."""
        plan, model = self.plan, self.model

        def network(tokens: Tokens, off: Dropout) -> tf.Tensor:
            states, headless = model.network.encoder(tokens, off), copy.copy(model.network)
            headless.encoder, headless.output = lambda tokens, off, at=None: pick(states, at), lambda seen: seen
            seen = headless(tokens, off)
            return tf.concat([mean_pooled(tf.cast(states, tf.float32), tokens), seen], axis=1) if self._pools else seen

        forward = Forward.of(model, self.devices, self.devices.rows_at_once(plan.settings), network)
        rows = plan.data.rows("train", plan.encoder)
        return plan.data.decoder.outputs(rows, forward(rows, plan.cluster), plan.data.splits["train"].texts)


def _targets(plan: Plan, soft_labels: Sequence[np.ndarray] | None) -> RowTargets:
    return dataclasses.replace(plan.loss, examples=plan.data.training_examples).row_targets(plan.rows, soft_labels)


def _batcher(plan: Plan, devices: Devices, targets: RowTargets) -> Batcher:
    settings, most = plan.settings, plan.most_windows
    batcher = Batcher(
        plan.rows,
        targets,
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
    return batcher

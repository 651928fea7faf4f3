"""Scoring each training row by a model that was trained without it. A finished fold keeps its logits."""

import copy
import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from finetune.batching.rows import Rows
from finetune.dataset import FOLDS, Fold, pooled
from finetune.plan import Plan
from finetune.tasks.task import Scorecard
from finetune.training import Trainer
from maskwright import outputs, storage
from maskwright.console import say
from maskwright.errors import Diverged
from maskwright.models.model import Model
from maskwright.storage.cache import CachedArrays, digest
from maskwright.training.loop import Evaluation
from maskwright.training.run_folder import RunPaths, resume_point

Logits = list[np.ndarray]  # for each row that an evaluation runs, in turn: `[1 or its tokens, outputs]`


@dataclasses.dataclass(frozen=True)
class OutOfFold:
    """The logits of each fold's model for its dev rows, at one point of training."""

    plan: Plan
    by_fold: list[Logits]
    is_start: bool = False

    def outputs(self, temperature: float = 1.0) -> np.ndarray:
        folds = self.plan.folds
        return pooled(
            folds, [_replayed(self.plan, *each, temperature) for each in zip(folds, self.by_fold, strict=True)]
        )

    def temperature(self) -> float:
        return self.plan.data.scorecards({FOLDS: self.outputs()}, None)[FOLDS].temperature()

    def calibrated(self) -> Scorecard:
        plan, outputs = self.plan, {FOLDS: self.outputs(self.temperature())}
        return plan.data.scorecards(outputs, plan.metric, plan.settings.threshold)[FOLDS]


def paths_of(paths: RunPaths, number: int) -> RunPaths:
    """Return a fold's folder. Its events lie among the run's, so that TensorBoard draws their curves together."""
    return dataclasses.replace(paths / f"folds/{number}", tensorboard=storage.join(paths.tensorboard, f"fold-{number}"))


def logs(plan: Plan, paths: RunPaths) -> dict[str, RunPaths]:
    """Return the runs whose learning curves the report draws, by name."""
    return {"model": paths} | {f"fold {at}": paths_of(paths, at) for at, _ in enumerate(plan.folds, 1)}


def each_fold(trainer: Trainer, paths: RunPaths, keeps_models: bool = False) -> Iterator[tuple[list[Logits], float]]:
    """Train the folds that are not finished. Yield each one's logits before and after training, and its score."""
    plan, names = trainer.plan, ("start", "end", "lengths")
    # Logits are kept by their order, so they hold only for the same tokens and documents.
    read = digest((plan.rows.ids.tobytes(), plan.data.splits["train"].documents)) if plan.folds else None
    for number, fold in enumerate(plan.folds, 1):
        own, identity = paths_of(paths, number), plan.identity() | {"fold": digest(fold.held)}
        cache = CachedArrays(own.root, (sorted(identity.items()), read))
        if not all(plan.cluster.gather(bool(stored := cache.read(names)))):
            say(f"Fold {number} of {len(plan.folds)}:")
            try:
                start, end = _train(trainer, fold, own, identity)
            except Diverged as error:
                raise Diverged(f"Fold {number}: {error}") from None
            stored = [np.concatenate(start), np.concatenate(end), np.array(list(map(len, end)))]
            if plan.cluster.is_chief:
                if keeps_models:
                    _save(trainer.model, fold, own)
                cache.write(dict(zip(names, stored, strict=True)))
        if plan.cluster.is_chief:
            storage.remove(own.checkpoints)
        both = [np.split(values, np.cumsum(stored[2])[:-1]) for values in stored[:2]]
        card = fold.scorecards({"dev": _replayed(plan, fold, both[1])}, plan.metric, plan.settings.threshold)["dev"]
        yield both, card.merit(plan.metric, card.scores.get(plan.metric, 0.0))


def chosen(plan: Plan, by_fold: list[list[Logits]]) -> OutOfFold:
    """Return the trained models' logits, or the start's if the folds decide and its score and its loss are better."""
    start, end = (OutOfFold(plan, [both[at] for both in by_fold], is_start=not at) for at in (0, 1))
    before, after = start.calibrated(), end.calibrated()
    harms = all(after.merit(name, after.scores[name] - before.scores[name]) < 0 for name in (plan.metric, "loss"))
    return start if harms and plan.data.deciding == FOLDS else end


def _train(trainer: Trainer, fold: Fold, paths: RunPaths, identity: dict[str, Any]) -> tuple[Logits, Logits]:
    """Return the logits of the first and the last evaluation. Those between only draw the curve, and choose nothing."""
    started, resume, kept = time.monotonic(), resume_point(paths, identity, trainer.plan.settings), list[Logits]()

    def recording(rows: Rows) -> Any:
        logits = trainer.forward(rows)
        kept[-1] += [
            one[:length] if one.ndim > 1 else one[None] for one, length in zip(logits, rows.lengths, strict=True)
        ]
        return logits

    def evaluate() -> Evaluation:
        kept[:] = [*kept[:1], []]
        return trainer.evaluation(fold, recording)

    trainer.begin(fold)
    if resume:  # Only a new run evaluates its start.
        evaluate()
    trainer.train(paths, identity, resume, fold, evaluate=evaluate, started=started, logs_start=True, chooses=False)
    if len(kept) == 1:  # It had been trained to its end.
        evaluate()
    return kept[0], kept[1]


def _save(model: Model, fold: Fold, paths: RunPaths) -> None:
    """Keep a fold's model, with the record of its own rows, for the same fold of a student or of a later run."""
    own = copy.copy(model)
    own.spec = model.spec.having_trained_on(fold.trained_on)
    outputs.write_folder(paths.model, own.files().items())


def _replayed(plan: Plan, fold: Fold, logits: Logits, temperature: float = 1.0) -> np.ndarray:
    """Return a fold's outputs for its dev rows, from the logits that it gave."""
    left = (one / np.float32(temperature) for one in logits)

    def run(rows: Rows) -> np.ndarray:
        own = itertools.islice(left, len(rows.lengths))
        return np.fromiter(own, object) if plan.data.task.head.output_name else np.concatenate(list(own))

    return fold.outputs(run, plan.encoder, ["dev"])["dev"]

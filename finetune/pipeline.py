"""Fine-tuning from top to bottom: read, plan, train, score, save. Searches and comparisons call the same steps."""

from __future__ import annotations

import dataclasses
import gc
import time
from collections.abc import Callable, Iterable
from typing import Any

from finetune import distilling, earlier_runs, results, training, vertex
from finetune.dataset import Dataset, Scorecards
from finetune.plan import Plan, before_reading
from finetune.reading import read_dataset
from finetune.scoring.metrics import OF_ONE_CLASS
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from maskwright import outputs, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.devices import Devices, choose_devices
from maskwright.models.model import Model
from maskwright.training.checkpoints import Checkpoints, State, is_published, publish, restore
from maskwright.training.loop import Job, Loop
from maskwright.training.run_folder import RunPaths, find_model, resume_point, working_in


@dataclasses.dataclass(frozen=True)
class Trained:
    predictor: Predictor  # with the best weights
    cards: Scorecards
    state: State


def finetune(settings: FinetuneSettings) -> dict[str, Any] | None:
    """Train, or go on training, and return what metrics.json holds. Workers other than the chief return None."""
    paths = vertex.paths(settings.output_dir)
    settings = before_reading(earlier_runs.resumed(settings, paths))
    plan, found = Plan.of(settings, read(settings), paths), None
    with working_in(paths, plan.cluster.is_chief):
        vertex.refuse_to_overwrite(paths)
        say(str(plan))
        first = train_score_save(plan, paths, export := vertex.model_dir())
        by_seed = [first.cards]
        for seed in range(settings.seed + 1, settings.seed + settings.seeds):
            say(f"Seed {seed}:")
            by_seed.append(train_score_save(plan.with_seed(seed, own := paths / f"seeds/{seed}"), own).cards)
        if plan.cluster.is_chief:
            storage.write(paths.flags, plan.settings.as_flagfile().encode())
            more = {"step": first.state.best_step} | results.over_seeds(by_seed)
            more |= results.frozen_baseline(plan) | distilling.beside_teacher(plan, first.predictor)
            found = results.conclude(plan.settings, paths, plan.data, first.predictor, first.cards, more)
            if export:
                storage.write(storage.join(export, "metrics.json"), storage.json_bytes(found))
            mean = sum(cards["dev"].scores[plan.metric] for cards in by_seed) / len(by_seed)
            vertex.report(plan.metric, mean, first.state.step)
            say(f"The model, with the weights of step {first.state.best_step:,}, is in {paths.model}")
    plan.cluster.gather()
    return found


def read(settings: FinetuneSettings, starts: Iterable[str | None] = ()) -> Dataset:
    """No row that the start, the teacher or one of these other `starts` was trained on is held out."""
    named = [("init_from", settings.init_from), ("teacher", settings.teacher), *(("starts", one) for one in starts)]
    models = [find_model(flag, name) for flag, name in named if name]
    seen = b"".join(records := list(map(earlier_runs.trained_rows, models)))
    data = distilling.read_for_student(settings, seen) if settings.teacher else read_dataset(settings, seen=seen)
    for model, record in zip(models, records, strict=True):
        if not record:
            earlier_runs.refuse_unknown_past(model, data)
    return data


def train_score_save(plan: Plan, paths: RunPaths, export: str | None = None) -> Trained:
    """One seed's run. The model is saved in its folder, and also in `export`."""

    def report(state: State) -> None:
        if plan.cluster.is_chief:
            vertex.report(plan.metric, state.evaluation[plan.metric], state.step)

    state, devices = train(plan, paths, report)
    gc.collect()  # This frees the optimizer's memory.
    trained = score(plan, paths, state, devices)
    if plan.cluster.is_chief:
        save(plan, trained, paths, export)
    return trained


def train(plan: Plan, paths: RunPaths, watch: Callable[[State], None]) -> tuple[State, Devices]:
    """Train to the end, from the newest checkpoint if there is one. `watch` is called after each evaluation."""
    started, settings, identity = time.monotonic(), plan.settings, plan.identity()
    resume = resume_point(paths, identity, settings)
    devices = choose_devices(settings, heavy=plan.is_heavy)
    model = training.first_model(plan, devices)
    if settings.fit_head and not resume:
        training.fit_head(plan, model, devices)
    objective, batches = training.objective_and_batches(plan, model, devices, distilling.soft_labels(plan, devices))
    evaluate = training.dev_evaluation(plan, model, devices)
    job = Job(settings, paths, identity, devices, objective, batches, evaluate, plan.steps, started, watch)
    return Loop(job, resume).run(), devices


def score(plan: Plan, paths: RunPaths, state: State, devices: Devices) -> Trained:
    """Read the best weights back and score them in float32, which is how whoever loads them will run them."""
    data, (state, folder) = plan.data, _best_weights(state, paths, plan.cluster.is_chief)
    with devices.scope():
        model = Model(plan.spec, data.task.head)
    restore(folder, {"": model})
    predictor = Predictor.of(model, data.task, data.decoder, devices.rows_at_once(plan.settings), devices)
    found = data.outputs(lambda rows: predictor.forward(rows, plan.cluster), plan.encoder)
    cards = data.scorecards(found, plan.metric, plan.settings.threshold)
    model.spec = (
        model.spec.remembering(threshold=threshold) if (threshold := cards["dev"].decoder.threshold) else model.spec
    )
    return Trained(dataclasses.replace(predictor, decoder=cards["dev"].decoder), cards, state)


def save(plan: Plan, trained: Trained, paths: RunPaths, export: str | None) -> None:
    positive = trained.predictor.decoder.positive_label
    about = dict.fromkeys(OF_ONE_CLASS, f" of {positive!r}" if positive else "")
    scores = {
        f"{split} {name}{about.get(name, '')}": one
        for split, own in results.scores(trained.cards).items()
        for name, one in own.items()
    }
    if export and trained.state.extension:
        outputs.outdate(export)  # It holds the model of the run before it was made longer.
    for folder in filter(None, (paths.model, export)):
        publish(folder, {"": trained.predictor.model}, plan.settings, trained.state.best_step or 0, scores)


def _best_weights(state: State, paths: RunPaths, is_chief: bool) -> tuple[State, str]:
    """The state with the best step whose weights are intact, and the folder that holds those weights."""
    assert state.best_step is not None
    checkpoints, scores = Checkpoints(paths.checkpoints), storage.join(paths.root, "metrics.json")
    best = checkpoints.open(state.best_step, weights_only=True)
    if not best and is_published(paths.model) and storage.exists(scores):
        return dataclasses.replace(state, best_step=storage.read_json(scores)["step"]), paths.model
    if not best and not (best := checkpoints.best(state)):
        raise UserError(
            f"No checkpoint in {paths.checkpoints} is both evaluated and intact. Start again in a new --output_dir."
        )
    if is_chief and best.state.step != state.best_step:
        outputs.outdate(paths.model)
    return dataclasses.replace(state, best_step=best.state.step), best.folder

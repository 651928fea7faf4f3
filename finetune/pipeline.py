"""Fine-tuning from top to bottom: read, plan, train, score, save. Searches and comparisons call the same steps."""

from __future__ import annotations

import dataclasses
import functools
import gc
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

from finetune import cross_validation, distilling, earlier_runs, results, vertex
from finetune.cross_validation import OutOfFold
from finetune.dataset import FOLDS, Dataset, Scorecards
from finetune.plan import Plan, before_reading
from finetune.reading import read_dataset
from finetune.scoring.metrics import OF_ONE_CLASS
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from finetune.training import Trainer
from maskwright import outputs, runtime, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.devices import Devices, choose_devices
from maskwright.hub import Repo
from maskwright.models.model import Model
from maskwright.models.spec import temperature_of
from maskwright.training import memory
from maskwright.training.checkpoints import Checkpoints, State, is_published, publish, restore
from maskwright.training.run_folder import RunPaths, find_model, resume_point, working_in


@dataclasses.dataclass(frozen=True)
class Trained:
    predictor: Predictor  # with the best weights
    cards: Scorecards
    state: State


@dataclasses.dataclass(frozen=True)
class Finished:
    plan: Plan
    trained: Trained
    results: dict[str, Any] | None  # what metrics.json holds, on the chief


def finetune(settings: FinetuneSettings) -> dict[str, Any] | None:
    """Train, or go on training, and return what metrics.json holds. Workers other than the chief return None."""
    return finished(settings, vertex.paths(settings.output_dir), vertex.model_dir()).results


def finished(settings: FinetuneSettings, paths: RunPaths, export: str | None = None) -> Finished:
    """Return the run in these paths, once it is trained and its results are written."""
    settings = before_reading(earlier_runs.resumed(settings, paths))
    plan, found = Plan.of(settings, read(settings), paths), None
    with working_in(paths, plan.cluster.is_chief):
        if export:
            vertex.refuse_to_overwrite(paths)
        say(str(plan))
        first = train_score_save(plan, paths, export, keeps_folds=True)
        by_seed = [first.cards]
        for seed in range(settings.seed + 1, settings.seed + settings.seeds):
            say(f"Seed {seed}:")
            by_seed.append(train_score_save(plan.with_seed(seed, own := paths / f"seeds/{seed}"), own).cards)
        if plan.cluster.is_chief:
            storage.write(paths.flags, plan.settings.as_flagfile().encode())
            more = {"step": first.state.best_step} | results.over_seeds(by_seed)
            more |= distilling.beside_teacher(plan, first.predictor)
            others = results.Beside(more, results.frozen_baseline(plan), cross_validation.logs(plan, paths))
            found = results.conclude(plan.settings, paths, plan.data, first.predictor, first.cards, others)
            if export:
                storage.write(storage.join(export, "metrics.json"), storage.json_bytes(found))
            if split := plan.data.deciding:
                mean = sum(cards[split].scores[plan.metric] for cards in by_seed) / len(by_seed)
                vertex.report(plan.metric, mean, first.state.step)
            say(f"The model, with the weights of step {first.state.best_step:,}, is in {paths.model}")
    plan.cluster.gather()
    return Finished(plan, first, found)


def read(settings: FinetuneSettings, starts: Iterable[str | None] = ()) -> Dataset:
    """No row that the start, the teacher or one of these other `starts` was trained on is held out."""
    named = [("init_from", settings.init_from), ("teacher", settings.teacher), *(("starts", one) for one in starts)]
    models = [(flag, find_model(flag, name)) for flag, name in named if name]
    records = {repo: earlier_runs.trained_rows(repo) for _, repo in models}

    def knowing(seen: Iterable[bytes]) -> Dataset:
        marks = b"".join(seen)
        data = distilling.read_for_student(settings, marks) if settings.teacher else read_dataset(settings, seen=marks)
        for repo in (repo for repo, record in records.items() if not record):
            earlier_runs.refuse_unknown_past(repo, data)
        return data

    # A model that was scored in the same folds has one of its own for each, to which that fold's rows are new.
    count, tuned = settings.folds or 0, {flag: repo for flag, repo in models if records[repo] and flag != "starts"}
    if by_fold := {flag: own for flag, repo in tuned.items() if (own := earlier_runs.fold_models(repo, count))}:
        whole = [records[repo] for flag, repo in models if flag not in by_fold]
        folds = (data := knowing([*whole, *map(earlier_runs.known_before, by_fold.values())])).folds(count)
        pairs = [one for flag, own in by_fold.items() for one in zip([tuned[flag], *own], [data, *folds], strict=False)]
        if len(folds) == count and all(itertools.starmap(earlier_runs.knows_only, pairs)):
            return dataclasses.replace(data, by_fold=by_fold)
        say("The start or the teacher had other folds than these, so no row that it knows can be held out.")
    return knowing(records.values())


def train_score_save(plan: Plan, paths: RunPaths, export: str | None = None, keeps_folds: bool = False) -> Trained:
    """Make one seed's run. The model is saved in its folder, and also in `export`."""

    def report(state: State) -> None:
        if plan.cluster.is_chief:
            vertex.report(plan.metric, state.evaluation[plan.metric], state.step)

    state, trainer = train(plan, paths, report)
    by_fold = [logits for logits, _ in cross_validation.each_fold(trainer, paths, keeps_folds)]
    out_of_fold = cross_validation.chosen(plan, by_fold) if by_fold else None
    devices, start = trainer.devices, None
    if out_of_fold and out_of_fold.is_start:
        say("The folds score better before training than after it, so the model keeps the weights of step 0.")
        trainer.begin()
        start, state = trainer.model.export(), dataclasses.replace(state, best_step=0)
    del trainer
    gc.collect()  # This frees the optimizer's memory.
    runtime.release_memory()
    with devices.scope():
        model = Model(plan.spec, plan.data.task.head)
    if start:
        model.load(start)
    else:
        state = _restore_best(model, state, paths, plan.cluster.is_chief)
    trained = score(plan, paths, model, state, devices, out_of_fold)
    if plan.cluster.is_chief:
        save(plan, trained, paths, export)
    return trained


def trainer_of(plan: Plan) -> Trainer:
    devices = choose_devices(plan.settings, heavy=plan.is_heavy)
    plan = dataclasses.replace(plan, settings=memory.fitted(plan.settings, [plan.spec], devices, plan.widest))
    return Trainer(plan, devices, functools.partial(distilling.soft_labels, plan, devices))


def train(plan: Plan, paths: RunPaths, watch: Callable[[State], None]) -> tuple[State, Trainer]:
    """Train to the end, from the newest checkpoint if there is one. `watch` is called after each evaluation."""
    started, identity = time.monotonic(), plan.identity()
    resume, trainer = resume_point(paths, identity, plan.settings), trainer_of(plan)
    if not resume:
        trainer.begin()
    evaluate = functools.partial(trainer.evaluation, plan.data) if "dev" in plan.data.splits else None
    return trainer.train(paths, identity, resume, None, evaluate=evaluate, started=started, watch=watch), trainer


def score(
    plan: Plan, paths: RunPaths, model: Model, state: State, devices: Devices, out_of_fold: OutOfFold | None
) -> Trained:
    """Calibrate the chosen weights and score them in float32, which is how whoever loads them will run them."""
    data, temperature = plan.data, 1.0
    predictor = Predictor.of(model, data.task, data.decoder, devices.rows_at_once(plan.settings), devices)
    run = functools.partial(predictor.forward, cluster=plan.cluster)
    if all(plan.cluster.gather(is_published(paths.model))):  # That model stays, so its temperature does too.
        temperature = temperature_of(Repo("", paths.model))
    elif data.deciding and data.task.scorecard.has_logits:
        if out_of_fold and data.deciding == FOLDS:
            temperature = out_of_fold.temperature()
        else:
            temperature = data.scorecards(data.outputs(run, plan.encoder, ["dev"]), None)["dev"].temperature()
    if temperature != 1:
        model.divide_logits(temperature)
        model.spec = model.spec.remembering(temperature=temperature)
    found = ({FOLDS: out_of_fold.outputs(temperature)} if out_of_fold else {}) | data.outputs(run, plan.encoder)
    cards = data.scorecards(found, plan.metric, plan.settings.threshold)
    decoder = next((card.decoder for card in cards.values()), data.decoder)
    model.spec = model.spec.remembering(threshold=decoder.threshold) if decoder.threshold else model.spec
    return Trained(dataclasses.replace(predictor, decoder=decoder), cards, state)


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


def _restore_best(model: Model, state: State, paths: RunPaths, is_chief: bool) -> State:
    """Load the best weights that are intact, or the last where none were scored. Return the state with their step."""
    state = dataclasses.replace(state, best_step=state.step if state.best_step is None else state.best_step)
    checkpoints, scores = Checkpoints(paths.checkpoints), storage.join(paths.root, "metrics.json")
    best = checkpoints.open(state.best_step or 0, weights_only=True)
    if not best and is_published(paths.model) and storage.exists(scores):
        restore(paths.model, {"": model})
        if (temperature := temperature_of(Repo("", paths.model))) != 1:
            model.divide_logits(1 / temperature)  # Scoring takes the weights as a checkpoint has them.
        return dataclasses.replace(state, best_step=storage.read_json(scores)["step"])
    if not best and not (best := checkpoints.best(state)):
        raise UserError(
            f"No checkpoint in {paths.checkpoints} is both evaluated and intact. Start again in a new --output_dir."
        )
    if is_chief and best.state.step != state.best_step:
        outputs.outdate(paths.model)
    restore(best.folder, {"": model})
    return dataclasses.replace(state, best_step=best.state.step)

"""Search for the best fine-tuning settings by their held-out score. The same command resumes."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import TrialState

from finetune import cross_validation, earlier_runs, pipeline, results, vertex
from finetune.data.settings import DataSettings
from finetune.dataset import FOLDS, split_title
from finetune.plan import Plan, before_reading
from finetune.settings import FinetuneSettings
from finetune.tasks import TASKS
from maskwright import flags, storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.errors import Diverged, UserError
from maskwright.flags import Origin, flag
from maskwright.hardware.cluster import require_one_host
from maskwright.randomness import hashed
from maskwright.training.run_folder import RunPaths, read_record, refuse_another, working_in
from maskwright.training.schedule import hold_fraction

FORMAT = 1
_BEFORE_PRUNING, _BEFORE_GUIDING = 3, 5  # finished trials
Space = dict[str, distributions.BaseDistribution]
# These decide which examples are scored, or how, so trials that differ in them could not be compared.
_FIXED = (*flags.rules(DataSettings), "task", "metric", "corpus_texts")


class SearchSettings(FinetuneSettings):
    essentials = ("train_file", "init_from", "output_dir", "trials", "space")

    trials: int = flag(20, "How many settings to try in all. Raise it to go on.", at_least=1, free=True)
    space: str | None = flag(
        None,
        "What to vary, as in 'learning_rate=1e-5:1e-3:log;epochs=2:6;batch_size=16,32'. "
        "Default: the rate, layer decay, weight decay and batch size, around the given ones.",
        free=True,
    )


def search(settings: SearchSettings) -> dict[str, Any]:
    """Make trials until there are `--trials`, and return the best. Its flags are written to best.flags."""
    if settings.evaluate_only:
        raise UserError("--evaluate_only trains nothing, so there is nothing to search. Use `finetune.run`.")
    paths, path = vertex.paths(settings.output_dir), storage.join(settings.output_dir, "trials.json")
    record = read_record(path, FORMAT) if storage.exists(path) else {"identity": {}, "trials": []}
    given = before_reading(earlier_runs.resumed_search(settings, paths / "trials/000", record["identity"]))
    begun = {name: value for name, value in vars(given).items() if given.origins.get(name) is Origin.RUN}
    plan = Plan.of(given.as_kind(FinetuneSettings), pipeline.read(given), paths)
    plan = plan.keeping({name: value for name, value in begun.items() if value is not None})
    require_one_host(settings, "A search")
    split = plan.data.deciding_for("a search")
    # Unless it is given or is 0, the time between evaluations follows each trial's own batch size.
    usual = plan.settings.changed(eval_every=given.eval_every if begun or plan.settings.eval_every else 0)
    space = parse_space(space_flag := settings.space or default_space(usual), usual)
    for name, one in space.items():  # A value that cannot be trained is refused before any trial.
        for value in _extremes(one):
            Plan.of(applied(usual, {name: value}), plan.data, paths, plan.start)
    identity = plan.identity() | {"--space": space_flag}
    with working_in(paths):
        trials = (record := read_record(path, FORMAT) if storage.exists(path) else record)["trials"]
        refuse_another("search", paths.root, record["identity"], identity)
        say(f"Resuming after {len(trials)} trial(s)." if trials else str(plan))
        while len(trials) < settings.trials:
            own = paths / f"trials/{len(trials):03d}"
            trials.append(_trial(_study(trials, space, usual, split).ask(space), usual, plan, own))
            storage.write(path, storage.json_bytes({"format": FORMAT, "identity": identity, "trials": trials}))
            storage.remove(own.checkpoints)  # The flags are the result, and weights would fill the disk.
            gc.collect()
        if not (complete := [trial for trial in trials if trial["state"] == "COMPLETE"]):
            raise UserError("Every trial diverged. Give a lower --learning_rate, and a new --output_dir.")
        best, flagfile = max(complete, key=lambda one: _merit(one, split)), storage.join(paths.root, "best.flags")
        chosen = applied(usual, best["flags"] | {"output_dir": storage.join(paths.root, "best")})
        storage.write(flagfile, chosen.as_flagfile().encode())
    number, score = trials.index(best), plan.data.task.scorecard.merit(plan.metric, _merit(best, split))
    say(f"The best is trial {number}, with a {split_title(split)} {plan.metric} of {score:.4f}.")
    say(f"To train it, give `finetune.run` --flagfile={flagfile}")
    return results.with_dev(
        {"trial": number, split: {plan.metric: score}, "flags": best["flags"], "flagfile": flagfile}
    )


def _merit(trial: dict[str, Any], split: str) -> float:
    """Return a trial's result: that of its best weights, or that of all its folds, which comes after each one's own."""
    return trial["scores"][-1] if split == FOLDS else max(trial["scores"])


def _trial(trial: optuna.Trial, usual: FinetuneSettings, plan: Plan, paths: RunPaths) -> dict[str, Any]:
    say(f"Trial {trial.number}: " + ", ".join(f"{name} {value}" for name, value in trial.params.items()))
    plan = Plan.of(applied(usual, trial.params | {"output_dir": paths.root}), plan.data, paths, plan.start)
    scores: list[float] = []

    def watch(so_far: list[float]) -> None:
        for index in range(len(scores), len(so_far)):
            trial.report(so_far[index], index)
        scores[:] = so_far
        if trial.should_prune():
            raise optuna.TrialPruned

    try:
        if plan.data.deciding == FOLDS:
            scores = _by_folds(plan, paths, watch)
        else:
            scores = pipeline.train(plan, paths, lambda state: watch(state.scores))[0].scores
        outcome = TrialState.COMPLETE
    except optuna.TrialPruned:
        say(f"Trial {trial.number} is pruned: it is behind the median of those before it.")
        outcome = TrialState.PRUNED
    except Diverged:
        say(f"Trial {trial.number} diverged.")
        scores, outcome = [], TrialState.FAIL
    return {"flags": trial.params, "state": outcome.name, "scores": scores}


def _by_folds(plan: Plan, paths: RunPaths, watch: Callable[[list[float]], None]) -> list[float]:
    """Return each fold's score, and then that of all together. No model is trained on every label."""
    by_fold, scores = [], list[float]()
    for logits, score in cross_validation.each_fold(pipeline.trainer_of(plan), paths):
        by_fold.append(logits)
        scores.append(score)
        if len(scores) < len(plan.folds):
            watch(scores)
    card = cross_validation.chosen(plan, by_fold).calibrated()
    return [*scores, card.merit(plan.metric, card.scores[plan.metric])]


def _study(trials: list[dict[str, Any]], space: Space, usual: FinetuneSettings, split: str) -> optuna.Study:
    """Its next trial follows from these earlier ones alone, so a trial that was stopped is drawn again and resumes."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=_BEFORE_GUIDING, seed=hashed(usual.seed, len(trials)) % 2**32)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=_BEFORE_PRUNING)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    for trial in trials:
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState[trial["state"]],
                value=_merit(trial, split) if trial["scores"] else None,
                params=trial["flags"],
                distributions=space,
                intermediate_values=dict(enumerate(trial["scores"])),
            )
        )
    if not trials:  # The first trial has the user's own values, wherever the space holds them.
        study.enqueue_trial({name: value for name in space if _holds(space[name], value := getattr(usual, name))})
    return study


def _holds(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, distributions.CategoricalDistribution):
        return value in distribution.choices
    return value is not None and distribution.low <= value <= distribution.high


def _extremes(distribution: Any) -> Sequence[Any]:
    return getattr(distribution, "choices", None) or (distribution.low, distribution.high)


def default_space(settings: FinetuneSettings) -> str:
    """Return the space around the user's settings. It has no larger batch than theirs, which is known to fit."""
    assert settings.learning_rate
    size, rate = settings.batch_size, settings.learning_rate
    sizes = f";batch_size={size // 2},{size}" * (size % 32 == 0 and settings.accumulation_steps <= 2)
    return f"learning_rate={rate / 5:.3g}:{rate * 5:.3g}:log;layer_decay=0.7:1;weight_decay=0:0.1{sizes}"


def parse_space(text: str, settings: FinetuneSettings) -> Space:
    space: Space = {}
    rules = flags.rules(FinetuneSettings)
    for part in filter(str.strip, text.split(";")):
        name, _, values = part.partition("=")
        if (name := name.strip()) not in rules or rules[name].free or name in _FIXED:
            raise UserError(f"--space: {name!r} is no flag that a search can vary. Try learning_rate or epochs.")
        values = values if rules[name].literal else values.strip()  # A prompt may end in a colon and a space.
        ranged = ":" in values and "," not in values and name != "class_weights" and not rules[name].literal
        spelled = values.removesuffix(":log").split(":") if ranged else values.split(",")
        parsed = [getattr(applied(settings, {name: value}), name) for value in spelled]
        try:
            if ranged:
                kind = distributions.IntDistribution if isinstance(parsed[0], int) else distributions.FloatDistribution
                low, high = parsed
                space[name] = kind(low, high, log=values.endswith(":log"))
            else:
                space[name] = distributions.CategoricalDistribution(parsed)
        except (ValueError, TypeError):
            raise UserError(f"--space: write {name} as LOW:HIGH, as LOW:HIGH:log above 0, or as a list.") from None
    _refuse_idle(space, settings)
    return space


def _refuse_idle(space: Space, settings: FinetuneSettings) -> None:
    """Refuse a flag that would change no trial, whatever value any other flag of the space has."""
    variants = [applied(settings, {name: value}) for name in space for value in _extremes(space[name])]
    for name in space:
        reasons = [one.idle().get(name) for one in variants]
        if (takers := {task.name for task in TASKS.values() if name in task.flags}) and settings.task not in takers:
            reasons = [f"in {settings.task}"]
        if name == "schedule" and {"linear", "wsd"} <= set(_extremes(space[name])):
            is_held = "hold_fraction" in space or applied(settings, {name: "wsd"}).hold_fraction is not None
            reasons = ["between linear and wsd, which differ only in their hold_fraction" * is_held]
        if all(reasons):
            raise UserError(f"--space: {name} has no effect {reasons[0]}. Drop it.")


def applied(settings: FinetuneSettings, values: dict[str, Any]) -> FinetuneSettings:
    """Return the settings with these values, checked as if they followed the settings on a command line."""
    given = {name: getattr(settings, name) for name in flags.rules(FinetuneSettings)}
    if "schedule" in values and settings.hold_fraction == hold_fraction(settings.changed(hold_fraction=None)):
        given["hold_fraction"] = None  # It is the schedule's own, and is all that tells wsd from linear.
    return flags.parse(FinetuneSettings, [f"--{name}={value}" for name, value in values.items()], given)


COMMAND = Command(SearchSettings, lambda settings: print_for_a_pipe(search(settings)), __doc__)

if __name__ == "__main__":
    COMMAND.main()

"""What a run ends with: metrics.json, the report, GLUE's submissions, and the scores on the terminal."""

import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from finetune.data import glue
from finetune.dataset import FOLDS, Dataset, Fold, Scorecards, pooled
from finetune.plan import Plan
from finetune.reporting.files import write_report
from finetune.reporting.report import Report
from finetune.scoring.intervals import estimates
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from finetune.tasks.task import BySplit
from maskwright import storage
from maskwright.console import say
from maskwright.models.heads import CLASSIFIER
from maskwright.training.run_folder import RunPaths

_FEW = 2000  # With at most this many training examples, the frozen encoder is a baseline too.


class Beside(NamedTuple):
    """What training adds to a model's own scores."""

    keys: dict[str, Any]  # of metrics.json
    baselines: dict[str, Scorecards]
    logs: dict[str, RunPaths]  # of the model and its folds, by name


def scores(cards: Scorecards) -> dict[str, dict[str, float]]:
    return {name: {"examples": len(card.examples), **card.scores} for name, card in cards.items()}


def over_seeds(by_seed: list[Scorecards]) -> dict[str, Any]:
    """Return, for several seeds, each score's mean, sample standard deviation and values, by split."""

    def spread(split: str, name: str) -> dict[str, Any]:
        values = [cards[split].scores[name] for cards in by_seed]
        return {"mean": statistics.mean(values), "std": statistics.stdev(values), "values": values}

    if len(by_seed) == 1:
        return {}
    return {"seeds": {split: {name: spread(split, name) for name in one.scores} for split, one in by_seed[0].items()}}


def frozen_baseline(plan: Plan) -> dict[str, Scorecards]:
    """Return, for a small table, the scorecards of a linear model on the mean states of the start as it was."""
    data, start = plan.data, plan.start
    if not (plan.settings.baseline and start.repo and data.task.head is CLASSIFIER) or len(data.splits["train"]) > _FEW:
        return {}
    if "init_from" in data.by_fold:  # The start has learned the rows that it would be scored on.
        return {}
    embedder = Predictor.of_states(start, plan.settings.batch_size // plan.settings.accumulation_steps)
    states = data.outputs(embedder.forward, plan.encoder, data.splits)

    def fitted(part: Dataset) -> BySplit | None:
        own = states
        if isinstance(part, Fold):
            own = {"train": states["train"][part.taught], "dev": np.delete(states["train"], part.taught, axis=0)}
        probe = dataclasses.replace(plan.loss, examples=part.splits["train"]).linear(own["train"])
        return {name: own[name] @ probe[0].T + probe[1] for name in part.held_out} if probe else None

    outputs = _on_every_split(data, plan.folds, fitted)
    return {"frozen": data.scorecards(outputs, plan.metric)} if outputs else {}


def simple_baselines(data: Dataset, settings: FinetuneSettings, metric: str) -> dict[str, Scorecards]:
    """Return the scorecards of the task's baseline and of a constant answer, where these examples have such."""
    kind, train, found = data.task.scorecard, data.splits.get("train"), {}
    if settings.baseline and (train or not kind.baseline_learns):
        folds = data.folds(settings.folds or 0)
        found["baseline"] = _on_every_split(data, folds, lambda part: kind.baseline(part.splits, data.decoder))
    if settings.baseline and train and (one := kind.constant(train, data.decoder)) is not None:
        found["majority"] = {name: np.broadcast_to(one, (len(own), len(one))) for name, own in data.scored.items()}
    return {key: data.scorecards(outputs, metric) for key, outputs in found.items() if outputs}


def _on_every_split(data: Dataset, folds: list[Fold], fitted: Callable[[Dataset], BySplit | None]) -> BySplit:
    """Return a simple model's outputs for all scored rows. It is `fitted` for each fold and for the held-out splits."""
    found = []
    for part in [*folds, *[data] * bool(data.held_out)]:
        if not (own := fitted(part)):
            return {}
        found.append(own)
    crossed = {FOLDS: pooled(folds, [own["dev"] for own in found[: len(folds)]])} if folds else {}
    return crossed | (found[-1] if data.held_out else {})


def baseline_scores(baselines: dict[str, Scorecards]) -> dict[str, Any]:
    """Return each baseline's scores by split. They have no loss."""
    return {key: {name: card.without_loss() for name, card in cards.items()} for key, cards in baselines.items()}


def with_dev(results: dict[str, Any]) -> dict[str, Any]:
    """Return the results with the scores of the folds under `dev` too, if they stand in for that split."""

    def named(by_split: Any) -> Any:
        return {"dev": by_split[FOLDS]} | by_split if isinstance(by_split, dict) and FOLDS in by_split else by_split

    return named({key: named(value) for key, value in results.items()})


def conclude(
    settings: FinetuneSettings,
    paths: RunPaths,
    data: Dataset,
    predictor: Predictor,
    cards: Scorecards,
    beside: Beside | None = None,
) -> dict[str, Any]:
    """Write and show the results, and return what metrics.json holds."""
    metric, path = settings.metric or data.task.scorecard.metrics[0], storage.join(paths.root, "metrics.json")
    truncated = {
        name: data.rows(name, predictor.encoder).truncated_examples
        for name in (data.splits if settings.trains else cards)
    }
    results: dict[str, Any] = {**scores(cards), "intervals": {}, "truncated": truncated, **predictor.decoder.choices()}
    estimated = {name: estimates(card, card.losses()) for name, card in cards.items()}
    for name, card in cards.items():
        results["intervals"][name] = {score: one.interval for score, one in estimated[name].items()}
        for key, value in (card.remarks() | ({"surest": card.sureness.surest()} if card.sureness else {})).items():
            results.setdefault(key, {})[name] = value
    beside = beside or Beside({}, {}, {})
    baselines = simple_baselines(data, settings, metric) | beside.baselines
    results |= beside.keys | baseline_scores(baselines) | ({"folds": settings.folds} if FOLDS in cards else {})
    fused = {name: cards[name].fused_with(one) for name, one in baselines.get("baseline", {}).items() if name in cards}
    if together := {name: card for name, card in fused.items() if card}:
        results |= baseline_scores({"fused": together})
    if temperature := predictor.model.spec.remembered.get("temperature"):
        results["temperature"] = temperature
    results = _with_earlier_results(with_dev(results), path) if settings.trains else results
    report = Report(data, cards, estimated, baselines, results, metric)
    storage.write(path, storage.json_bytes(results := results | {"verdict": report.verdict}))
    write_report(report, paths, beside.logs)
    for name, examples in data.submissions.items():
        predictions = predictor.decoder.predictions(predictor.outputs(examples.texts))
        submission = glue.named(settings.glue_task or "").submission(examples, predictions)
        storage.write(storage.join(paths.root, "submission", f"{name}.tsv"), submission)
    report.show()
    say(f"The scores are in {path}, and the report is {storage.join(paths.root, 'report', 'report.html')}")
    if data.submissions:
        say(f"The predictions for the leaderboard are in {storage.join(paths.root, 'submission')}")
    return results


def _with_earlier_results(results: dict[str, Any], path: str) -> dict[str, Any]:
    """Add the earlier scores that this command did not ask for. Those of other weights move to a file of their own."""
    try:
        earlier = storage.read_json(path) if storage.exists(path) else {}
    except storage.InvalidJson:
        return results

    def still_holds(split: str) -> bool:
        """Return whether a split's earlier scores still hold: its loss is the same, or it was not scored again."""
        before, now = (one.get(split, {}).get("loss", math.nan) for one in (earlier, results))
        return split not in results or math.isclose(before, now, rel_tol=1e-3, abs_tol=1e-6)

    if earlier.get("step") == results["step"] and still_holds("dev"):
        by_split = {
            key for key in earlier.keys() - {"costs", *earlier.get("intervals", ())} if isinstance(earlier[key], dict)
        }
        kept = {key: {name: one for name, one in earlier[key].items() if still_holds(name)} for key in by_split}
        merged = earlier | results | {key: own | results.get(key, {}) for key, own in kept.items()}
        return {key: value for key, value in merged.items() if value != {}}
    if lost := sorted(earlier.keys() & {"test", "seeds"} - results.keys()):
        aside = f"{path.removesuffix('.json')}-step-{earlier.get('step', 0)}.json"
        storage.write(aside, storage.json_bytes(earlier))
        say(f"The earlier {' and '.join(lost)} scores are of other weights, so they have moved to {aside}")
    return results

"""What a run ends with: metrics.json, the report, GLUE's submissions, and the scores on the terminal."""

import dataclasses
import math
import statistics
from typing import Any

from finetune.data import glue
from finetune.dataset import Dataset, Scorecards
from finetune.plan import Plan
from finetune.reporting.report import Report
from finetune.scoring import metrics
from finetune.scoring.intervals import estimates
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from maskwright import storage
from maskwright.console import say
from maskwright.models.definition import Definition
from maskwright.models.heads import CLASSIFIER
from maskwright.training.run_folder import RunPaths

_FEW = 2000  # With at most this many training examples, the frozen encoder is a baseline too.


def scores(cards: Scorecards) -> dict[str, dict[str, float]]:
    return {name: {"examples": len(card.examples), **card.scores} for name, card in cards.items()}


def over_seeds(by_seed: list[Scorecards]) -> dict[str, Any]:
    """For several seeds, each score's mean, sample standard deviation and values, by split."""

    def spread(split: str, name: str) -> dict[str, Any]:
        values = [cards[split].scores[name] for cards in by_seed]
        return {"mean": statistics.mean(values), "std": statistics.stdev(values), "values": values}

    if len(by_seed) == 1:
        return {}
    return {"seeds": {split: {name: spread(split, name) for name in one.scores} for split, one in by_seed[0].items()}}


def frozen_baseline(plan: Plan) -> dict[str, Scorecards]:
    """For a small table, the scorecards of a linear model on the mean states of the start as it was."""
    data, start = plan.data, plan.start
    if not (plan.settings.baseline and start.repo and data.task.head is CLASSIFIER) or len(data.splits["train"]) > _FEW:
        return {}
    plain = dataclasses.replace(start.without_labels(), definition=Definition(start.max_length))
    embedder = Predictor.of_vectors(plain, plan.settings.batch_size // plan.settings.accumulation_steps)
    states = data.outputs(embedder.forward, plan.encoder, data.splits)
    if not (probe := plan.loss.linear(states.pop("train"))):
        return {}
    outputs = {name: own @ probe[0].T + probe[1] for name, own in states.items()}
    return {"frozen": data.scorecards(outputs, plan.metric)}


def simple_baseline(data: Dataset, metric: str) -> dict[str, Scorecards]:
    """The scorecards of the task's baseline, if there is one for these examples."""
    kind = data.task.scorecard
    can_run = data.settings.baseline and ("train" in data.splits or not kind.baseline_learns)
    outputs = can_run and kind.baseline(data.splits, data.decoder)
    return {"baseline": data.scorecards(outputs, metric)} if outputs else {}


def baseline_scores(baselines: dict[str, Scorecards]) -> dict[str, Any]:
    """Each baseline's scores by split. They have no loss."""
    return {
        key: {name: metrics.defined(card.measure(), len(card.examples)) for name, card in cards.items()}
        for key, cards in baselines.items()
    }


def conclude(
    settings: FinetuneSettings, paths: RunPaths, data: Dataset, predictor: Predictor, cards: Scorecards, more: dict
) -> dict[str, Any]:
    """Write and show the results, and return what metrics.json holds. `more` has other keys and `frozen_baseline`."""
    metric, path = settings.metric or data.task.scorecard.metrics[0], storage.join(paths.root, "metrics.json")
    truncated = {
        name: data.rows(name, predictor.encoder).truncated_examples
        for name in (data.splits if settings.trains else cards)
    }
    results: dict[str, Any] = {**scores(cards), "intervals": {}, "truncated": truncated, **predictor.decoder.choices()}
    estimated = {name: estimates(card, card.losses()) for name, card in cards.items()}
    for name, card in cards.items():
        results["intervals"][name] = {score: one.interval for score, one in estimated[name].items()}
        for key, value in card.remarks().items():
            results.setdefault(key, {})[name] = value
    baselines = simple_baseline(data, metric) | {key: more[key] for key in more.keys() & {"frozen"}}
    results |= more | baseline_scores(baselines)
    results = _with_earlier_results(results, path) if settings.trains else results
    storage.write(path, storage.json_bytes(results))
    (report := Report(data, cards, estimated, baselines, results, metric)).write(paths)
    for name, examples in data.submissions.items():
        predictions = predictor.decoder.predictions(predictor.outputs(examples.texts))
        submission = glue.named(settings.glue_task or "").submission(examples, predictions)
        storage.write(storage.join(paths.root, "submission", f"{name}.tsv"), submission)
    report.show()
    say(f"The scores are in {path}, and the report is {storage.join(paths.root, 'report', 'report.md')}")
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
        """Whether a split's earlier scores still hold: its loss is the same, or it was not scored again."""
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

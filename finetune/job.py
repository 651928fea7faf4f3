"""Fine-tuning, from settings to a saved classifier, its scores and its report."""

import dataclasses
import gc
from typing import Any

from finetune import cloud, glue, report
from finetune.assessment import Assessment, baseline_scores, over_seeds
from finetune.data import Data
from finetune.encoding import Encoded
from finetune.predictor import Predictor, remembering
from finetune.settings import FinetuneSettings
from finetune.training import Experiment
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Source
from maskwright.models.model import Model
from maskwright.training import saving
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.claim import claimed
from maskwright.training.layout import Layout
from maskwright.training.state import State
from maskwright.training.team import Team


def finetune(settings: FinetuneSettings, data: Data) -> dict[str, Any] | None:
    """Train, or go on training, and return what metrics.json holds. Workers other than the chief return None."""
    settings, experiment = Experiment.plan(settings, data)
    with claimed(settings.output_dir, experiment.team.is_chief):
        results = _every_seed(settings, experiment)
    experiment.team.gather()
    return results


def _every_seed(settings: FinetuneSettings, experiment: Experiment) -> dict[str, Any] | None:
    layout, export, metric = cloud.layout(settings.output_dir), cloud.model_dir(), settings.metric
    assert metric
    if export and storage.exists(storage.join(export, "config.json")) and not Checkpoints(layout.checkpoints).steps():
        raise UserError(f"AIP_MODEL_DIR={export} already holds a model, and there is no run to resume. Choose another.")
    predictor, assessment, state = _train(experiment, settings, layout, export)
    scores = [assessment.scores()]
    for seed in range(settings.seed + 1, settings.seed + settings.seeds):
        say(f"Seed {seed}:")
        part = layout / f"seeds/{seed}"
        again = dataclasses.replace(settings, seed=seed, seeds=1, output_dir=part.root)
        scores.append(_train(experiment, again, part)[1].scores())
    if not experiment.team.is_chief:
        return None

    assert state.best_step
    more = {"step": state.best_step} | ({"seeds": over_seeds(scores)} if len(scores) > 1 else {})
    results = _conclude(settings, layout, predictor, assessment, more)
    if export:
        storage.write(storage.join(export, "metrics.json"), storage.json_bytes(results))
    cloud.report(metric, sum(one["dev"][metric] for one in scores) / len(scores), state.step)
    say(f"The model, with the weights of step {state.best_step:,}, is in {layout.model}")
    return results


def evaluate(settings: FinetuneSettings, data: Data, source: Source, layout: Layout) -> dict[str, Any]:
    """Score a trained classifier as it is."""
    chosen = {name: getattr(settings, name) for name in ("seq_length", "truncation", "threshold")}
    predictor = Predictor.load(source, settings.batch_size, **chosen)
    encoded = {
        name: predictor.encoding.cached(split.texts, settings.cache_dir) for name, split in data.held_out.items()
    }
    settings = settings.with_defaults(metric=predictor.task.default_metric)
    with claimed(layout.root):
        return _conclude(settings, layout, predictor, _assess(predictor, data, encoded, Team()), {})


def _train(
    experiment: Experiment, settings: FinetuneSettings, layout: Layout, export: str | None = None
) -> tuple[Predictor, Assessment, State]:
    """One seed. Its best weights are read back and scored in float32, as whoever loads them will run them."""
    metric, data, team = settings.metric, experiment.data, experiment.team
    assert metric

    def watch(state: State) -> None:
        if team.is_chief:
            cloud.report(metric, state.evaluation[metric], state.step)

    state = experiment.train(settings, layout, watch)
    gc.collect()  # the optimizer's memory
    assert state.best_step
    if not (best := Checkpoints(layout.checkpoints).open(state.best_step)):
        raise UserError(
            f"The best checkpoint, of step {state.best_step}, is damaged. Run again with a new --output_dir."
        )
    model = Model(experiment.blueprint(settings), "classifier")
    saving.restore(best.folder, {"": model})
    predictor = Predictor(model, settings.batch_size // (settings.accumulation_steps * team.size))
    assessment = _assess(
        predictor, data, {name: experiment.encoded(name, predictor.encoding) for name in data.splits}, team
    )
    predictor.task = predictor.task.tuned(assessment.outputs["dev"], data.splits["dev"].targets, metric)
    assessment = dataclasses.replace(assessment, task=predictor.task)
    model.blueprint = remembering(model.blueprint, threshold=predictor.task.threshold)
    flat = {f"{split} {name}": value for split, scores in assessment.scores().items() for name, value in scores.items()}
    if export and state.extension and team.is_chief:
        storage.remove(storage.join(export, "config.json"))  # of the shorter run
    for folder in filter(None, (layout.model, export)) if team.is_chief else ():
        saving.publish(folder, {"": model}, settings, state.best_step, flat)
    return predictor, assessment, state


def _assess(predictor: Predictor, data: Data, encoded: dict[str, Encoded], team: Team) -> Assessment:
    outputs = {name: predictor.outputs(encoded[name], team) for name in data.held_out}
    return Assessment(data, predictor.task, outputs, {name: int(one.truncated.sum()) for name, one in encoded.items()})


def _conclude(
    settings: FinetuneSettings, layout: Layout, predictor: Predictor, assessment: Assessment, more: dict[str, Any]
) -> dict[str, Any]:
    data, results = assessment.data, assessment.results() | more
    assert settings.metric
    if settings.baseline and "train" in data.splits and (scores := baseline_scores(data, settings.metric)):
        results["baseline"] = scores
    storage.write(storage.join(layout.root, "metrics.json"), storage.json_bytes(results))
    report.write(layout, assessment, results, more.get("step", 0), settings.show_text)
    for name, examples in data.submissions.items():
        predictions = predictor.task.predictions(predictor.outputs(predictor.encoding(examples.texts)))
        storage.write(storage.join(layout.root, "submission", f"{name}.tsv"), glue.submission(examples, predictions))
    for name in data.held_out:
        say(report.summary(results, name))
    assessment.warn(results, settings.show_text)
    say(f"The report is in {storage.join(layout.root, 'report')}")
    return results

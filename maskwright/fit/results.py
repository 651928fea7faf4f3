"""What `fit` ends with: the chosen model, and the scores and the report of a run, with what each stage bought."""

import posixpath
from typing import Any

from finetune import cross_validation, results
from finetune.plan import Plan
from maskwright import outputs, storage
from maskwright.console import say
from maskwright.fit import choosing
from maskwright.fit.stages import Stage, Steps
from maskwright.hub import Repo
from maskwright.models.weights import fingerprint
from maskwright.training.checkpoints import is_published
from maskwright.training.run_folder import RunPaths

Rows = list[dict[str, Any]]  # `stages` of metrics.json


def row(stage: Stage, kept: bool, rival: Stage | None) -> dict[str, Any]:
    """Return a stage's entry. Its gain is over the stage that it had to beat."""
    gain = stage.scores.score - rival.scores.score if rival else None
    about = {"minutes": round(stage.seconds / 60, 2), "parameters": stage.parameters}
    run = f"steps/{posixpath.basename(stage.paths.root)}"
    return {"name": stage.name, "score": stage.scores.score, "kept": kept, "gain": gain, **about, "run": run}


def publish(stage: Stage, rows: Rows, paths: RunPaths) -> None:
    """Make a stage's model and scores those of the whole folder."""
    source = stage.paths.model
    if is_published(paths.model) and len({fingerprint(Repo("", one)) for one in (source, paths.model)}) == 1:
        return
    names = sorted((path.removeprefix(source + "/") for path in storage.files_under(source)), key="config.json".__eq__)
    outputs.write_folder(paths.model, ((name, storage.read(storage.join(source, name))) for name in names))
    scores = storage.read_json(storage.join(stage.paths.root, "metrics.json"))
    storage.write(storage.join(paths.root, "metrics.json"), storage.json_bytes(scores | {"stages": rows}))


def conclude(steps: Steps, candidates: list[Stage], plain: Plan, rows: Rows) -> dict[str, Any]:
    """Write the results of the best candidate beside the baselines, and return what metrics.json holds."""
    paths, scores = RunPaths.under(steps.root), [one.scores for one in candidates]
    publish(stage := candidates[choosing.best(scores)], rows, paths)
    run = steps.finished(stage.flags)
    plan, split, own = run.plan, run.plan.data.deciding or "", run.results or {}
    card = choosing.unflattered(scores, lambda at: steps.finished(candidates[at].flags).trained.cards[split])
    keys = {key: own[key] for key in ("step", "teacher", "costs") if key in own} | {"stages": rows}
    beside = results.Beside(keys, results.frozen_baseline(plain), cross_validation.logs(plan, stage.paths))
    wanted = plan.settings.changed(baseline=plain.settings.baseline)
    say("")
    return results.conclude(wanted, paths, plan.data, run.trained.predictor, run.trained.cards | {split: card}, beside)

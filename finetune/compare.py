"""Fine-tune several starts alike, and say whether they differ. The same command resumes."""

import gc
import math
from typing import Any

from finetune import pipeline, results
from finetune.plan import Plan, before_reading
from finetune.reporting import verdict
from finetune.scoring import metrics, plots
from finetune.settings import FinetuneSettings
from finetune.starts import Start, starts_of
from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.errors import Diverged, UserError
from maskwright.flags import REQUIRED, flag
from maskwright.randomness import hashed
from maskwright.training import migrate
from maskwright.training.run_folder import RunPaths, read_record, refuse_another, working_in

FORMAT = 1
_OURS = r"runs|teacher|tokenized|run\.log|comparison\.(json|png)"


class CompareSettings(FinetuneSettings):
    essentials = ("starts", "train_file", "output_dir", "seeds")

    starts: str = flag(
        REQUIRED,
        "Split by commas: models or runs, `random`, or snapshots:RUN. Each is set against the first.",
        free=True,
    )
    seeds: int = flag(3, "Train each start with this many seeds from --seed on.", at_least=1, free=True)

    @property
    def has_start(self) -> bool:
        return True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_from or self.evaluate_only:
            raise UserError("A comparison trains each of --starts. Drop --init_from and --evaluate_only.")


def compare(settings: CompareSettings) -> dict[str, Any]:
    """Returns what comparison.json holds."""
    root, starts = settings.output_dir, starts_of(settings.starts, settings.model, settings.tokenizer)
    paths, path = RunPaths.under(root), storage.join(root, "comparison.json")
    outputs.refuse_others(root, _OURS)
    stored = read_record(path, FORMAT)["identity"] if storage.exists(path) else {}
    shared = before_reading(migrate.for_identity(settings, stored) if stored else settings)
    data = pipeline.read(shared, [start.init_from for start in starts])
    identity = shared.changed(task=data.task.name).identity() | {"labelled data": data.fingerprint(data.splits)}
    refuse_another("comparison", root, stored, identity)
    # All are planned before any is trained, so that a mistake in the last costs nothing.
    each = (shared.as_kind(FinetuneSettings, **start.flags) for start in starts)
    plans = [Plan.of(own, data, paths) for own in each]
    if plans[0].cluster.size > 1:
        raise UserError("A comparison runs on one host. Give --strategy=mirrored, or start a single process.")
    if settings.seeds == 1:
        say("warning: with one seed, the intervals leave out the luck of training. Give --seeds=3 before you decide.")
    metric, scorecard = plans[0].metric, data.task.scorecard
    with working_in(paths):
        trials = [_trials(start, plan, paths) for start, plan in zip(starts, plans, strict=True)]
        rows = [_row(one, own, trials[0], scorecard.merit(metric, 1)) for one, own in zip(starts, trials, strict=True)]
        found: dict[str, Any] = {
            "verdict": verdict.sentence(rows[0], rows[-1], metric),
            "metric": metric,
            "starts": rows,
        }
        found |= results.simple_baseline(data, metric) | {"format": FORMAT, "identity": identity}
        picture = plots.over_time(rows, f"Dev {metric}")
        outputs.write_folder(root, [("comparison.png", picture), ("comparison.json", storage.json_bytes(found))])
    say(verdict.table(rows, metric))
    if (simplest := found.get("baseline", {}).get("dev", {}).get(metric)) is not None:
        say(f"The {scorecard.baseline_name} baseline has {simplest:.4f}.")
    say(f"The figures are in {path}, and their picture is beside it.\n{found['verdict']}")
    return found


def _trials(start: Start, plan: Plan, root: RunPaths) -> list[dict[str, Any]]:
    """Each seed's scores. A start's folder is named for its weights or its shape, so starts can be added or moved."""
    settings = plan.settings
    found: list[dict[str, Any]] = []
    name = hashed(plan.start.fingerprint(), plan.identity()["model"], plan.start.tokenizer.fingerprint())
    for seed in range(settings.seed, settings.seed + settings.seeds):
        own = plan.with_seed(seed, paths := root / f"runs/{name:016x}/seed-{seed}")
        identity = own.identity() | {"labelled data": plan.data.fingerprint(plan.data.splits)}
        if not storage.exists(path := storage.join(paths.root, "scores.json")):
            say(f"{start.name}, seed {seed}:" + f"\n{plan}" * (seed == settings.seed))
            try:
                storage.write(path, storage.json_bytes({"format": FORMAT, "identity": identity} | _trial(own, paths)))
            except Diverged as error:
                raise Diverged(f"{start.name}, seed {seed}: {error}") from None
            gc.collect()
        storage.remove(paths.checkpoints)  # The best weights are in model/.
        found.append(read_record(path, FORMAT) | {"run": paths.root})
        refuse_another("comparison", root.root, found[-1]["identity"], identity)
    return found


def _trial(plan: Plan, paths: RunPaths) -> dict[str, Any]:
    trained, splits = pipeline.train_score_save(plan, paths), {}
    for name, card in trained.cards.items():
        if plan.metric in card.scores:
            draws = metrics.resampled(card.measure_with_loss(), len(card.examples), card.resamples)
            values = [None if math.isnan(one[plan.metric]) else float(one[plan.metric]) for one in draws]
            splits[name] = {"score": card.scores[plan.metric], "draws": values}
    return {"costs": trained.predictor.costs(plan.data.splits["dev"].texts), "splits": splits}


def _row(start: Start, own: list[dict[str, Any]], first: list[dict[str, Any]], sign: float) -> dict[str, Any]:
    """A start's entry in comparison.json. Choosing a start is a choice, so dev decides, and test is only reported."""
    splits = {
        name: verdict.beside(*([one["splits"][name] for one in trials] for trials in (first, own)))
        for name in own[0]["splits"]
    }
    dev = splits.pop("dev")
    about = {"pretraining_minutes": start.minutes, **own[0]["costs"], "runs": [one["run"] for one in own]}
    return {"start": start.name, **dev, "verdict": verdict.verdict(dev["interval"], sign), **splits, **about}


COMMAND = Command(CompareSettings, lambda settings: print_for_a_pipe(compare(settings)), __doc__)

if __name__ == "__main__":
    COMMAND.main()

"""Fine-tune several starts alike, and say whether they differ. The same command resumes."""

from __future__ import annotations

import gc
import math
from typing import Any

from finetune.data.dataset import Dataset
from finetune.experiment import Experiment, one_seed, read_examples
from finetune.reporting import metrics, plots, verdict
from finetune.reporting.report import Assessment, resamples, shown_costs
from finetune.reporting.tables import text_table
from finetune.settings import FinetuneSettings
from finetune.starts import Start, starts_of
from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.errors import Diverged, UserError
from maskwright.flags import REQUIRED, flag
from maskwright.randomness import hashed
from maskwright.training.run_folder import RunPaths, read_record, refuse_another

FORMAT = 1
_OURS = r"runs|teacher|tokenized|comparison\.(json|png)"


class CompareSettings(FinetuneSettings):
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
    path = storage.join(root, "comparison.json")
    outputs.refuse_others(root, _OURS)
    shared = _starting_from(settings.sized().with_beir_files(), starts[0])
    shared, data, teacher = read_examples(shared)
    identity = shared.identity() | {"labelled data": data.fingerprint(data.splits)}
    # All are planned before any is trained, so that a mistake in the last costs nothing.
    plans = [Experiment.on(_starting_from(shared, start), data, teacher) for start in starts]
    if plans[0][1].cluster.size > 1:
        raise UserError("A comparison runs on one host. Give --strategy=mirrored, or start a single process.")
    if settings.seeds == 1:
        say("warning: with one seed, the intervals leave out the luck of training. Give --seeds=3 before you decide.")
    with outputs.locked(root):
        if storage.exists(path):
            refuse_another("comparison", root, read_record(path, FORMAT)["identity"], identity)
        trials = [_trials(start, *plan, settings.seeds) for start, plan in zip(starts, plans, strict=True)]
        metric = plans[0][0].metric or ""
        rows = [_row(start, own, trials[0], data, metric) for start, own in zip(starts, trials, strict=True)]
        results: dict[str, Any] = {"verdict": verdict.sentence(rows[0], rows[-1], metric)}
        results |= {"metric": metric, "starts": rows}
        if settings.baseline and (simple := data.task.baseline(data.splits)):
            results["baseline"] = Assessment(data, data.task, {}, {}).of_another(simple, metric)
        results |= {"format": FORMAT, "identity": identity}
        picture = plots.over_time(rows, f"Dev {metric}")
        outputs.write_folder(root, [("comparison.png", picture), ("comparison.json", storage.json_bytes(results))])
    say(_table(rows, metric))
    if (simplest := results.get("baseline", {}).get("dev", {}).get(metric)) is not None:
        say(f"The {data.task.baseline_name} baseline has {simplest:.4f}.")
    say(f"The figures are in {path}, and their picture is beside it.\n{results['verdict']}")
    return results


def _starting_from(settings: FinetuneSettings, start: Start) -> FinetuneSettings:
    return settings.as_kind(FinetuneSettings, model=start.model, tokenizer=start.tokenizer, init_from=start.init_from)


def _trials(start: Start, settings: FinetuneSettings, experiment: Experiment, seeds: int) -> list[dict[str, Any]]:
    """A start's folder is named for its weights or its shape, so starts can be added, moved and put in any order."""
    root, spec = settings.output_dir, experiment.original
    found: list[dict[str, Any]] = []
    name = hashed(spec.fingerprint(), experiment.identity(settings)["model"], spec.tokenizer.fingerprint())
    for seed in range(settings.seed, settings.seed + seeds):
        paths = RunPaths.under(root) / f"runs/{name:016x}/seed-{seed}"
        own = settings.changed(seed=seed, seeds=1, output_dir=paths.root)
        identity = experiment.identity(own) | {"labelled data": experiment.data.fingerprint(experiment.data.splits)}
        if not storage.exists(path := storage.join(paths.root, "scores.json")):
            say(f"{start.name}, seed {seed}:")
            try:
                trial = _trial(experiment, own, paths)
            except Diverged as error:
                raise Diverged(f"{start.name}, seed {seed}: {error}") from None
            storage.write(path, storage.json_bytes({"format": FORMAT, "identity": identity} | trial))
            gc.collect()
        storage.remove(paths.checkpoints)  # model/ has the best weights
        found.append(read_record(path, FORMAT) | {"run": paths.root})
        refuse_another("comparison", root, found[-1]["identity"], identity)
    return found


def _trial(experiment: Experiment, settings: FinetuneSettings, paths: RunPaths) -> dict[str, Any]:
    predictor, assessment, _ = one_seed(experiment, settings, paths)
    metric, data, scores = settings.metric or "", experiment.data, assessment.scores()
    trial: dict[str, Any] = {"costs": predictor.costs(data.splits["dev"].texts), "splits": {}}
    for name, split in data.held_out.items():
        measure = assessment.task.measure_with_loss(assessment.outputs[name], split.targets)
        draws = (float(one[metric]) for one in metrics.resampled(measure, len(split), resamples(split.targets)))
        if metric in scores[name]:
            trial["splits"][name] = {
                "score": scores[name][metric],
                "draws": [None if math.isnan(one) else one for one in draws],
            }
    return trial


def _row(
    start: Start, own: list[dict[str, Any]], first: list[dict[str, Any]], data: Dataset, metric: str
) -> dict[str, Any]:
    """Choosing a start is a choice, so dev decides. Other splits are only reported."""
    splits = {
        name: verdict.beside(*([one["splits"][name] for one in trials] for trials in (first, own)))
        for name in own[0]["splits"]
    }
    dev = splits.pop("dev")
    about = {"pretraining_minutes": start.minutes, **own[0]["costs"], "runs": [one["run"] for one in own]}
    said = verdict.verdict(dev["interval"], data.task.merit(metric, 1))
    return {"start": start.name, **dev, "verdict": said, **splits, **about}


def _table(rows: list[dict[str, Any]], metric: str) -> str:
    def shown(row: dict[str, Any]) -> dict[str, Any]:
        paired = {
            "difference": f"{row['difference']:+.4f}",
            "95% interval": "{:+.4f} to {:+.4f}".format(*row["interval"]),
            "verdict": row["verdict"],
        }
        minutes = "" if row["pretraining_minutes"] is None else f"{row['pretraining_minutes']:,.1f}"
        return (
            {"start": row["start"], "minutes": minutes, f"dev {metric}": row["mean"]}
            | (dict.fromkeys(paired, "") if row is rows[0] else paired)
            | ({"test": row["test"]["mean"]} if "test" in row else {})
            | shown_costs(row)
        )

    return text_table(list(map(shown, rows)))


COMMAND = Command(CompareSettings, lambda settings: print_for_a_pipe(compare(settings)), __doc__)

if __name__ == "__main__":
    COMMAND.main()

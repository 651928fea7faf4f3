"""Fine-tune several starts alike, and say whether they differ. The same command resumes."""

import dataclasses
import gc
from typing import Any

from finetune import pipeline, results
from finetune.data.settings import DataSettings
from finetune.dataset import Scorecards, split_title
from finetune.plan import Plan, before_reading
from finetune.reporting import pages, verdict
from finetune.reporting.tables import baseline_names, score_title, text_table
from finetune.scoring import plots
from finetune.scoring.intervals import Estimate, estimates
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from finetune.starts import Start, starts_of
from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.errors import Diverged, UserError
from maskwright.flags import REQUIRED, Origin, flag, rules
from maskwright.hardware.cluster import require_one_host
from maskwright.randomness import hashed
from maskwright.training import migrate
from maskwright.training.run_folder import RunPaths, find_model, read_record, refuse_another, stored_flags, working_in

FORMAT = 1
_OURS = r"runs|teacher|tokenized|run\.log|report\.html|comparison\.(json|png)"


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
    """Return what comparison.json holds."""
    root, starts = settings.output_dir, starts_of(settings.starts, settings.model, settings.tokenizer)
    paths, path = RunPaths.under(root), storage.join(root, "comparison.json")
    outputs.refuse_others(root, _OURS)
    stored = read_record(path, FORMAT)["identity"] if storage.exists(path) else {}
    begun = _first_flags(settings)
    shared = before_reading(migrate.for_identity(settings, stored) if stored else _as_begun(settings, begun))
    data = pipeline.read(shared, [start.init_from for start in starts])
    split = data.deciding_for("a comparison")
    shared = shared.with_defaults(test_fraction=data.settings.test_fraction, folds=data.settings.folds)
    identity = shared.changed(task=data.task.name).identity() | {"labelled data": data.fingerprint(data.splits)}
    refuse_another("comparison", root, stored, identity)
    # A start that is added later must read texts as the others did.
    alike = {
        name: begun[name] for name in ("truncation", "batch_size") if name in begun and not settings.is_given(name)
    }
    shared = shared.changed(**alike).with_origins({**shared.origins, **dict.fromkeys(alike, Origin.USER)})
    # All are planned before any is trained, so that a mistake in the last costs nothing.
    each = (shared.as_kind(FinetuneSettings, **start.flags) for start in starts)
    plans = [Plan.of(own, data, paths) for own in each]
    identity["--folds"] = folds = min(plan.settings.folds or 0 for plan in plans)  # All learn from as many rows.
    plans = [dataclasses.replace(plan, settings=plan.settings.changed(folds=folds)) for plan in plans]
    require_one_host(settings, "A comparison")
    metric, scorecard, choices = plans[0].metric, data.task.scorecard, data.decoder.choices()
    title = f"{split_title(split)} " + score_title(metric, choices.get("positive_label"), settings.show_text)
    with working_in(paths):
        trials = [_trials(start, plan, paths) for start, plan in zip(starts, plans, strict=True)]
        rows = [_row(*each, trials[0]) for each in zip(starts, plans, trials, strict=True)]
        found = {"verdict": verdict.sentence(rows[0], rows[-1], title), "metric": metric, **choices, "starts": rows}
        found |= results.baseline_scores(results.simple_baselines(data, plans[0].settings, metric))
        found = results.with_dev(found) | {"format": FORMAT, "identity": identity}
        picture = plots.over_time(rows, title if title.isascii() else metric)  # The font lacks many scripts.
        named = {name: found[key][split].get(metric) for key, name in baseline_names(scorecard).items() if key in found}
        files = {"comparison.png": picture, "report.html": pages.comparison(found, title, named, picture)}
        outputs.write_folder(root, [*files.items(), ("comparison.json", storage.json_bytes(found))])
    say("\n\n".join([*map(text_table, verdict.tables(rows, title)), verdict.RULE]))
    if (simplest := found.get("baseline", {}).get(split, {}).get(metric)) is not None:
        say(f"The {scorecard.baseline_name} baseline has {simplest:.4f}.")
    say(f"The figures are in {path}, and report.html beside it draws them.\n{found['verdict']}")
    return found


def _as_begun(settings: CompareSettings, flags: dict[str, Any]) -> CompareSettings:
    """Return the settings with the split of the run that has these `flags`, if a comparison was stopped midway."""
    if not flags:
        return settings
    stored = settings.stored({f"--{name}": value for name, value in flags.items()})
    fixed = (name for name, rule in rules(DataSettings).items() if not (rule.free or settings.is_given(name)))
    return settings.changed(**{name: stored[f"--{name}"] for name in fixed})


def _first_flags(settings: CompareSettings) -> dict[str, Any]:
    """Return the flags of a run that has begun in this comparison's folder, or none."""
    starts = storage.entries(storage.join(settings.output_dir, "runs")).values()
    runs = (RunPaths.under(storage.join(start, f"seed-{settings.seed}")) for start in starts)
    return next(filter(None, (stored_flags(FinetuneSettings, run) for run in runs)), {})


def _trials(start: Start, plan: Plan, root: RunPaths) -> list[dict[str, Any]]:
    """Return each seed's scores. A start's folder ends in a hash of its weights or shape, so the list can change."""
    settings = plan.settings
    found: list[dict[str, Any]] = []
    mark = f"{hashed(plan.start.fingerprint(), plan.identity()['model'], plan.start.tokenizer.fingerprint()):016x}"
    begun = (name for name in storage.children(storage.join(root.root, "runs")) if name.endswith(mark))
    name = next(begun, f"{start.short_name}-{mark}")
    for seed in range(settings.seed, settings.seed + settings.seeds):
        own = plan.with_seed(seed, paths := root / f"runs/{name}/seed-{seed}")
        identity = own.identity() | {"labelled data": plan.data.fingerprint(plan.data.splits)}
        if not storage.exists(path := storage.join(paths.root, "scores.json")):
            say(f"{start.name}, seed {seed}:" + f"\n{plan}" * (seed == settings.seed))
            try:
                record = {"format": FORMAT, "identity": identity} | _trial(own, paths)
            except Diverged as error:
                raise Diverged(f"{start.name}, seed {seed}: {error}") from None
            storage.write(path, storage.json_bytes(record))
            gc.collect()
        storage.remove(paths.checkpoints)  # The best weights are in model/.
        refuse_another("comparison", root.root, (record := read_record(path, FORMAT))["identity"], identity)
        if record.get("groups") != _groups(plan):  # Its draws would not pair up with those of other runs.
            storage.write(path, storage.json_bytes(record := _drawn_again(record, own, paths)))
        rate, fitted = own.settings.learning_rate, bool(own.settings.fit_head)
        recipe = {"learning_rate": rate, "steps": own.steps, "fit_head": fitted}
        found.append(record | {"run": paths.root, "recipe": recipe})
    return found


def _trial(plan: Plan, paths: RunPaths) -> dict[str, Any]:
    trained = pipeline.train_score_save(plan, paths)
    return {"costs": trained.predictor.costs(plan.data.sample_texts), **_scores(plan, trained.cards)}


def _scores(plan: Plan, cards: Scorecards) -> dict[str, Any]:
    """Return a run's estimates by split, and whether it gives one answer to held-out examples that have several."""
    found = {name: estimates(card, card.losses()).get(plan.metric) for name, card in cards.items()}
    splits = {name: dataclasses.asdict(one) for name, one in found.items() if one}
    return {"splits": splits, "one_answer": cards[plan.data.deciding or ""].gives_one_answer(), "groups": _groups(plan)}


def _drawn_again(record: dict[str, Any], plan: Plan, paths: RunPaths) -> dict[str, Any]:
    """Return a finished run's record with new draws, from its saved model. Its scores stay."""
    saved = Predictor.load(find_model("output_dir", paths.model), plan.settings.batch_size)
    found = plan.data.outputs(saved.forward, plan.encoder)
    new = _scores(plan, plan.data.scorecards(found, None, saved.decoder.threshold))
    for name, one in new["splits"].items():
        one["score"] = record["splits"][name]["score"]
    return record | new


def _groups(plan: Plan) -> int:
    """Return a hash of how the held-out examples are grouped."""
    return hashed(repr([[row.group for row in split.rows] for split in plan.data.held_out.values()]))


def _row(start: Start, plan: Plan, own: list[dict[str, Any]], first: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a start's entry in comparison.json. Choosing a start is a choice, so the test split is only reported."""
    splits = {
        name: verdict.beside(*([Estimate(**one["splits"][name]) for one in trials] for trials in (first, own)))
        | ({"interval": [0.0, 0.0]} if own is first else {})
        for name in own[0]["splits"]
    }
    dev = splits.pop(split := plan.data.deciding or "")
    dev["score_interval"] = verdict.score_interval([Estimate(**one["splits"][split]) for one in own])
    said = verdict.verdict(dev["interval"], plan.data.task.scorecard.merit(plan.metric, 1))
    ranks_better = "auc" in plan.metric and said in ("better", "worse")  # It can, with every score below the threshold.
    said = verdict.NOTHING if all(one["one_answer"] for one in (*first, *own)) and not ranks_better else said
    about = {"pretraining_minutes": start.minutes, **own[0]["costs"], "runs": [one["run"] for one in own]}
    return {"start": start.name, **dev, "verdict": said, **splits, "recipe": own[0]["recipe"], **about}


COMMAND = Command(CompareSettings, lambda settings: print_for_a_pipe(compare(settings)), __doc__)

if __name__ == "__main__":
    COMMAND.main()

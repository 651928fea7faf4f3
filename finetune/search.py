"""Search for the best fine-tuning settings by their dev score. The same command resumes."""

from __future__ import annotations

import dataclasses
import gc
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import TrialState

from finetune import vertex
from finetune.experiment import Experiment
from finetune.settings import FinetuneSettings
from maskwright import flags, outputs, storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.errors import Diverged, UserError
from maskwright.flags import flag
from maskwright.randomness import hashed
from maskwright.training.checkpoints import State
from maskwright.training.run_folder import RunPaths, read_record, refuse_another

FORMAT = 1
_BEFORE_PRUNING, _BEFORE_GUIDING = 3, 5  # finished trials
Space = dict[str, distributions.BaseDistribution]
# These decide which examples are scored, or how, so trials that differ in them could not be compared.
_FIXED = (
    "task",
    "metric",
    "dev_fraction",
    "test_fraction",
    "split_seed",
    "max_examples",
    "positive_label",
    "max_answer_length",
    "corpus_texts",
    "group_near_duplicates",
)


class SearchSettings(FinetuneSettings):
    trials: int = flag(20, "How many settings to try in all. Raise it to go on.", at_least=1, free=True)
    space: str | None = flag(
        None,
        "What to vary, as in 'learning_rate=1e-5:1e-3:log;epochs=2:6;batch_size=16,32'. "
        "Default: the rate, layer decay, weight decay and batch size, around the given ones.",
        free=True,
    )


def search(settings: SearchSettings) -> dict[str, Any]:
    print_for_a_pipe(best := best_trial(settings))
    return best


def best_trial(settings: SearchSettings) -> dict[str, Any]:
    if settings.evaluate_only:
        raise UserError("--evaluate_only trains nothing, so there is nothing to search. Use `finetune.run`.")
    best = Search(settings.sized().as_kind(FinetuneSettings), settings.space).run(settings.trials)
    ((metric, score),) = best["dev"].items()
    say(
        f"The best is trial {best['trial']}, with a dev {metric} of {score:.4f}. "
        f"To train it, give `finetune.run` --flagfile={best['flagfile']}"
    )
    return best


class Search:
    """Trial `n` is a function of the trials before it, so one that was stopped is drawn again and resumes."""

    def __init__(self, settings: FinetuneSettings, space_flag: str | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.paths = vertex.paths(settings.output_dir)
        self.settings, self.experiment = Experiment.plan(settings)
        if self.experiment.cluster.size > 1:
            raise UserError("A search runs on one host. Give --strategy=mirrored, or start a single process.")
        self.metric = self.settings.metric or ""
        self.path = storage.join(settings.output_dir, "trials.json")
        self.space_flag = space_flag or default_space(self.settings)
        self.space = parse_space(self.space_flag, self.settings)
        self.identity = self.experiment.identity(self.settings) | {"--space": self.space_flag}
        self.trials: list[dict[str, Any]] = []

    def run(self, count: int) -> dict[str, Any]:
        """Make trials until there are `count`, and write the best one's flags."""
        with outputs.locked(self.paths.root):
            self.trials = self._earlier_trials()
            while len(self.trials) < count:
                part = self.paths / f"trials/{len(self.trials):03d}"
                self.trials.append(self._trial(part))
                record = {"format": FORMAT, "identity": self.identity, "trials": self.trials}
                storage.write(self.path, storage.json_bytes(record))
                storage.remove(part.checkpoints)  # the flags are the result, and weights would fill the disk
                gc.collect()
            if not (complete := [trial for trial in self.trials if trial["state"] == "COMPLETE"]):
                raise UserError("Every trial diverged. Give a lower --learning_rate, and a new --output_dir.")
            best = max(complete, key=lambda trial: max(trial["scores"]))
            path, output_dir = (storage.join(self.paths.root, name) for name in ("best.flags", "best"))
            storage.write(
                path, applied(self.settings, best["flags"] | {"output_dir": output_dir}).as_flagfile().encode()
            )
            value = self.experiment.data.task.merit(self.metric, max(best["scores"]))
            return {
                "trial": self.trials.index(best),
                "dev": {self.metric: value},
                "flags": best["flags"],
                "flagfile": path,
            }

    def _trial(self, paths: RunPaths) -> dict[str, Any]:
        trial = self._study().ask(self.space)
        say(f"Trial {trial.number}: " + ", ".join(f"{name} {value}" for name, value in trial.params.items()))
        settings = applied(self.settings, trial.params | {"output_dir": paths.root})
        scores: list[float] = []

        def watch(state: State) -> None:
            for index in range(len(scores), len(state.scores)):
                trial.report(state.scores[index], index)
            scores[:] = state.scores
            if trial.should_prune():
                raise optuna.TrialPruned

        try:
            scores, outcome = self.experiment.train(settings, paths, watch).scores, TrialState.COMPLETE
        except optuna.TrialPruned:
            say(f"Trial {trial.number} is pruned: it is behind the median of those before it.")
            outcome = TrialState.PRUNED
        except Diverged:
            say(f"Trial {trial.number} diverged.")
            scores, outcome = [], TrialState.FAIL
        return {"flags": trial.params, "state": outcome.name, "scores": scores}

    def _study(self) -> optuna.Study:
        seed = hashed(self.settings.seed, len(self.trials)) % 2**32
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_BEFORE_GUIDING, seed=seed),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_BEFORE_PRUNING),
        )
        for trial in self.trials:
            study.add_trial(
                optuna.trial.create_trial(
                    state=TrialState[trial["state"]],
                    value=max(trial["scores"], default=None),
                    params=trial["flags"],
                    distributions=self.space,
                    intermediate_values=dict(enumerate(trial["scores"])),
                )
            )
        if not self.trials:
            study.enqueue_trial(own_values(self.space, self.settings))
        return study

    def _earlier_trials(self) -> list[dict[str, Any]]:
        if not storage.exists(self.path):
            return []
        record = read_record(self.path, FORMAT)
        refuse_another("search", self.paths.root, record["identity"], self.identity)
        say(f"Resuming after {len(record['trials'])} trial(s).")
        return record["trials"]


def default_space(settings: FinetuneSettings) -> str:
    """Never a larger batch than the user's, which is known to fit in memory."""
    assert settings.learning_rate
    size, rate = settings.batch_size, settings.learning_rate
    sizes = f";batch_size={size // 2},{size}" * (size % 32 == 0 and settings.accumulation_steps <= 2)
    return f"learning_rate={rate / 5:.3g}:{rate * 5:.3g}:log;layer_decay=0.7:1;weight_decay=0:0.1{sizes}"


def parse_space(text: str, settings: FinetuneSettings) -> Space:
    space: Space = {}
    rules = flags.rules(FinetuneSettings)
    for part in filter(str.strip, text.split(";")):
        name, _, values = (side.strip() for side in part.partition("="))
        if name not in rules or rules[name].free or name in _FIXED:
            raise UserError(f"--space: {name!r} is no flag that a search can vary. Try learning_rate or epochs.")
        ranged = ":" in values and "," not in values and name != "class_weights"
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
    return space


def applied(settings: FinetuneSettings, values: dict[str, Any]) -> FinetuneSettings:
    """As if they came after a flagfile of the settings."""
    given = {field.name: getattr(settings, field.name) for field in dataclasses.fields(FinetuneSettings)}
    return flags.parse(FinetuneSettings, [f"--{name}={value}" for name, value in values.items()], given)


def own_values(space: Space, settings: FinetuneSettings) -> dict[str, Any]:
    """The user's settings, where the space holds them."""

    def holds(distribution: Any, value: Any) -> bool:
        if isinstance(distribution, distributions.CategoricalDistribution):
            return value in distribution.choices
        return value is not None and distribution.low <= value <= distribution.high

    return {name: getattr(settings, name) for name in space if holds(space[name], getattr(settings, name))}


COMMAND = Command(SearchSettings, search, __doc__)

if __name__ == "__main__":
    COMMAND.main()

"""A search's trials, and the record that lets it resume."""

import gc
from typing import Any

import optuna
from optuna.trial import TrialState

from finetune import cloud, metrics, space
from finetune.data import Data
from finetune.settings import FinetuneSettings
from finetune.training import Experiment
from maskwright import storage
from maskwright.console import say
from maskwright.errors import Diverged, UserError
from maskwright.text.permutation import hashed
from maskwright.training.claim import claimed
from maskwright.training.layout import Layout
from maskwright.training.state import State

FORMAT = 1
_BEFORE_PRUNING, _BEFORE_GUIDING = 3, 5  # finished trials


class Search:
    """Trial `n` is a function of the trials before it, so one that was stopped is drawn again and resumes."""

    def __init__(self, settings: FinetuneSettings, data: Data, space_flag: str | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.settings, self.experiment = Experiment.plan(settings, data)
        if self.experiment.team.size > 1:
            raise UserError("A search runs on one host. Give --strategy=mirrored, or start a single process.")
        self.metric = self.settings.metric or ""
        self.layout = cloud.layout(settings.output_dir)
        self.path = storage.join(settings.output_dir, "trials.json")
        self.space_flag = space_flag or space.around(self.settings)
        self.space = space.parse(self.space_flag, self.settings)
        self.identity = self.experiment.identity(self.settings) | {"--space": self.space_flag}
        self.trials: list[dict[str, Any]] = []

    def run(self, count: int) -> dict[str, Any]:
        """Make trials until there are `count`, and write the best one's flags."""
        with claimed(self.layout.root):
            self.trials = self._earlier_trials()
            return self._run(count)

    def _run(self, count: int) -> dict[str, Any]:
        while len(self.trials) < count:
            part = self.layout / f"trials/{len(self.trials):03d}"
            self.trials.append(self._trial(part))
            record = {"format": FORMAT, "identity": self.identity, "trials": self.trials}
            storage.write(self.path, storage.json_bytes(record))
            storage.remove(part.checkpoints)  # the flags are the result, and weights would fill the disk
            gc.collect()
        if not (complete := [trial for trial in self.trials if trial["state"] == "COMPLETE"]):
            raise UserError("Every trial diverged. Give a lower --learning_rate, and a new --output_dir.")
        best = max(complete, key=lambda trial: max(trial["scores"]))
        path, output_dir = (storage.join(self.layout.root, name) for name in ("best.flags", "best"))
        storage.write(
            path, space.applied(self.settings, best["flags"] | {"output_dir": output_dir}).as_flagfile().encode()
        )
        value = metrics.merit(self.metric, max(best["scores"]))
        return {"trial": self.trials.index(best), "dev": {self.metric: value}, "flags": best["flags"], "flagfile": path}

    def _trial(self, layout: Layout) -> dict[str, Any]:
        trial = self._study().ask(self.space)
        say(f"Trial {trial.number}: " + ", ".join(f"{name} {value}" for name, value in trial.params.items()))
        settings = space.applied(self.settings, trial.params | {"output_dir": layout.root})
        scores: list[float] = []

        def watch(state: State) -> None:
            for index in range(len(scores), len(state.scores)):
                trial.report(state.scores[index], index)
            scores[:] = state.scores
            if trial.should_prune():
                raise optuna.TrialPruned

        try:
            scores, outcome = self.experiment.train(settings, layout, watch).scores, TrialState.COMPLETE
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
            study.enqueue_trial(space.own_values(self.space, self.settings))
        return study

    def _earlier_trials(self) -> list[dict[str, Any]]:
        if not storage.exists(self.path):
            return []
        record = storage.read_json(self.path)
        if record.get("format") != FORMAT:
            raise UserError(f"{self.path} is not of format {FORMAT}. Upgrade Maskwright, or choose a new --output_dir.")
        stored = record["identity"]
        if changed := [name for name in self.identity if stored.get(name, self.identity[name]) != self.identity[name]]:
            raise UserError(
                f"--output_dir={self.layout.root} holds a search that differs in {', '.join(changed)}. Choose another."
            )
        say(f"Resuming after {len(record['trials'])} trial(s).")
        return record["trials"]

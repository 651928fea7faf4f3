"""Running the steps. Each is an ordinary command, with its flagfile beside its folder."""

import contextlib
import dataclasses
import gc
import json
import sys
import time
from typing import Any

from finetune import pipeline
from finetune.dataset import Dataset
from maskwright import cli, flags, storage
from maskwright.console import log_file, say
from maskwright.errors import UserError
from maskwright.fit.choosing import Scores
from maskwright.fit.record import Record
from maskwright.training.run_folder import RunPaths

Flags = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Stage:
    """A finished fine-tuning run."""

    name: str
    flags: Flags
    scores: Scores
    seconds: float  # of the whole run
    training_seconds: float  # of the model's own steps
    compiling_seconds: float
    tokens_per_second: float
    folds: int
    parameters: int

    @property
    def paths(self) -> RunPaths:
        return RunPaths.under(self.flags["output_dir"])


class Steps:
    def __init__(self, root: str, record: Record, data: Dataset) -> None:
        self.root, self.record, self.data, self._count = root, record, data, 0
        self._finished: dict[str, pipeline.Finished] = {}

    def run(self, name: str, command: str, given: Flags, recipe: str | None = None) -> str:
        """Run a command that scores nothing, unless it has finished before, and return its folder."""

        def work() -> None:
            with contextlib.redirect_stdout(sys.stderr):  # Standard output is left for the final scores.
                cli.command(command).work(self._begin(command, given, recipe))
            gc.collect()

        given = self._numbered(name, given)
        self.record.once(f"{self._count}-{name}", work)
        return given["output_dir"]

    def finetune(self, name: str, given: Flags) -> Stage:
        given = self._numbered(name, given)
        found = self.record.once(f"{self._count}-{name}", lambda: self._measured(given))
        return dataclasses.replace(Stage(name, given, **found), scores=Scores(**found["scores"]))

    def is_new(self, stage: Stage) -> bool:
        """Return whether this command has finished the stage, or an earlier one was killed before it had a model."""
        return stage.paths.root in self._finished or not storage.exists(storage.join(self.root, "metrics.json"))

    def finished(self, given: Flags) -> pipeline.Finished:
        """Return the run that these flags make. One that an earlier command finished is only scored again."""
        if (folder := given["output_dir"]) not in self._finished:
            self._finished[folder] = pipeline.finished(self._begin("finetune.run", given), RunPaths.under(folder))
        return self._finished[folder]

    def _measured(self, given: Flags) -> dict[str, Any]:
        started, run = time.monotonic(), self.finished(given)
        plan, state = run.plan, run.trained.state
        if plan.data.fingerprint(plan.data.splits) != self.data.fingerprint(self.data.splits):
            raise UserError(
                f"{plan.settings.train_file} has changed during the run. Start again in a new --output_dir."
            )
        lines = list(map(json.loads, storage.read(RunPaths.under(given["output_dir"]).metric_lines).splitlines()))
        training = state.seconds - state.setup_seconds
        return {
            "scores": dataclasses.asdict(Scores.of(run.trained.cards[plan.data.deciding or ""], plan.metric)),
            # A resumed run has taken longer than this command has seen.
            "seconds": max(time.monotonic() - started, state.seconds + len(plan.folds) * training * 2 / 3),
            "training_seconds": training,
            "compiling_seconds": state.setup_seconds,
            "tokens_per_second": max(line.get("tokens_per_second", 0.0) for line in lines),
            "folds": len(plan.folds),
            "parameters": run.trained.predictor.model.size,
        }

    def _numbered(self, name: str, given: Flags) -> dict[str, Any]:
        self._count += 1
        return given | {"output_dir": storage.join(self.root, "steps", f"{self._count}-{name}")}

    def _begin(self, command: str, given: Flags, recipe: str | None = None) -> Any:
        """Write the step's flagfile and read it back, so that it is exactly what runs."""
        storage.write(path := f"{given['output_dir']}.flags", flags.as_flagfile({"flagfile": recipe} | given).encode())
        log_file.end()
        say(f"\nAfter {self.record.seconds / 60:.1f} minutes: python -m {command} --flagfile={path}")
        return flags.parse(cli.command(command).settings, [f"--flagfile={path}"], earlier={})

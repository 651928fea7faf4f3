"""The entry points as tests call them: in this process, on tiny models."""

import contextlib
import io
import itertools
import json
import signal
import subprocess
import sys
from unittest import mock

from safetensors.numpy import load

import finetune.run as finetune_command
import pretrain.run as pretrain_command
from finetune import plan
from finetune.batching import packing
from finetune.predict import PredictSettings, predict
from finetune.settings import FinetuneSettings
from finetune.tasks.task import Scorecard
from maskwright import flags, storage
from maskwright.training.step import Step
from pretrain.settings import PretrainSettings

_QUICK = {"batch_size": 8, "seq_length": 24, "precision": "float32"}
_LENGTHS = ("epochs", "train_steps", "train_minutes")


def arguments(**values):
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _start(files, changes):
    return {} if "init_from" in changes else {"model": files / "modernbert.json", "tokenizer": files / "vocab"}


def pretrain_arguments(files, output_dir, **changes):
    usual = {"corpus": files / "corpus.txt", "output_dir": output_dir, **_QUICK, **_start(files, changes)}
    # The samples have so few words that many are near copies. Repeats have tests of their own.
    return arguments(**usual | {"xla": False, "drop_duplicates": False} | changes)


def pretrain(files, output_dir, **changes):
    pretrain_command.run(flags.parse(PretrainSettings, pretrain_arguments(files, output_dir, **changes)))


def finetune_arguments(files, output_dir, **changes):
    tables = {} if "glue_task" in changes else {"train_file": files / "train.csv", "dev_file": files / "dev.csv"}
    if (tables | changes).get("dev_file"):  # The samples have so few words that any two files of them overlap.
        tables["holdout"] = "exact"
    return arguments(**{**tables, "output_dir": output_dir, **_QUICK, **_start(files, changes)} | changes)


def packing_small_batches(packs=True):
    """Batches as small as those of tests would otherwise not be worth packing."""
    return mock.patch.object(packing, "_FEWEST_TOKENS", 0 if packs else packing._FEWEST_TOKENS)


def finetune(files, output_dir, packs=True, **changes):
    """As users get it: packed and compiled. Only a run of a few steps, which cannot learn, is spared the compiler."""
    changes = {"xla": False if (changes.get("train_steps") or 99) <= 3 else None} | changes
    changes = changes if changes.get("evaluate_only") else {"folds": 0} | changes  # Folds have tests of their own.
    # A test that sets the length wants the recipe of a large table, without the time that one would take.
    large = mock.patch.object(plan, "_FEWEST_UPDATES", plan._FEWEST_UPDATES * changes.keys().isdisjoint(_LENGTHS))
    few_draws = mock.patch.object(Scorecard, "resamples", 50)  # Intervals have tests of their own.
    with contextlib.redirect_stdout(io.StringIO()) as printed, packing_small_batches(packs), large, few_draws:
        finetune_command.run(flags.parse(FinetuneSettings, finetune_arguments(files, output_dir, **changes)))
    return json.loads(printed.getvalue())


def predictions(model, **given):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        predict(flags.parse(PredictSettings, arguments(model=model, **given)))
    return [json.loads(line) for line in printed.getvalue().splitlines()]


def in_a_process(module, *given, **options):
    return subprocess.run([sys.executable, "-m", module, *given], capture_output=True, text=True, **options)


def copy(source, target):
    """A file or a folder, to or from a bucket."""
    for path in storage.files_under(source := str(source)):
        storage.write(str(target) + path.removeprefix(source), storage.read(path))
    return target


def logged(output_dir):
    return [json.loads(line) for line in storage.read(f"{output_dir}/metrics.jsonl").splitlines()]


def weights(folder, file="model"):
    return load(storage.read(f"{folder}/{file}.safetensors"))


@contextlib.contextmanager
def during_step(number, action):
    """Call `action(step)` just before the `number`th step that this process makes from now."""
    calls, usual = itertools.count(1), Step.__call__

    def call(step, *given):
        if next(calls) == number:
            action(step)
        return usual(step, *given)

    with mock.patch.object(Step, "__call__", call):
        yield


@contextlib.contextmanager
def watching_steps():
    """Gives a list that gets each step's mode, and whether it had fewer rows than texts, as it is made."""
    seen, usual = [], Step.__call__

    def call(step, batch, *given):
        seen.append((step.devices.mode, "packing" in batch and batch["packing"].shape[1] < batch["ids"].shape[0]))
        return usual(step, batch, *given)

    with mock.patch.object(Step, "__call__", call):
        yield seen


def terminate(step):
    signal.raise_signal(signal.SIGTERM)

"""What a run chooses for itself, and says that it chose."""

import math
import pathlib
import subprocess
import sys

import pytest

from finetune.plan import Plan, before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from maskwright import api
from maskwright.hardware.devices import Mode
from maskwright.training.run_folder import RunPaths
from tests import samples
from tests.commands import watching_steps

ROOT = pathlib.Path(__file__).parents[2]


def planned(folder, examples, text="text", labels="abcd", **flags):
    rows = [(f"{text} {at}", labels[at % len(labels)]) for at in range(examples)]
    table = str(samples.write_table(folder / "rows.csv", rows))
    settings = before_reading(FinetuneSettings(train_file=table, output_dir=str(folder / "run"), **flags))
    return Plan.of(settings, read_dataset(settings), RunPaths.under(settings.output_dir))


@pytest.mark.parametrize(
    ("examples", "flags", "expected"),
    [
        (2000, {}, {"epochs": 4, "eval_every": 50, "fit_head": None, "head_dropout": None, "batch_size": 32}),
        (400, {}, {"epochs": 12, "batch_size": 16, "fit_head": True, "head_dropout": 0, "folds": 5, "log_every": 12}),
        (400, {"labels": "ab"}, {"epochs": 4}),
        (400, {"folds": 0}, {"epochs": 15, "eval_every": 0, "test_fraction": 0.1}),
        (400, {"dev_fraction": 0.2}, {"folds": 0}),
        (400, {"test_fraction": 0.2}, {"folds": 5}),
        (1200, {}, {"epochs": 5, "eval_every": 60, "fit_head": True, "folds": 0}),
        (1200, {"folds": 4}, {"eval_every": 0, "test_fraction": 0}),
        (40, {}, {"epochs": 40}),
        (4, {}, {"folds": 4}),
        (400, {"patience": 2}, {"eval_every": 20, "folds": 0}),
        (2000, {}, {"truncation": "windows", "seq_length": 24}),  # Its pretraining reached 24 tokens.
        (500, {"text": "a long text " * 100}, {"batch_size": 8, "epochs": 4, "fit_head": None}),
    ],
)
def test_defaults_follow_from_the_size_of_the_table(examples, flags, expected, pretrained, tmp_path):
    plan = planned(tmp_path, examples, init_from=str(pretrained), **flags)
    assert {name: getattr(plan.settings, name) for name in expected} == expected
    share = 1 - plan.settings.test_fraction - plan.settings.dev_fraction * (not plan.folds)
    assert plan.steps == plan.settings.epochs * math.ceil(round(examples * share) / plan.settings.batch_size)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["short", "a long text " * 100])
def test_a_flag_changes_what_it_names_and_nothing_else(text, pretrained, tmp_path):
    usual = planned(tmp_path, 300, text, init_from=str(pretrained), log_every=7)
    assert usual.settings.fit_head
    for given in (
        {"epochs": usual.settings.epochs + 1},
        {"train_steps": 500},
        {"train_minutes": 1.0},
        {"batch_size": 2},
        {"truncation": "head"},
        {"seq_length": 48},
        {"learning_rate": 0.1},
    ):
        asked = before_reading(usual.data.settings.changed(**given))
        found = Plan.of(asked, usual.data, RunPaths.under(asked.output_dir), usual.start)
        replaced = {"epochs": None} if given.keys() & {"train_steps", "train_minutes"} else {}
        assert found.settings == usual.settings.changed(**given | replaced)
        assert ("of which pretraining reached 24" in str(found)) == ("seq_length" in given)


@pytest.mark.parametrize(
    ("preset", "rate"), [("bert-tiny", 4e-4), ("bert-small", 2e-4), ("bert-base", 5e-5), ("modernbert-base", 8e-5)]
)
def test_the_rate_falls_with_the_size_of_the_model_and_a_large_one_gets_three_folds(preset, rate, files, tmp_path):
    settings = planned(tmp_path, 800, model=preset, tokenizer=str(files / "vocab")).settings
    assert (settings.learning_rate, settings.folds) == (rate, 5 if preset == "bert-tiny" else 3)


def test_with_no_other_flag_a_run_is_packed_and_compiled_and_says_its_plan(files, pretrained, tmp_path, capsys):
    table = samples.write_table(tmp_path / "rows.csv", samples.labelled(1200))
    with watching_steps() as steps:
        scores = api.finetune(train_file=table, init_from=pretrained, output_dir=tmp_path / "run", precision="float32")
    assert set(steps) == {(Mode.GRADIENT, True)} and scores["test"]["accuracy"] > 0.8
    said = capsys.readouterr().err
    assert f"Plan: classification with 2 labels, from {pretrained}\n  Texts: whole, in windows of 24 tokens\n" in said
    assert f"Training: {len(steps)} steps" in said and "after fitting the output layer" in said
    assert "XLA" not in said and "XLA" in (tmp_path / "run/run.log").read_text()


def test_decoders_import_nothing_but_numpy():
    code = """
import pkgutil, sys, numpy
before = set(sys.modules)
for one in pkgutil.iter_modules(["finetune/inference"]):
    __import__(f"finetune.inference.{one.name}")
print(*sorted({name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names - {"numpy"}))
"""
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, check=True)
    assert found.stdout.split() == ["finetune", "maskwright"]

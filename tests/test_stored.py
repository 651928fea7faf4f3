"""What users stored with an earlier version still opens. The files in stored/ are never written again."""

import pathlib
import shutil

import numpy as np
import pytest

from finetune.search import SearchSettings, search
from maskwright import api, flags, storage
from maskwright.tokenizer.loading import load_tokenizer
from pretrain.data.records import Records, read_records
from tests.commands import logged, weights

STORED = pathlib.Path(__file__).parent / "stored"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Works in a copy of one of the folders, since their flagfiles have relative paths."""
    return lambda name: monkeypatch.chdir(shutil.copytree(STORED / name, tmp_path / name))


def assert_ends_as_the_unbroken_run(folder):
    losses = [[line["loss"] for line in logged(f"{folder}/{run}")] for run in ("stopped", "unbroken")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)
    for name, expected in weights(f"{folder}/unbroken").items():
        unit = 1 + 255 * (folder == "regression" and name.startswith("classifier"))  # it is stored in the labels' unit
        np.testing.assert_allclose(weights(f"{folder}/stopped/model")[name], expected, rtol=0, atol=2e-5 * unit)


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, part in parts for place, leaf in leaves(part, (*path, key)).items()}


def assert_holds(actual, path):
    """Everything that the file at `path` has, and perhaps more."""
    actual = leaves(actual)
    for place, value in leaves(storage.read_json(path)).items():
        if place[0] == "intervals" and "macro_f1" in place:
            continue  # format 1 left a class out of the resamples that had not drawn it, which was a fault
        if {"texts_per_second", "runs"} & set(place):
            continue  # a speed, and paths
        assert actual[place] == (pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value), place


def test_a_checkpoint_of_format_1_resumes_to_where_the_unbroken_run_ended(stored, capsys):
    stored("format-1")
    api.pretrain(flagfile="stopped/run.flags")
    assert "Resuming after step 3" in capsys.readouterr().err
    assert_ends_as_the_unbroken_run(".")


def test_pretraining_with_kernels_shards_and_muon_resumes(stored, capsys, monkeypatch):
    stored("format-1-runs")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(2), raising=False)  # dropout depends on the shards
    api.pretrain(flagfile="pretraining/stopped/run.flags")
    said = capsys.readouterr().err
    assert "in 2 shards; float32, XLA kernels" in said and "Resuming after step 3" in said
    assert_ends_as_the_unbroken_run("pretraining")


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_fine_tuning_resumes_to_the_same_weights_and_scores(task, stored, capsys):
    stored("format-1-runs")
    results = api.finetune(flagfile=f"{task}/stopped/run.flags")
    assert "Resuming after step 5" in capsys.readouterr().err
    assert_ends_as_the_unbroken_run(task)
    assert_holds(results, f"{task}/unbroken/metrics.json")


@pytest.mark.parametrize(
    ("edition", "kind"),
    [(2, kind) for kind in ("counts", "contrastive", "windows", "tagging", "qa", "embedding", "student")]
    + [(3, "packed")],
)
def test_a_run_of_a_later_edition_resumes_to_the_same_weights_and_scores(edition, kind, stored, capsys):
    stored(f"edition-{edition}")
    if pathlib.Path(scores := f"{kind}/unbroken/metrics.json").exists():
        assert_holds(api.finetune(flagfile=f"{kind}/stopped/run.flags"), scores)
    else:
        api.pretrain(flagfile=f"{kind}/stopped/run.flags")
    assert "Resuming after step 3" in capsys.readouterr().err
    assert_ends_as_the_unbroken_run(kind)


def test_a_comparison_resumes_within_its_second_start(stored, capsys):
    stored("edition-2")
    assert_holds(api.compare(flagfile="comparison/compare.flags"), "comparison/unbroken/comparison.json")
    said = capsys.readouterr().err
    assert "random, seed 0" not in said and "Resuming after step 3" in said


def test_a_search_resumes_within_its_trial_and_makes_the_same_trials(stored, capsys):
    stored("format-1-runs")
    search(flags.parse(SearchSettings, ["--flagfile=search/search.flags"]))
    said = capsys.readouterr().err
    assert "Resuming after 1 trial" in said and "Resuming after step 2" in said
    assert_holds(storage.read_json("search/stopped/trials.json"), "search/unbroken/trials.json")


def test_records_of_format_1_give_the_rows_of_their_text(stored):
    stored("format-1")
    records, tokenizer = Records("records"), load_tokenizer("records")
    records.check(tokenizer, 24)
    text = " ".join(pathlib.Path("corpus.txt").read_text().replace(".", " .").split())
    (batch,) = read_records([records], [1.0], 96, 0, 0).take(1).as_numpy_iterator()
    firsts = [row[segments == 1][1:-1] for row, segments in zip(batch["ids"], batch["segment_ids"], strict=True)]
    assert sum(map(len, firsts)) > 96
    assert all(tokenizer.backend.decode(ids.tolist()).replace(".", " .").strip() in text for ids in firsts)

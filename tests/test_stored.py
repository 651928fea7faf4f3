"""What users stored with a release still opens, and a stopped run goes on to its end. See stored/README.md."""

import pathlib
import re
import shutil

import numpy as np
import pytest

from finetune.tasks.task import Scorecard
from maskwright import api, flags, storage
from maskwright.errors import UserError
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.training.schedule import Schedule
from pretrain.data.records import Records, read_records
from tests.commands import logged, weights

STORED = pathlib.Path(__file__).parent / "stored"
RELEASES = ["cb0da6d", "99220bb"]
RUNS = {
    "format-1": ["."],
    "format-1-runs": ["pretraining", "classification", "multilabel", "regression"],
    "cb0da6d": ["on-records", "rtd", "with-capitals", "from-foreign"],
    "99220bb": [
        *("on-records", "rtd", "contrastive"),
        *("classification", "multilabel", "regression", "windows", "student", "tagging", "qa", "embedding"),
    ],
}
# What the stored runs were given, for the tests that repeat a command and do not read its run.flags.
QUICK = {"xla": False, "precision": "float32", "log_every": 1, "adam_epsilon": 1e-4, "dropout": 0}
LAPTOP = QUICK | {"model": "shape.json", "tokenizer": "vocab", "corpus": "corpus.txt", "seq_length": 16}
LAPTOP |= {"flagfile": "laptop", "train_steps": 6, "output_dir": "laptop/stopped"}
TABLE = QUICK | {"train_file": "labels.csv", "text_column": "text", "label_column": "label"}
TABLE |= {"init_from": "encoder", "dev_fraction": 0.2, "test_fraction": 0.2}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Works in a copy of one of the folders, since their flagfiles have relative paths."""
    monkeypatch.setattr(Scorecard, "resamples", 50)  # Intervals have tests of their own.
    return lambda name: monkeypatch.chdir(shutil.copytree(STORED / name, tmp_path / name))


def assert_goes_on(name, command, same_batches=True, **given):
    """The next step is Adam's from the stored weights and moments, and the run ends about as the unbroken one did."""
    run, unbroken = pathlib.Path(name, "stopped"), pathlib.Path(name, "unbroken")
    earlier = logged(run)
    stopped = shutil.copytree(run / f"checkpoints/step-{earlier[-1]['step']:09d}", "as-stopped")
    command(**given, keep_every=1)
    lines, expected = logged(run), logged(unbroken)
    assert lines[: len(earlier)] == earlier
    assert [(one["step"], one["learning_rate"]) for one in lines] == [
        (one["step"], pytest.approx(one["learning_rate"])) for one in expected
    ]
    step, rate = (lines[len(earlier)][key] for key in ("step", "learning_rate"))
    assert_is_one_step_after(run / f"checkpoints/step-{step:09d}", stopped, step, rate)
    assert weights(run / "model").keys() == weights(unbroken).keys()
    losses, unbroken_losses = ([one["loss"] for one in log[len(earlier) :]] for log in (lines, expected))
    if not same_batches or float(flags.value_in(str(run / "run.flags"), "dropout")):  # its masks have changed since
        assert np.mean(losses) == pytest.approx(np.mean(unbroken_losses), rel=0.1)
    else:
        assert losses == pytest.approx(unbroken_losses, rel=1e-4, abs=1e-5)
        assert lines[-1]["eval_loss"] == pytest.approx(expected[-1]["eval_loss"], rel=1e-3)


def assert_is_one_step_after(later, earlier, step, rate):
    """Judged on the norms, which neither decay nor move by Muon."""
    before, after = (weights(folder) | weights(folder, "optimizer") for folder in (earlier, later))
    norms = [name for name in weights(earlier) if "norm" in name.lower()]
    assert norms
    for name in norms:
        (old_mean, mean), (old_square, square) = (
            (before[f"{name}/{slot}"], after[f"{name}/{slot}"]) for slot in ("exp_avg", "exp_avg_sq")
        )
        gradient = (mean - 0.9 * old_mean) / 0.1
        np.testing.assert_allclose(square, 0.999 * old_square + 0.001 * gradient**2, rtol=1e-3, atol=1e-20)
        update = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-4)
        np.testing.assert_allclose(after[name], before[name] - rate * update, rtol=0, atol=2e-6)


def contents(folder):
    return {path: path.read_bytes() for path in pathlib.Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(("folder", "name"), [(folder, name) for folder in RUNS for name in RUNS[folder]])
def test_a_stopped_run_goes_on_from_its_own_flagfile(folder, name, stored):
    stored(folder)
    flagfile = f"{name}/stopped/run.flags"
    assert_goes_on(name, api.pretrain if flags.value_in(flagfile, "objective") else api.finetune, flagfile=flagfile)
    # The model reads text as it did in training, though its start may be read otherwise today.
    model, text = f"{name}/stopped/model", "The old Cat is near."
    assert load_tokenizer(model).encode([text])[0].ids == load_tokenizer("as-stopped").encode([text])[0].ids
    config, before = (storage.read_json(f"{one}/config.json") for one in (model, "as-stopped"))
    assert config.get("local_attention") == before.get("local_attention")


@pytest.mark.parametrize("release", RELEASES)
def test_a_run_goes_on_under_its_command_though_its_recipe_has_changed(release, stored, capsys):
    stored(release)
    assert_goes_on("laptop", api.pretrain, **LAPTOP)
    assert ("--cooccurrence=false" in capsys.readouterr().err) == (release == "cb0da6d")


@pytest.mark.parametrize("release", RELEASES)
def test_a_run_goes_on_under_its_command_whatever_the_defaults_are_now(release, stored):
    stored(release)
    same_batches = release != "cb0da6d"  # which did not pack short texts
    assert_goes_on("defaults", api.finetune, same_batches, **TABLE, output_dir="defaults/stopped")


def test_what_the_user_asks_for_is_still_compared(stored):
    stored("cb0da6d")
    pathlib.Path("own.flags").write_text("--flagfile=laptop\n--cooccurrence\n")
    pathlib.Path("wide.json").write_text(pathlib.Path("shape.json").read_text().replace("}", ', "sliding_window": 2}'))
    before = contents(".")
    for changes, message in [
        ({"cooccurrence": True}, "--cooccurrence was False and is now True"),
        ({"flagfile": "own.flags"}, "--cooccurrence was False and is now True"),
        ({"flagfile": "gpu"}, "--batch_size was 16 and is now 128"),
        ({"train_steps": 5}, "--train_steps was 6 and is now 5"),
        ({"model": "wide.json"}, "the model is not the same"),
        ({"model": None, "init_from": "encoder"}, "the starting model is not the same"),
        ({"tokenizer": "vocab/vocab.txt", "cased": True}, "the tokenizer is not the same"),
    ]:
        with pytest.raises(UserError, match=f"holds a different run: .*{message}"):
            api.pretrain(**LAPTOP | changes)
    assert contents(".") == before
    api.pretrain(**LAPTOP | {"train_steps": 8})
    assert logged("laptop/stopped")[-1]["step"] == 8


def test_a_run_whose_file_now_gives_other_examples_is_shown_how_to_go_on_from_its_weights(stored):
    stored("cb0da6d")
    given = {"flagfile": "other-examples/stopped/run.flags", "unlabelled": "skip"}  # It took -1 for a class.
    with pytest.raises(UserError, match="this version reads other examples") as refusal:
        api.finetune(**given)
    start = re.search(r"--init_from=(\S+)", str(refusal.value))[1]
    assert api.finetune(**given, init_from=start, output_dir="new")["step"]


@pytest.mark.parametrize(
    ("folder", "flagfile", "done"), [("format-1-runs", "search.flags", 3), ("99220bb", "command.flags", 2)]
)
def test_a_search_goes_on_within_its_second_trial(folder, flagfile, done, stored):
    stored(folder)
    (first,), lines = storage.read_json("search/stopped/trials.json")["trials"], logged("search/stopped/trials/001")
    api.search(flagfile=f"search/{flagfile}")
    trials, expected = (storage.read_json(f"search/{run}/trials.json")["trials"] for run in ("stopped", "unbroken"))
    assert len(trials) == done and trials[0] == first
    assert logged("search/stopped/trials/001")[: len(lines)] == lines
    assert [one["flags"] for one in trials] == [one["flags"] for one in expected]
    assert trials[1]["scores"] == pytest.approx(expected[1]["scores"], rel=0.1)


def test_a_comparison_goes_on_within_its_second_start(stored):
    stored("99220bb")
    lines = {run: logged(run) for run in pathlib.Path("comparison/stopped/runs").glob("*/seed-0")}
    found = api.compare(flagfile="comparison/command.flags")["starts"]
    expected = storage.read_json("comparison/unbroken/comparison.json")["starts"]
    assert {pathlib.Path(run) for start in found for run in start["runs"]} == lines.keys()
    assert all(logged(run)[: len(earlier)] == earlier for run, earlier in lines.items())
    assert found[0]["mean"] == expected[0]["mean"] and found[1]["mean"] == pytest.approx(expected[1]["mean"], rel=0.1)


@pytest.mark.parametrize("release", RELEASES)
def test_a_finished_run_gives_its_predictions_and_scores_and_is_not_trained_again(release, stored):
    stored(release)
    then, scores = storage.read_json("predictions.json"), storage.read_json("finished/metrics.json")
    for found, expected in zip(api.predict("finished", then["texts"]), then["predictions"], strict=True):
        assert (found["label"], found["scores"]) == (expected["label"], pytest.approx(expected["scores"], abs=1e-5))
    before = contents("finished/model") | contents("finished/checkpoints")
    for evaluate_only in (True, False):
        found = api.finetune(flagfile="finished/run.flags", evaluate_only=evaluate_only)
        assert found["test"]["loss"] == pytest.approx(scores["test"]["loss"], rel=1e-4)
    assert contents("finished/model") | contents("finished/checkpoints") == before


@pytest.mark.parametrize("release", RELEASES)
def test_the_same_commands_find_their_vocabulary_and_records_already_made(release, stored):
    stored(release)
    before = contents(".")
    api.build_vocab(corpus="corpus.txt", output_dir="vocab", vocab_size=48)
    api.prepare(corpus="corpus.txt", tokenizer="vocab", seq_length=16, output_dir="records")
    assert contents(".") == before


@pytest.mark.parametrize(("folder", "length"), [("format-1", 24), ("99220bb", 16)])
def test_records_give_the_rows_of_their_text(folder, length, stored):
    stored(folder)
    records, tokenizer = Records("records"), load_tokenizer("records")
    records.check(tokenizer, length)
    text = " ".join(pathlib.Path("corpus.txt").read_text().replace(".", " .").split())
    (batch,) = read_records([records], [1.0], 96, 0, 0).take(1).as_numpy_iterator()
    firsts = [row[segments == 1][1:-1] for row, segments in zip(batch["ids"], batch["segment_ids"], strict=True)]
    assert sum(map(len, firsts)) > 96
    assert all(tokenizer.backend.decode(ids.tolist()).replace(".", " .").strip() in text for ids in firsts)


def test_a_fit_goes_on_within_its_second_step_and_keeps_its_folds(stored, monkeypatch):
    stored("format-1-fit")
    monkeypatch.setattr(Schedule, "progress", lambda own, state: state.step / (own.steps or 4))  # It is given an hour.
    (plain,), before = storage.read_json("fit/metrics.json")["stages"], contents("fit/steps/1-plain/folds")
    first, second, *_ = api.fit(flagfile="fit.flags")["stages"]
    assert (first, second["name"]) == (plain, "adapted") and contents("fit/steps/1-plain/folds") == before
    assert logged("fit/steps/2-pretrained")[-1]["step"] == 4


def test_an_export_and_an_index_give_their_answers(stored, capsys):
    stored("format-1-fit")
    then = storage.read_json("answers.json")
    for found, expected in zip(api.predict("export", then["texts"]), then["predictions"], strict=True):
        assert (found["label"], found["scores"]) == (expected["label"], pytest.approx(expected["scores"], abs=1e-5))
    found = api.retrieve(model="encoder", corpus="corpus.txt", index_dir="index", query="old cat", top_n=3)
    assert [one["score"] for one in found] == pytest.approx([one["score"] for one in then["passages"]], abs=1e-4)
    assert re.search(r"Of the (\d+) passages, \1 have their vectors already", capsys.readouterr().err)

import errno
import itertools
import json
import shutil
from unittest import mock

import numpy as np
import pytest

import pretrain.run as command
from finetune.settings import FinetuneSettings
from maskwright import api, console, flags, locks, outputs, storage
from maskwright.errors import Interrupted, UserError
from maskwright.training import migrate
from maskwright.training.checkpoints import State
from maskwright.training.run_folder import RunPaths, stored_flags, working_in
from maskwright.training.step import Step
from pretrain.settings import PretrainSettings
from tests import samples
from tests.commands import during_step, logged, pretrain, terminate, weights
from tests.events import events
from tests.models import assert_close


@pytest.fixture(scope="module")
def run(files, tmp_path_factory):
    """Twenty steps on ten lines, with dropout."""
    corpus = tmp_path_factory.mktemp("corpus") / "ten.txt"
    corpus.write_text("\n".join(samples.sentences(10)))
    usual = {"corpus": corpus, "model": files / "bert.json", "train_steps": 20, "save_every": 5, "log_every": 1}
    return lambda output_dir, **changes: pretrain(files, output_dir, **usual | {"learning_rate": 1e-2} | changes)


@pytest.fixture(scope="module")
def unbroken(run, tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("unbroken"))
    return folder


def assert_same_run(folder, unbroken):
    assert_close(weights(folder / "model"), weights(unbroken / "model"), 0)
    assert [(line["step"], line["loss"]) for line in logged(folder)] == [
        (line["step"], line["loss"]) for line in logged(unbroken)
    ]
    assert events(folder)["train/loss"] == events(unbroken)["train/loss"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_stopped_at_10_of_20_it_ends_with_the_weights_of_an_unbroken_run(run, unbroken, tmp_path, capsys):
    with during_step(10, terminate), pytest.raises(Interrupted, match="after step 10"):
        run(tmp_path, save_every=0)
    command.run(flags.parse(PretrainSettings, [f"--flagfile={tmp_path / 'run.flags'}"]))
    assert "Resuming after step 10" in capsys.readouterr().err
    assert_same_run(tmp_path, unbroken)


def test_a_full_disk_and_a_damaged_checkpoint_cost_only_the_steps_since_the_last_good_one(
    run, unbroken, tmp_path, capsys
):
    write = storage.write

    def fill_up(path, data):
        if path.endswith("15/optimizer.safetensors"):
            raise OSError("No space left on device")
        write(path, data)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(storage, "write", fill_up)
        run(tmp_path)
    damaged = tmp_path / "checkpoints/step-000000010/model.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-4] + b"\1\2\3\4")
    run(tmp_path)
    assert "Resuming after step 5" in capsys.readouterr().err
    assert_same_run(tmp_path, unbroken)


def test_a_finished_run_is_left_as_it_is_and_free_flags_may_change(run, unbroken):
    before = contents(unbroken)
    run(unbroken, accumulation_steps=2, log_every=7)
    assert contents(unbroken) == before


def test_a_different_run_is_named_and_nothing_is_touched(run, unbroken, files):
    before = contents(unbroken)
    for changes, message in [
        ({"seed": 1}, "--seed was 0 and is now 1"),
        ({"corpus": files / "corpus.txt"}, "the corpus is not the same"),
        ({"model": files / "electra.json"}, "the model is not the same"),
    ]:
        with pytest.raises(UserError, match=f"holds a different run: {message}"):
            run(unbroken, **changes)
    assert contents(unbroken) == before


def test_a_flag_that_is_dropped_is_kept_and_named_and_a_plain_resume_names_none(run, unbroken, capsys):
    run(unbroken)
    assert "keeps" not in capsys.readouterr().err
    run(unbroken, learning_rate=None, model=None)
    said = capsys.readouterr().err
    assert "began with: --learning_rate=0.01, --model=" in said and "already finished" in said


def test_a_recipe_yields_to_its_own_runs_but_never_to_those_of_another():
    def parsed(*given):
        return flags.parse(PretrainSettings, [*given, "--corpus=x", "--tokenizer=x", "--output_dir=x"])

    names = [name for name, path in flags.recipes().items() if "pretrain.run" in storage.read(path).decode()]
    asked = {name: parsed(f"--flagfile={name}") for name in names}
    for name, settings in asked.items():
        older = settings.changed(weight_decay=0.123, eval_rows=7).identity()
        assert migrate.for_identity(settings, older).identity() == older, name
    for settings, other in [*itertools.permutations(asked.values(), 2), *itertools.product(asked.values(), [parsed()])]:
        assert migrate.for_identity(settings, other.identity()) == settings


def test_a_resume_reads_the_weights_of_its_checkpoint_once_to_check_them(run, unbroken):
    with mock.patch.object(storage, "read", wraps=storage.read) as read:
        run(unbroken)
    whole = [call.args[0] for call in read.call_args_list if call.args[0].endswith("20/optimizer.safetensors")]
    assert 1 <= len(whole) <= 2  # and once to restore them


def test_a_mistake_in_stored_flags_is_reported_and_the_other_stage_has_none(unbroken, tmp_path):
    paths = RunPaths.under(str(shutil.copytree(unbroken, tmp_path / "run")))
    assert stored_flags(FinetuneSettings, paths) == {}
    written = storage.read(paths.flags)
    storage.write(paths.flags, written + b"--edition=3\n--delimiter=\t\n--sheet=a\nb\n")
    assert stored_flags(PretrainSettings, paths)["train_steps"] == 20
    storage.write(paths.flags, written + b"--seed=one\n")
    with pytest.raises(UserError, match=r"run\.flags cannot be read: --seed=one"):
        stored_flags(PretrainSettings, paths)


def test_details_go_to_the_log_and_a_resume_adds_to_it(run, tmp_path, capsys):
    console.log("an early detail")
    with during_step(3, terminate), pytest.raises(Interrupted):
        run(tmp_path)
    first = (tmp_path / "run.log").read_text()
    assert "an early detail" in first and "Model: " in first and "checkpoint of step 3" in first
    assert "detail" not in capsys.readouterr().err
    run(tmp_path)
    later = (tmp_path / "run.log").read_text()
    assert later.startswith(first) and "Resuming after step 3" in later and later.count("an early detail") == 1


def test_a_log_in_a_bucket_grows_and_only_the_chief_writes_it():
    for message, is_chief in [("first", True), ("worker", False), ("second", True)]:
        console.log_file.end()
        with working_in(RunPaths.under("memory://logs/run"), is_chief):
            console.log_file.begin()
            console.log(message)
    assert [line.split()[-1] for line in storage.read("memory://logs/run/run.log").splitlines()] == [
        b"first",
        b"second",
    ]


def test_one_call_leaves_nothing_for_the_log_of_the_next(files, tmp_path):
    console.log("of an earlier call")
    api.build_vocab(corpus=files / "corpus.txt", output_dir=tmp_path, vocab_size=40)
    assert not any("earlier call" in line for line in console.log_file.waiting)


def test_a_model_without_its_checkpoints_is_not_overwritten(run, unbroken, tmp_path):
    shutil.copytree(unbroken / "model", tmp_path / "model")
    with pytest.raises(UserError, match="already holds model"):
        run(tmp_path)


def test_a_loss_that_is_not_finite_names_its_step_and_spares_the_last_checkpoint(run, unbroken, tmp_path):
    def spoil(step):
        variable = step.optimizer.variables[-1]
        variable.assign(variable * np.nan)

    with during_step(10, spoil), pytest.raises(UserError, match="not finite at step 10"):
        run(tmp_path, keep_last=1)
    assert sorted(int(path.name[5:]) for path in (tmp_path / "checkpoints").glob("step-*")) == [0, 5]
    run(tmp_path)
    assert_same_run(tmp_path, unbroken)


def test_a_float16_overflow_only_skips_a_step(run, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("maskwright.training.loop.State", lambda: State(loss_scale=2.0**24))
        run(tmp_path, precision="float16", warmup_steps=0, keep_every=1)
    state = json.loads((tmp_path / "checkpoints/step-000000020/state.json").read_text())["state"]
    assert 2 <= state["skipped"] < 15 and state["loss_scale"] == 2.0 ** (24 - state["skipped"])
    first, second, last = (weights(tmp_path / f"checkpoints/step-{step:09d}") for step in (1, 2, 20))
    assert_close(second, first, 0)
    assert all(np.isfinite(value).all() for value in last.values())
    assert not np.array_equal(last["cls.predictions.bias"], first["cls.predictions.bias"])


def test_the_float16_scale_doubles_after_enough_good_steps_also_across_a_resume(run, tmp_path, monkeypatch):
    monkeypatch.setattr("maskwright.training.step._STEPS_BEFORE_DOUBLING", 6)
    monkeypatch.setattr("maskwright.training.loop.State", lambda: State(loss_scale=4.0))
    scales, usual = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda *given: scales.append(given[4]) or usual(*given))
    with during_step(9, terminate), pytest.raises(Interrupted):
        run(tmp_path, precision="float16")
    run(tmp_path, precision="float16")
    assert scales == [4] * 6 + [8] * 6 + [16] * 6 + [32] * 2


def test_a_longer_run_goes_on_from_a_decayed_rate_and_learns(run, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    with during_step(13, terminate), pytest.raises(Interrupted):
        run(folder, train_steps=60)
    run(folder, train_steps=60)
    lines = logged(folder)[1:]
    assert [line["step"] for line in lines] == list(range(1, 61))
    rates, planned = [line["learning_rate"] for line in lines], 1e-2 * (1 - np.arange(60) / 60) / 0.9
    assert rates[19] == rates[20] < rates[21] < rates[23] < rates[24] and rates[24:] == pytest.approx(planned[24:])
    assert np.mean([line["loss"] for line in lines[-10:]]) < np.mean([line["loss"] for line in lines[10:20]])
    best = min(lines[19], lines[59], key=lambda line: line["eval_loss"])["step"]
    assert_close(weights(folder / "model"), weights(folder / f"checkpoints/step-{best:09d}"), 0)
    assert "--train_steps=60" in (folder / "model/README.md").read_text()
    assert_close(weights(unbroken / "model"), weights(folder / "checkpoints/step-000000020"), 0)
    with pytest.raises(UserError, match="--train_steps was 60 and is now 30"):
        run(folder, train_steps=30)


def test_several_steps_a_call_and_recomputing_change_nothing(run, unbroken, tmp_path):
    run(tmp_path, steps_per_call=4, log_every=7, recompute=True)
    assert [line["step"] for line in logged(tmp_path)] == [0, 5, 7, 10, 14, 15, 20]
    assert_close(weights(tmp_path / "model"), weights(unbroken / "model"), 1e-5)


def test_saves_also_go_by_the_clock(run, tmp_path, monkeypatch):
    steps, usual = [], Step.__call__
    monkeypatch.setattr("time.monotonic", lambda: 10.0 * len(steps))
    monkeypatch.setattr(Step, "__call__", lambda *given: steps.append(1) or usual(*given))
    run(tmp_path, save_every=0, save_minutes=1, keep_last=9)
    assert sorted(int(path.name[5:]) for path in (tmp_path / "checkpoints").glob("step-*")) == [0, 6, 12, 18, 20]


def test_a_file_system_that_refuses_locks_gets_a_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.EINVAL, "Invalid argument")))
    with outputs.locked(str(tmp_path)):
        assert (tmp_path / ".heartbeat").exists()


def test_a_remote_folder_is_refused_while_its_heartbeat_goes_on_and_taken_once_it_stops(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT", 0.2)
    with (
        outputs.locked("memory://locks/run"),
        pytest.raises(UserError, match="in use"),
        outputs.locked("memory://locks/run"),
    ):
        pass
    storage.write("memory://locks/run/.heartbeat", b"of a dead process")
    with outputs.locked("memory://locks/run"):
        assert storage.read("memory://locks/run/.heartbeat") != b"of a dead process"

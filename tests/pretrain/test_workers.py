"""Real processes on this host."""

import signal

import numpy as np
import pytest

from benchmarks.processes import cluster, logged_step, until, until_step
from maskwright import storage
from maskwright.errors import UserError
from tests.commands import finetune, finetune_arguments, logged, pretrain, pretrain_arguments, weights
from tests.models import assert_close

RECIPE = {"train_steps": 50, "learning_rate": 2e-3, "dropout": 0, "log_every": 1, "eval_every": 10, "clip_norm": 0.5}


def statuses(workers):
    return [worker.wait(120) for worker in workers]


def test_two_workers_stopped_by_a_signal_to_one_go_on_alone_as_if_unbroken(files, tmp_path):
    pretrain(files, tmp_path / "alone", **RECIPE, keep_every=1)
    with cluster(2, "pretrain.run", pretrain_arguments(files, tmp_path / "cluster", **RECIPE)) as workers:
        until_step(20, tmp_path / "cluster", workers)
        workers[1].send_signal(signal.SIGTERM)
        assert statuses(workers) == [75, 75]
        stopped = f"Stopped and saved after step {logged_step(tmp_path / 'cluster')}."
        assert all(stopped in worker.output for worker in workers)
    pretrain(files, tmp_path / "cluster", **RECIPE)

    expected, first = weights(tmp_path / "alone/model"), weights(tmp_path / "alone/checkpoints/step-000000001")
    assert max(np.abs(expected[name] - first[name]).max() for name in first) > 1e-3
    assert_close(weights(tmp_path / "cluster/model"), expected, 1e-5)
    for ours, theirs in zip(logged(tmp_path / "cluster"), logged(tmp_path / "alone"), strict=True):
        for name in ("step", "loss", "gradient_norm", "eval_loss"):
            assert ours.get(name, 0) == pytest.approx(theirs.get(name, 0), rel=1e-4)


def test_fine_tuning_on_two_workers_equals_one_and_counts_each_example_once(files, tmp_path):
    flags = {"epochs": 1, "learning_rate": 2e-3, "dropout": 0, "baseline": False, "adam_epsilon": 1e-4}
    flags["xla"] = False  # Three processes would compile the step.
    expected = finetune(files, tmp_path / "alone", packs=False, **flags)
    with cluster(
        2, "finetune.run", finetune_arguments(files, tmp_path / "cluster", **flags, steps_per_call=4)
    ) as workers:
        assert statuses(workers) == [0, 0], workers[0].output
        assert '{"dev"' in workers[0].output and '{"dev"' not in workers[1].output
    assert_close(weights(tmp_path / "cluster/model"), weights(tmp_path / "alone/model"), 1e-5)
    ours, alone = (logged(tmp_path / run)[-1]["eval_loss"] for run in ("cluster", "alone"))
    assert ours == pytest.approx(alone, rel=1e-5)
    assert storage.read_json(str(tmp_path / "cluster/metrics.json"))["dev"]["examples"] == expected["dev"]["examples"]


def test_a_stuck_worker_ends_the_other_with_a_message(files, tmp_path):
    flags = pretrain_arguments(files, tmp_path, train_minutes=9, log_every=1, peer_timeout=60)
    with cluster(2, "pretrain.run", flags) as (chief, other):
        until_step(2, tmp_path, [chief, other])
        other.send_signal(signal.SIGSTOP)
        assert chief.wait(120) == 75
        assert "error: Another worker has" in chief.output and "Traceback" not in chief.output


def test_a_workers_own_error_keeps_its_text_and_is_no_reason_to_try_again(files, tmp_path):
    with cluster(2, "tests.pretrain.failing_worker", pretrain_arguments(files, tmp_path, train_steps=9)) as workers:
        assert statuses(workers) == [75, 1], [worker.output for worker in workers]
        assert "error: Another worker has" in workers[0].output
        assert "error: This worker has failed" in workers[1].output and "fell off the bus" in workers[1].output


@pytest.mark.parametrize("missing", [0, 1])
def test_a_worker_that_never_starts_is_not_waited_for(missing, files, tmp_path):
    with cluster(2, "pretrain.run", pretrain_arguments(files, tmp_path, peer_timeout=2)) as workers:
        workers[missing].kill()
        assert workers[1 - missing].wait(60) == 75
        assert "error: Another worker has" in workers[1 - missing].output


def test_killed_again_and_again_also_while_saving_it_ends_as_an_unbroken_run(files, tmp_path):
    """A live run's folder is refused, and a dead one's is not."""
    flags = {"model": files / "bert.json", "train_steps": 45, "save_every": 3, "log_every": 1, "dropout": 0.1}
    pretrain(files, tmp_path / "unbroken", **flags)
    folder = tmp_path / "killed"
    with cluster(1, "pretrain.run", pretrain_arguments(files, folder, **flags)) as (process,):
        until_step(5, folder, [process])
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(UserError, match="in use by a running process"):
            pretrain(files, folder, **flags)
    saving = folder / f"checkpoints/step-{logged_step(folder) // 3 * 3 + 9:09d}"
    with cluster(1, "pretrain.run", pretrain_arguments(files, folder, **flags)) as processes:
        until(saving.exists, processes)
    pretrain(files, folder, **flags)
    assert_close(weights(folder / "model"), weights(tmp_path / "unbroken/model"), 0)
    assert [(line["step"], line["loss"]) for line in logged(folder)] == [
        (line["step"], line["loss"]) for line in logged(tmp_path / "unbroken")
    ]

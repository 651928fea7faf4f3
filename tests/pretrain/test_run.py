import contextlib
import math
import re

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from finetune.scoring import plots
from maskwright import storage
from maskwright.errors import UserError
from maskwright.training.checkpoints import State
from maskwright.training.logs import Logger, log_report
from maskwright.training.run_folder import RunPaths
from maskwright.training.schedule import Schedule
from maskwright.training.settings import TrainingSettings
from tests import samples
from tests.commands import in_a_process, logged, pretrain, pretrain_arguments, weights
from tests.events import events
from tests.models import assert_close


def test_metrics_are_logged_and_the_loss_falls(pretrained):
    lines = logged(pretrained)
    evaluated = [line for line in lines if "eval_loss" in line]
    assert all({"step", "loss", "learning_rate", "tokens_per_second"} <= line.keys() for line in lines)
    assert [line["step"] for line in evaluated] == [0, 10, 20, 30, 40]
    assert evaluated[-1]["eval_loss"] < evaluated[1]["eval_loss"] < math.log(len(samples.ENTRIES))
    assert 0 < evaluated[-1]["eval_accuracy"] < 1


def test_tensorboard_has_the_curves_and_the_flags_but_no_text_path_or_host(pretrained, files):
    values = events(pretrained)
    scalars = ["loss", "accuracy", "learning_rate", "gradient_norm", "tokens_per_second"]
    assert {*(f"train/{name}" for name in scalars), "eval/loss", "eval/accuracy"} <= values.keys()
    assert values["eval/loss"][-1] == (40, pytest.approx(logged(pretrained)[-1]["eval_loss"]))
    assert b"    --train_steps=40\n" in values["flags"][0][1]
    (path,) = (pretrained / "tensorboard").iterdir()
    assert re.fullmatch(r"events\.out\.tfevents\.[\d.]+v2", path.name)
    assert not [secret for secret in ("hammer", str(files.parent)) if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize("asked", [False, True])
def test_guesses_prompts_paths_and_reports_reach_tensorboard_only_if_asked_for(asked, tmp_path):
    settings = TrainingSettings(output_dir=str(tmp_path), tokenizer="x", query_prompt="saws:", tensorboard_text=asked)
    paths, png = RunPaths.under(str(tmp_path)), plots.recall(np.ones(2))
    with contextlib.closing(Logger(paths, {}, State(), Schedule(settings, 1), None)) as logger:
        logger.write_flags(settings)
        logger.write("a [saw -> hammer]")
    log_report(settings, paths, 1, {"dev/report": "a drill", "dev/recall": png})
    found = EventMultiplexer().AddRunsFromDirectory(paths.tensorboard).Reload()
    assert bool(found.PluginRunToTagToContent("images")) == asked
    written = b"".join(path.read_bytes() for path in tmp_path.glob("tensorboard/**/events.*"))
    secrets = (b"saws:", b"    a [saw -> hammer]", b"a drill", png, bytes(tmp_path))
    assert [secret in written for secret in secrets] == [asked] * len(secrets)


def test_the_last_checkpoints_the_best_and_the_snapshots_are_kept(pretrained):
    best = min((line for line in logged(pretrained) if "eval_loss" in line), key=lambda line: line["eval_loss"])["step"]
    kept = {int(path.name[5:]) for path in (pretrained / "checkpoints").glob("step-*")}
    assert kept == {15, 30, 36, 40, best}
    assert (pretrained / "checkpoints/best.txt").read_text() == f"step-{best:09d}\n"
    assert_close(weights(pretrained / "model"), weights(pretrained / "checkpoints/step-000000040"), 0)


def test_any_checkpoint_loads_in_transformers(pretrained, judge):
    folder = str(pretrained / "checkpoints/step-000000015")
    ids = judge("token_ids", folder, ["The [MASK] dogs"])
    logits, problems = judge("logits", "AutoModelForMaskedLM", folder, {"input_ids": ids})
    assert ids == [[2, 11, 4, 6, 19, 3]]
    assert not problems and np.isfinite(logits).all()


def test_as_a_command_it_is_quiet_and_can_keep_the_text_out_of_everything(files, tmp_path):
    given = pretrain_arguments(
        files, tmp_path, train_steps=4, show_text=False, xla=None, precision=None, deterministic=True
    )
    result = in_a_process("pretrain.run", *given, check=True)
    starts = ("Devices: ", "Model: ", "step 0, held out", "step 4, held out")
    assert [
        line for line in result.stderr.splitlines() if line.strip() and "%|" not in line and not line.startswith(starts)
    ] == []
    assert "tokens/s" in result.stderr and "left" in result.stderr
    assert result.stdout == f"The model is in {tmp_path}/model\n"
    reports = [path.read_bytes() for path in [tmp_path / "metrics.jsonl", *(tmp_path / "tensorboard").iterdir()]]
    assert b"hammer" not in b"".join(reports) + result.stderr.encode()
    assert "examples" not in events(tmp_path)


def test_a_mistake_is_one_line_without_a_traceback(files, tmp_path):
    result = in_a_process("pretrain.run", *pretrain_arguments(files, tmp_path / "out", seq_length=9000))
    assert result.returncode == 1
    assert result.stderr == "error: --seq_length=9000 is past this model's 8192 positions. Lower it.\n"
    assert not (tmp_path / "out").exists()


def test_epochs_set_the_length_and_an_eval_corpus_frees_the_slice(files, tmp_path):
    (tmp_path / "text.txt").write_text(("the cat " * 11 + "\n") * 40)  # a row each
    pretrain(files, tmp_path / "out", corpus=tmp_path / "text.txt", eval_corpus=files / "corpus.txt", epochs=2)
    last = logged(tmp_path / "out")[-1]
    assert last["step"] == 10 and "eval_loss" in last


def test_minutes_set_the_length_and_the_schedule(files, tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr("time.monotonic", lambda: 3.0 * len(steps))
    monkeypatch.setattr("maskwright.training.step.Step.__call__", lambda *_: steps.append(1) or _TOTALS)
    pretrain(files, tmp_path, train_minutes=1, log_every=1, learning_rate=1.0)
    rates = [line["learning_rate"] for line in logged(tmp_path)[1:]]
    assert len(rates) == 20 and max(rates) > 0.95 and rates[-1] < 0.1


_TOTALS = dict.fromkeys(["loss", "tokens", "masked", "masked_loss", "masked_correct", "gradient_norm"], 1.0)


def test_init_from_starts_at_step_0_with_a_new_optimizer_and_warm_up(files, pretrained, tmp_path):
    checkpoint = pretrained / "checkpoints/step-000000030"
    pretrain(files, tmp_path, init_from=checkpoint, train_steps=3, warmup_steps=2, learning_rate=1e-3, keep_every=1)
    assert [(line["step"], line["learning_rate"]) for line in logged(tmp_path)[1:]] == [(1, 0), (2, 5e-4), (3, 1e-3)]
    first = tmp_path / "checkpoints/step-000000001"
    assert_close(weights(first), weights(checkpoint), 0)
    # Only after a single update from empty slots is the one the other's square, to this factor.
    slots = weights(first, "optimizer")
    np.testing.assert_allclose(slots["decoder.bias/exp_avg"] ** 2, 10 * slots["decoder.bias/exp_avg_sq"], rtol=1e-3)


def test_a_tokenizer_that_is_not_the_models_is_refused(files, pretrained, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(reversed(samples.ENTRIES)))
    with pytest.raises(UserError, match="is not the vocabulary that --init_from"):
        pretrain(files, tmp_path / "out", init_from=pretrained, tokenizer=tmp_path / "vocab.txt")


def test_a_vocabulary_that_does_not_know_the_corpus_is_refused(files, tmp_path):
    (tmp_path / "text.txt").write_text("Привет мир the cat\n", encoding="utf-8")
    with pytest.raises(UserError, match=r"50\.0% .* unknown .*'Привет'"):
        pretrain(files, tmp_path / "out", corpus=tmp_path / "text.txt")


def test_corpus_and_output_may_be_remote(files):
    storage.upload(str(files / "corpus.txt"), "memory://remote/corpus.txt")
    pretrain(
        files, "memory://remote/out", corpus="memory://remote/corpus.txt", train_steps=4, save_every=1, log_every=1
    )
    assert [line["step"] for line in logged("memory://remote/out")] == [0, 1, 2, 3, 4]
    assert storage.read_json("memory://remote/out/model/config.json")["model_type"] == "modernbert"


def test_each_source_of_a_mixture_has_its_own_held_out_loss(files, tmp_path):
    other = samples.write_corpus(
        tmp_path / "other.jsonl.gz", [f"the cat {'is near ' * (n % 9)}{'.' * (n // 9)}" for n in range(90)]
    )
    mixture = {"corpus": f"{files / 'corpus.txt'},{other}", "train_steps": 3}
    pretrain(files, tmp_path / "out", **mixture, corpus_weights="80,20")
    last = logged(tmp_path / "out")[-1]
    first, second = last["eval_loss_source_1"], last["eval_loss_source_2"]
    assert first != second and last["eval_loss"] == pytest.approx(0.8 * first + 0.2 * second)
    for weights_, message in (("50,50", "--corpus_weights was 80,20"), ("1", "for each of the 2 part")):
        with pytest.raises(UserError, match=message):
            pretrain(files, tmp_path / "out", **mixture, corpus_weights=weights_)

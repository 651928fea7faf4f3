"""What would spoil or lose a pretraining run without a word."""

import functools
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from maskwright import api, flags, outputs, storage
from maskwright.errors import Interrupted, UserError
from maskwright.hardware.devices import Devices
from maskwright.models.model import Model
from maskwright.training import migrate
from maskwright.training.checkpoints import State
from maskwright.training.initialization import starting_model
from maskwright.training.loop import Evaluation, is_best
from maskwright.training.run_folder import RunPaths
from maskwright.training.settings import TrainingSettings
from pretrain.data.mixture import Mixture
from pretrain.objectives.evaluation import Evaluator
from pretrain.objectives.masking import Masking
from pretrain.objectives.mlm import MaskedLanguageModelling
from pretrain.objectives.rtd import ReplacedTokenDetection
from pretrain.pipeline import Plan
from pretrain.prepare import PrepareSettings, prepare
from pretrain.settings import PretrainSettings
from tests import samples
from tests.commands import arguments, during_step, finetune, logged, pretrain, pretrain_arguments, terminate, weights
from tests.models import assert_close, embedder, packed, saved, tiny


def prepared(files, corpus, folder, **more):
    given = arguments(corpus=corpus, tokenizer=files / "vocab", output_dir=folder, seq_length=24, workers=1, **more)
    prepare(flags.parse(PrepareSettings, given))
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_best_rtd_checkpoint_goes_by_a_score_that_improves_with_both_halves():
    score = functools.partial(ReplacedTokenDetection.score, None)
    before = {"loss": 20.0, "generator_loss": 6.0, "discriminator_auc": 0.7}
    for better in ({"generator_loss": 5.0}, {"discriminator_auc": 0.8}):
        assert score(before | better | {"loss": 21.0}) > score(before)


def test_a_run_that_ends_worse_than_it_began_saves_its_start_also_after_a_stop(files, pretrained, tmp_path, capsys):
    wild = {"init_from": pretrained, "train_steps": 6, "learning_rate": 10, "eval_every": 0, "keep_last": 1}
    with during_step(3, terminate), pytest.raises(Interrupted):
        pretrain(files, tmp_path, **wild)
    pretrain(files, tmp_path, **wild)
    assert_close(weights(tmp_path / "model"), weights(pretrained / "model"), 0)
    assert "for 0 steps" in (tmp_path / "model/README.md").read_text()
    said = capsys.readouterr().err.replace("█", "#")
    assert "gets the weights of step 0" in said and "100%|##########| step 6, done" in said and "warning" not in said


def test_fine_tuning_that_spoils_a_fitted_output_layer_saves_it_as_it_was_fitted(files, pretrained, tmp_path):
    wild = {"init_from": pretrained, "fit_head": True, "train_steps": 4, "learning_rate": 10, "baseline": False}
    scores = finetune(files, tmp_path, **wild, eval_every=0)
    assert scores["step"] == 0 and scores["dev"]["accuracy"] > logged(tmp_path)[-1]["eval_accuracy"]
    name = "model.embeddings.tok_embeddings.weight"
    assert np.array_equal(weights(tmp_path / "model")[name], weights(pretrained / "model")[name])


@pytest.mark.parametrize(
    ("score", "loss", "often", "only_at_the_end"),
    [
        (0.7, 9, True, True),
        (0.6, 1.5, True, True),
        (0.6, 3, False, False),
        (0.5, 0.9, False, True),
        (0.5, 1.1, False, False),
    ],
)
def test_the_start_is_kept_where_it_is_better_but_not_by_chance(score, loss, often, only_at_the_end):
    evaluation, state = Evaluation({"loss": loss}, score), State(untrained=[0.6, 1.0], best_step=0, best_score=0.6)
    assert [is_best(evaluation, state, chooses) for chooses in (True, False)] == [often, only_at_the_end]


def test_a_run_that_fails_before_its_first_save_can_start_again_with_other_flags(files, tmp_path):
    with during_step(1, mock.Mock(side_effect=MemoryError)), pytest.raises(MemoryError):
        pretrain(files, tmp_path, train_steps=1, eval_rows=8)
    with during_step(1, mock.Mock(side_effect=MemoryError)), pytest.raises(MemoryError):
        pretrain(files, tmp_path, train_steps=1, eval_rows=8, seq_length=16)
    assert (tmp_path / "checkpoints/best.txt").read_text() == "step-000000000\n"


def test_evaluation_makes_one_forward_pass(files):
    model = tiny(files, "bert")
    evaluator = Evaluator(MaskedLanguageModelling(model, Masking()), 8, Devices.one())
    model.network = mock.Mock(wraps=model.network)
    evaluator._totals(packed())
    assert model.network.call_count == 1


@pytest.mark.parametrize("left", [b"", b"the cat\n", None])
def test_a_corpus_that_changes_during_a_run_stops_it_with_its_steps_saved(left, files, tmp_path, capsys):
    corpus = shutil.copy(files / "corpus.txt", tmp_path)
    text = storage.read(corpus)
    damage = during_step(2, lambda _: storage.write(corpus, b" " * len(text) if left is None else left))
    with damage, pytest.raises(UserError, match="has been cut short or changed"):
        pretrain(files, tmp_path / "run", corpus=corpus, train_steps=1000)
    storage.write(corpus, text)
    with during_step(1, terminate), pytest.raises(Interrupted):
        pretrain(files, tmp_path / "run", corpus=corpus, train_steps=1000)
    assert "Resuming after step" in capsys.readouterr().err


def test_records_that_are_emptied_during_a_run_stop_it(files, tmp_path):
    prepared(files, files / "corpus.txt", tmp_path / "records")
    emptied = during_step(2, lambda _: os.truncate(tmp_path / "records/rows-000000.tfrecord", 0))
    with emptied, pytest.raises(UserError, match="has changed during the run"):
        pretrain(files, tmp_path / "run", corpus=tmp_path / "records", train_steps=5000)


@pytest.mark.parametrize("pattern", ["", "/**/*.txt"])
def test_a_runs_own_files_and_a_vocabulary_are_not_corpus(pattern, files, tmp_path, capsys):
    shutil.copy(files / "corpus.txt", tmp_path)
    given = {"corpus": f"{tmp_path}{pattern}", "train_steps": 4, "eval_every": 1}
    with during_step(2, terminate), pytest.raises(Interrupted):
        pretrain(files, tmp_path / "run", **given)
    shutil.copytree(files / "vocab", tmp_path / "vocab")
    pretrain(files, tmp_path / "run", **given)
    assert "Resuming after step 2" in capsys.readouterr().err and logged(tmp_path / "run")[-1]["step"] == 4


def test_preparing_again_mends_a_damaged_file_and_notices_any_change_of_the_text(files, tmp_path, capsys):
    corpus, folder = samples.write_corpus(tmp_path / "text.txt", samples.sentences(6000)), tmp_path / "records"
    whole = prepared(files, corpus, folder)
    (folder / "rows-000000.tfrecord").write_bytes(whole["rows-000000.tfrecord"].replace(b"\x05", b"\x06", 1))
    assert prepared(files, corpus, folder) == whole and "is missing or damaged" in capsys.readouterr().err
    corpus.write_text(corpus.read_text().replace("horse", "XXXXX", 1))
    for manifest in (whole["records.json"], whole["records.json"].replace(b'"checksums"', b'"unknown"')):
        (folder / "records.json").write_bytes(manifest)
        with pytest.raises(UserError, match="holds other records"):
            prepared(files, corpus, folder)


def test_a_second_writer_of_one_folder_is_refused(files, tmp_path):
    with outputs.locked(str(tmp_path)):
        with pytest.raises(UserError, match="is in use"):
            prepared(files, files / "corpus.txt", tmp_path)
        with pytest.raises(UserError, match="is in use"):
            api.build_vocab(corpus=files / "corpus.txt", output_dir=tmp_path)


def test_the_workers_of_prepare_end_with_their_parent():
    program = (
        "import functools, time; from pretrain.prepare import _in_parallel\n"
        "for _ in _in_parallel(functools.partial(abs), 2, 2): print(flush=True); time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert parent.stdout.readline()
        parent.kill()
        assert parent.communicate(timeout=30)[0] == b""  # a worker that lived on would hold the pipe open


def test_guessing_words_where_it_harms_the_start_must_be_asked_for_and_then_goes_on(files, tmp_path):
    start = saved(embedder(files), tmp_path / "start")
    given = {"init_from": start, "flagfile": "continue", "train_steps": 2, "eval_rows": 8}
    with pytest.raises(UserError, match=r"spoils its vectors.* --objective=mlm"):
        pretrain(files, tmp_path / "run", **given)
    settings = flags.parse(PretrainSettings, pretrain_arguments(files, tmp_path / "run", **given, objective="mlm"))
    Plan.of(settings, Mixture.open(settings)).objective(Devices.one())
    unasked = flags.parse(PretrainSettings, pretrain_arguments(files, tmp_path / "run", **given))
    assert not migrate.for_identity(unasked, settings.identity()).assumes_mlm


def test_a_start_whose_tokenizer_does_not_suit_it_is_refused_until_that_is_named(files, tmp_path):
    model = tiny(files, "bert")
    start = saved(Model(model.spec.changed(vocab_size=1000), model.head), tmp_path / "start")
    given, paths = {"init_from": str(start), "output_dir": "-"}, RunPaths.under(str(tmp_path / "run"))
    with pytest.raises(UserError, match=r"probably not the model's own.* --tokenizer"):
        starting_model(TrainingSettings(**given), paths)
    assert starting_model(TrainingSettings(**given, tokenizer=str(start)), paths).config["vocab_size"] == 1000

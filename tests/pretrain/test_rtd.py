import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn import metrics

from maskwright import storage
from maskwright.errors import Interrupted, UserError
from maskwright.hub import Repo
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import DISCRIMINATOR, MASKED_LM
from maskwright.models.model import Model
from pretrain.evaluate import EvaluateSettings, evaluate
from pretrain.fill_mask import FillMaskSettings, fill_mask
from pretrain.objectives.masking import IGNORED, Masking
from pretrain.objectives.mlm import masked_logits
from pretrain.objectives.rtd import ReplacedTokenDetection
from pretrain.objectives.saved import open_model
from tests.commands import during_step, finetune, logged, pretrain, terminate, weights
from tests.events import events
from tests.models import assert_close, packed, padded, tiny

WORDS = "electra.embeddings.word_embeddings.weight"
RECIPE = {"objective": "rtd", "train_steps": 8, "learning_rate": 1e-2, "generator_size": 0.5}


def objective(files, temperature=1.0):
    discriminator = tiny(files, "electra", DISCRIMINATOR)
    shared = {
        k: v
        for k, v in discriminator.variables.items()
        if k.split(".")[0] in ("words", "positions", "types", "embedding_norm")
    }
    narrow = discriminator.spec.changed(hidden_size=12, initializer_range=0.3)
    return ReplacedTokenDetection(
        discriminator, Model(narrow, MASKED_LM, shared=shared), Masking(0.3), 50.0, temperature
    )


def chosen(batch):
    result = np.zeros(batch["ids"].shape, bool)
    np.put_along_axis(result, batch["positions"].numpy(), batch["labels"].numpy() != IGNORED, axis=1)
    return result


def certain_of(ids):
    return 100 * tf.one_hot(tf.reshape(ids, [-1]), 29)


@pytest.fixture(scope="module")
def run(files, tmp_path_factory):
    pretrain(files, folder := tmp_path_factory.mktemp("rtd"), model=files / "electra.json", **RECIPE)
    return folder


def test_loss_gradients_and_scores_match_pytorch_given_the_same_samples(files, judge, tmp_path):
    rtd = objective(files)
    for subfolder, model in rtd.models.items():
        storage.write_all(str(tmp_path / subfolder), model.files())
    ids, real = padded(lengths=(40, 33, 12, 25))
    rows = {"ids": ids, "segment_ids": real, "word_starts": np.ones_like(ids, bool), "row": np.arange(4)}
    batch = rtd.prepare({name: tf.constant(array) for name, array in rows.items()})
    with tf.GradientTape() as tape:
        ours = rtd.means(rtd.sums(batch, Dropout()) | rtd.counts(batch))
    variables = [parameter.variable for parameter in rtd.parameters]
    gradients = dict(zip(map(id, variables), tape.gradient(ours["loss"], variables), strict=True))
    corrupted = rtd.corrupt(batch, masked_logits(rtd.masked_lm, batch, Dropout())).numpy()

    labels = np.where(chosen(batch), ids, -100)
    loss, expected, scores = judge(
        "detection", str(tmp_path), batch["inputs"].numpy(), labels, corrupted, ids, real, 50
    )
    assert float(ours["loss"]) == pytest.approx(loss, abs=1e-4)
    for model, theirs in zip(rtd.models.values(), expected, strict=True):
        assert_close(model.export(lambda variable: tf.convert_to_tensor(gradients[id(variable)])), theirs, 1e-4)
    replaced, scores = (corrupted != ids)[real == 1], scores[real == 1]
    assert float(ours["replaced_share"]) == pytest.approx(replaced.mean())
    assert float(ours["discriminator_auc"]) == pytest.approx(metrics.roc_auc_score(replaced, scores), abs=0.01)
    assert float(ours["discriminator_recall"]) == pytest.approx(metrics.recall_score(replaced, scores >= 0))
    assert float(ours["discriminator_precision"]) == pytest.approx(
        metrics.precision_score(replaced, scores >= 0, zero_division=0)
    )


def test_a_sample_equal_to_the_original_is_labelled_original(files, monkeypatch):
    rtd = objective(files)
    batch = rtd.prepare(packed())
    assert all(len(set(row)) == len(row) for row in batch["positions"].numpy())
    always_cat = certain_of(tf.fill(batch["labels"].shape, 5))
    monkeypatch.setattr("pretrain.objectives.mlm.masked_logits", lambda *_: always_cat)
    was_cat = batch["ids"].numpy() == 5
    assert (chosen(batch) & was_cat).any()
    assert np.array_equal(rtd.corrupt(batch, always_cat), np.where(chosen(batch), 5, batch["ids"]))
    sums = rtd.sums(batch, Dropout())
    assert np.sum(sums["replaced_scores"]) == (chosen(batch) & ~was_cat).sum()
    assert np.sum(sums["replaced_scores"] + sums["original_scores"]) == np.sum(batch["segment_ids"] > 0)


def test_it_masks_85_keeps_15_and_puts_in_no_random_words(files):
    batch = objective(files).prepare(packed(rows=2000, length=48))
    inputs, ids = batch["inputs"].numpy()[chosen(batch)], batch["ids"].numpy()[chosen(batch)]
    assert np.all((inputs == 4) | (inputs == ids))
    assert np.mean(inputs == 4) == pytest.approx(0.85, abs=0.01)


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_samples_follow_the_softmax_without_special_tokens_whatever_the_batch(files, temperature):
    rtd = objective(files, temperature)
    batch = rtd.prepare(packed(rows=2000, length=48))
    logits = np.linspace(3, -3, 29, dtype=np.float32)
    corrupted = rtd.corrupt(batch, tf.tile(logits[None], [tf.size(batch["labels"]), 1])).numpy()
    shares = np.bincount(corrupted[chosen(batch)], minlength=29) / chosen(batch).sum()
    assert shares == pytest.approx([0] * 5 + list(softmax(logits[5:] / temperature)), abs=0.008)
    part = {name: tensor[7:9] for name, tensor in batch.items()}
    assert np.array_equal(rtd.corrupt(part, tf.tile(logits[None], [tf.size(part["labels"]), 1])), corrupted[7:9])


def test_both_halves_load_in_transformers_with_equal_logits(run, judge):
    ids, real = padded()
    halves = [
        ("", DISCRIMINATOR, "AutoModelForPreTraining", 16),
        ("generator", MASKED_LM, "AutoModelForMaskedLM", 8),
    ]
    for subfolder, head, loader, width in halves:
        folder = str(run / "model" / subfolder)
        expected, problems = judge("logits", loader, folder, {"input_ids": ids, "attention_mask": real})
        model = open_model(Repo("--model", folder), head)
        actual = model.network(Tokens(ids, real), Dropout()).numpy().reshape(expected.shape)
        assert not problems and model.spec.config["hidden_size"] == width
        np.testing.assert_allclose(actual[real == 1], expected[real == 1], rtol=0, atol=1e-4)
    assert np.array_equal(weights(run / "model")[WORDS], weights(run / "model/generator")[WORDS])


def test_tensorboard_shows_both_halves(run):
    names = ["generator_loss", "discriminator_loss", "accuracy", "replaced_share"]
    names += [f"discriminator_{name}" for name in ("precision", "recall", "auc")]
    assert {f"{group}/{name}" for name in names for group in ("train", "eval")} <= events(run).keys()
    last = logged(run)[-1]
    assert last["loss"] == pytest.approx(last["generator_loss"] + 50 * last["discriminator_loss"])


def test_it_resumes_exactly(files, run, tmp_path):
    with during_step(3, terminate), pytest.raises(Interrupted):
        pretrain(files, tmp_path, model=files / "electra.json", **RECIPE)
    pretrain(files, tmp_path, model=files / "electra.json", **RECIPE)
    for half in ("model", "model/generator"):
        assert_close(weights(tmp_path / half), weights(run / half), 0)


def test_two_published_halves_go_on_together_on_two_replicas(files, run, tmp_path):
    shutil.copytree(run / "model", tmp_path / "discriminator")
    shutil.move(tmp_path / "discriminator/generator", tmp_path / "generator")
    halves = {"init_from": tmp_path / "discriminator", "generator_from": tmp_path / "generator"}
    pretrain(files, tmp_path / "out", objective="rtd", train_steps=2, keep_every=1, strategy="mirrored", **halves)
    # The first step is at the start of the warm-up, so it changes nothing.
    assert_close(weights(tmp_path / "out/checkpoints/step-000000001/generator"), weights(tmp_path / "generator"), 0)
    after = weights(last := tmp_path / "out/checkpoints/step-000000002")[WORDS]
    assert np.array_equal(after, weights(last / "generator")[WORDS])
    assert not np.array_equal(after, weights(run / "model")[WORDS])


def test_a_discriminator_alone_says_what_it_does(files, run, tmp_path, capsys):
    alone = shutil.copytree(run / "model", tmp_path / "alone", ignore=shutil.ignore_patterns("generator"))
    pretrain(files, tmp_path / "out", objective="rtd", train_steps=1, init_from=alone)
    assert "a new generator starts from random weights" in capsys.readouterr().err
    assert_close(weights(tmp_path / "out/model"), weights(alone), 0)
    with pytest.raises(UserError, match=r"is an ELECTRA discriminator.*Give its generator"):
        fill_mask(FillMaskSettings(model=str(alone), text="the [MASK]"))


def test_a_whole_run_is_evaluated_and_fine_tuned(files, run, tmp_path, capsys):
    evaluate(EvaluateSettings(model=str(run), corpus=str(files / "corpus.txt"), eval_rows=16))
    output = capsys.readouterr()
    assert "its generator does the guessing" in output.err
    assert {"loss", "perplexity", "accuracy", "discriminator_auc"} <= json.loads(output.out).keys()
    finetune(files, tmp_path, init_from=run, train_steps=1)
    assert "Left out: discriminator_predictions.dense" in (tmp_path / "run.log").read_text()
    assert np.array_equal(weights(tmp_path / "model")[WORDS], weights(run / "model")[WORDS])


def test_other_families_are_refused(files, tmp_path):
    with pytest.raises(UserError, match=r"needs ELECTRA.*is modernbert"):
        pretrain(files, tmp_path, objective="rtd")

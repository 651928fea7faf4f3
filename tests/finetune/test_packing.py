import dataclasses
import itertools
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from finetune.batching.batcher import Batcher
from finetune.batching.encoder import RowEncoder
from finetune.forward import logits_of
from finetune.objective import Supervised
from maskwright.errors import Interrupted
from maskwright.hardware.devices import Devices, Mode
from maskwright.models.attention import Tokens
from maskwright.models.heads import CLASSIFIER, TAGGER
from maskwright.models.packed import PackedTokens
from tests import samples
from tests.commands import during_step, finetune, terminate, watching_steps, weights
from tests.finetune.parts import loss_of
from tests.models import TWINS, assert_close, gradients_of, padded, tiny

TOKENIZER = samples.tokenizer()


def numbered(rows, size, parts):
    """Packs batches of any size. A row's target is one more than its number."""
    with mock.patch("finetune.batching.packing._FEWEST_TOKENS", 0):
        return Batcher(rows, lambda chosen, width: chosen + 1, size, 128, 0, parts=parts)


@given(st.integers(1, 90), st.sampled_from([(1, 1), (1, 4), (2, 2), (2, 6), (3, 3)]), st.integers(1, 3))
def test_an_epoch_has_every_text_once_and_whole_in_the_same_batches_on_any_devices(count, division, each):
    (workers, parts), texts = division, samples.sentences(count)
    rows, size = RowEncoder(TOKENIZER, 40)(texts), parts * each
    batches, alone, seen = numbered(rows, size, parts), numbered(rows, size, 1)(5), []
    for shares in itertools.islice(
        zip(*(batches(5, None, at, workers) for at in range(workers)), strict=True), -(-count // size)
    ):
        batch = {name: np.concatenate([share[name] for share, _ in shares]) for name in shares[0][0]}
        assert sorted(batch["targets"]) == sorted(next(alone)[0]["targets"])
        lengths = batch["segment_ids"].sum(axis=1)
        assert (batch["packing"].sum(axis=1) == 1).all()
        assert (batch["packing"] * lengths[:, None]).reshape(parts, each, -1).sum(axis=1).max() <= len(batch["ids"].T)
        for ids, length, target in zip(batch["ids"], lengths, batch["targets"], strict=True):
            assert ids[:length].tolist() == (TOKENIZER.encode([texts[target - 1]])[0].ids if target else [])
        seen += filter(None, batch["targets"])
    assert sorted(seen) == list(range(1, count + 1))


def test_texts_of_very_different_lengths_leave_little_padding():
    words = np.random.default_rng(0).gamma(2, 8, 3200).astype(int)
    rows = RowEncoder(TOKENIZER, 128)(["cat " * count for count in words])
    batches = [batch for batch, _ in itertools.islice(numbered(rows, 32, 1)(1), 100)]
    shapes = [(batch["packing"].shape[1], batch["ids"].shape[1]) for batch in batches]
    assert len(set(shapes)) <= 3 and rows.lengths.sum() > 0.9 * np.prod(shapes, axis=1).sum()


@pytest.mark.parametrize(
    ("family", "config"),
    [*((name, {}) for name in samples.CONFIGS if name not in TWINS), ("modernbert", {"classifier_pooling": "mean"})],
)
def test_a_packed_text_gets_the_logits_that_it_gets_alone(files, family, config):
    model = tiny(files, family, CLASSIFIER, **config)
    ids, real = padded(lengths=(12, 7, 0, 3, 10))
    alone = {"ids": ids, "segment_ids": real, "type_ids": ids % 2}
    wide = {name: np.pad(array, [(0, 0), (0, 130)]) for name, array in alone.items()}  # past the last position
    packed = wide | {"packing": np.eye(3, dtype=np.int32)[[2, 0, 0, 2, 2]]}
    actual, expected = (
        logits_of(model, tf.nest.map_structure(tf.constant, batch), long=False).numpy()[real.any(axis=1)]
        for batch in (packed, alone)
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_a_spare_text_may_follow_a_full_last_row(files):
    ids, real = padded(lengths=(12, 0))
    alone, model = {"ids": ids, "segment_ids": real, "type_ids": 0 * ids}, tiny(files, "bert", CLASSIFIER)
    actual, expected = (
        logits_of(model, tf.nest.map_structure(tf.constant, batch), long=False)[0]
        for batch in (alone | {"packing": np.ones((2, 1), np.int32)}, alone)
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_packed_rows_hold_one_text_after_another():
    ids, packing = np.int32([[5, 6, 0, 0], [7, 8, 9, 0], [4, 0, 0, 0]]), np.int32([[0, 1], [1, 0], [0, 1]])
    tokens = PackedTokens(Tokens(tf.constant(ids), tf.constant(np.sign(ids))), tf.constant(packing))
    assert tokens.ids.numpy().tolist() == [[7, 8, 9, 0], [5, 6, 4, 0]]
    assert tokens.positions.numpy().tolist() == [[0, 1, 2, 0], [0, 1, 0, 0]]


def test_packing_and_narrowing_leave_a_taggers_gradient_as_it_was(files):
    rows = RowEncoder(TOKENIZER, 24)(samples.sentences(7, nouns=samples.ANIMALS))
    batch, _ = next(numbered(rows, 8, 4)(0))
    batch["targets"] = batch["ids"] % 4 * batch["segment_ids"]
    plain, spared = (
        Supervised(tiny(files, "bert", TAGGER, num_hidden_layers=1), loss_of("tagging", "abc")) for _ in range(2)
    )
    spared.models[""].narrow(rows.ids)
    spared.varying_shapes, devices = True, dataclasses.replace(Devices.one(), mode=Mode.KERNELS, shards=2)
    loss, gradients = gradients_of(spared, batch, devices, accumulation_steps=2)
    expected_loss, expected = gradients_of(plain, {name: batch[name] for name in batch if name != "packing"})
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert_close(gradients, expected, 1e-5)


def test_a_packed_run_resumes_exactly_and_keeps_the_embeddings_of_absent_tokens(files, pretrained, tmp_path):
    recipe = {"init_from": pretrained, "batch_size": 32, "seq_length": 16, "epochs": 2, "dropout": 0.1}
    with watching_steps() as steps:
        finetune(files, tmp_path / "unbroken", **recipe)
    assert [is_packed for _, is_packed in steps] == [True] * 8
    with during_step(3, terminate), pytest.raises(Interrupted):
        finetune(files, tmp_path / "stopped", **recipe)
    finetune(files, tmp_path / "stopped", **recipe)
    assert_close(*(weights(tmp_path / run / "checkpoints/step-000000008") for run in ("stopped", "unbroken")), 0)
    before, after = (
        next(
            table
            for name, table in weights(run / "model").items()
            if "embeddings.weight" in name and len(table) == TOKENIZER.size
        )
        for run in (pretrained, tmp_path / "stopped")
    )
    used = RowEncoder(TOKENIZER, 16)([text for text, _ in samples.labelled(100)]).ids
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == np.unique(used).tolist()


def test_a_packed_run_is_the_same_on_two_replicas_with_several_steps_in_a_call(files, tmp_path):
    given = {"batch_size": 32, "epochs": 1, "dropout": 0.1, "baseline": False, "adam_epsilon": 1e-4}
    with watching_steps() as steps:
        finetune(files, tmp_path / "plain", **given)
    assert [is_packed for _, is_packed in steps] == [True] * 4
    finetune(files, tmp_path / "divided", **given, strategy="mirrored", steps_per_call=4, log_every=4)
    assert_close(*(weights(tmp_path / run / "model") for run in ("divided", "plain")), 1e-5)

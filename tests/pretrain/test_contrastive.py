import functools
import itertools
import json
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from maskwright import api
from maskwright.corpus.corpus import Corpus
from maskwright.errors import Interrupted
from maskwright.hardware.devices import Devices, Mode, mirrored
from maskwright.models.definition import Definition
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.training.contrast import contrast
from maskwright.training.settings import TrainingSettings
from maskwright.training.step import Step
from pretrain.data.grouping import grouped
from pretrain.data.packing import pack_once, stack
from pretrain.data.pairing import QUERIES, Pairer
from pretrain.data.source import Source
from pretrain.data.stream import Lanes
from pretrain.objectives.contrastive import Contrastive
from tests import samples
from tests.commands import during_step, logged, pretrain, terminate, weights
from tests.models import assert_close, embedder, gradients_of, saved

PAIRER = functools.partial(Pairer, definition=Definition(64))


def documents(count):
    return [
        " ".join(samples.sentences(1 + at % 6, at, [noun]))
        for at, noun in zip(range(count), itertools.cycle(samples.ANIMALS + samples.TOOLS))
    ]


@given(st.lists(st.integers(1, 200), min_size=1, max_size=4), st.integers(32, 80), st.integers(0, 9))
def test_a_row_has_whole_queries_and_a_document_from_one_text(sizes, length, seed):
    tokenizer, nouns = samples.tokenizer(), ["cat", "dog", "saw", "drill"]
    texts = [
        " ".join(noun + "." * (at % (7 + seed) == 5) for at in range(size))
        for noun, size in zip(nouns, sizes, strict=False)
    ]
    seen = set()
    for row in pack_once([texts], tokenizer, length, PAIRER):
        (noun,) = set(map(tokenizer.token, row.ids)) & {*nouns}
        seen.add(noun)
        assert set(row.segment_ids) - {0} == set(np.flatnonzero(row.targets) + 1) >= {1, QUERIES + 1}
        for number in np.flatnonzero(row.targets) + 1:
            first, *inner, last = row.ids[row.segment_ids == number]
            assert inner and (first, last) == (tokenizer.cls_id, tokenizer.sep_id)
    assert len(seen) == len(texts)


def test_a_document_that_is_right_for_a_query_is_never_held_against_it():
    vectors = tf.constant([[[1.0, 0]] * 2, [[1, 0]] * 2, [[1, 0]] * 2, [[0, 0]] * 2])
    losses, _ = contrast(vectors, tf.constant([[1.0, 7], [1, 8], [2, 8], [0, 0]]), queries=1)
    np.testing.assert_allclose(losses[:, 0], [0, 0, np.log(2), 0], atol=1e-5)


def test_batches_are_of_like_rows_and_the_same_after_a_stop_and_on_two_workers(tmp_path):
    corpus = samples.write_corpus(tmp_path / "corpus.txt", documents(300))
    lanes = Lanes([Source(Corpus(str(corpus)))], [1], samples.tokenizer(), 64, 0, 4, PAIRER)

    def dealt(count, position=None, worker=0, workers=1):
        return list(itertools.islice(grouped(lanes.batches, 100, 8, position, worker, workers), count))

    def numbers(batches):
        return np.array([batch["row"] for batch, _ in batches])

    def nouns(batches):
        return np.mean([len(set(batch["ids"].ravel()) & set(range(5, 11))) for batch, _ in batches])

    whole = dealt(27)
    assert sorted(numbers(whole[:24]).ravel()) == list(range(192))
    assert nouns(whole) < 0.8 * nouns(itertools.islice(lanes.batches(8), 27))
    for stop in (3, 12, 14):
        second = dealt(27 - stop, json.loads(json.dumps(whole[stop - 1][1])), 1, 2)
        np.testing.assert_equal([one["ids"] for one, _ in second], [one["ids"][1::2] for one, _ in whole[stop:]])


@pytest.fixture(scope="module")
def reference(files, judge, tmp_path_factory):
    rows = list(pack_once([documents(12)], samples.tokenizer(), 64, PAIRER))[:7]
    texts = [
        [row.ids[row.segment_ids == number + 1].tolist() for number in np.flatnonzero(row.targets)] for row in rows
    ]
    queries, own = zip(*((query, at) for at, (*some, _) in enumerate(texts) for query in some), strict=True)
    assert len(set(map(tuple, queries))) == len(queries) > len(rows)
    folder = saved(embedder(files), tmp_path_factory.mktemp("start"))
    return stack(rows, 0, 8), judge("contrastive_gradients", folder, queries, [own[-1] for own in texts], own)


@pytest.mark.parametrize(
    ("replicas", "parts", "how"),
    [
        (1, 1, {}),
        (2, 1, {}),
        (2, 2, {}),
        (1, 1, {"shards": 2, "mode": Mode.KERNELS}),
        (1, 2, {"shards": 2, "mode": Mode.XLA}),
        (2, 1, {"mode": Mode.XLA}),
    ],
)
def test_the_update_is_pytorchs_however_the_batch_is_divided(replicas, parts, how, files, reference):
    strategy = mirrored("/device:CPU:0", "/device:CPU:1") if replicas == 2 else tf.distribute.get_strategy()
    with strategy.scope():
        objective = Contrastive(embedder(files))
    batch, (expected_loss, expected) = reference
    loss, gradients = gradients_of(objective, batch, Devices(strategy, tf.float32, **how), accumulation_steps=parts)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert_close(gradients, expected, 2e-5)


def test_accumulation_drops_the_same_units_in_both_of_its_passes(files, reference):
    """Only then is its gradient that of its loss."""
    model = embedder(files)
    dropping = Model(model.spec.with_dropout(0.3), model.head, shared=model.variables)
    step = Step(
        Contrastive(dropping),
        TrainingSettings(output_dir="-", tokenizer="-", accumulation_steps=2, clip_norm=0),
        Devices.one(),
    )
    batch, bias = tf.nest.map_structure(tf.constant, reference[0]), model.variables["embedding_norm.bias"]
    step(batch, 1, 0.0)
    gradient = 10 * step.optimizer.slot(next(iter(step.optimizer.slots)))(bias).numpy()
    losses = []
    for sign in (1, -2):
        bias.assign_add(sign * 1e-2 * gradient / np.linalg.norm(gradient))
        losses.append(step(batch, 1, 0.0)["loss"])
    assert (losses[0] - losses[1]) / 2e-2 == pytest.approx(np.linalg.norm(gradient), rel=0.02)


def test_a_run_learns_resumes_exactly_and_loads_in_sentence_transformers(files, judge, tmp_path):
    corpus = samples.write_corpus(
        tmp_path / "corpus.txt", [" ".join(samples.sentences(3, seed)) for seed in range(600)]
    )
    flags = {"objective": "contrastive", "corpus": corpus, "seq_length": 48, "train_steps": 30, "learning_rate": 1e-2}
    flags |= {"eval_every": 15, "dropout": 0.1, "log_every": 10}
    pretrain(files, tmp_path / "whole", **flags)
    with during_step(9, terminate), pytest.raises(Interrupted):
        pretrain(files, tmp_path / "broken", **flags)
    pretrain(files, tmp_path / "broken", **flags)
    assert_close(weights(tmp_path / "broken/model"), weights(tmp_path / "whole/model"), 0)
    first, *_, last = logged(tmp_path / "whole")
    assert last["loss"] < 0.9 * first["loss"] and last["eval_accuracy"] > 0
    ours = api.embed(tmp_path / "whole", texts := [*documents(3), " ".join(documents(9))])
    np.testing.assert_allclose(judge("vectors", str(tmp_path / "whole/model"), texts), ours, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, atol=1e-5)


def test_a_plain_encoder_learns_at_a_far_higher_rate_than_an_embedding_model():
    plain = ModelSpec.new("modernbert-tiny", samples.tokenizer()).embedding()
    assert Contrastive.default_rate(plain, None) == 2e-3
    with mock.patch.object(ModelSpec, "is_embedder", True):
        assert Contrastive.default_rate(plain, None) == 6e-5

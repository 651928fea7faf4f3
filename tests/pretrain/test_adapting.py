"""Aiming pretraining at a task, sparing the encoder a new head's gradients, and sizing a new model."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright import flags
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.nearest import nearest
from maskwright.errors import Interrupted
from maskwright.models.heads import CLASSIFIER
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.storage import write_all
from pretrain import sizing
from pretrain.data.mixture import Mixture
from pretrain.pipeline import Plan
from pretrain.settings import PretrainSettings
from tests import samples
from tests.commands import during_step, logged, pretrain, pretrain_arguments, terminate, weights
from tests.models import assert_close
from tests.samples import write_corpus


def about(topic, count, seed):
    choose = random.Random(seed)
    return [" ".join(f"{choose.choice([topic, 'any'])}{choose.randrange(60)}" for _ in range(12)) for _ in range(count)]


def test_the_passages_that_are_like_the_tasks_texts_are_found_among_many_others(tmp_path):
    task, wanted = about("law", 100, 0), about("law", 200, 1)
    corpus = Corpus(str(write_corpus(tmp_path / "all.txt", [*about("sea", 3000, 2), *wanted, *wanted, *task])))
    found = nearest(corpus, task, 300, is_barred=wanted[0].__eq__)
    assert len({*found.alike, *found.others} - {*task, wanted[0]}) == 300
    assert set(found.alike) <= set(wanted) and len(found.alike) > 150
    assert set(nearest(corpus, task, 50).alike) <= set(wanted)


def test_a_new_head_is_fitted_to_the_frozen_encoder_and_only_the_tasks_tokens_learn(files, tmp_path):
    spec = ModelSpec.new(str(files / "bert.json"), samples.tokenizer()).changed(id2label={"0": "a", "1": "b"})
    write_all(str(start := tmp_path / "start"), Model(spec, CLASSIFIER).files())
    task, corpus = (write_corpus(tmp_path / f"{at}.txt", samples.sentences(400, at, samples.ANIMALS)) for at in (1, 2))
    given = {"init_from": start, "corpus": corpus, "task_corpus": task, "flagfile": "continue", "eval_rows": 8}
    given |= {"train_steps": 24, "log_every": 1, "keep_every": 1, "eval_every": 0}
    with during_step(8, terminate), pytest.raises(Interrupted):  # Six of these are the head's.
        pretrain(files, run := tmp_path / "run", **given)
    before, first = weights(start), weights(run / "checkpoints/step-000000001")  # Its rate was 0.
    assert all(np.array_equal(first[name], before[name]) for name in first.keys() & before.keys())
    assert np.ptp(first["cls.predictions.transform.LayerNorm.weight"]) > 0 and logged(run)[0]["eval_loss"] < 3.1
    pretrain(files, run, **given)
    name, ids = "bert.embeddings.word_embeddings.weight", spec.tokenizer.vocabulary
    moved = (weights(run / "checkpoints/step-000000024")[name] != before[name]).any(axis=1)
    assert moved[ids["cat"]] and not moved[ids["drill"]]
    last = weights(run / "checkpoints/step-000000024")
    expected = {name: 0.7 * own + 0.3 * before.get(name, own) for name, own in last.items()}
    assert_close(weights(run / "model"), expected, 1e-6)


@given(st.floats(1e9, 1e20), st.integers(10**4, 10**12), st.floats(1, 100))
def test_more_time_or_text_never_chooses_a_smaller_model(operations, text, more):
    def size(*budget):
        return list(sizing.SIZES).index(sizing.largest(*budget, 8192, 0.25))

    assert size(operations, text) <= min(size(operations * more, text), size(operations, round(text * more)))


def test_the_minutes_choose_the_model_with_its_batch_unless_the_user_does(files, tmp_path, monkeypatch):
    def planned(**more):
        given = pretrain_arguments(files, tmp_path, model=None, batch_size=None, seq_length=None, **more)
        settings = flags.parse(PretrainSettings, ["--flagfile=laptop", *given])
        own = Plan.of(settings, Mixture.open(settings)).settings
        return own.model, own.batch_size

    monkeypatch.setattr("pretrain.pipeline.training_rate", lambda settings: 5e10)
    assert planned(train_minutes=600) == ("modernbert-tiny", 16)  # The text is too little for more.
    monkeypatch.setattr(sizing, "_MOST_EPOCHS", 1e9)
    assert [planned(train_minutes=minutes)[0] for minutes in (1, 30)] == ["modernbert-tiny", "modernbert-mini"]
    assert planned(train_minutes=1e6) == ("modernbert-base", 1024)

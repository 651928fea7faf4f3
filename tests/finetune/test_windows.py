import itertools
import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from finetune.batching import windows as windowing
from finetune.batching.batcher import Batcher
from finetune.batching.encoder import RowEncoder
from finetune.objective import Supervised
from finetune.serving.predictor import Predictor
from finetune.tasks import TASKS
from maskwright import api
from maskwright.hardware.devices import Devices
from maskwright.models.dropout import Dropout
from maskwright.models.heads import CLASSIFIER
from tests import samples, tokenizers
from tests.commands import finetune
from tests.finetune.parts import loss_of, scorecard
from tests.models import tiny

TOKENIZERS = [samples.tokenizer(), tokenizers.byte_level(), tokenizers.unigram()]
TEXTS = st.lists(st.sampled_from([*samples.FILLERS, " ", " ", " ", "\n", ",", "é", "e\u0301", "猫"]), max_size=60).map(
    "".join
)


@given(st.lists(TEXTS, min_size=1, max_size=3), st.sampled_from(TOKENIZERS), st.integers(8, 20), st.integers(0, 12))
def test_every_token_is_owned_by_exactly_one_window(texts, tokenizer, length, overlap):
    rows = RowEncoder(tokenizer, length, "windows", overlap)(texts)
    ids = rows.padded(np.arange(len(rows.lengths)), length, 0)["ids"]
    assert rows.lengths.max() <= length
    for at, encoding in enumerate(tokenizer.encode(texts)):
        assert rows.by_token(ids, at).tolist() == encoding.ids[1:-1]
        assert "".join(texts[at][start:end] for start, end in rows.words_of(at)) == "".join(texts[at].split())


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_text_that_is_tokenized_in_pieces_has_the_same_tokens_and_words(tokenizer, monkeypatch):
    encoder, texts = RowEncoder(tokenizer, 16, "windows", 4), [" ".join(samples.sentences(30))]
    whole = encoder(texts)
    monkeypatch.setattr(windowing, "_PIECE", 40)
    np.testing.assert_equal(vars(encoder(texts)), vars(whole))


@pytest.mark.parametrize("question", [None, "the cat"])
def test_the_windows_are_those_of_transformers(question, files, judge):
    text = " ".join(samples.sentences(9))
    rows = RowEncoder(samples.tokenizer(), 20, "windows", 5)([(question, text) if question else text])
    theirs = judge("windows", str(files / "vocab"), question or text, question and text, 20, 5)
    assert len(theirs) > 3 and [row.tolist() for row in np.split(rows.ids, rows.starts[1:])] == theirs


def test_training_takes_the_loss_of_the_pooled_prediction_whatever_the_workers(files):
    model = tiny(files, "bert", CLASSIFIER, maskwright={"seq_length": 12, "truncation": "windows"})
    texts, loss = samples.sentences(7), loss_of("classification", "abc", targets := np.arange(7, dtype=np.int32) % 3)
    predictor = Predictor.of(model, TASKS["classification"], loss.decoder, 4, Devices.one())
    rows, objective = predictor.encoder(texts), Supervised(model, loss)
    batcher = Batcher(rows, loss.row_targets(rows), 8, 12, 0, most_windows=4)
    shares = [tf.nest.map_structure(tf.constant, next(batcher(0, None, worker, 2))[0]) for worker in range(2)]
    assert len(rows.lengths) > 7 == sum(objective.counts(batch)["examples"] for batch in shares)
    summed = sum(objective.sums(batch, Dropout())["summed_loss"] for batch in shares)
    expected = scorecard("classification", "abc", predictor.outputs(texts), targets).losses().sum()
    assert float(summed) == pytest.approx(expected, rel=1e-5)


def test_a_text_with_too_many_windows_shows_others_each_epoch():
    rows = RowEncoder(samples.tokenizer(), 12, "windows")([" ".join(samples.sentences(5))])
    batches = Batcher(rows, lambda chosen, width: chosen, 1, 12, 0, most_windows=2)(0)
    assert (
        len({row.tobytes() for batch, _ in itertools.islice(batches, 30) for row in batch["ids"][0]})
        == len(rows.lengths)
        > 2
    )


def test_a_label_that_only_the_end_shows_is_learned_predicted_and_served(files, tmp_path, capsys):
    choose = random.Random(0)
    rows = [
        (" ".join([*choose.choices(samples.FILLERS[:6], k=choose.randint(15, 30)), text]), label)
        for text, label in samples.labelled(200)
    ]
    table = {
        "train_file": samples.write_table(tmp_path / "long.csv", rows),
        "dev_file": None,
        "seq_length": 16,
        "baseline": False,
    }
    finetune(files, tmp_path / "head", **table, train_steps=1)
    assert "--truncation=windows reads all of each" in capsys.readouterr().err
    scores = finetune(
        files, tmp_path / "run", **table, truncation="windows", learning_rate=1e-2, epochs=8, batch_size=None
    )
    assert scores["test"]["accuracy"] == 1 and not any(scores["truncated"].values())
    assert "--batch_size=8\n" in (tmp_path / "run/run.flags").read_text()
    signatures = tf.saved_model.load(api.export(model=tmp_path / "run", output_dir=tmp_path / "served")).signatures
    texts = [rows[0][0], "a saw", rows[-1][0] * 30]
    for served, given_texts in (
        (signatures["serving_default"](text=tf.constant(texts)), texts),
        (
            signatures["pairs"](text=tf.constant(texts), text_pair=tf.constant(texts[1:] + texts[:1])),
            zip(texts, texts[1:] + texts[:1], strict=True),
        ),
    ):
        expected = [list(one["scores"].values()) for one in api.predict(tmp_path / "run", given_texts)]
        np.testing.assert_allclose(served["scores"], expected, atol=1e-5)

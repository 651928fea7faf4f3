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
from finetune.export.graph.windows import GraphWindows
from finetune.objective import Supervised
from finetune.serving.predictor import Predictor
from finetune.tasks import TASKS
from maskwright import api
from maskwright.hardware.devices import Devices
from maskwright.models.dropout import Dropout
from maskwright.models.heads import CLASSIFIER
from maskwright.tokenizer import wordpiece
from maskwright.training.run_folder import find_model
from tests import samples, tokenizers
from tests.commands import finetune
from tests.finetune.parts import loss_of, scorecard
from tests.models import tiny

TOKENIZERS = [samples.tokenizer(), tokenizers.byte_level(), tokenizers.unigram()]
TEXTS = st.lists(st.sampled_from([*samples.FILLERS, " ", " ", " ", "\n", ",", "é", "e\u0301", "猫"]), max_size=60).map(
    "".join
)
COUNTING = wordpiece.learned([*samples.ENTRIES, *map(str, range(200))], cased=False, strip_accents=False)


def counted_pair(first, second):
    """Two texts of these lengths, in which no token comes twice."""
    return " ".join(map(str, range(first))), " ".join(map(str, range(100, 100 + second)))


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


@given(st.integers(0, 70), st.integers(0, 70), st.integers(8, 20), st.integers(0, 12))
def test_both_texts_of_a_pair_are_read_whole_in_no_more_windows_than_tokens(first, second, length, overlap):
    rows = RowEncoder(COUNTING, length, "windows", overlap, whole_pairs=True)([counted_pair(first, second)])
    assert set(map(COUNTING.token, rows.ids)) == {"[CLS]", "[SEP]", *" ".join(counted_pair(first, second)).split()}
    assert rows.lengths.max() <= length and len(rows.lengths) <= max(first, second, 1) and not rows.truncated.any()
    assert (len(rows.lengths) == 1) == (first + second + 3 <= length)


@pytest.mark.parametrize("whole", [False, True])
def test_a_saved_models_graph_cuts_the_same_windows_of_pairs(whole):
    encoder = RowEncoder(COUNTING, 12, "windows", 2, whole_pairs=whole, offsets=False)
    pairs = [counted_pair(first, second) for first in (0, 3, 5, 6, 40) for second in (1, 4, 5, 23, 41)]

    def tokenize(texts):
        each = COUNTING.backend.encode_batch([text.decode() for text in texts.numpy()], add_special_tokens=False)
        return tf.ragged.constant([one.ids for one in each], row_splits_dtype=tf.int32)

    served = GraphWindows(encoder, tokenize, None, list(map(tf.constant, zip(*pairs, strict=True))))
    rows = encoder(pairs)
    assert (
        served.batch["input_ids"].numpy().tolist() == rows.padded(np.arange(len(rows.lengths)), 12, 0)["ids"].tolist()
    )
    assert rows.truncated.any() != whole


@pytest.mark.parametrize(("packs", "family"), [(False, "bert"), (True, "bert"), (True, "xlnet")])
def test_training_takes_the_loss_of_the_pooled_prediction_whatever_the_workers(packs, family, files, monkeypatch):
    monkeypatch.setattr("finetune.batching.packing._FEWEST_TOKENS", 0 if packs else 1000)
    model = tiny(files, family, CLASSIFIER, maskwright={"seq_length": 12, "truncation": "windows"})
    texts = ["a cat", "the old dog", "a saw", "a drill", "dog", " ".join(samples.sentences(3)), "the cat " * 7]
    loss = loss_of("classification", "abc", targets := np.arange(7, dtype=np.int32) % 3)
    predictor = Predictor.of(model, TASKS["classification"], loss.decoder, 4, Devices.one())
    rows, objective = predictor.encoder(texts), Supervised(model, loss)
    batcher = Batcher(rows, loss.row_targets(rows), 8, 12, 0, most_windows=16, parts=2)
    shares = [tf.nest.map_structure(tf.constant, next(batcher(0, None, worker, 2))[0]) for worker in range(2)]
    assert len(rows.lengths) > 7 == sum(objective.counts(batch)["examples"] for batch in shares)
    assert ("packing" in shares[0]) == packs and shares[0]["ids"].shape[1] < batcher.counts.max()
    summed = sum(objective.sums(batch, Dropout())["summed_loss"] for batch in shares)
    expected = scorecard("classification", "abc", predictor.outputs(texts), targets).losses().sum()
    assert float(summed) == pytest.approx(expected, rel=1e-5)


def first_epoch(truncation, texts):
    rows = RowEncoder(samples.tokenizer(), 128, truncation, 16)(texts)
    most = 16 if truncation == "windows" else None
    batches = Batcher(rows, lambda chosen, width: chosen * 0, 32, 128, 0, most_windows=most, parts=2)(0)
    return rows, [batch for batch, _ in itertools.islice(batches, len(texts) // 32)]


def test_short_texts_get_the_batches_that_they_get_without_windows():
    np.testing.assert_equal(*(first_epoch(way, samples.sentences(320))[1] for way in ("head", "windows")))


def test_a_few_long_texts_are_read_whole_in_packed_batches_of_a_few_shapes():
    words = np.random.default_rng(0).gamma(4, 15, 1600).astype(int)
    rows, batches = first_epoch("windows", ["cat " * count for count in words])
    shown = np.concatenate([batch["row"].ravel() for batch in batches])
    assert sorted(shown[shown >= 0]) == list(range(len(rows.lengths))) and len(rows.lengths) > 1630
    shapes = [(2 * batch["packing"].shape[2], *batch["ids"].shape[1:]) for batch in batches]
    assert len(set(shapes)) <= 2 and rows.lengths.sum() > 0.9 * sum(count * width for count, _, width in shapes)


def test_a_text_with_too_many_windows_shows_others_each_epoch():
    rows = RowEncoder(samples.tokenizer(), 12, "windows")([" ".join(samples.sentences(5))])
    batches = Batcher(rows, lambda chosen, width: chosen, 1, 12, 0, most_windows=2)(0)
    shown = [batch["row"][0].tolist() for batch, _ in itertools.islice(batches, 30)]
    assert set(map(len, shown)) == {2} and set(np.ravel(shown)) == set(range(len(rows.lengths))) > {0, 1}


def test_a_label_that_only_the_end_shows_is_learned_predicted_and_served(files, tmp_path):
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
    scores = finetune(files, tmp_path / "run", **table, learning_rate=1e-2, epochs=8)
    assert scores["test"]["accuracy"] == 1 and not any(scores["truncated"].values())
    signatures = tf.saved_model.load(api.export(model=tmp_path / "run", output_dir=tmp_path / "served")).signatures
    texts = [rows[0][0], "a saw", rows[-1][0] * 30]
    expected = [list(one["scores"].values()) for one in api.predict(tmp_path / "run", texts)]
    np.testing.assert_allclose(signatures["serving_default"](text=tf.constant(texts))["scores"], expected, atol=1e-5)
    predictor, others = Predictor.load(find_model("model", str(tmp_path / "run")), 8), texts[1:] + texts[:1]
    logits = predictor.outputs(list(zip(texts, others, strict=True)))
    served = signatures["pairs"](text=tf.constant(texts), text_pair=tf.constant(others))
    np.testing.assert_allclose(served["scores"], tf.nn.softmax(logits), atol=1e-5)

import json
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from finetune.batching.encoder import RowEncoder
from finetune.data.texts import is_empty
from finetune.export.graph.rows import ends_of_long_texts, truncated_rows
from finetune.export.graph.tokenizer import UnsupportedTokenizer
from finetune.export.saved_model import _blank_empty_texts
from finetune.export.saved_model import in_graph as graph_tokenizer
from finetune.tasks import TASKS
from maskwright import api, storage
from maskwright.errors import UserError
from maskwright.models.heads import CLASSIFIER, MASKED_LM, TAGGER
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.tokenizer import wordpiece
from maskwright.tokenizer.extending import keeping
from maskwright.tokenizer.words import word_bounds
from tests import samples, tokenizers
from tests.models import padded, tiny

# Characters on which Unicode versions, normal forms and the libraries' classes of characters differ.
AWKWARD = (
    "aeEé ßİΣ#_[]$中がかｶ한कোাে\u0301\u0323\u0307\u3099\u1112\u1161\u11ab\u093c\u200c\u00ad\x00\x85\u2028\ufffd\ufffe"
)
AWKWARD += "\u1dfb\u07fd\u1b44\u302e\U0001d165\U00011935\U00011930\U00011938\U000105d2\U0002b820\u061d\uf900\ue000"
WORDS = ["[SEP]", "__", "___", "cats", "a" * 99, "<mask>", "  ", "\n", "\t", "'", "'s", "'ll", "12"]
TEXTS = st.lists(st.sampled_from([*AWKWARD, *WORDS]) | st.characters(codec="utf-8"), max_size=30).map("".join)
_SERVE = """
import json, sys, tensorflow as tf, tensorflow_text
answer = tf.saved_model.load(sys.argv[1]).signatures["serving_default"](text=tf.constant(json.load(sys.stdin)))
assert not {"maskwright", "finetune", "tokenizers"} & set(sys.modules)
print(json.dumps({name: value.numpy().tolist() for name, value in answer.items()}, default=bytes.decode))
"""


def ragged(rows):
    return tf.ragged.constant(rows, row_splits_dtype=tf.int32)


@pytest.fixture(scope="module", params=["ours", "ours cased", "BERT's", "RoBERTa's", "ModernBERT's"])
def both(request, tmp_path_factory):
    """A tokenizer in which each of those characters has an id of its own, and its twin in the graph."""
    forms = "".join(unicodedata.normalize(form, AWKWARD + AWKWARD.lower()) for form in ("NFC", "NFD"))
    letters = sorted(set(forms + AWKWARD + "ạẹė") - set(" \x85\u2028"))
    entries = list(dict.fromkeys([*samples.ENTRIES, *letters, *(f"##{letter}" for letter in letters)]))
    if request.param == "BERT's":
        (path := tmp_path_factory.mktemp("bert") / "vocab.txt").write_text("\n".join(entries), encoding="utf-8")
        tokenizer = wordpiece.from_vocab_file(str(path), cased=False, strip_accents=True)
    elif "'s" in request.param:
        tokenizer = tokenizers.byte_level() if request.param == "RoBERTa's" else tokenizers.modern([forms, *WORDS])
    else:
        tokenizer = keeping(wordpiece.learned(entries, "cased" in request.param, False), ["__", "___"])
    twin, texts = graph_tokenizer(tokenizer), [tf.TensorSpec([None], tf.string)]
    in_graph = tf.function(twin.__call__, texts, autograph=False)
    in_graph.spans = tf.function(twin.spans, texts, autograph=False)
    return tokenizer, in_graph


@settings(max_examples=60)
@given(texts=st.lists(TEXTS, max_size=8))
def test_the_graph_gives_the_ids_of_the_saved_tokenizer(both, texts):
    tokenizer, in_graph = both
    expected = [one.ids for one in tokenizer.backend.encode_batch(texts, add_special_tokens=False)]
    assert in_graph(tf.constant(texts, tf.string)).to_list() == expected


@given(texts=st.lists(TEXTS, min_size=1, max_size=4))
def test_the_graph_finds_the_same_words_at_the_same_characters(both, texts):
    tokenizer, in_graph = both
    # Normalizing may reorder marks, so which token has which is left open.
    rows, (starts, ends, opens) = (
        RowEncoder(tokenizer, 64, "windows")(texts),
        map(np.array, in_graph.spans(tf.constant(texts))),
    )
    assert opens.tolist() == rows.opens.tolist()
    assert word_bounds(np.column_stack([starts, ends]), opens).tolist() == word_bounds(rows.spans, rows.opens).tolist()


def test_every_two_awkward_characters_and_bytes_that_are_not_text(both):
    tokenizer, in_graph = both
    texts = [f"e{first}{second}" for first in AWKWARD for second in AWKWARD]
    expected = [one.ids for one in tokenizer.backend.encode_batch([*texts, "cat\ufffds"], add_special_tokens=False)]
    assert in_graph(tf.constant([*map(str.encode, texts), b"cat\xffs"])).to_list() == expected


@pytest.mark.parametrize("truncation", ["head", "head_tail"])
@pytest.mark.parametrize("count", [1, 2])
def test_texts_and_pairs_are_cut_and_framed_as_in_training(truncation, count):
    encoding = RowEncoder(tokenizer := samples.tokenizer(), 12, truncation)
    columns = [["", *samples.sentences(60, seed)] for seed in range(count)]
    tokens = [[one.ids for one in tokenizer.backend.encode_batch(each, add_special_tokens=False)] for each in columns]
    actual = truncated_rows(encoding, [*map(ragged, tokens)], [*map(tf.strings.length, columns)])
    encoded = encoding(columns[0] if count == 1 else list(zip(*columns, strict=True)))
    expected = encoded.padded(np.arange(61), 12, tokenizer.pad_id)
    assert encoded.truncated.any() and not encoded.truncated.all()
    assert [value.numpy().tolist() for value in actual.values()] == [value.tolist() for value in expected.values()]


@pytest.mark.parametrize("truncation", ["head", "head_tail"])
def test_only_the_ends_of_a_long_text_are_tokenized_with_the_same_result(truncation):
    encoding, long = RowEncoder(tokenizer := samples.tokenizer(), 12, truncation), " ".join(samples.sentences(3000))
    pairs = [(long, "a cat"), (" " * 90_000 + long, long), (long[:3000], long[:2500]), (long[:100], "猫" * 30_000)]
    columns = [tf.constant(column) for column in zip(*pairs, strict=True)]
    short = [
        [text.decode(errors="replace") for text in ends_of_long_texts(encoding, column).numpy()] for column in columns
    ]
    tokens = [[one.ids for one in tokenizer.backend.encode_batch(each, add_special_tokens=False)] for each in short]
    actual = truncated_rows(encoding, [*map(ragged, tokens)], [*map(tf.strings.length, columns)])["input_ids"]
    assert actual.numpy().ravel().tolist() == encoding(pairs).ids.tolist()
    assert max(map(len, short[0])) < 3100


def test_cls_pooling_is_refused_for_a_classifier(classifier, tmp_path):
    with pytest.raises(UserError, match="--pooling=cls is for an encoder"):
        api.export(model=classifier, output_dir=tmp_path, pooling="cls")


def test_a_classifier_answers_as_predict_does_in_a_process_without_our_code(classifier, tmp_path):
    storage.write(str(tmp_path / "1/variables/variables.index"), b"left by an export that was killed")
    folder = api.export(model=classifier, output_dir=tmp_path / "1")
    texts = [*samples.sentences(9, seed=3), "The CAT [SEP] 猫", "a saw " * 50, "the cat " * 900]
    done = subprocess.run(
        [sys.executable, "-I", "-c", _SERVE, folder],
        input=json.dumps([*texts, " "]),
        capture_output=True,
        text=True,
        check=True,
    )
    served, expected = json.loads(done.stdout), api.predict(classifier, texts)
    assert served["label"].pop() == "" and np.isnan(served["scores"].pop()).all() and served["label_names"].pop()
    assert served["label"] == [one["label"] for one in expected]
    scores = [dict(zip(*row, strict=True)) for row in zip(served["label_names"], served["scores"], strict=True)]
    assert scores == [pytest.approx(one["scores"], abs=1e-4) for one in expected]
    with pytest.raises(UserError, match="not empty"):
        api.export(model=classifier, output_dir=folder)


@pytest.mark.parametrize(("family", "task"), [("bert", "multilabel"), ("distilbert", "regression")])
def test_a_model_of_pairs_takes_two_texts(family, task, files, tmp_path):
    labels = {"0": "value"} if task == "regression" else {"0": "a", "1": "b", "2": "c"}
    trained = {"seq_length": 14, "text_pair_column": "other", "threshold": 0.4}
    model = tiny(files, family, CLASSIFIER, id2label=labels, problem_type=TASKS[task].problem_type, maskwright=trained)
    storage.write_all(str(tmp_path / "model"), model.files())
    loaded = tf.saved_model.load(api.export(model=tmp_path / "model", output_dir=tmp_path / "served"))
    firsts, seconds = samples.sentences(6), samples.sentences(6, seed=1)
    served = loaded.signatures["serving_default"](text=tf.constant(firsts), text_pair=tf.constant(seconds))
    expected = api.predict(tmp_path / "model", zip(firsts, seconds, strict=True))
    if task == "regression":
        assert served["value"].numpy() == pytest.approx([one["value"] for one in expected], abs=1e-4)
    else:
        np.testing.assert_allclose(served["scores"], [list(one["scores"].values()) for one in expected], atol=1e-4)
        chosen = [[label.decode() for label in row if label] for row in served["labels"].numpy()]
        assert chosen == [one["labels"] for one in expected]


def test_with_byte_level_bpe_the_default_signature_takes_text_and_a_named_one_takes_ids(files, tmp_path):
    spec = ModelSpec.new(str(files / "modernbert.json"), tokenizers.modern(samples.sentences(9)))
    spec = spec.changed(**TASKS["tagging"].config(["O", "B-x", "I-x"])).remembering(seq_length=16)
    storage.write_all(str(tmp_path / "model"), Model(spec, TAGGER).files())
    signatures = tf.saved_model.load(api.export(model=tmp_path / "model", output_dir=tmp_path / "served")).signatures
    texts = ["  The cafe\u0301's  cat\n\n猫 ", " ".join(samples.sentences(6))]
    served = signatures["serving_default"](text=tf.constant(texts))
    for starts, ends, one in zip(served["start"], served["end"], api.predict(tmp_path / "model", texts), strict=True):
        spans = [[start, end] for start, end in np.column_stack([starts, ends]).tolist() if end]
        assert spans == [[entity["start"], entity["end"]] for entity in one["entities"]] != []
    assert "input_ids" in signatures["ids"].structured_input_signature[1]


@pytest.mark.parametrize("truncation", ["head", "head_tail"])
def test_the_ends_of_a_long_text_keep_their_spaces_in_byte_level_bpe(truncation):
    encoding, long = RowEncoder(tokenizer := tokenizers.byte_level(), 12, truncation), "a  cat\n" * 20_000
    texts = tf.constant([long, long[:3000], long[:70_000]])
    short = [text.decode() for text in ends_of_long_texts(encoding, texts).numpy()]
    tokens = ragged([one.ids for one in tokenizer.backend.encode_batch(short, add_special_tokens=False)])
    actual = truncated_rows(encoding, [tokens], [tf.strings.length(texts)])["input_ids"]
    assert actual.numpy().ravel().tolist() == encoding([long, long[:3000], long[:70_000]]).ids.tolist()
    assert len(short[0]) < len(long)


def test_an_encoder_whose_tokenizer_cannot_be_matched_embeds_ids_and_says_so(files, judge, tmp_path, capsys):
    model = Model(ModelSpec.new(str(files / "roberta.json"), tokenizers.unigram()), MASKED_LM)
    storage.write_all(str(tmp_path / "model"), model.files())
    signatures = tf.saved_model.load(api.export(model=tmp_path / "model", output_dir=tmp_path / "served")).signatures
    assert "cannot be matched exactly inside the graph: it is Unigram" in capsys.readouterr().err
    assert set(signatures) == {"serving_default", "ids"}
    ids, real = padded(pad_id=1)
    states = judge("states", str(tmp_path / "model"), {"input_ids": ids, "attention_mask": real})
    inputs = {"input_ids": ids, "attention_mask": real, "token_type_ids": 0 * ids}
    for side in (
        inputs,
        {name: np.array(list(map(np.roll, value, (real == 0).sum(1)))) for name, value in inputs.items()},
    ):
        served = signatures["ids"](**side)["embeddings"]
        np.testing.assert_allclose(served, (states * real[..., None]).sum(1) / real.sum(1)[:, None], atol=1e-4)


def test_a_wordpiece_with_a_rule_that_is_not_rebuilt_is_never_approximated():
    tokenizer = samples.tokenizer()
    tokenizer.backend.add_tokens(["Kitten"])  # matched after normalizing
    with pytest.raises(UnsupportedTokenizer, match="added tokens"):
        graph_tokenizer(type(tokenizer)(tokenizer.backend, tokenizer.specials))


def test_the_graph_takes_the_same_texts_for_empty_as_predict():
    texts = [chr(code) for code in [*range(0xD800), *range(0xE000, 0x110000, 7), 0xF8FF, 0xFEFF]]
    scores = _blank_empty_texts({"scores": tf.zeros(len(texts))}, [tf.constant(texts)])["scores"]
    assert np.isnan(scores).tolist() == list(map(is_empty, texts))

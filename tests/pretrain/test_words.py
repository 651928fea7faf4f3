import numpy as np
import pytest
import tensorflow as tf

from maskwright.corpus.settings import CorpusSettings
from maskwright.tokenizer import wordpiece
from pretrain.data.checks import Sample, Survey
from pretrain.data.packing import pack_once, stack
from pretrain.objectives.masking import IGNORED, Collator
from tests import samples
from tests.tokenizers import byte_level, unigram


def word_pieces():
    return wordpiece.learned([*samples.ENTRIES, "caf", "##é", *"我们喜欢猫"], cased=False, strip_accents=False)


each_kind = pytest.mark.parametrize("make", [word_pieces, byte_level, unigram])


def masked_alone(tokenizer, text):
    """The units that masking chooses, as text."""
    (row,) = pack_once([[text]], tokenizer, 64)
    batch = {name: tf.constant(array) for name, array in stack([row] * 400, 0, 400).items()}
    masked = Collator(tokenizer, 0, 0.5)(batch, 0.5)
    chosen = np.zeros((400, 64), bool)
    np.put_along_axis(chosen, masked["positions"].numpy(), masked["labels"].numpy() != IGNORED, axis=1)
    # Columns belong to one word if they are always chosen together.
    words = {}
    for column in np.flatnonzero(chosen.any(axis=0)):
        words.setdefault(chosen[:, column].tobytes(), []).append(int(row.ids[column]))
    return [tokenizer.backend.decode(ids).replace(" ", "") for ids in words.values()]


@each_kind
def test_a_word_is_masked_whole(make):
    expected = ["the", "untested", "café", ",", "hammers", "near", "dogs", "."]
    assert masked_alone(make(), "the untested café, hammers near dogs.") == expected


@each_kind
def test_segmented_chinese_is_masked_by_segment_and_unsegmented_by_character(make):
    assert masked_alone(make(), "我们 喜欢 猫 猫们") == ["我们", "喜欢", "猫", "猫们"]
    assert masked_alone(make(), "我们喜欢猫") == ["我", "们", "喜", "欢", "猫"]


@pytest.mark.parametrize(("text", "noticed"), [("我们喜欢猫", True), ("我们 喜欢 猫", False), ("the cat", False)])
def test_unsegmented_text_gets_a_notice(text, noticed):
    survey = Survey("--corpus", Sample([text], 1.0, word_pieces()), 1.0, 0.0, 0.0)
    assert ("no spaces between words" in "".join(survey.remarks(CorpusSettings(corpus="x")))) == noticed


@each_kind
def test_special_tokens_in_a_corpus_are_plain_text(make):
    tokenizer = make()
    text = f"the {tokenizer.specials['sep']} cat {tokenizer.specials['mask']}"
    assert not {tokenizer.sep_id, tokenizer.mask_id} & set(tokenizer.split([text]).ids)
    assert tokenizer.mask_id in tokenizer.encode([text])[0].ids

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import MASKED_LM
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.tokenizer import wordpiece
from maskwright.tokenizer.extending import extended, keeping
from maskwright.tokenizer.loading import load_tokenizer
from tests import samples
from tests.tokenizers import byte_level, unigram
from vocab.extend import ExtendSettings, extend, useful_merges, useful_tokens

BYTE_LEVEL = byte_level()
LETTERS = [*wordpiece.SPECIALS.values(), "a", "b", "c", "##a", "##b", "##c", "ab", "##bca", "##cc"]


def total_tokens(entries, words):
    model = wordpiece.learned(entries, cased=False, strip_accents=False).backend.model
    return sum(count * len(model.tokenize(word)) for word, count in words.items())


@given(st.dictionaries(st.text("abc", min_size=1, max_size=8), st.integers(1, 9), min_size=1, max_size=10))
def test_every_added_token_shortens_the_corpus(words):
    entries = list(LETTERS)
    for token in useful_tokens(Counter(words), LETTERS):
        assert total_tokens([*entries, token], words) < total_tokens(entries, words)
        entries.append(token)


@given(st.text("abc", min_size=1, max_size=12))
def test_segment_is_wordpiece(word):
    model = wordpiece.learned(LETTERS, cased=False, strip_accents=False).backend.model
    assert wordpiece.segment(word, LETTERS) == [token.value for token in model.tokenize(word)]


def test_old_ids_stay_and_the_most_useful_tokens_come_first(files, tmp_path, capsys):
    (tmp_path / "text.txt").write_text("untested " * 6 + "cats " * 8 + "dogs the cat zebra zebra zebra")
    extend(
        ExtendSettings(
            corpus=str(tmp_path / "text.txt"), tokenizer=str(files / "vocab"), add=3, output_dir=str(tmp_path / "v")
        )
    )
    assert wordpiece.read_entries(str(tmp_path / "v/vocab.txt")) == [*samples.ENTRIES, "zebra", "untested", "cats"]
    assert list(load_tokenizer(str(tmp_path / "v")).split(["Untested dogs"]).ids) == [30, 6, 19]
    report = capsys.readouterr().out
    assert "Tokens per word: 2.050 before, 1.050 after" in report
    assert "Unknown words: 15.000% before, 0.000% after" in report


def test_byte_level_bpe_learns_words_with_their_space_and_its_model_grows(files, judge, tmp_path):
    before = keeping(byte_level(), ["[NAME]"])  # numbered after the model's entries, as ModernBERT's special tokens are
    model = Model(ModelSpec.new(str(files / "roberta.json"), before).changed(tie_word_embeddings=False), MASKED_LM)
    storage.write_all(start := str(tmp_path / "start"), model.files())
    samples.write_corpus(tmp_path / "text.txt", ["the zebra is near a zebra"] * 9)
    extend(ExtendSettings(corpus=str(tmp_path / "text.txt"), tokenizer=start, add=30, output_dir=str(tmp_path / "v")))
    after, text = load_tokenizer(str(tmp_path / "v")), "a zebra, [NAME] é"
    (encoded,) = after.encode([text])
    assert before.vocabulary.items() < after.vocabulary.items() and "Ġzebra" in encoded.tokens
    assert judge("token_ids", str(tmp_path / "v"), [text]) == [encoded.ids]
    assert after.backend.decode(encoded.ids[1:-1], skip_special_tokens=False) == text
    old, grown = model.export(), ModelSpec.saved(Repo("--init_from", start), after).weights()
    for name in ("roberta.embeddings.word_embeddings.weight", "lm_head.decoder.weight"):
        assert np.array_equal(grown[name][: before.size], old[name])
        assert np.allclose(
            grown[name][after.vocabulary["Ġzebra"]], old[name][before.encode([" zebra"])[0].ids[1:-1]].mean(0)
        )


@given(st.lists(st.text("abé #", min_size=1, max_size=8), min_size=1, max_size=8))
def test_every_added_merge_is_a_new_entry_and_no_text_gets_longer(texts):
    words = Counter(word for text in texts for word, _ in BYTE_LEVEL.backend.pre_tokenizer.pre_tokenize_str(text))
    added = list(useful_merges(words, BYTE_LEVEL))
    after = extended(BYTE_LEVEL, list(map("".join, added)), added)
    assert after.size == len(after.vocabulary) == BYTE_LEVEL.size + len(added)
    for text, old, new in zip(texts, BYTE_LEVEL.encode(texts), after.encode(texts), strict=True):
        assert len(new) <= len(old) and after.backend.decode(new.ids) == text


def test_unigram_is_not_extended(files, tmp_path):
    storage.write_all(str(tmp_path), unigram().files())
    with pytest.raises(UserError, match="is Unigram, and only WordPiece and byte-level BPE"):
        extend(
            ExtendSettings(corpus=str(files / "corpus.txt"), tokenizer=str(tmp_path), output_dir=str(tmp_path / "v"))
        )

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright.corpus.corpus import Corpus
from maskwright.errors import UserError
from maskwright.tokenizer import wordpiece
from maskwright.tokenizer.loading import load_tokenizer
from tests import samples
from vocab.build import VocabSettings, build
from vocab.counting import count_words
from vocab.trainer import _joined, learn, merges

WORDS = st.dictionaries(st.text("abc", min_size=1, max_size=7), st.integers(1, 5), min_size=1, max_size=12)


def slow_merges(words):
    """The definition: count every pair again before each merge."""
    texts = {" " + "  ".join(tokens) + " ": count for tokens, count in words}
    while True:
        pairs = Counter()
        for text, count in texts.items():
            for pair in itertools.pairwise(text.split()):
                pairs[pair] += count
        if not pairs:
            return
        left, right = min(pairs, key=lambda pair: (-pairs[pair], pair))
        yield left + right[2:]
        texts = {text.replace(f" {left}  {right} ", f" {left}{right[2:]} "): count for text, count in texts.items()}


@given(WORDS)
def test_merging_follows_its_definition(counts):
    words = [([word[0], *(f"##{letter}" for letter in word[1:])], count) for word, count in counts.items()]
    expected = list(slow_merges(words))
    assert [_joined(*pair) for pair in merges(words, _joined)] == expected


@given(WORDS, st.integers(6, 40))
def test_the_size_is_a_limit_and_the_order_of_words_has_no_effect(counts, size):
    entries = learn(Counter(counts), size)
    assert len(set(entries)) == len(entries) <= size
    assert entries == learn(Counter(dict(reversed(counts.items()))), size)


def test_counting_forgets_rare_words_and_keeps_common_ones(tmp_path):
    (tmp_path / "text.txt").write_text("".join(f"Common rare{number}\n" for number in range(2000)))
    words = count_words(Corpus(str(tmp_path)), samples.tokenizer(), most_words=100)
    assert len(words) <= 100
    assert words["common"] == 2000


@pytest.mark.parametrize("cased", [False, True])
def test_transformers_and_vocab_txt_give_the_ids_of_the_built_tokenizer(cased, tmp_path, judge):
    texts = ["The Patient möchte Tee.", "the patient " + "acgt" * 60, "病人が来た"]
    (tmp_path / "text.txt").write_text("\n".join(texts), encoding="utf-8")
    build(VocabSettings(corpus=str(tmp_path / "text.txt"), output_dir=str(tmp_path / "v"), vocab_size=90, cased=cased))
    tokenizer = load_tokenizer(str(tmp_path / "v"))
    ids = [encoding.ids for encoding in tokenizer.encode(texts)]
    assert ids == judge("token_ids", str(tmp_path / "v"), texts)
    assert ids == [encoding.ids for encoding in load_tokenizer(str(tmp_path / "v/vocab.txt")).encode(texts)]
    assert tokenizer.unk_id not in itertools.chain(*ids)
    assert (ids[0][1] != ids[1][1]) == cased
    assert wordpiece.read_entries(str(tmp_path / "v/vocab.txt")) == [tokenizer.token(i) for i in range(tokenizer.size)]


def test_another_vocabulary_is_never_overwritten(files, tmp_path):
    paths = {"corpus": str(files / "corpus.txt"), "output_dir": str(tmp_path)}
    for _ in range(2):
        build(VocabSettings(**paths, vocab_size=40))
    before = (tmp_path / "vocab.txt").read_bytes()
    with pytest.raises(UserError, match="different vocabulary"):
        build(VocabSettings(**paths, vocab_size=50))
    assert (tmp_path / "vocab.txt").read_bytes() == before

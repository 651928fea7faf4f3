from unittest import mock

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import errors
from hypothesis import given
from hypothesis import strategies as st

from maskwright.errors import UserError
from maskwright.tokenizer import offsets, wordpiece
from maskwright.tokenizer.extending import keeping
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.tokenizer.words import plain_words
from tests import samples

SPECIALS = list(wordpiece.SPECIALS.values())


def bare(folder, entries, end="\n"):
    (folder / "vocab.txt").write_bytes(end.join([*SPECIALS, *entries, ""]).encode())
    return str(folder / "vocab.txt")


def tokens(tokenizer, text):
    return [tokenizer.token(id_) for id_ in tokenizer.split([text]).ids]


def words(tokenizer, text):
    split = tokenizer.split(["cat", text])
    groups = np.split(split.ids, np.flatnonzero(split.word_starts))[2:]
    return ["".join(tokenizer.token(id_).removeprefix("##") for id_ in group) for group in groups]


@pytest.mark.parametrize(
    ("entries", "expected", "announced"),
    [
        (["Cafe", "Café", "cafe"], "Café", "is cased and keeps accents"),
        (["cafe", "café"], "café", "is uncased and keeps accents"),
        (["cafe", "[unused0]", "<S>"], "cafe", "is uncased and strips accents"),
    ],
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_case_and_accents_are_inferred_and_announced(entries, expected, announced, as_folder, tmp_path, capsys):
    path = bare(tmp_path, entries)
    assert tokens(load_tokenizer(str(tmp_path) if as_folder else path), "Café") == [expected]
    assert announced in capsys.readouterr().err


def test_the_inference_can_be_overridden_and_reaches_transformers(tmp_path, judge):
    path = bare(tmp_path, ["Cafe", "Café", "cafe"], end="\r\n")
    assert tokens(load_tokenizer(path, cased=False, strip_accents=True), "Café") == ["cafe"]
    for name, data in load_tokenizer(path).files().items():
        (tmp_path / name).write_bytes(data)
    assert judge("token_ids", str(tmp_path), ["Café cafe"]) == [[2, 6, 7, 3]]


@pytest.mark.parametrize("lower_case", [False, True])
def test_a_folder_of_a_model_specific_class_tokenizes_as_in_transformers(lower_case, tmp_path, judge):
    judge("save_bert_tokenizer", [*SPECIALS, "Cat", "cat", "##s"], lower_case, str(tmp_path))
    ours = load_tokenizer(str(tmp_path)).encode(["Cats cät"])[0].ids
    assert [ours] == judge("token_ids", str(tmp_path), ["Cats cät"])


def test_a_hub_name_is_downloaded(files, monkeypatch):
    asked = set()

    def download(name, file, revision):
        asked.add((name, revision))
        if not (files / "vocab" / file).exists():
            raise huggingface_hub.errors.RemoteEntryNotFoundError("404", response=mock.Mock(headers={}))
        return str(files / "vocab" / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert load_tokenizer("someone/model@v2").vocabulary == samples.tokenizer().vocabulary
    assert asked == {("someone/model", "v2")}


def test_a_mirrors_bare_404_means_that_the_model_has_no_such_file(tmp_path, monkeypatch):
    def download(name, file, revision):
        if file == "vocab.txt":
            return bare(tmp_path, ["cat"])
        refusal = errors.HfHubHTTPError("Not Found", response=mock.Mock(status_code=404, headers={}))
        raise errors.LocalEntryNotFoundError("not here") from refusal

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert tokens(load_tokenizer("someone/mirrored"), "Cat") == ["cat"]


@pytest.mark.parametrize(("name", "message"), [("someone/model", "cannot be reached"), ("./typo", "no such file")])
def test_a_tokenizer_that_is_nowhere_gets_a_remedy(name, message):
    with pytest.raises(UserError, match=message):
        load_tokenizer(name)


def test_a_tokenizers_definition_loads_whatever_it_is_called(tmp_path):
    (tmp_path / "mine").write_text(samples.tokenizer().definition)
    assert load_tokenizer(str(tmp_path / "mine")).definition == samples.tokenizer().definition
    (tmp_path / "vocab.json").write_text('{"the": 0}')
    with pytest.raises(UserError, match="only a part of a tokenizer"):
        load_tokenizer(str(tmp_path / "vocab.json"))


def test_a_vocabulary_without_special_tokens_is_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\ncat\n")
    with pytest.raises(UserError, match=r"lacks \[CLS\], \[SEP\], \[MASK\]"):
        load_tokenizer(str(tmp_path))


def test_a_word_is_its_tokens_and_punctuation_stands_alone():
    assert words(samples.tokenizer(), "untested cats,dogs  .") == ["untested", "cats", ",", "dogs", "."]


@pytest.mark.parametrize("cased", [False, True])
@given(documents=st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from("  the_ACé\u0301[]")), min_size=1))
def test_remembered_words_give_the_tokens_and_offsets_of_the_library(cased, documents):
    backend = keeping(wordpiece.learned(samples.ENTRIES, cased, False), ["__"]).plain
    by_words = offsets.splitter(backend)
    assert isinstance(by_words, offsets.WordSplitter)
    for _ in ("new", "remembered"):
        for actual, expected in zip(by_words(documents), offsets.Splitter(backend)(documents), strict=True):
            assert actual.tolist() == expected.tolist()


def test_a_token_that_holds_a_space_is_not_split_by_words():
    tokenizer = keeping(samples.tokenizer(), ["John Doe"])
    assert tokenizer.split(["John Doe"]).ids.tolist() == [tokenizer.vocabulary["John Doe"]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's 5_000 CATS!", "it s 5 000 cats"),
        ("Ｃafe\u0301 – Straße", "café strasse"),
        ("「猫・ｲﾇ」はok。𠮷𠮷", "猫 イ ヌ は ok 𠮷 𠮷"),
        ("रोगी आया।", "रोगी आया"),
    ],
)
def test_plain_words_have_no_case_or_punctuation(text, words):
    assert plain_words(text) == words.split()

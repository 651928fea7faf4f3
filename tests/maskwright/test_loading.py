"""A model's folder is read as it declares itself, or is refused."""

import json
import shutil
from unittest import mock

import pytest
import sentencepiece

from finetune.serving.predictor import Predictor
from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import MASKED_LM
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.tokenizer import wordpiece
from maskwright.tokenizer.checks import tokenizer_problems
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.training.run_folder import find_model
from tests import samples
from tests.commands import finetune, pretrain
from tests.maskwright.test_models import assert_agrees_with_pytorch
from tests.models import tiny
from tests.tokenizers import byte_level

CASED = [*samples.ENTRIES, *map(str.capitalize, samples.ANIMALS)]


def folder_with(folder, entries, **configs):
    (folder / "vocab.txt").write_text("\n".join(entries) + "\n")
    for name, config in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(config))
    return str(folder)


def test_a_tokenizer_class_that_only_the_models_config_names_is_not_passed_over(tmp_path):
    folder = folder_with(tmp_path, CASED, config={"model_type": "bert", "tokenizer_class": "BertJapaneseTokenizer"})
    with pytest.raises(UserError, match="its tokenizer, BertJapaneseTokenizer, is not supported"):
        load_tokenizer(folder)


@pytest.mark.parametrize("more", [{}, {"config": {"model_type": "bert"}, "added_tokens": {}}])
def test_a_cased_vocabulary_keeps_its_capitals_whichever_files_lie_beside_it(more, tmp_path):
    assert load_tokenizer(folder_with(tmp_path, CASED, **more)).encode(["Cat"])[0].tokens == ["[CLS]", "Cat", "[SEP]"]


def test_rules_that_do_not_suit_the_entries_or_the_model_are_warned_of():
    def said(entries, cased, trained=0):
        return " ".join(tokenizer_problems(wordpiece.learned(entries, cased, strip_accents=False), trained))

    assert "of its own entries can never occur" in said(CASED, cased=False)
    assert "keeps capitals, but its vocabulary has none" in said(samples.ENTRIES, cased=True)
    assert "probably not the model's own" in said(CASED, cased=True, trained=30_000)
    assert not said(CASED, cased=True) and not said(samples.ENTRIES, cased=False)
    assert not [*tokenizer_problems(byte_level(), 0)]


def test_a_tokenizer_without_a_post_processor_frames_texts_as_pretraining_does(files, judge, tmp_path):
    definition = json.loads(samples.tokenizer().definition) | {"post_processor": None}
    storage.write(str(tmp_path / "tokenizer/tokenizer.json"), json.dumps(definition).encode())
    finetune(files, tmp_path / "run", tokenizer=tmp_path / "tokenizer", train_steps=1, baseline=False)
    expected = [one.ids for one in samples.tokenizer().encode([("the cat", "a saw")])]
    assert judge("token_ids", str(tmp_path / "run/model"), [("the cat", "a saw")]) == expected
    # A classifier that learned without them must go on without them.
    storage.write(str(tmp_path / "run/model/tokenizer.json"), json.dumps(definition).encode())
    predictor = Predictor.load(find_model("model", str(tmp_path / "run")), 1)
    assert predictor.encoder(["the cat"]).lengths.tolist() == [2]


def test_sliding_window_is_honoured_as_in_pytorch(files, judge, tmp_path):
    storage.write_all(str(tmp_path), tiny(files, "modernbert", sliding_window=1).files())
    model = Model(ModelSpec.saved(Repo("--init_from", str(tmp_path))), MASKED_LM)
    model.load(model.spec.weights())
    assert model.spec.config["local_attention"] == 2
    assert_agrees_with_pytorch(model, MASKED_LM, tmp_path, judge)


@pytest.mark.parametrize(
    "change", [{"layer_types": ["full_attention"] * 2}, {"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}]
)
def test_layer_types_and_rotary_parameters_are_part_of_a_runs_identity(change, files, pretrained, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(samples.CONFIGS["modernbert"] | change))
    with pytest.raises(UserError, match=f"the model's {next(iter(change))} is not the same"):
        pretrain(files, pretrained, model=tmp_path / "config.json", train_steps=40, learning_rate=1e-2)


def test_a_cached_model_loads_offline_though_the_cache_does_not_know_what_it_lacks(files, judge, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    cached, model = tmp_path / "models--some--model", tiny(files, "bert")
    storage.write_all(str(tmp_path / "source"), model.files())
    judge("save_as", "old", str(tmp_path / "source"), snapshot := str(cached / "snapshots" / ("a" * 40)))
    storage.write_all(snapshot, {"vocab.txt": samples.tokenizer().files()["vocab.txt"]})
    storage.write(str(cached / "refs/main"), b"a" * 40)
    assert model.load(ModelSpec.saved(find_model("model", "some/model")).weights()).new == []
    with pytest.raises(UserError, match="cannot be reached"):
        find_model("model", "some/other")


def test_a_dropped_download_gives_one_message(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock.Mock(side_effect=RuntimeError("peer closed")))
    with pytest.raises(UserError, match=r"download of config.json failed .*run the command again"):
        find_model("model", "some/dropped")


def test_a_tokenizer_of_vocab_json_and_merges_alone_loads(tmp_path):
    own, texts = byte_level(), samples.sentences(5)
    own.backend.model.save(str(tmp_path))
    assert [one.ids for one in load_tokenizer(str(tmp_path)).encode(texts)] == [one.ids for one in own.encode(texts)]


def test_a_deberta_with_only_sentencepiece_gives_that_librarys_ids(files, tmp_path):
    roles = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    specials = {f"{role}_id": id_ for id_, role in enumerate(roles)} | {f"{role}_piece": roles[role] for role in roles}
    sentencepiece.SentencePieceTrainer.train(
        input=files / "corpus.txt", model_prefix=tmp_path / "spm", vocab_size=40, minloglevel=2, **specials
    )
    shutil.copy(files / "deberta-v2.json", tmp_path / "config.json")
    theirs, texts = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model")), samples.sentences(9)
    ours = ModelSpec.saved(Repo("--init_from", str(tmp_path))).tokenizer
    assert [one.ids for one in ours.encode(texts)] == theirs.encode(texts, add_bos=True, add_eos=True)


def test_a_config_under_googles_name_is_found(files, tmp_path):
    shutil.copy(files / "bert.json", tmp_path / "bert_config.json")
    assert ModelSpec.saved(find_model("init_from", str(tmp_path)), samples.tokenizer()).config["hidden_size"] == 16

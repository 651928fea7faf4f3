import json
import pickle

import numpy as np
import pytest

from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import MASKED_LM
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.tokenizer.loading import load_tokenizer
from tests import samples
from tests.commands import copy, finetune, pretrain, weights
from tests.models import assert_close
from tests.tokenizers import byte_level
from vocab.extend import ExtendSettings, extend

POOLER = ["bert.pooler.dense.weight", "bert.pooler.dense.bias"]


@pytest.fixture(scope="module")
def public(judge, tmp_path_factory):
    """A BERT as Google published them: with a pooler, a next-sentence head and a bare vocab.txt."""
    folder = tmp_path_factory.mktemp("public")
    judge("save_random", "AutoModelForPreTraining", {**samples.CONFIGS["bert"], "vocab_size": 29}, str(folder))
    (folder / "vocab.txt").write_text("\n".join(samples.ENTRIES))
    return folder


def load(folder):
    spec = ModelSpec.saved(Repo("--init_from", str(folder)), samples.tokenizer())
    model = Model(spec, MASKED_LM)
    return model, model.load(spec.weights())


@pytest.mark.parametrize(("form", "tolerance"), [("sharded", 0), ("old", 0), ("float16", 1e-3), ("bfloat16", 1e-2)])
def test_weights_load_in_every_form(form, tolerance, public, judge, tmp_path):
    judge("save_as", form, str(public), str(tmp_path))
    # PyTorch needs a local copy.
    model, loaded = load(copy(tmp_path, "memory://old/model") if form == "old" else tmp_path)
    assert (tmp_path / "model.safetensors").exists() == (tolerance > 0)
    assert (loaded.new, loaded.unused) == ([], ["cls.seq_relationship"])
    assert_close(model.export(), {name: weights(public)[name] for name in model.export()}, tolerance)


def test_an_encoder_without_a_head_gets_a_new_one(public, judge, tmp_path):
    judge("save_as", "headless", str(public), str(tmp_path))
    model, loaded = load(tmp_path)
    assert loaded.new == ["cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions"]
    assert all(np.array_equal(v, weights(public)[k]) for k, v in model.export().items() if k.startswith("bert."))


def test_code_in_a_pickle_is_never_run(public, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "config.json").write_bytes((public / "config.json").read_bytes())
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(MakesAFile(), protocol=2))
    with pytest.raises(UserError, match="cannot be read safely"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="pip install 'torch"):
        patch.setattr("importlib.util.find_spec", lambda name: None)
        load(tmp_path)


def test_the_pooler_is_handed_on_to_the_classifier(files, public, tmp_path, capsys):
    pretrain(files, tmp_path / "continued", init_from=public, train_steps=3)
    log = (tmp_path / "continued/run.log").read_text()
    assert "New: nothing" in log and "Left out: cls.seq_relationship" in log and "untrained: bert.pooler" in log
    assert "seq_relationship" not in capsys.readouterr().err
    finetune(files, tmp_path / "classifier", init_from=tmp_path / "continued", train_steps=1)
    for folder in ("continued/model", "continued/checkpoints/step-000000003", "classifier/model"):
        assert all(np.array_equal(weights(tmp_path / folder)[name], weights(public)[name]) for name in POOLER)
    assert "--learning_rate=0.0003\n" in (tmp_path / "continued/run.flags").read_text()  # half that of a new BERT


def test_a_roberta_goes_through_both_stages_with_its_own_tokenizer(files, judge, tmp_path):
    tokenizer = byte_level()
    config = {**samples.CONFIGS["roberta"], "vocab_size": tokenizer.size, "max_position_embeddings": 26}
    judge("save_random", "AutoModelForMaskedLM", config, str(tmp_path / "public"))
    storage.write(str(tmp_path / "public/tokenizer.json"), tokenizer.definition.encode())
    with pytest.raises(UserError, match="past this model's 24 positions"):
        pretrain(files, tmp_path / "continued", init_from=tmp_path / "public", seq_length=25)
    pretrain(files, tmp_path / "continued", init_from=tmp_path / "public", train_steps=2)
    scores = finetune(files, tmp_path / "classifier", init_from=tmp_path / "continued", train_steps=2)
    texts, labels = zip(*samples.labelled(33, seed=1), strict=True)
    theirs = judge("classify", str(tmp_path / "classifier/model"), list(texts))
    loss = -np.mean([np.log(row[label]) for row, label in zip(theirs, labels, strict=True)])
    assert scores["dev"]["loss"] == pytest.approx(loss, abs=1e-5)


def test_an_extended_tokenizer_grows_the_model_from_the_tokens_it_replaces(files, public, judge, tmp_path):
    extend(
        ExtendSettings(corpus=str(files / "corpus.txt"), tokenizer=str(public), add=4, output_dir=str(tmp_path / "v"))
    )
    pretrain(files, tmp_path / "out", init_from=public, tokenizer=tmp_path / "v", train_steps=1)
    old, new = load_tokenizer(str(public)), load_tokenizer(str(tmp_path / "out/model"))
    before, after = weights(public), weights(tmp_path / "out/model")
    for name in ("bert.embeddings.word_embeddings.weight", "cls.predictions.bias"):
        assert np.array_equal(after[name][:29], before[name]) and len(after[name]) == 33
        np.testing.assert_allclose(
            after[name][new.vocabulary["untested"]], before[name][old.split(["untested"]).ids].mean(0)
        )
    ids = judge("token_ids", str(tmp_path / "out/model"), ["untested"])
    logits, problems = judge("logits", "AutoModelForMaskedLM", str(tmp_path / "out/model"), {"input_ids": ids})
    assert logits.shape == (1, 3, 33) and "missing_keys" not in problems


@pytest.mark.parametrize("family", ["bert", "electra", "roberta", "distilbert"])
def test_a_config_without_a_type_is_recognised(family, tmp_path):
    config = {**samples.CONFIGS[family], "model_type": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert ModelSpec.saved(Repo("--init_from", str(tmp_path)), samples.tokenizer()).config["model_type"] == family


def test_another_kind_of_model_is_named_before_its_tokenizer_is_sought(files, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["AlbertForMaskedLM"], "hidden_size": 8}))
    with pytest.raises(UserError, match=r"type 'albert'\. Choose one of these types: bert, "):
        pretrain(files, tmp_path / "out", init_from=tmp_path)

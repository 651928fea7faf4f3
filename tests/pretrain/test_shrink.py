"""A model that is cut down is a part of the whole one, and stock Transformers loads it."""

import json

import numpy as np
import pytest

from maskwright import api, storage
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import CLASSIFIER
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.tokenizer.loading import load_tokenizer
from tests import samples, tokenizers
from tests.commands import weights
from tests.samples import write_files

TEXT = "the old cats tested a saw."


def published(judge, folder, family, tokenizer, **sizes):
    config = {**samples.CONFIGS[family], "vocab_size": tokenizer.size, "pad_token_id": tokenizer.pad_id, **sizes}
    judge("save_random", "AutoModelForMaskedLM", config, str(folder))
    storage.write_all(str(folder), tokenizer.files())
    return folder


def test_without_the_tokens_that_the_field_lacks_its_texts_get_the_same_states(judge, tmp_path):
    whole = published(judge, tmp_path / "whole", "bert", samples.tokenizer())
    corpus = write_files(tmp_path, {"field.txt": TEXT}) / "field.txt"
    small = api.shrink(init_from=whole, corpus=corpus, output_dir=tmp_path / "small")
    assert "horse" not in load_tokenizer(small).vocabulary
    before, after = (
        judge("states", one, {"input_ids": judge("token_ids", one, [TEXT])}) for one in (str(whole), small)
    )
    np.testing.assert_array_equal(before, after)
    with pytest.raises(UserError, match="is not empty"):
        api.shrink(init_from=whole, corpus=corpus, output_dir=small)
    with pytest.raises(UserError, match="no room for even one layer"):
        api.shrink(init_from=whole, corpus=corpus, output_dir=tmp_path / "none", max_parameters=500)


@pytest.mark.parametrize("family", sorted(samples.CONFIGS.keys() - {"camembert", "xlm-roberta"}))
def test_every_family_is_cut_to_a_size_and_keeps_its_own_weights(family, files, tmp_path):
    deeper = {key: 4 for key in ("num_hidden_layers", "n_layers", "n_layer") if key in samples.CONFIGS[family]}
    (tmp_path / "shape.json").write_text(json.dumps(samples.CONFIGS[family] | deeper))
    labels = {"id2label": {"0": "a", "1": "b"}}
    whole = Model(ModelSpec.new(str(tmp_path / "shape.json"), samples.tokenizer()).changed(**labels), CLASSIFIER)
    storage.write_all(str(tmp_path / "whole"), whole.files())
    most = whole.size - 3 * sum(np.prod(one.shape) for name, one in whole.variables.items() if "layers.1." in name) // 2
    folder = api.shrink(
        init_from=tmp_path / "whole", corpus=files / "corpus.txt", output_dir=tmp_path / "small", max_parameters=most
    )
    small = Model(spec := ModelSpec.saved(Repo("", folder)), CLASSIFIER)
    assert not small.load(spec.weights()).new and small.size <= most + 2 * 17
    for name, variable in small.variables.items():
        assert np.isin(variable.numpy(), whole.variables[name].numpy()).all()


@pytest.mark.parametrize("make", [samples.tokenizer, tokenizers.byte_level, tokenizers.unigram])
def test_a_new_vocabulary_starts_from_the_old_pieces(make, judge, files, tmp_path):
    whole = published(judge, tmp_path / "whole", "roberta", old := make())
    corpus = files / "corpus.txt"
    vocabulary = api.build_vocab(corpus=corpus, output_dir=tmp_path / "vocab", vocab_size=200)
    folder = api.shrink(init_from=whole, corpus=corpus, tokenizer=vocabulary, output_dir=tmp_path / "new")
    new, name = load_tokenizer(folder), "roberta.embeddings.word_embeddings.weight"
    before, after = weights(whole)[name], weights(folder)[name]
    assert new.vocabulary.keys() == load_tokenizer(vocabulary).vocabulary.keys() and new.pad_id == old.pad_id
    pieces = old.split(["a untested"]).ids[len(old.split(["a"]).ids) :]
    np.testing.assert_allclose(after[new.vocabulary["untested"]], before[pieces].mean(axis=0))
    assert np.array_equal(after[[new.cls_id, new.mask_id]], before[[old.cls_id, old.mask_id]])
    logits, problems = judge(
        "logits", "AutoModelForMaskedLM", folder, {"input_ids": judge("token_ids", folder, [TEXT])}
    )
    assert logits.shape == (1, 9, new.size) and "missing_keys" not in problems

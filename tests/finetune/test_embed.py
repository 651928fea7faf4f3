import json
import shutil

import numpy as np
import pyarrow.parquet
import pytest
import tensorflow as tf

from finetune.embed import COMMAND
from finetune.export.served import Served
from finetune.forward import tokens_of
from finetune.tasks import TASKS
from finetune.tasks.embedding.losses import side_by_side
from maskwright import api
from maskwright.errors import UserError
from maskwright.models.dropout import Dropout
from maskwright.models.families import FAMILIES
from maskwright.tokenizer import wordpiece
from maskwright.training.run_folder import find_model
from tests import samples
from tests.commands import arguments, pretrain, weights
from tests.models import TWINS, embedder, saved

TEXTS = [*samples.sentences(5), "The OLD Cat.", " ".join(samples.sentences(9)), " a saw\n"]
EVERY_MODE = ("lasttoken", "mean", "cls", "weightedmean", "max", "mean_sqrt_len_tokens")


@pytest.fixture(scope="module")
def defined(files, judge, tmp_path_factory):
    """As sentence-transformers saves a model with all that it can be given."""
    folder = tmp_path_factory.mktemp("defined")
    judge(
        "save_embedder",
        saved(embedder(files), folder / "encoder"),
        str(folder / "model"),
        {"pooling_mode": EVERY_MODE, "include_prompt": False},
        [(12, "Tanh", True), None, (10, "Identity", False)],
        {"max_seq_length": 20},
        {"prompts": {"query": "the old ", "other": "a "}, "default_prompt_name": "other", "truncate_dim": 7},
    )
    return folder / "model"


def test_vectors_are_those_of_sentence_transformers_from_python_and_from_an_export(defined, judge, tmp_path, capsys):
    for name in ("query", None):
        expected = judge("vectors", str(defined), TEXTS, name)
        np.testing.assert_allclose(api.embed(defined, TEXTS, prompt_name=name, batch_size=3), expected, atol=1e-5)
    assert "truncated to 20 tokens" in capsys.readouterr().err and expected.shape == (len(TEXTS), 7)
    served = tf.saved_model.load(api.export(model=defined, output_dir=tmp_path / "served")).signatures
    np.testing.assert_allclose(served["serving_default"](text=tf.constant(TEXTS))["embeddings"], expected, atol=1e-5)


@pytest.mark.parametrize("objective", ["mlm", "contrastive"])
def test_pretraining_hands_the_definition_on(objective, defined, files, judge, tmp_path, capsys):
    given = {"init_from": defined, "objective": objective, "seq_length": 32, "learning_rate": 1e-2, "eval_rows": 8}
    pretrain(files, tmp_path, **given, train_steps=2, warmup_steps=0)
    pretrain(files, tmp_path, **given, train_steps=3, warmup_steps=0)
    assert ("spoils its vectors" in capsys.readouterr().err) == (objective == "mlm")
    ours = api.embed(tmp_path, TEXTS, prompt_name="query")
    np.testing.assert_allclose(judge("vectors", str(tmp_path / "model"), TEXTS, "query"), ours, atol=1e-5)
    before, after = (weights(folder / "2_Dense")["linear.weight"] for folder in (defined, tmp_path / "model"))
    assert ours.shape[1] == 7 and np.array_equal(before, after) == (objective == "mlm")


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in TWINS])
def test_every_family_gives_that_librarys_vectors_also_with_several_texts_to_a_row(family, files, judge, tmp_path):
    model = embedder(files, family, length=20, modules=(None,))
    encoder, each = TASKS["embedding"].encoder(model.spec), np.arange(4)
    rows = side_by_side([(encoder.prompted(TEXTS), each), (encoder.prompted(TEXTS), each + 4)], each)
    batch = tf.nest.map_structure(tf.constant, rows.padded(each, 40, model.spec.tokenizer.pad_id))
    ours = np.concatenate(tf.unstack(model.network.segments(tokens_of(model, batch, False), Dropout(), 2), axis=1))
    np.testing.assert_allclose(ours, judge("vectors", saved(model, tmp_path), TEXTS), atol=1e-5)


def test_a_plain_encoder_reads_no_further_than_its_pretraining_did(pretrained, capsys):
    np.testing.assert_array_equal(api.embed(pretrained, TEXTS), api.embed(pretrained, TEXTS, seq_length=24))
    assert capsys.readouterr().err.count("truncated to 24 tokens") == 2
    assert Served.open(find_model("model", str(pretrained)), None, None).predictor.encoder.length == 24


def test_lower_casing_is_honoured(files, judge, tmp_path):
    folder = saved(embedder(files, lower_case=True), tmp_path)
    cased = wordpiece.learned(samples.ENTRIES, cased=True, strip_accents=False)
    (tmp_path / "tokenizer.json").write_text(cased.definition)
    np.testing.assert_allclose(api.embed(folder, TEXTS), judge("vectors", folder, TEXTS), atol=1e-5)


def test_each_kind_of_output_has_a_vector_for_every_row(defined, tmp_path, capsys):
    texts = [*TEXTS[:3], "", TEXTS[3]]
    table = samples.write_table(tmp_path / "in.csv", enumerate(texts), ("embedding", "text"))
    for name in ("v.npy", "v.parquet", "v.jsonl"):
        COMMAND.main(arguments(model=defined, input=table, output=tmp_path / name))
    assert "line 5: 1 text(s) are empty" in capsys.readouterr().err
    array, columns = np.load(tmp_path / "v.npy"), pyarrow.parquet.read_table(tmp_path / "v.parquet").to_pydict()
    lines = [json.loads(line)["embedding"] for line in (tmp_path / "v.jsonl").read_text().splitlines()]
    assert array.dtype == np.float32 and array.shape == (5, 7) and columns["text"] == texts
    np.testing.assert_array_equal(np.float32([lines, columns["embedding_"]]), [array, array])
    np.testing.assert_allclose(api.embed(defined, {"body": texts}, text_column="body"), array, atol=1e-6)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("modules.json", ".Normalize", ".LayerNorm", "the module sentence_transformers.*LayerNorm"),
        ("modules.json", '"2_Dense"', '"../elsewhere"', "not supported"),
        ("modules.json", "[", "", "damaged"),
        ("1_Pooling/config.json", '"max"', '"attention"', "the pooling mode attention"),
        ("2_Dense/config.json", "torch.nn.modules.activation.Tanh", "os.system", "the activation os.system"),
        ("2_Dense/config.json", '"bias"', '"use_residual": true, "bias"', "use_residual"),
        ("2_Dense/config.json", "96", "95", "takes 95 numbers"),
    ],
)
def test_a_definition_that_cannot_be_followed_is_refused(file, old, new, message, defined, tmp_path):
    path = shutil.copytree(defined, tmp_path / "model") / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        api.embed(tmp_path / "model", TEXTS)


def test_an_embedding_model_is_not_taken_for_a_classifier(defined):
    with pytest.raises(UserError, match=r"finetune\.embed"):
        api.predict(defined, TEXTS)
    with pytest.raises(UserError, match="one of these names: other, query"):
        api.embed(defined, TEXTS, prompt_name="passage")

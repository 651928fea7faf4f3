import importlib.util
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tokenizers

from finetune.export.onnx_graph import translate
from finetune.export.onnx_model import _quantized
from finetune.export.served import INPUTS, Served
from finetune.inference.whole_texts import OneLabel
from finetune.serving.predictor import Predictor
from finetune.tasks import TASKS
from maskwright import api
from maskwright.errors import UserError
from maskwright.hardware.devices import Devices
from maskwright.models.definition import Projection
from maskwright.models.families import FAMILIES
from maskwright.models.heads import CLASSIFIER, SPANS, TAGGER
from tests import samples
from tests.models import TWINS, embedder, padded, saved, tiny


def assert_translates(model):
    served = Served(Predictor.of(model, TASKS["classification"], OneLabel(["a"]), 4, Devices.one()), unpooled=2)
    graph = translate(served.outputs, INPUTS, "logits")
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for lengths, side in (((12, 7, 3, 10), 1), ((40, 5), -1)):
        ids, real = (one[:, ::side] for one in padded(model.spec.tokenizer.pad_id, lengths))
        given = (ids, real, real * (np.arange(ids.shape[1], dtype=np.int32) % 2))
        (found,) = session.run(None, {name: np.int64(one) for name, one in zip(INPUTS, given, strict=True)})
        expected, shown = served.outputs(*map(tf.constant, given)).numpy(), real > 0 if found.ndim == 3 else slice(None)
        np.testing.assert_allclose(found[shown], expected[shown], atol=5e-5)


@pytest.mark.parametrize(
    ("family", "head"),
    [*((one, CLASSIFIER) for one in FAMILIES if one not in TWINS), ("modernbert", TAGGER), ("xlnet", SPANS)],
)
def test_every_family_gives_its_own_outputs_at_any_size_and_padded_on_either_side(family, head, files):
    assert_translates(tiny(files, family, head))


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_the_runtime_finds_every_norm_and_gelu_as_one_operator(family, files, tmp_path):
    served = Served(
        Predictor.of(tiny(files, family, CLASSIFIER), TASKS["classification"], OneLabel(["a"]), 4, Devices.one())
    )
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(translate(served.outputs, INPUTS, "logits").SerializeToString(), options)
    kinds = {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}
    assert "LayerNormalization" in kinds and kinds & {"Gelu", "BiasGelu"} and not kinds & {"Erf", "Sqrt"}


def test_every_way_of_pooling_is_translated(files):
    modes = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
    assert_translates(embedder(files, pooling=modes, modules=(Projection(96, 8, True, "tanh"), None), kept_width=6))


@pytest.mark.parametrize("int8", [False, True])
def test_an_export_needs_only_its_own_folder_and_is_checked_on_the_runs_dev_examples(
    int8, classifier, tmp_path, capsys
):
    api.export(model=classifier, format="onnx", int8=int8, output_dir=tmp_path)
    assert "On 33 texts" in (said := capsys.readouterr().err) and "accuracy" in said
    text = "the old cat is near a dog."
    ids = np.array([tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [one.shape for one in session.get_inputs()] == [["batch", "length"]] * 2
    assert [(one.name, one.shape[0]) for one in session.get_outputs()] == [("logits", "batch")]
    logits = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0]
    labels = json.loads((tmp_path / "config.json").read_text())["id2label"].values()
    scores = dict(zip(labels, tf.nn.softmax(logits)[0].numpy(), strict=True))
    assert scores == pytest.approx(api.predict(classifier, [text])[0]["scores"], abs=0.03 if int8 else 1e-5)
    assert (b"MatMulInteger" in (tmp_path / "model.onnx").read_bytes()) == int8
    with pytest.raises(UserError, match="holds a whole export"):
        api.export(model=classifier, format="onnx", output_dir=tmp_path)


def test_two_int8_products_fit_in_16_bits_and_a_model_that_int8_spoils_is_refused(files, tmp_path, monkeypatch):
    written = []

    def spoiled(graph):
        written.append(_quantized(graph))
        constant = translate(lambda ids, *_: tf.cast(ids[:, :1], tf.float32) * tf.ones(16), INPUTS, "embeddings")
        return constant.SerializeToString()

    monkeypatch.setattr("finetune.export.onnx_model._quantized", spoiled)
    with pytest.raises(UserError, match="Drop --int8"):
        api.export(
            model=saved(embedder(files), tmp_path / "model"), format="onnx", int8=True, output_dir=tmp_path / "out"
        )
    graph = onnx.load_from_string(written[0]).graph
    used = {node.input[1] for node in graph.node if node.op_type == "MatMulInteger"}
    largest = max(
        np.abs(onnx.numpy_helper.to_array(one).astype(int)).max() for one in graph.initializer if one.name in used
    )
    assert 2 * 255 * largest < 2**15 and not (tmp_path / "out").exists()


def test_a_wrong_translation_is_not_written_and_a_missing_extra_is_named(files, tmp_path, monkeypatch):
    given = {"model": saved(embedder(files), tmp_path / "model"), "format": "onnx", "output_dir": tmp_path / "out"}
    monkeypatch.setattr(
        "finetune.export.onnx_model.translate", lambda right, *names: translate(lambda *x: 1.1 * right(*x), *names)
    )
    with pytest.raises(UserError, match="differs from the model"):
        api.export(**given, input=samples.sentences(5))
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "onnxruntime")
    with pytest.raises(UserError, match=r"needs onnxruntime.*pip install '\.\[onnx\]'"):
        api.export(**given)

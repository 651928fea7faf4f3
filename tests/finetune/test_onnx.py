import importlib.util
import json
import pathlib
import subprocess
import sys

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
    graph = translate(served.named_outputs, INPUTS)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for lengths, side in (((12, 7, 3, 10), 1), ((40, 5), -1)):
        ids, real = (one[:, ::side] for one in padded(model.spec.tokenizer.pad_id, lengths))
        given = (ids, real, real * (np.arange(ids.shape[1], dtype=np.int32) % 2))
        found, *_ = session.run(None, {name: np.int64(one) for name, one in zip(INPUTS, given, strict=True)})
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
    onnxruntime.InferenceSession(translate(served.named_outputs, INPUTS).SerializeToString(), options)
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
        constant = translate(lambda ids, *_: {"embeddings": tf.cast(ids[:, :1], tf.float32) * tf.ones(16)}, INPUTS)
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
    right = Served.named_outputs
    monkeypatch.setattr(Served, "named_outputs", lambda *x: {name: 1.1 * one for name, one in right(*x).items()})
    with pytest.raises(UserError, match="differs from the model"):
        api.export(**given, input=samples.sentences(5))
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "onnxruntime")
    with pytest.raises(UserError, match=r"needs onnxruntime.*pip install '\.\[onnx\]'"):
        api.export(**given)


def in_a_bare_python(folder, lines):
    """Runs the export's predict.py where nothing can be imported but its three libraries."""
    (site := folder.parent / "site").mkdir(exist_ok=True)
    for module in (np, onnxruntime, tokenizers):
        own = pathlib.Path(module.__file__).parent
        for path in own.parent.glob(own.name + "*"):
            (site / path.name).exists() or (site / path.name).symlink_to(path)
    command = [sys.executable, "-S", str(folder / "predict.py")]
    return subprocess.run(command, input=lines, capture_output=True, cwd=folder, env={"PYTHONPATH": str(site)})


def assert_alike(found, expected):
    if isinstance(expected, dict | list):
        assert len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_alike(found[key], expected[key])
    else:
        assert found == (pytest.approx(expected, abs=1e-4) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("task", ["multilabel", "tagging", "qa"])
def test_predict_py_gives_predicts_answers_with_only_three_libraries(task, files, tmp_path):
    remembered = {"task": task, "seq_length": 24, "truncation": "windows", "threshold": 0.3 * (task != "qa") or None}
    labels = {} if task == "qa" else {"id2label": {"0": "O", "1": "B-`x`", "2": "I-`x`"}}
    model = saved(tiny(files, "bert", TASKS[task].head, maskwright=remembered, **labels), tmp_path / "model")
    folder = pathlib.Path(api.export(model=model, format="onnx", output_dir=tmp_path / "export"))
    texts = [" a cat 😀 near\ud83d", "", " ".join(samples.sentences(30)), "\u200b", *samples.sentences(40)]
    texts = [("the cat", text) for text in texts] if task == "qa" else texts
    lines = "\ufeff" + "".join(json.dumps(text) + "\r\n" for text in texts) + "not JSON"
    ran, expected = in_a_bare_python(folder, lines.encode()), api.predict(model, texts)
    assert ran.stderr.decode().startswith(f"error: line {len(texts) + 1}: It is not JSON")
    assert_alike(list(map(json.loads, ran.stdout.splitlines())), expected)
    (folder / "code/finetune/portable/runner.py").write_text("raise SystemExit")
    assert_alike(api.predict(folder, texts), expected)
    assert tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).truncation["max_length"] == 24
    assert (folder / "onnx/model.onnx").samefile(folder / "model.onnx")
    assert ('\n    "B-`x`"' in (folder / "README.md").read_text()) == (task != "qa")
    if task == "qa":  # Transformers.js gives no token types.
        session, row = onnxruntime.InferenceSession(folder / "model.onnx"), samples.tokenizer().encode(texts[-1:])[0]
        given = {"input_ids": [row.ids], "attention_mask": [row.attention_mask]}
        right, without = (
            session.run(["start_logits"], given | {"token_type_ids": [one]}) for one in (row.type_ids, [0] * len(row))
        )
        np.testing.assert_array_equal(right, without)


def test_an_embedding_export_embeds_and_retrieves_without_tensorflow(files, tmp_path):
    dense = (Projection(16, 8, True), None)
    model = saved(embedder(files, prompts={"query": "a cat "}, modules=dense), tmp_path / "model")
    folder, texts = api.export(model=model, format="onnx", output_dir=tmp_path / "export"), samples.sentences(9)
    for given in ({}, {"prompt_name": "query", "seq_length": 8}):
        np.testing.assert_allclose(*(api.embed(one, ["", *texts], **given) for one in (folder, model)), atol=1e-5)
    corpus = samples.write_corpus(tmp_path / "text.txt", texts)
    asked = {"corpus": str(corpus), "index_dir": str(tmp_path / "index"), "query": texts[3], "top_n": 2}
    code = f"import sys, json; from maskwright import api; print(json.dumps(api.retrieve(model={folder!r}, **{asked})))"
    printed = subprocess.check_output([sys.executable, "-c", f"{code}; assert 'tensorflow' not in sys.modules"])
    assert_alike(json.loads(printed), api.retrieve(model=model, **asked))
    with pytest.raises(UserError, match="gives vectors, and no labels"):
        api.predict(folder, texts)
    pathlib.Path(folder, "model.onnx").write_bytes(b"half")
    with pytest.raises(UserError, match="damaged or incomplete export"):
        api.embed(folder, texts)


def test_a_users_own_readme_is_not_overwritten_and_an_unfinished_export_is_finished(files, tmp_path):
    given = {"model": saved(embedder(files), tmp_path / "model"), "format": "onnx", "output_dir": tmp_path / "out"}
    readme = samples.write_files(tmp_path / "out", {"README.md": "mine"}) / "README.md"
    with pytest.raises(UserError, match=r"already holds README\.md"):
        api.export(**given)
    assert readme.read_text() == "mine"
    readme.unlink()
    api.export(**given)
    (tmp_path / "out/model.onnx").unlink()
    api.export(**given)
    assert (tmp_path / "out/model.onnx").exists()

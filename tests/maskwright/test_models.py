import json

import numpy as np
import pytest
import tensorflow as tf

from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.families import FAMILIES
from maskwright.models.heads import CLASSIFIER, DISCRIMINATOR, MASKED_LM, SPANS, TAGGER
from maskwright.models.model import Loaded, Model
from maskwright.models.spec import ModelSpec
from tests import samples
from tests.models import PRETRAINABLE, assert_close, padded, tiny

each_family = pytest.mark.parametrize("family", FAMILIES)


def run(model, ids, segment_ids, type_ids=None):
    logits = model.network(Tokens(tf.constant(ids), tf.constant(segment_ids), type_ids), Dropout()).numpy()
    return logits if len(logits) == len(ids) > 1 else logits.reshape(*np.shape(ids), -1)


def assert_agrees_with_pytorch(model, head, folder, judge, **rows):
    ids, real = padded(**rows)
    inputs = {"input_ids": ids, "attention_mask": real}
    if model.spec.has_token_types:
        inputs["token_type_ids"] = real * (np.arange(ids.shape[1], dtype=np.int32) > 4)
    theirs = inputs
    if model.family.padding_side == "left":
        theirs = {name: np.array(list(map(np.roll, rows, (real == 0).sum(1)))) for name, rows in inputs.items()}
    expected, problems = judge("logits", f"AutoModel{head.suffix}", str(folder), theirs)
    actual = run(model, ids, real, inputs.get("token_type_ids"))
    if model.family.padding_side == "left" and expected.ndim == 3:
        expected = np.array(
            [np.roll(row, -spare, axis=0) for row, spare in zip(expected, (real == 0).sum(1), strict=True)]
        )
    compared = real == 1 if actual.ndim == 3 else slice(None)
    assert not problems
    assert expected[compared].std() > 0.05
    np.testing.assert_allclose(actual[compared], expected[compared], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *((f, MASKED_LM) for f in PRETRAINABLE),
        *((f, h) for f in FAMILIES for h in (CLASSIFIER, TAGGER, SPANS) if h not in FAMILIES[f].lacks),
    ],
)
def test_an_export_loads_whole_in_pytorch_with_the_same_logits(family, head, files, judge, tmp_path):
    model = tiny(files, family, head, **{"id2label": {"0": "start", "1": "end"}} if head is SPANS else {})
    storage.write_all(str(tmp_path), model.files())
    assert_agrees_with_pytorch(model, head, tmp_path, judge)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("bert", {"hidden_act": "gelu_new"}),
        ("electra", {"embedding_size": 16, "hidden_act": "relu"}),
        ("modernbert", {"norm_bias": True, "mlp_bias": True, "attention_bias": True, "decoder_bias": False}),
        ("gte", {"type_vocab_size": 0, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("modernbert", {"global_attn_every_n_layers": 1, "global_rope_theta": 50.0}),
        ("deberta-v2", {"conv_kernel_size": 3, "conv_act": "gelu", "share_att_key": False, "type_vocab_size": 2}),
        ("deberta-v2", {"pos_att_type": ["p2c"], "position_buckets": -1, "norm_rel_ebd": "none", "embedding_size": 8}),
        ("deberta-v2", {"relative_attention": False, "position_biased_input": True, "norm_rel_ebd": "none"}),
        *((family, {"tie_word_embeddings": False}) for family in ("bert", "roberta", "modernbert", "electra")),
    ],
)
def test_config_options_mean_what_they_do_in_pytorch(family, config, files, judge, tmp_path):
    model = tiny(files, family, **config)
    storage.write_all(str(tmp_path), model.files())
    assert_agrees_with_pytorch(model, MASKED_LM, tmp_path, judge)


@each_family
def test_a_model_that_pytorch_saved_loads_here(family, files, judge, tmp_path):
    config = {**samples.CONFIGS[family], "vocab_size": len(samples.ENTRIES), "pad_token_id": 0}
    head = MASKED_LM if family in PRETRAINABLE else CLASSIFIER
    judge("save_random", f"AutoModel{head.suffix}", config, str(tmp_path))
    source = Repo("--init_from", str(tmp_path))
    model = Model(ModelSpec.saved(source, samples.tokenizer()).changed(id2label={"0": "a", "1": "b"}), head)
    assert model.load(model.spec.weights()) == Loaded(new=[], unused=[])
    assert_agrees_with_pytorch(model, head, tmp_path, judge)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("bert", {"tie_word_embeddings": False}),
        ("mpnet", {"tie_word_embeddings": False}),
        ("deberta-v2", {"legacy": False}),
    ],
)
def test_another_output_layer_that_pytorch_saved_loads_here(family, config, files, judge, tmp_path):
    config = {**samples.CONFIGS[family], **config, "vocab_size": len(samples.ENTRIES), "pad_token_id": 0}
    judge("save_random", "AutoModelForMaskedLM", config, str(tmp_path))
    model = Model(ModelSpec.saved(Repo("--init_from", str(tmp_path)), samples.tokenizer()), MASKED_LM)
    assert model.load(model.spec.weights()) == Loaded(new=[], unused=[])
    assert_agrees_with_pytorch(model, MASKED_LM, tmp_path, judge)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("mpnet", {"max_position_embeddings": 514}),
        ("deberta-v2", {"position_buckets": 256, "max_relative_positions": -1}),
    ],
)
def test_every_distance_falls_in_the_bucket_that_pytorch_gives_it(family, config, files, judge, tmp_path):
    model = tiny(files, family, **config)
    storage.write_all(str(tmp_path), model.files())
    assert_agrees_with_pytorch(model, MASKED_LM, tmp_path, judge, lengths=(512, 300))


def test_debertas_convolution_stays_within_a_segment(files):
    model, segment = tiny(files, "deberta-v2", conv_kernel_size=3), [2, 7, 11, 3]
    between_others = run(model, [[2, 5, 3, *segment, 2, 9, 3]], [[1] * 3 + [2] * 4 + [3] * 3])[0, 3:7]
    np.testing.assert_allclose(between_others, run(model, [segment], [[1] * 4])[0], rtol=0, atol=1e-5)


@each_family
def test_defaults_are_those_of_transformers(family, judge):
    theirs = judge("default_config", family)
    shared = FAMILIES[family].defaults.keys() & theirs.keys()
    assert len(shared) > 8
    assert {key: FAMILIES[family].defaults[key] for key in shared} == {key: theirs[key] for key in shared}


@pytest.mark.parametrize("family", PRETRAINABLE)
def test_a_segment_is_the_same_alone_padded_or_packed(family, files):
    model = tiny(files, family)
    segment = [2, 7, 11, 9, 20, 6, 8, 3]
    alone = run(model, [segment], [[1] * 8])[0]
    with_padding = run(model, [[*segment, 0, 0, 0]], [[1] * 8 + [0] * 3])[0, :8]
    between_others = run(model, [[2, 5, 3, *segment, 2, 9, 3, 0]], [[1] * 3 + [2] * 8 + [3] * 3 + [0]])[0, 3:11]
    np.testing.assert_allclose(with_padding, alone, rtol=0, atol=1e-5)
    np.testing.assert_allclose(between_others, alone, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("preset", "size"), [("bert-tiny", 4_416_698), ("electra-small", 13_546_682)])
def test_presets_have_the_published_sizes(preset, size):
    model = Model(ModelSpec.new(preset, samples.tokenizer()).changed(vocab_size=30522), MASKED_LM)
    assert sum(variable.shape.num_elements() for variable in model.variables.values()) == size


def test_dropout_drops_its_share_and_the_gradient_follows_the_same_mask():
    x, tokens = tf.ones([400, 500]), Tokens(*[tf.ones([20, 20], tf.int32)] * 2)
    dropout = Dropout(tf.constant(7, tf.uint32))
    with tf.GradientTape() as tape:
        tape.watch(x)
        first = dropout(x, 0.25, tokens)
    second = dropout(x, 0.25, tokens).numpy()
    assert np.unique(first) == pytest.approx([0, 4 / 3])
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.005)
    assert np.mean((first.numpy() == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.005)
    for shift in ((1, 0), (20, 0), (0, 1), (1, -1)):  # neighbouring tokens, rows and features are independent
        assert np.mean((second == 0) & (np.roll(second, shift, (0, 1)) == 0)) == pytest.approx(0.25**2, abs=0.005)
    assert np.array_equal(tape.gradient(first, x), first)
    assert np.array_equal(Dropout(tf.constant(7, tf.uint32))(x, 0.25, tokens), first)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, "type 'gpt2'"),
        ({"model_type": "bert", "vocab_size": 10}, "has room for 10"),
        ({"model_type": "bert", "hidden_size": "wide"}, "hidden_size is 'wide'"),
        ({"model_type": "bert", "num_attention_heads": 7}, "multiple of num_attention_heads"),
        ({"model_type": "bert", "position_embedding_type": "relative_key"}, "only 'absolute'"),
    ],
)
def test_a_config_that_cannot_be_built_is_refused(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        ModelSpec.new(str(tmp_path / "config.json"), samples.tokenizer())


def test_weights_that_lack_part_of_the_encoder_are_refused(files):
    with pytest.raises(UserError, match=r"lack bert\.encoder\.layer\.2"):
        tiny(files, "bert", num_hidden_layers=3).load(tiny(files, "bert").export())


def test_a_narrowed_table_also_takes_the_stored_rows_that_do_not_learn(files):
    trained = tiny(files, "bert", TAGGER)
    narrowed = Model(trained.spec, TAGGER)
    narrowed.narrow(np.array([5, 7]))
    narrowed.load(trained.export())
    narrowed.assign(Model(trained.spec, TAGGER, seed=1).export(), lambda variable: tf.Variable(variable))  # as to slots
    assert_close(narrowed.export(), trained.export(), 0)
    np.testing.assert_array_equal(run(narrowed, *padded()), run(trained, *padded()))


def test_electra_tiny_starts_with_each_head_on_a_neighbour():
    encoder = Model(ModelSpec.new("electra-tiny", samples.tokenizer()), DISCRIMINATOR).network.encoder
    ids = np.random.default_rng(0).integers(5, 29, (1, 64))
    x = encoder.norm(encoder.words(ids) + encoder.types([0]) + encoder.positions(np.arange(64)))
    queries, keys, _ = encoder.layers[0].qkv(x).numpy().reshape(64, 3, 4, 32).transpose(1, 2, 0, 3)
    offsets = (queries @ keys.transpose(0, 2, 1)).argmax(axis=-1) - np.arange(64)
    assert [set(head[2:-2]) for head in offsets] == [{-1}, {1}, {-2}, {2}]

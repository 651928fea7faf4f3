"""Whatever makes a step faster leaves its result as it was."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from finetune.objective import Supervised
from maskwright.hardware import devices
from maskwright.hardware.devices import Mode
from maskwright.models import attention, kernels
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.families import FAMILIES
from maskwright.models.heads import CLASSIFIER, TAGGER
from maskwright.models.model import Model, Parameter
from maskwright.models.packed import PackedTokens
from maskwright.training.optimizers import Optimizer
from maskwright.training.settings import TrainingSettings
from maskwright.training.step import Step
from tests.finetune.parts import loss_of
from tests.models import TWINS, assert_close, packed, padded, stepper, tiny

DROPPING = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.3}


def assert_same_training(first, second, batch):
    (model, step), (expected_model, expected_step) = first, second
    for update in (1, 2):
        assert step(batch, update, 1e-2) == pytest.approx(expected_step(batch, update, 1e-2), rel=1e-5)
    assert_close(model.export(), expected_model.export(), 2e-5)


def test_kernels_drop_and_learn_as_plain_operations_do(files):
    flags = {"adam_epsilon": 1e-4, "config": DROPPING}
    assert_same_training(stepper(files, mode=Mode.KERNELS, recompute=True, **flags), stepper(files, **flags), packed())


def test_one_trace_with_kernels_serves_every_width(files):
    def trained(mode, varying_shapes):
        model = tiny(files, "bert", TAGGER, num_hidden_layers=1, hidden_dropout_prob=0.2)
        settings = TrainingSettings(output_dir="unused", tokenizer="unused", adam_epsilon=1e-4)
        objective = Supervised(model, loss_of("tagging", "abc"), varying_shapes=varying_shapes)
        step = Step(objective, settings, dataclasses.replace(devices.Devices.one(), mode=mode))
        for update, width in enumerate((12, 8), 1):
            ids, real = (tf.constant(rows[:, :width]) for rows in padded())
            step({"ids": ids, "segment_ids": real, "type_ids": 0 * ids, "targets": ids % 4 * real}, update, 1e-2)
        assert step._differentiate._differentiate.experimental_get_tracing_count() == (1 if varying_shapes else 2)
        return model.export()

    assert_close(trained(Mode.KERNELS, True), trained(Mode.PLAIN, False), 2e-5)


@pytest.fixture(scope="module")
def undivided(files):
    return stepper(files, config=DROPPING)[1](packed(), 1, 0.0)


@pytest.mark.parametrize(
    "how",
    [{"shards": 2, "mode": Mode.KERNELS}, {"accumulation_steps": 2, "mode": Mode.XLA}, {"replicas": 2}],
    ids=["shards", "accumulation", "replicas"],
)
def test_dividing_a_batch_does_not_change_its_dropout(how, files, undivided):
    step = stepper(files, config=DROPPING, **how)[1]
    assert step(packed(), 1, 0.0) == pytest.approx(undivided, rel=1e-5)
    assert step(packed(), 2, 0.0)["loss"] != pytest.approx(undivided["loss"], rel=1e-3)  # only the dropout differs


@pytest.mark.parametrize("head", [CLASSIFIER, TAGGER], ids=["classifier", "tagger"])
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - TWINS))
def test_a_texts_dropout_is_the_same_padded_packed_alone_and_in_tiles(family, head, files, monkeypatch):
    model = tiny(files, family, head, local_attention=4, conv_kernel_size=3, pooler_dropout=0.2, classifier_dropout=0.2)
    model = Model(model.spec.with_dropout(0.2), head, shared=model.variables)
    (ids, real), rows = padded(lengths=(24, 7, 3, 10)), np.int32([5, 9, 2, 7])

    def logits(chosen=slice(None), width=24, packing=None, numbers=rows):
        given = [tf.constant(x[chosen, :width]) for x in (ids, real)]
        tokens = Tokens(*given, rows=tf.constant(numbers[chosen]))
        tokens = tokens if packing is None else PackedTokens(tokens, tf.one_hot(packing, 2, dtype=tf.int32))
        found = model.network(tokens, Dropout(tf.constant(7, tf.uint32))).numpy()
        return found[:, :7] * real[chosen, :7, None] if head is TAGGER else found

    expected = logits()
    assert np.abs(logits(numbers=rows + 1) - expected).max() > 1e-2
    np.testing.assert_allclose(logits(packing=[1, 0, 0, 0]), expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(logits(slice(1, 2), width=8), expected[1:2], rtol=0, atol=1e-5)
    for name, value in {"LONGEST_WHOLE": 16, "_SMALLEST_TILE": 4, "_QUERIES_AT_ONCE": 5}.items():
        monkeypatch.setattr(attention, name, value)
    np.testing.assert_allclose(logits(packing=[1, 0, 0, 0]), expected, rtol=0, atol=1e-5)


def test_a_kernel_rounds_to_bfloat16_as_numpy_does_forward_and_back():
    # Every bfloat16, and the float32s just above it, around halfway to the next, and just below that.
    bits = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16) + np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = tf.constant(bits.view(np.float32))
    kernel = kernels.kernel()(kernels.cast)
    with kernels.using_kernels(), tf.GradientTape() as tape:
        tape.watch(rounded := kernel(x, tf.bfloat16))
        widened = kernel(rounded, tf.float32)
        gradient = tape.gradient(widened, rounded, x)
    with np.errstate(invalid="ignore"):
        expected = x.numpy().astype(tf.bfloat16.as_numpy_dtype).astype(np.float32)
    for actual in (rounded, gradient):
        np.testing.assert_array_equal(actual.numpy().astype(np.float32), expected)


def test_shards_kernels_and_attention_in_tiles_equal_the_plain_step(files, monkeypatch):
    batch, flags = packed(), {"adam_epsilon": 1e-4, "config": {"local_attention": 4}}
    batch["segment_ids"] *= np.int32(np.arange(24) < 19)  # padding, beside the edge of the row
    plain = stepper(files, "modernbert", **flags)
    assert Tokens(batch["ids"], batch["segment_ids"]).visible(2).tile is None
    expected = [plain[1](batch, update, 1e-2) for update in (1, 2)]
    monkeypatch.setattr(attention, "_SMALLEST_TILE", 4)
    assert Tokens(batch["ids"], batch["segment_ids"]).visible(2).tile == 4
    model, step = stepper(files, "modernbert", mode=Mode.KERNELS, shards=2, accumulation_steps=2, **flags)
    assert [step(batch, update, 1e-2) for update in (1, 2)] == [pytest.approx(each, rel=1e-5) for each in expected]
    assert_close(model.export(), plain[0].export(), 2e-5)


@pytest.mark.parametrize(
    ("cores", "rows", "shards"), [(1, 32, 1), (2, 16, 2), (2, 4, 1), (2, 9, 1), (3, 32, 2), (64, 256, 4)]
)
def test_shards_are_equal_and_large_enough(cores, rows, shards, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    settings = TrainingSettings(output_dir="x", tokenizer="x", batch_size=rows, seq_length=128)
    assert devices._share_out_cores(settings) == shards


def test_muon_moves_matrices_as_pytorchs_does_and_leaves_the_rest_to_adamw(judge):
    random, shapes = np.random.default_rng(0), [(48, 16), (16, 24), (48, 16), (30, 16)]
    start, *gradients = ([random.standard_normal(shape, np.float32) for shape in shapes] for _ in range(4))
    parameters = [Parameter(tf.Variable(value), 1, True, index < 3) for index, value in enumerate(start)]
    settings = TrainingSettings(output_dir="x", tokenizer="x", optimizer="muon", weight_decay=0.1)
    optimizer = Optimizer(parameters, settings, devices.Devices.one())
    for update, each in enumerate(gradients, 1):
        optimizer.apply(optimizer.handles(), list(map(tf.constant, each)), 1.0, 0.1, update, True)
    for index in range(3):
        expected = judge("muon", start[index], [each[index] for each in gradients], 0.1, 0.1)
        # PyTorch iterates in bfloat16.
        assert np.linalg.norm(parameters[index].variable - expected) < 0.03 * np.linalg.norm(expected - start[index])
    assert {name: len(held) for name, held in optimizer.slots.items()} == {
        "momentum_buffer": 3,
        "exp_avg": 1,
        "exp_avg_sq": 1,
    }

"""Attention by tiles. The limits are lowered, so that rows of 23 tokens count as long and fit no tile evenly."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from maskwright import storage
from maskwright.hardware.devices import Mode
from maskwright.models import attention
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from tests.models import GivenMasks, assert_close, labelled_at, padded, stepper, tiny

LENGTHS = [[9, 3, 11], [23], [14], [5, 6]]  # of the segments of each row


@pytest.fixture
def small_tiles(monkeypatch):
    for name, value in {"LONGEST_WHOLE": 16, "_SMALLEST_TILE": 4, "_QUERIES_AT_ONCE": 5}.items():
        monkeypatch.setattr(attention, name, value)


def packed_and_alone():
    """The same segments, with their real positions: several to a row, and padded to a row each."""
    ids, real = padded(lengths=list(itertools.chain(*LENGTHS)))
    segments = np.array(
        [np.pad(np.repeat(range(1, len(row) + 1), row), (0, 23 - sum(row))) for row in LENGTHS], np.int32
    )
    together = np.zeros_like(segments)
    together[segments > 0] = ids[real > 0]
    return (together, segments), (ids, real)


@pytest.mark.parametrize(
    ("family", "how"),
    [
        ("bert", {}),
        ("modernbert", {"mode": Mode.XLA, "recompute": True}),
        ("modernbert", {"mode": Mode.KERNELS, "config": {"local_attention": 12}}),  # too wide a window for tiles
    ],
)
def test_packed_and_padded_rows_have_pytorchs_logits_and_gradients(family, how, small_tiles, files, judge, tmp_path):
    model, step = stepper(files, family, kind=GivenMasks, clip_norm=0, **how)
    storage.write_all(str(tmp_path), model.files())
    (ids, segments), (alone, real) = packed_and_alone()
    batch = labelled_at(alone, real, (alone % 3 == 0) & (real > 0))
    inputs = {"input_ids": batch["inputs"].numpy(), "attention_mask": real, "labels": batch["labels"].numpy()}
    logits, _ = judge("logits", "AutoModelForMaskedLM", str(tmp_path), inputs | {"input_ids": alone})
    _, _, gradients, _ = judge("train", str(tmp_path), inputs, [0.0], 0, 1e-4, 1e9)

    any_shape = [tf.TensorSpec([None, None], tf.int32)] * 2
    run = tf.function(lambda *rows: model.network(Tokens(*rows, long=True), Dropout()), any_shape, autograph=False)
    np.testing.assert_allclose(run(ids, segments)[segments.ravel() > 0], logits[real > 0], rtol=0, atol=1e-4)
    step(labelled_at(ids, segments, (ids % 3 == 0) & (segments > 0)), 1, 0.0)
    slot = model.export(lambda variable: step.optimizer.slots["exp_avg"][id(variable)])  # a tenth of the gradient
    assert_close({name: 10 * value for name, value in slot.items()}, gradients, 1e-5)


def test_the_gradient_follows_each_tiles_dropout_also_at_a_length_that_the_graph_does_not_know(small_tiles):
    (ids, segments), _ = packed_and_alone()
    x, direction, weights = np.random.default_rng(0).standard_normal((3, ids.size, 12), np.float32)

    @tf.function(input_signature=[tf.TensorSpec([None, 12]), tf.TensorSpec([4, None], tf.int32)], autograph=False)
    def total_and_gradient(qkv, segments):
        tokens = Tokens(segments, segments, long=True)
        drop = Dropout(tf.constant(3, tf.uint32)).draw(0.5, tokens)
        with tf.GradientTape() as tape:
            tape.watch(qkv)
            total = tf.reduce_sum(attention.attend(qkv, tokens, 2, tokens.visible(), drop) * weights[:, :4])
        return total, tape.gradient(total, qkv)

    above, below = (total_and_gradient(x + step * direction, segments)[0] for step in (1e-2, -1e-2))
    slope = np.sum(total_and_gradient(x, segments)[1] * direction)
    assert float(above - below) / 2e-2 == pytest.approx(slope, rel=2e-3)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(0, 4))
def test_positions_count_from_each_segments_start(lengths, padding):
    segments = np.repeat([*range(1, len(lengths) + 1), 0], [*lengths, padding]).astype(np.int32)
    expected = [position for length in (*lengths, padding) for position in range(length)]
    assert Tokens(*[tf.constant([segments] * 2)] * 2).positions.numpy().tolist() == [expected] * 2


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_no_tensor_of_a_step_grows_with_the_square_of_the_length(family, files):
    model = tiny(files, family, max_position_embeddings=20_000)

    def largest(length):
        def gradients(ids):
            with tf.GradientTape() as tape:
                logits = model.network(Tokens(ids, ids), Dropout())
            return tape.gradient(logits, list(model.variables.values()))

        traced = tf.function(gradients, autograph=False).get_concrete_function(tf.ones([1, length], tf.int32))
        definition = traced.graph.as_graph_def(add_shapes=True)
        nodes = itertools.chain(definition.node, *(function.node_def for function in definition.library.function))
        shapes = (tf.TensorShape(shape) for node in nodes for shape in node.attr["_output_shapes"].list.shape)
        return max(shape.num_elements() or 0 for shape in shapes)

    assert 4099 * 100 < largest(4099) < 4099**2 / 4
    assert largest(4 * 4099) < 4.3 * largest(4099)

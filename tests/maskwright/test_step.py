import numpy as np
import pytest
import tensorflow as tf

from maskwright import storage
from maskwright.hardware.devices import Mode
from maskwright.training import optimizers
from tests.models import PRETRAINABLE, TWINS, GivenMasks, assert_close, labelled_at, packed, padded, stepper


def train(step, batch, updates=3):
    return [step(batch, update, 1e-2) for update in range(1, updates + 1)]


@pytest.mark.parametrize("family", [name for name in PRETRAINABLE if name not in TWINS])
def test_loss_gradients_and_updates_agree_with_pytorch(family, files, judge, tmp_path):
    model, step = stepper(files, family, kind=GivenMasks, weight_decay=0.5, adam_epsilon=1e-4, clip_norm=0.5)
    storage.write_all(str(tmp_path), model.files())
    ids, real = padded()
    batch = labelled_at(ids, real, (ids % 3 == 0) & (real == 1))
    inputs = {"input_ids": batch["inputs"].numpy(), "attention_mask": real, "labels": batch["labels"].numpy()}
    rates = [1e-2, 2e-2, 5e-3, 1e-2]
    losses, norms, gradients, trained = judge("train", str(tmp_path), inputs, rates, 0.5, 1e-4, 0.5)

    totals = [step(batch, 1, rates[0])]
    # After one update, Adam's first slot is the clipped gradient times (1 - beta1).
    slot = model.export(lambda variable: step.optimizer.slots["exp_avg"][id(variable)])
    totals += [step(batch, update, rate) for update, rate in enumerate(rates[1:], 2)]

    assert min(norms) > 0.5
    assert [t["masked_loss"] / t["masked"] for t in totals] == pytest.approx(losses, abs=1e-4)
    assert [t["gradient_norm"] for t in totals] == pytest.approx(norms, rel=1e-4)
    assert_close({name: value / 0.1 * norms[0] / 0.5 for name, value in slot.items()}, gradients, 1e-5)
    assert_close(model.export(), trained, 1e-5)


def test_micro_batches_with_1_and_19_labels_give_the_update_of_the_joint_batch(files):
    ids, real = padded(lengths=(20, 20))
    batch = labelled_at(ids, real, np.arange(20) < np.array([[1], [19]]))
    (joint, whole), (accumulated, in_parts) = (stepper(files, kind=GivenMasks, accumulation_steps=n) for n in (1, 2))
    for actual, expected in zip(train(in_parts, batch), train(whole, batch), strict=True):
        assert actual == pytest.approx(expected, rel=1e-5)
    assert_close(accumulated.export(), joint.export(), 1e-4)


@pytest.mark.parametrize("mode", [Mode.PLAIN, Mode.XLA], ids=["plain", "compiled"])
def test_two_replicas_with_two_accumulation_steps_equal_one_large_batch(mode, files):
    flags = {"clip_norm": 0.1, "adam_epsilon": 1e-4}
    single, whole = stepper(files, **flags)
    mirrored, in_parts = stepper(files, replicas=2, mode=mode, accumulation_steps=2, **flags)
    before = single.export()
    for actual, expected in zip(train(in_parts, packed()), train(whole, packed()), strict=True):
        assert expected["gradient_norm"] > 0.1
        assert actual == pytest.approx(expected, rel=1e-5)
    assert max(np.abs(before[name] - value).max() for name, value in single.export().items()) > 1e-2
    assert_close(mirrored.export(), single.export(), 1e-5)
    assert all(np.array_equal(*variable.values) for variable in mirrored.variables.values())


def test_no_labels_give_zero_loss_and_finite_gradients_also_on_one_replica(files):
    ids, real = padded()
    single, whole = stepper(files, kind=GivenMasks, adam_epsilon=1e-4)
    mirrored, in_parts = stepper(files, replicas=2, kind=GivenMasks, adam_epsilon=1e-4)
    nothing = labelled_at(ids, real, np.zeros_like(ids, bool))
    for step in (whole, in_parts):
        totals = step(nothing, 1, 0.0)
        assert float(step.objective.means(totals)["loss"]) == totals["gradient_norm"] == 0
    second_half_only = labelled_at(ids, real, (real == 1) & (np.arange(4) >= 2)[:, None])
    assert in_parts(second_half_only, 2, 1e-2) == pytest.approx(whole(second_half_only, 2, 1e-2), rel=1e-5)
    assert_close(mirrored.export(), single.export(), 1e-5)


@pytest.mark.parametrize(("family", "dtype"), [("modernbert", tf.bfloat16), ("bert", tf.float16)])
def test_half_precision_follows_float32(family, dtype, files):
    expected = stepper(files, family)[1](packed(), 1, 1e-3)
    actual = stepper(files, family, dtype=dtype)[1](packed(), 1, 1e-3, loss_scale=128.0)
    assert actual["masked_loss"] == pytest.approx(expected["masked_loss"], rel=0.02)
    assert actual["gradient_norm"] == pytest.approx(expected["gradient_norm"], rel=0.05)


def test_the_compiled_update_of_large_tables_equals_the_plain_one(files, monkeypatch):
    plain, step = stepper(files, adam_epsilon=1e-4, weight_decay=0.5)
    train(step, packed())
    monkeypatch.setattr(optimizers, "_WORTH_COMPILING", 1000)
    compiled, step = stepper(files, adam_epsilon=1e-4, weight_decay=0.5)
    train(step, packed())
    assert_close(compiled.export(), plain.export(), 1e-5)

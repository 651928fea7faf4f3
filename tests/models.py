"""Tiny models and batches for tests of arithmetic."""

import numpy as np
import tensorflow as tf

from maskwright import storage
from maskwright.hardware.devices import Devices, Mode, mirrored
from maskwright.models.families import FAMILIES
from maskwright.models.heads import EMBEDDER, MASKED_LM, TAGGER
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.training.settings import TrainingSettings
from maskwright.training.step import Step
from pretrain.data.packing import pack_once, stack
from pretrain.objectives.masking import Masking
from pretrain.objectives.mlm import MaskedLanguageModelling
from tests import samples

PRETRAINABLE = [name for name, family in FAMILIES.items() if MASKED_LM in family.heads]
TWINS = {"xlm-roberta", "camembert", "nomic_bert"}  # RoBERTa and GTE under other names


def tiny(files, family, head=MASKED_LM, dtype=tf.float32, **config):
    """Its weights are large and all different, so that a mistake anywhere shows."""
    spec = ModelSpec.new(str(files / f"{family}.json"), samples.tokenizer()).with_dropout(0.0)
    spec = spec.changed(**{key: value for key, value in samples.CONFIGS[family].items() if "layer" in key})
    return _shaken(Model(spec.changed(**{"id2label": {"0": "a", "1": "b", "2": "c"}, **config}), head, dtype))


def _shaken(model):
    random = np.random.default_rng(0)
    for variable in model.variables.values():
        variable.assign(variable.numpy() + 0.2 * random.standard_normal(variable.shape, np.float32))
    return model


def packed(rows=8, length=24, seed=0):
    packer = pack_once([samples.sentences(rows * length, seed)], samples.tokenizer(), length)
    return {name: tf.constant(array) for name, array in stack([next(packer) for _ in range(rows)], 0, rows).items()}


def padded(pad_id=0, lengths=(12, 7, 3, 10)):
    """Rows of one segment each, and which of their positions are real."""
    real = np.arange(max(lengths)) < np.array(lengths)[:, None]
    ids = np.random.default_rng(1).integers(5, len(samples.ENTRIES), real.shape)
    return np.where(real, ids, pad_id).astype(np.int32), real.astype(np.int32)


def labelled_at(ids, real, chosen):
    """A masked batch whose labels are the ids where `chosen` is true."""
    positions = np.broadcast_to(np.arange(ids.shape[1], dtype=np.int32), ids.shape)
    batch = {"inputs": np.where(chosen, 4, ids), "segment_ids": real, "positions": positions}
    return {
        name: tf.constant(array, tf.int32) for name, array in (batch | {"labels": np.where(chosen, ids, -100)}).items()
    }


class GivenMasks(MaskedLanguageModelling):
    def prepare(self, batch):
        return batch


def stepper(files, family="bert", replicas=1, kind=MaskedLanguageModelling, dtype=tf.float32, **flags):
    mode, shards = flags.pop("mode", Mode.PLAIN), flags.pop("shards", 1)
    strategy = mirrored("/device:CPU:0", "/device:CPU:1") if replicas == 2 else tf.distribute.get_strategy()
    with strategy.scope():
        model = tiny(files, family, dtype=dtype, **flags.pop("config", {}))
    settings = TrainingSettings(output_dir="unused", tokenizer="unused", **flags)
    return model, Step(kind(model, Masking(0.3)), settings, Devices(strategy, dtype, mode, shards))


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=tolerance, err_msg=name)


def embedder(files, family="bert", **definition):
    """With the weights that `tiny` gives."""
    spec = tiny(files, family, TAGGER).spec.embedding().redefined(**definition)
    return _shaken(Model(spec, EMBEDDER))


def saved(model, folder):
    storage.write_all(str(folder), model.files())
    return str(folder)


def gradients_of(objective, batch, devices=None, **flags):
    """A step's loss and gradients, by PyTorch's names. Adam's first mean is a tenth of them."""
    settings = TrainingSettings(output_dir="unused", tokenizer="unused", clip_norm=0, **flags)
    step, model = Step(objective, settings, devices or Devices.one()), objective.models[""]
    loss = step(tf.nest.map_structure(tf.constant, batch), 1, 0.0)["loss"]
    means = model.export(step.optimizer.slot(next(iter(step.optimizer.slots))))
    return loss, {name.removeprefix(model.family.prefix + "."): 10 * value for name, value in means.items()}

"""What GPUs and TPUs need of a step, checked on the CPU."""

import dataclasses
import itertools
import re
import types

import numpy as np
import pytest
import tensorflow as tf

from finetune.batching.encoder import RowEncoder
from finetune.objective import Supervised
from finetune.serving.predictor import Predictor
from finetune.tasks import TASKS
from maskwright import flags
from maskwright.errors import UserError
from maskwright.hardware import cpu
from maskwright.hardware.devices import Devices, Mode, choose_devices
from maskwright.models.attention import Tokens
from maskwright.models.families import FAMILIES
from maskwright.models.heads import DISCRIMINATOR, MASKED_LM
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.training import memory
from maskwright.training.settings import TrainingSettings
from maskwright.training.step import Step
from pretrain.data.mixture import Mixture
from pretrain.data.packing import pack_once, stack
from pretrain.objectives.contrastive import Contrastive
from pretrain.objectives.evaluation import Evaluator, PairEvaluator
from pretrain.objectives.masking import Masking
from pretrain.objectives.mlm import MaskedLanguageModelling
from pretrain.objectives.rtd import ReplacedTokenDetection
from pretrain.prepare import PrepareSettings, prepare
from pretrain.settings import PretrainSettings
from tests import samples
from tests.commands import finetune, pretrain, weights
from tests.finetune.parts import loss_of
from tests.models import TWINS, assert_close, embedder, packed, stepper, tiny

ONE_LAYER = {"num_hidden_layers": 1, "n_layers": 1, "n_layer": 1}
ONE_LAYER |= dict.fromkeys(("hidden_dropout_prob", "embedding_dropout", "dropout"), 0.01)
TARGETS = {
    "classification": np.arange(8, dtype=np.int32) % 3,
    "multilabel": np.eye(8, 3, dtype=np.float32),
    "regression": np.eye(8, 1, dtype=np.float32),
    "tagging": np.eye(8, 16, dtype=np.int32) * 2,
    "qa": np.eye(8, 16, dtype=np.int32) * 6 + 1,
    "windows": np.arange(4, dtype=np.int32) % 3,  # of two rows each
}
# Objectives and tasks differ only above the encoder, so they take turns on the families.
CASES = [
    ("electra", "rtd"),
    ("modernbert", "mlm"),
    ("bert", "contrastive"),
    *zip(sorted(FAMILIES.keys() - TWINS - {"bert", "electra", "modernbert"}), itertools.cycle(TARGETS)),
]


def objective_and_batch(files, family, kind):
    if kind == "mlm":
        return MaskedLanguageModelling(tiny(files, family, **ONE_LAYER), Masking(0.3)), packed()
    if kind == "contrastive":
        model = embedder(files, family)
        model = Model(model.spec.changed(**ONE_LAYER), model.head)
        rows = list(pack_once([samples.sentences(20)], samples.tokenizer(), 32, Contrastive.cutter(model.spec)))[:8]
        return Contrastive(model), tf.nest.map_structure(tf.constant, stack(rows, 0, len(rows)))
    if kind == "rtd":
        halves = (tiny(files, family, head, **ONE_LAYER) for head in (DISCRIMINATOR, MASKED_LM))
        return ReplacedTokenDetection(*halves, Masking(0.3), 50.0, 1.0), packed()
    labels, task = list("a" if kind == "regression" else "abc"), TASKS.get(kind, TASKS["classification"])
    model = tiny(files, family, task.head, id2label=dict(enumerate(labels)), **ONE_LAYER)
    batch = RowEncoder(samples.tokenizer(), 16)(samples.sentences(8)).padded(np.arange(8), 16, 0)
    batch = {name: rows.reshape(4, 2, 16) if kind == "windows" else rows for name, rows in batch.items()}
    batch |= {"targets": TARGETS[kind], "row": np.arange(8, dtype=np.int32).reshape(batch["ids"].shape[:-1])}
    batch |= {"owner": 0 * batch["row"]} if kind == "windows" else {}
    return Supervised(model, loss_of(task.name, labels)), {name: tf.constant(array) for name, array in batch.items()}


@pytest.mark.parametrize(("family", "kind"), CASES)
def test_a_replicas_whole_step_compiles_as_on_a_tpu_with_accumulation_and_several_steps_a_call(
    family, kind, files, monkeypatch
):
    # An argument would be folded to a constant. A joint loss places its vectors by this number, among just one.
    replica = tf.Variable(int(kind != "contrastive"))
    monkeypatch.setattr(tf.distribute.ReplicaContext, "replica_id_in_sync_group", replica)
    objective, batch = objective_and_batch(files, family, kind)
    devices = dataclasses.replace(Devices.one(), steps_per_call=3, mode=Mode.TPU)
    step = Step(objective, TrainingSettings(output_dir="x", tokenizer="x", accumulation_steps=2), devices)
    step.on_replica = tf.function(step.on_replica, jit_compile=True, autograph=False)
    first, _, third = (totals["loss"] for totals in step.several([batch] * 3, 1, [1e-3] * 3, 1.0, [0.0] * 3))
    assert third < first

    def loss_on(number):
        replica.assign(number)
        return step.several([batch], 4, [0.0], 1.0, [0.0])[0]["loss"]

    assert loss_on(0) == loss_on(int(kind != "contrastive"))  # its dropout does not follow its number
    assert step.on_replica.experimental_get_tracing_count() == step._many.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("kind", ["rtd", "contrastive", "multilabel"])
def test_tensorflows_tpu_strategy_accepts_the_step_and_the_evaluation(kind, files, monkeypatch):
    """As far as tracing, on the CPU. Its metadata is made up here, so nothing looks for a TPU."""
    host = "/job:localhost/replica:0/task:0/device:"
    cores = [types.SimpleNamespace(name=f"{host}TPU:{index}") for index in (0, 1)]
    metadata = types.SimpleNamespace(devices=cores, num_cores=2, num_hosts=1, num_of_cores_per_host=2)
    strategy = tf.distribute.TPUStrategy(types.SimpleNamespace(get_tpu_system_metadata=lambda: metadata))
    strategy.extended._tpu_devices = np.array([[f"{host}CPU:{index}"] for index in (0, 1)], object)
    devices, usual = Devices(strategy, tf.bfloat16, steps_per_call=2, mode=Mode.TPU), Devices.run

    class Traced(Exception):
        pass

    def run(*given):
        raise Traced(len(usual(*given)))

    monkeypatch.setattr(Devices, "run", run)
    with devices.scope():
        objective, batch = objective_and_batch(files, "electra", kind)
    settings = TrainingSettings(output_dir="x", tokenizer="x", accumulation_steps=2, recompute=True, optimizer="muon")
    with pytest.raises(Traced, match="2"):
        Step(objective, settings, devices).several([batch], 1, [1e-3], 1.0, [0.0])
    with pytest.raises(Traced, match="2"):
        if kind == "rtd":
            Evaluator(objective, 4, devices)(pack_once([samples.sentences(9)], samples.tokenizer(), 24))
        elif kind == "contrastive":
            cutter = objective.cutter(objective.models[""].spec)
            PairEvaluator(objective, 4, devices)(pack_once([samples.sentences(9)], samples.tokenizer(), 32, cutter))
        else:
            Predictor.of(
                objective.model, TASKS.get(kind, TASKS["classification"]), objective.loss.decoder, 4, devices
            ).outputs(samples.sentences(9))


def test_in_a_pod_each_host_reads_its_own_records_and_each_core_gets_only_its_rows(files, tmp_path):
    paths = {"corpus": str(files / "corpus.txt"), "tokenizer": str(files / "vocab"), "output_dir": str(tmp_path)}
    prepare(PrepareSettings(**paths, seq_length=24, workers=1))
    settings = PretrainSettings(**paths | {"corpus": str(tmp_path)}, batch_size=8, seq_length=24)
    (alone, whole), (split, step) = stepper(files, adam_epsilon=1e-4), stepper(files, replicas=2, adam_epsilon=1e-4)
    hosts = tuple(device.name for device in tf.config.list_logical_devices("CPU"))
    pod = dataclasses.replace(step.devices, hosts=hosts, mode=Mode.TPU, steps_per_call=2)

    def feeds(devices):
        batches = Mixture.open(settings).batches(settings, samples.tokenizer(), devices)
        return [feed for feed, _ in itertools.islice(batches, 2)]

    assert [batch["row"].numpy().tolist() for batch in feeds(pod)[1]] == [[8, 10, 12, 14], [9, 11, 13, 15]]
    seen = pod.forward(lambda batch: batch["row"])(feeds(pod)[0])
    assert [rows.tolist() for rows in seen] == [[0, 2, 4, 6], [1, 3, 5, 7]]
    expected = [whole(feed, update, 1e-2) for update, feed in enumerate(feeds(Devices.one()), 1)]
    actual = Step(step.objective, step.settings, pod).several(feeds(pod), 1, [1e-2] * 2, 1.0, [0.0] * 2)
    assert actual == [pytest.approx(totals, rel=1e-4) for totals in expected]
    assert_close(split.export(), alone.export(), 1e-5)


def test_with_static_shapes_fine_tuning_trains_and_evaluates_on_every_replica_to_the_same_scores(
    files, tmp_path, monkeypatch
):
    given = {"epochs": 1, "learning_rate": 2e-3, "dropout": 0, "baseline": False, "adam_epsilon": 1e-4}
    given |= {"packs": False, "xla": False}
    expected = finetune(files, tmp_path / "plain", **given)
    calls, usual = set(), Tokens.__init__

    def noting(tokens, ids, *others, **named):
        calls.add((int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)), *ids.shape))
        usual(tokens, ids, *others, **named)

    monkeypatch.setattr(Tokens, "__init__", noting)
    monkeypatch.setattr(
        "finetune.pipeline.choose_devices",
        lambda s, **how: dataclasses.replace(choose_devices(s, **how), mode=Mode.TPU),
    )
    actual = finetune(files, tmp_path / "static", **given, strategy="mirrored", steps_per_call=4)
    assert actual["dev"] == pytest.approx(expected["dev"], rel=1e-4)
    assert {rows for _, rows, _ in calls} == {4, 8}  # Each replica has four texts, and a few have two windows.
    assert all(width for *_, width in calls)
    on_each = [{call[1:] for call in calls if call[0] == replica} for replica in (0, 1)]
    assert on_each[0] == on_each[1] and 1 < len(on_each[0]) <= 4


def test_several_recomputed_steps_on_two_replicas_equal_single_ones_and_overflows_are_skipped(files):
    batches, rates = [packed(seed=seed) for seed in range(3)], [1e-2, 2e-2, 1e-2]
    single, plain = stepper(files, "modernbert", adam_epsilon=1e-4)
    mirrored, looped = stepper(files, "modernbert", replicas=2, mode=Mode.XLA, recompute=True, adam_epsilon=1e-4)
    looped.devices = dataclasses.replace(looped.devices, steps_per_call=4)
    expected = [plain(batch, update, rate) for update, (batch, rate) in enumerate(zip(batches, rates, strict=True), 1)]
    first, second = looped.several(batches[:1] * 2, 1, [1.0, 1.0], np.inf, [0, 0])
    assert not np.isfinite([first["gradient_norm"], second["gradient_norm"]]).any()
    assert looped.several(batches, 1, rates, 1.0, [0] * 3) == [pytest.approx(totals, rel=1e-4) for totals in expected]
    assert_close(mirrored.export(), single.export(), 1e-5)
    assert looped._one.experimental_get_tracing_count() == 1


def test_with_xla_a_step_is_one_program_in_which_muon_and_a_sorted_gradient_give_the_usual_update(files):
    given = {"optimizer": "muon", "adam_epsilon": 1e-4}
    usual, plain = stepper(files, "modernbert", **given)
    model, compiled = stepper(files, "modernbert", mode=Mode.XLA, deterministic=True, **given)
    before = model.export()
    assert not np.isfinite(compiled(packed(), 1, 1.0, np.inf)["gradient_norm"])
    assert_close(model.export(), before, 0)
    for update in (1, 2):
        assert compiled(packed(), update, 1e-2) == pytest.approx(plain(packed(), update, 1e-2), rel=1e-4)
    assert_close(model.export(), usual.export(), 1e-4)
    numbers = tf.constant(1, tf.int64), *[tf.constant(1.0)] * 3
    program = compiled._one.experimental_get_compiler_ir(packed(), *numbers)(stage="hlo")
    assert " conditional(" not in program and not re.search(r"= f32\S+ scatter\(", program)


@pytest.mark.parametrize("recipe", ["bert_base", "electra_base", "electra_large", "gpu"])
def test_a_batch_that_would_not_fit_a_16_gb_card_is_split(recipe):
    settings = flags.parse(PretrainSettings, [f"--flagfile={recipe}", "--corpus=x", "--tokenizer=x", "--output_dir=x"])
    spec = ModelSpec.new(settings.model, samples.tokenizer()).changed(vocab_size=30522)

    def fitted(capacity, **given):
        card = dataclasses.replace(Devices.one(), dtype=tf.float16, memory=capacity)
        return memory.fitted(settings.changed(**given), [spec], card, settings.seq_length, settings.mask_rate)

    small, large = fitted(15e9), fitted(80e9)
    assert small.accumulation_steps > large.accumulation_steps and not small.batch_size % small.accumulation_steps
    assert not small.recompute and fitted(5e8).recompute
    assert fitted(1e15) == settings and fitted(1e15, accumulation_steps=4).accumulation_steps == 4


def test_a_run_that_is_split_unasked_ends_with_the_same_weights(files, tmp_path, monkeypatch, capsys):
    pretrain(files, tmp_path / "whole", train_steps=2, adam_epsilon=1e-4)
    monkeypatch.setattr(memory, "_kept", lambda *_: cpu.memory() / 100)
    pretrain(files, tmp_path / "split", train_steps=2, adam_epsilon=1e-4)
    assert "taken in 4 part(s) of 2 row(s)" in capsys.readouterr().err
    assert_close(*(weights(tmp_path / f"{run}/checkpoints/step-000000002") for run in ("whole", "split")), 1e-5)


def test_running_out_of_memory_suggests_the_flags_that_would_fit(files):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    _, step = stepper(files, batch_size=24, accumulation_steps=2)
    step._one = exhausted
    with pytest.raises(UserError, match=r"12 row\(s\) at once.*--accumulation_steps=4 or --recompute"):
        step(packed(), 1, 0.1)
    with pytest.raises(UserError, match=r"Evaluating ran out of memory, with 8 row\(s\) of 24 tokens"):
        Devices.one().forward(exhausted)(packed())

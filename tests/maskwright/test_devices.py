import os
from unittest import mock

import pytest
import tensorflow as tf

from maskwright.errors import UserError
from maskwright.hardware import cluster, devices, gpu
from maskwright.training.settings import TrainingSettings

pytestmark = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="these stand in for a GPU")


def choose(**flags):
    return devices.choose_devices(TrainingSettings(output_dir="x", tokenizer="x", **flags))


def test_the_devices_in_use_are_printed(capsys):
    assert choose(strategy="mirrored", precision="float32").strategy.num_replicas_in_sync == 2
    assert "Devices: CPU:0, CPU:1; float32" in capsys.readouterr().err


def test_a_gpu_that_tensorflow_cannot_use_stops_the_run_unless_the_cpu_is_asked_for(monkeypatch):
    monkeypatch.setattr(gpu, "_nvidia_cards", lambda: ["/dev/nvidia0"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    with pytest.raises(UserError, match=r"cannot use.*without CUDA, so no package can help.*CUDA_VISIBLE_DEVICES=-1"):
        choose()
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    for library, remedy in (("libcuda.so.1", "nvidia-smi"), ("libcudnn.so.9", "pip install")):
        log = f"I0000 4674 dso_loader.cc:73] Could not load dynamic library '{library}'; dlerror: no such file\n"
        monkeypatch.setattr("subprocess.run", mock.Mock(return_value=mock.Mock(stderr=log)))
        with pytest.raises(UserError, match=f"It gives: Could not load .*{library}.*{remedy}"):
            choose()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert choose().strategy.num_replicas_in_sync == 1


@pytest.mark.parametrize(("present", "found"), [({"dxg", "libcuda"}, True), ({"dxg"}, False), ({"nvidia"}, True)])
def test_an_nvidia_card_is_also_found_under_wsl2(present, found, monkeypatch):
    monkeypatch.setattr("glob.glob", lambda pattern: [pattern] * any(name in pattern for name in present))
    assert bool(gpu._nvidia_cards()) == found


def test_a_gpu_that_multiplies_but_cannot_compile_stops_the_run_at_its_start(monkeypatch):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda _: [tf.config.LogicalDevice("/device:CPU:0", "GPU")])
    assert len(gpu.working_gpus()) == 1
    monkeypatch.setattr(tf, "function", mock.Mock(side_effect=tf.errors.InternalError(None, None, "no libdevice")))
    with pytest.raises(UserError, match=r"fails a first small step .*no libdevice"):
        gpu.working_gpus()


def test_float32_is_float32_and_a_card_is_not_taken_whole_and_determinism_is_asked_for(monkeypatch):
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", enable := mock.Mock())
    for asked in (False, True):
        choose(deterministic=asked)
        assert enable.called == asked


def test_a_pods_hosts_are_those_of_its_cores():
    cores = [f"/job:worker/replica:0/task:{task}/device:TPU:{core}" for task in (0, 1) for core in (0, 1)]
    assert devices._pod_hosts(cores) == tuple(f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1))
    assert devices._pod_hosts(["/job:localhost/replica:0/task:0/device:TPU:0"]) == ()


@pytest.mark.parametrize(
    ("features", "dtype"), [("avx2", tf.float32), ("avx512_bf16", tf.bfloat16), ("amx_bf16", tf.bfloat16)]
)
def test_auto_precision_looks_at_the_processor(features, dtype, monkeypatch, tmp_path):
    (info := tmp_path / "cpuinfo").write_text(f"flags : fpu {features} sse")
    monkeypatch.setattr("maskwright.hardware.cpu._INFO", info)
    assert choose().dtype == dtype


def test_a_batch_that_cannot_be_cut_evenly_is_refused():
    with pytest.raises(UserError, match="multiple of 6"):
        choose(strategy="mirrored", accumulation_steps=3)


def test_a_cluster_is_read_from_tf_config_or_slurm(monkeypatch):
    assert cluster.configured() is None
    slurm = {
        "JOB_ID": "2",
        "PROCID": "2",
        "STEP_NUM_TASKS": "4",
        "STEP_NODELIST": "node[08-09]",
        "STEP_TASKS_PER_NODE": "2(x2)",
    }
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert cluster.configured() == cluster.ClusterSpec(
        ["node08:20032", "node08:20033", "node09:20032", "node09:20033"], 2
    )
    monkeypatch.setenv(
        "TF_CONFIG", '{"cluster": {"worker": ["b:1"], "chief": ["a:1"]}, "task": {"type": "worker", "index": 0}}'
    )
    assert cluster.configured() == cluster.ClusterSpec(["a:1", "b:1"], 1)
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}')
    with pytest.raises(UserError, match="TF_CONFIG is not valid"):
        cluster.configured()


def test_a_strategy_whose_hardware_is_missing_says_so(monkeypatch):
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", None)  # it would call out
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    for strategy, message in (("tpu", "needs TensorFlow's TPU build"), ("multi_worker", "finds no cluster")):
        with pytest.raises(UserError, match=message):
            choose(strategy=strategy)

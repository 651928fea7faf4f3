import pytest
import tensorflow as tf

from maskwright.errors import UserError
from maskwright.training import devices
from maskwright.training.settings import TrainingSettings

pytestmark = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="these stand in for a GPU")


def choose(**flags):
    return devices.choose(TrainingSettings(output_dir="x", tokenizer="x", **flags))


def test_s9_the_devices_in_use_are_printed(capsys):
    assert choose(strategy="mirrored", precision="float32").strategy.num_replicas_in_sync == 2
    assert "Devices: CPU:0, CPU:1; float32" in capsys.readouterr().err


def test_s9_a_gpu_that_tensorflow_cannot_use_stops_the_run_unless_the_cpu_is_asked_for(monkeypatch):
    monkeypatch.setattr(devices, "_nvidia_cards", lambda: ["/dev/nvidia0"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(UserError, match=r"cannot use.*CUDA_VISIBLE_DEVICES=-1"):
        choose()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert choose().strategy.num_replicas_in_sync == 1


@pytest.mark.parametrize(
    ("features", "dtype"), [({"avx2"}, tf.float32), ({"avx512_bf16"}, tf.bfloat16), ({"amx_bf16"}, tf.bfloat16)]
)
def test_auto_precision_looks_at_the_processor(features, dtype, monkeypatch):
    monkeypatch.setattr(devices, "_cpu_features", lambda: features)
    assert choose().dtype == dtype


def test_a_batch_that_cannot_be_cut_evenly_is_refused():
    with pytest.raises(UserError, match="multiple of 6"):
        choose(strategy="mirrored", accumulation_steps=3)

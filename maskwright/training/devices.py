"""Choosing the devices, the precision and the compiler for this machine."""

import dataclasses
import functools
import glob
import os
import pathlib

import tensorflow as tf

from maskwright.console import say
from maskwright.errors import UserError
from maskwright.training.settings import TrainingSettings

_USE_THE_CPU = "or set CUDA_VISIBLE_DEVICES=-1 to train on the CPU"


@dataclasses.dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    dtype: tf.DType
    xla: bool


def choose(settings: TrainingSettings) -> Devices:
    gpus = _working_gpus()
    devices = gpus or tf.config.list_logical_devices("CPU")
    if settings.strategy == "single" or (settings.strategy == "auto" and len(gpus) < 2):
        devices = devices[:1]
    if settings.batch_size % (len(devices) * settings.accumulation_steps):
        raise UserError(
            f"--batch_size={settings.batch_size} cannot be cut evenly over {len(devices)} device(s) and "
            f"--accumulation_steps={settings.accumulation_steps}. "
            f"Make it a multiple of {len(devices) * settings.accumulation_steps}."
        )
    names = [device.name for device in devices]
    strategy = mirrored(*names) if len(names) > 1 else tf.distribute.get_strategy()
    precision = _fastest_precision() if settings.precision == "auto" else settings.precision
    # On a CPU, oneDNN's half-precision products beat XLA's.
    xla = (bool(gpus) or precision == "float32") if settings.xla is None else settings.xla
    say(f"Devices: {', '.join(name.removeprefix('/device:') for name in names)}; {precision}{', XLA' * xla}")
    return Devices(strategy, tf.as_dtype(precision), xla)


@functools.cache
def mirrored(*names: str) -> tf.distribute.Strategy:
    """One for the whole process: a second would reuse the keys of the first one's all-reduces, for other shapes."""
    return tf.distribute.MirroredStrategy(list(names))


def _working_gpus() -> list[tf.config.LogicalDevice]:
    """Falling back to the CPU in silence would turn hours into weeks."""
    try:
        gpus = tf.config.list_logical_devices("GPU")
        for gpu in gpus:
            with tf.device(gpu.name):
                tf.matmul(tf.ones([2, 2]), tf.ones([2, 2])).numpy()
    except (tf.errors.OpError, RuntimeError) as error:
        raise UserError(
            f"A GPU is present but fails a first sum ({error}). Check the driver, {_USE_THE_CPU}."
        ) from None
    if not gpus and _nvidia_cards() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        raise UserError(
            "This machine has an NVIDIA GPU that TensorFlow cannot use. Check the driver with `nvidia-smi` and run "
            f"`pip install 'tensorflow[and-cuda]=={tf.__version__}'`, {_USE_THE_CPU}."
        )
    return gpus


def _nvidia_cards() -> list[str]:
    return glob.glob("/dev/nvidia[0-9]*")


def _fastest_precision() -> str:
    if gpus := tf.config.get_visible_devices("GPU"):
        oldest = min(tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus)
        return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
    return "bfloat16" if {"avx512_bf16", "amx_bf16"} & _cpu_features() else "float32"


def _cpu_features() -> set[str]:
    info = pathlib.Path("/proc/cpuinfo")
    return set(info.read_text().split()) if info.exists() else set()

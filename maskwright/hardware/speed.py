"""How much arithmetic this machine does in training, to size a job before it starts."""

import functools
import timeit

import numpy as np

from maskwright.hardware.settings import DeviceSettings
from maskwright.runtime import tf

_USED = 0.4  # the share of the rate on large products that a whole training step reaches
_TPU_RATE = 4e14  # It is not measured, since only a compiled program runs there.


def training_rate(settings: DeviceSettings) -> float:
    """Return about how many operations a second one host's training does. It can be off by a factor of two."""
    if settings.strategy == "tpu":
        return _USED * _TPU_RATE
    gpus = len(tf.config.get_visible_devices("GPU"))
    return _USED * _matrix_rate(bool(gpus)) * (1 if settings.strategy == "single" else max(gpus, 1))


@functools.cache
def _matrix_rate(on_gpu: bool) -> float:
    """NumPy measures a CPU, since TensorFlow's first operation would fix its number of threads."""
    size = 8192 if on_gpu else 768
    matrix = tf.random.normal([size, size], dtype=tf.float16) if on_gpu else np.ones((size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: float((matrix @ matrix)[0, 0]), number=1, repeat=8))

"""Finding the GPUs that work, and saying why one does not."""

from __future__ import annotations

import glob
import os
import platform
import re
import subprocess
import sys

import numpy as np

from maskwright.errors import UserError
from maskwright.runtime import tf

_USE_THE_CPU = "or set CUDA_VISIBLE_DEVICES=-1 to train on the CPU"
_WSL_DRIVER = "/usr/lib/wsl/lib/libcuda.so*"
_LOOK = "import tensorflow; tensorflow.config.list_logical_devices('GPU')"
_REASON = re.compile(r"\] (.*(?:Could not load dynamic library 'lib(?!nvinfer)|cuInit|Ignoring visible gpu|DSO).*)")


def working_gpus() -> list[tf.config.LogicalDevice]:
    """Return the GPUs, and refuse any that does not work: training on the CPU instead would take weeks."""
    try:
        gpus = tf.config.list_logical_devices("GPU")
        for gpu in gpus:
            with tf.device(gpu.name):
                _probe()
    except (tf.errors.OpError, RuntimeError) as error:
        raise UserError(
            f"A GPU is present but fails a first small step ({error}). Check the driver, and that docs/devices.md "
            f"lists the card, {_USE_THE_CPU}."
        ) from None
    if not gpus and _nvidia_cards() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        raise UserError(f"This machine has an NVIDIA GPU that TensorFlow cannot use. {_why_unseen()}, {_USE_THE_CPU}.")
    return gpus


def least_memory() -> int:
    """Return the bytes that TensorFlow may take of the smallest card."""
    from tensorflow.python.client import device_lib

    return min(one.memory_limit for one in device_lib.list_local_devices() if one.device_type == "GPU")


def fastest_precision() -> str:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min(one.get("compute_capability", (0, 0)) for one in details)
    return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"


def _why_unseen() -> str:
    """Return TensorFlow's own reason and a remedy. It tells that only as it starts, so another process is asked."""
    if not tf.test.is_built_with_cuda():
        return (
            f"This TensorFlow for {platform.machine()} was built without CUDA, so no package can help. "
            "Use a build that has it, as on x86-64 Linux"
        )
    verbose = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    log = subprocess.run([sys.executable, "-I", "-c", _LOOK], env=verbose, capture_output=True, text=True).stderr
    reason = next(iter(_REASON.findall(log)), "no reason").partition("; LD_LIBRARY_PATH")[0]
    if "dynamic library" in reason and "libcuda.so" not in reason:
        return f"It gives: {reason}. Run `pip install --constraint constraints.txt '.[cuda]'` in the checkout"
    return f"It gives: {reason}. Check the driver with `nvidia-smi`"


def _probe() -> None:
    """Try a tiny step with and without XLA. A product alone can work where TensorFlow's kernels or XLA do not."""

    def gradient(table: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(table)
            rows = tf.gather(tf.math.erf(table), tf.math.top_k(table[0], 4).indices)
            loss = tf.reduce_sum(tf.math.log(tf.nn.softmax(rows @ table)))
        return tf.convert_to_tensor(tape.gradient(loss, table))

    table = tf.sin(tf.reshape(tf.range(64.0), [8, 8]))
    plain, compiled = gradient(table), tf.function(gradient, jit_compile=True, autograph=False)(table)
    if not np.allclose(plain, compiled, atol=1e-2):
        raise RuntimeError("its results with and without XLA differ")


def _nvidia_cards() -> list[str]:
    """Return the files that show an NVIDIA card. WSL2 has /dev/dxg for any make, so there the driver must exist."""
    return glob.glob("/dev/nvidia[0-9]*") or (glob.glob("/dev/dxg") and glob.glob(_WSL_DRIVER))

"""TensorFlow, which every module takes from here as `tf`.

It takes seconds to import, so it starts when it is first used: `--help` and a mistake in a path answer at once. No
module may use it while being imported.
"""

import collections
import contextlib
import ctypes
import functools
import importlib.util
import itertools
import json
import os
import platform
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
own_process = False  # true in a command, which may make choices for the whole process


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect modules ask for these
            raise AttributeError(name)
        start_tensorflow()
        return getattr(sys.modules["tensorflow"], name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _LazyTensorFlow()


@functools.cache
def start_tensorflow() -> None:
    """Import TensorFlow now: quietly, with an allocator that suits training, and with float32 that is float32."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or else it takes all the memory of every card
    if "tensorflow" not in sys.modules:
        _import_tensorflow()
    # TensorFloat-32 keeps 10 bits of each factor. The same switch governs a TPU's products.
    sys.modules["tensorflow"].config.experimental.enable_tensor_float_32_execution(False)


def _import_tensorflow() -> None:
    release_memory()
    _keep_freed_memory()
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # TensorFlow leaves it off without VNNI or bfloat16
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") in ("0", "1")
    # Importing Keras, which nothing here uses, takes a third of the time. Its old version is seldom installed.
    meanwhile = _keeping_compiled_code() | ({"TF_USE_LEGACY_KERAS": "1"} if own_process else {})
    before = {name: os.environ[name] for name in meanwhile.keys() & os.environ.keys()}
    os.environ.update(meanwhile)
    with contextlib.nullcontext() if verbose else silenced():
        import tensorflow

        tensorflow.config.list_physical_devices()
    for name in meanwhile:
        del os.environ[name]
    os.environ.update(before)
    if own_process:
        _number_functions_by_name()
    if not verbose:
        tensorflow.get_logger().setLevel("ERROR")


def errors(*kinds: str) -> tuple[type[Exception], ...]:
    """Return TensorFlow's errors of these kinds, such as NotFound. There are none until it has started."""
    return tuple(getattr(tf.errors, f"{kind}Error") for kind in kinds) if "tensorflow" in sys.modules else ()


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop what native code writes to standard error. No log level covers TensorFlow's start-up banners."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _keeping_compiled_code() -> dict[str, str]:
    """Return the variable that has XLA keep what it compiles for a CPU. Unlike hosts may share a home folder."""
    from maskwright.hardware import cpu
    from maskwright.storage.cache import digest, short_cuts

    given, installed = os.environ.get("TF_XLA_FLAGS", ""), importlib.util.find_spec("tensorflow")
    if "persistent_cache" in given or not (installed and cpu.features() and (folder := short_cuts("compiled"))):
        return {}
    kind = digest((sorted(cpu.features()), os.environ.get("XLA_FLAGS"), os.path.getmtime(installed.origin or "")))
    options = {"directory": json.dumps(folder, ensure_ascii=False), "prefix": kind, "device_types": "CPU"}
    return {"TF_XLA_FLAGS": "".join(f"--tf_xla_persistent_cache_{name}={to} " for name, to in options.items()) + given}


def _number_functions_by_name() -> None:
    """XLA finds kept code by its function's name, and TensorFlow would put the count of all tensors so far in that."""
    from tensorflow.python.eager.polymorphic_function import concrete_function

    counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    concrete_function._inference_name = lambda name: f"__inference_{name}_{next(counts[name])}"


def release_memory() -> None:
    """Give back what a finished phase has freed. The next one needs blocks of other sizes, and would add to it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, after which the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)  # the other arenas map large blocks whatever the settings above say
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its threads would queue for that one arena

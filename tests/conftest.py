import contextlib
import gc
import io
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import fsspec.config
import hypothesis
import pytest
from matplotlib.figure import Figure

from benchmarks.s3_server import OFFLINE
from finetune.scoring import plots
from maskwright import runtime
from maskwright.hardware import cpu as cpu_tuning
from tests import samples

os.environ.update(OFFLINE, HF_HUB_OFFLINE="1")
fsspec.config.set_conf_env(fsspec.config.conf)  # it read the environment when it was imported
# The models are too small to gain from threads, which would only fight the other test process for a core.
os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or else every command that a test starts compiles all our code
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # compiling takes far longer than running
hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")
_CACHE = pytest.StashKey[str]()


def pytest_configure(config):
    os.environ["XDG_CACHE_HOME"] = config.stash[_CACHE] = tempfile.mkdtemp()
    runtime.start_tensorflow()
    cpu_tuning._HEAP_HAS_GROWN = ()  # moving this process's heap takes longer than a tiny run
    runtime.release_memory = lambda: None  # So does faulting its pages in again.
    os.fsync = lambda descriptor: None  # No test cuts the power, and a tiny run writes hundreds of files.
    import tensorflow as tf
    from tensorflow.python.util import tf_stack

    # Tracing is a third of the suite's time. TensorFlow wraps each traced operation, and records its whole call stack.
    tf.debugging.disable_traceback_filtering()
    stack = tf_stack.extract_stack()
    tf_stack.extract_stack = lambda stacklevel=1: stack
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def pytest_unconfigure(config):
    shutil.rmtree(config.stash[_CACHE], ignore_errors=True)


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Traced graphs are millions of objects, and every later collection would walk through those that stay."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
    with mock.patch("finetune.pipeline.gc"):  # A tiny run's optimizer is not worth a collection of its own.
        yield


@pytest.fixture(scope="session", autouse=True)
def rendering():
    """A run's pictures take longer than a tiny run. So a task's own are plotted but not rendered, and others skipped.

    Within `with rendering():`, all are real.
    """
    Figure((1, 1)).savefig(file := io.BytesIO(), format="png")
    real, blank = (Figure.savefig, plots.learning, plots.reliability), file.getvalue()

    @contextlib.contextmanager
    def using(savefig, learning, reliability):
        with (
            mock.patch.object(Figure, "savefig", savefig),
            mock.patch.multiple(plots, learning=learning, reliability=reliability),
        ):
            yield

    with using(lambda figure, file, **how: file.write(blank), lambda *_: blank, lambda *_: blank):
        yield lambda: using(*real)


@pytest.fixture(scope="session")
def judge():
    """Calls a function of tests/judge.py in one long-lived process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda name, *arguments: process.submit(samples.call_judge, name, *arguments).result()


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A corpus, its vocabulary, a tiny config of each family and a labelled table. Tests only read them."""
    return samples.write(tmp_path_factory.mktemp("files"))


@pytest.fixture(scope="session")
def pretrained(files, tmp_path_factory):
    """The folder of a finished pretraining run."""
    from tests.commands import pretrain

    folder = tmp_path_factory.mktemp("pretrained")
    pretrain(
        files,
        folder,
        train_steps=40,
        learning_rate=1e-2,
        log_every=5,
        eval_every=10,
        save_every=4,
        keep_last=2,
        keep_every=15,
    )
    return folder

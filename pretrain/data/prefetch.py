"""Feeding the step through `tf.data`, so that reading and tokenizing overlap with training."""

from __future__ import annotations

import itertools
import json
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from maskwright.runtime import tf
from maskwright.training.objective import Batch

Arrays = dict[str, np.ndarray]


def prefetched(batches: Iterator[tuple[Arrays, Any]]) -> Generator[tuple[Batch, Any], None, None]:
    """Yield the batches as tensors, made ahead of time. Each travels with the position after it, for resuming."""
    first = next(batches)
    failures: list[Exception] = []

    def generate() -> Iterator[tuple[Arrays, str]]:
        try:
            for batch, position in itertools.chain([first], batches):
                yield batch, json.dumps(position)
        except Exception as error:  # tf.data would bury it in a traceback of its own
            failures.append(error)

    signature = {name: tf.TensorSpec(array.shape, array.dtype) for name, array in first[0].items()}
    with tf.device(None):  # Python runs only on this host, and in a TPU pod the default device is on another
        dataset = tf.data.Dataset.from_generator(generate, output_signature=(signature, tf.TensorSpec([], tf.string)))
        ahead = iter(read_ahead(dataset))
    for batch, position in ahead:
        yield batch, json.loads(position.numpy())
    if failures:
        raise failures[0]


def read_ahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    options.autotune.enabled = False  # its thread sleeps for up to a minute, and closing would wait for it
    return dataset.prefetch(2).with_options(options)

"""Feeding the step through `tf.data`, so that reading and tokenizing overlap with training."""

import json
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from maskwright.training.objective import Batch

Arrays = dict[str, np.ndarray]


def prefetched(
    batches: Iterator[tuple[Arrays, Any]], spec: dict[str, tf.TensorSpec]
) -> Generator[tuple[Batch, Any], None, None]:
    """Each batch travels with the position after it, so reading ahead does not disturb resuming."""
    failures: list[Exception] = []

    def generate() -> Iterator[tuple[Arrays, str]]:
        try:
            for batch, position in batches:
                yield batch, json.dumps(position)
        except Exception as error:  # tf.data would bury it in a traceback of its own
            failures.append(error)

    dataset = tf.data.Dataset.from_generator(generate, output_signature=(spec, tf.TensorSpec([], tf.string)))
    for batch, position in read_ahead(dataset):
        yield batch, json.loads(position.numpy())
    if failures:
        raise failures[0]


def read_ahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    options.autotune.enabled = False  # its thread sleeps for up to a minute, and closing would wait for it
    return dataset.prefetch(2).with_options(options)

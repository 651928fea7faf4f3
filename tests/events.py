"""Reading back what TensorBoard would show."""

from collections import defaultdict

import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util.tensor_util import make_ndarray


def events(output_dir):
    """Each tag's (step, value) pairs, in the order of steps."""
    values = defaultdict(list)
    for record in tf.data.TFRecordDataset([str(path) for path in (output_dir / "tensorboard").rglob("events.*")]):
        event = Event.FromString(record.numpy())
        for value in event.summary.value:
            values[value.tag].append((event.step, make_ndarray(value.tensor).tolist()))
    return {tag: sorted(pairs, key=lambda pair: pair[0]) for tag, pairs in values.items()}

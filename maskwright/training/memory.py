"""What to say when a step does not fit on its device."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from maskwright.errors import UserError
from maskwright.training.settings import TrainingSettings


@contextlib.contextmanager
def explaining_exhaustion(settings: TrainingSettings, replicas: int) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError):
        parts, rows = settings.accumulation_steps, settings.batch_size // replicas
        finer = [f"--accumulation_steps={more}" for more in range(2 * parts, rows + 1) if rows % more == 0]
        harmless = " or ".join(finer[:1] + ["--recompute"] * (not settings.recompute))
        remedy = f"Add {harmless}, and the training stays the same. Or else lower" if harmless else "Lower"
        raise UserError(
            f"A step ran out of memory, with {rows // parts} row(s) at once on a device. {remedy} --seq_length, "
            "or choose a smaller model."
        ) from None

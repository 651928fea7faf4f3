"""A fine-tuned model, ready to be run on texts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from finetune.data.examples import Text
from finetune.data.rows import Rows, best_widths
from finetune.tasks import is_fine_tuned, task_of
from finetune.tasks.task import Task
from maskwright.errors import UserError
from maskwright.hardware.cluster import Cluster
from maskwright.hardware.devices import Devices
from maskwright.hub import Repo
from maskwright.models.attention import LONGEST_WHOLE, Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import Config
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.training.objective import Batch


class Predictor:
    def __init__(self, model: Model, task: Task, rows_at_once: int, devices: Devices) -> None:
        self.model, self.task, self.devices = model, task, devices
        self.batch_size, self.encoder = rows_at_once * devices.local_replicas, task.encoder(model.spec)
        # Not compiled: one trace serves every shape, and a forward pass would not repay XLA's time.
        any_shape = dict.fromkeys(("ids", "segment_ids", "type_ids"), tf.TensorSpec([None, None], tf.int32))
        self._run = {
            long: devices.forward(
                functools.partial(outputs_of, model, dropout=Dropout(), long=long),
                None if devices.static else any_shape,
            )
            for long in (False, True)
        }

    @classmethod
    def load(cls, repo: Repo, batch_size: int, **remembered: Any) -> Self:
        """In float32. `remembered` overrides what fine-tuning stored, where it is not None."""
        is_fine_tuned(repo)  # refuses another task's model. A config may not say, so the weights decide the rest
        spec = ModelSpec.saved(repo).remembering(**remembered)
        task = task_of(repo.json("config.json") | {"maskwright": spec.remembered})
        spec.row_length(spec.text_length)
        model = Model(spec.changed(**task.config()), task.head)
        if model.load(spec.weights()).new:
            raise UserError(f"{repo.flag} is not a classifier. Make one from it with `python -m finetune.run`.")
        return cls(model, task, batch_size, Devices.one())

    def outputs(self, texts: Sequence[Text], rows: Rows | None = None, cluster: Cluster | None = None) -> np.ndarray:
        """The task's, for each text. Give their `rows` if they are at hand."""
        rows = rows or self.task.rows(self.encoder, texts)
        return self.task.outputs(rows, self.row_outputs(rows, cluster or Cluster()), texts)

    def row_outputs(self, rows: Rows, cluster: Cluster) -> Any:
        """The model's, in the rows' order: one array if it gives a vector a row. The workers share the batches out."""
        order = np.argsort(rows.lengths, kind="stable")
        batches = np.split(order, range(self.batch_size, len(order), self.batch_size))
        widths = best_widths(rows.lengths, self.encoder.length, compiled=True) if self.devices.static else []
        run = functools.partial(self._batch_outputs, rows, widths=widths)
        own = _side_by_side(run, batches[cluster.index :: cluster.size], self.devices.shards)
        outputs = None
        for worker, share in enumerate(cluster.gather_arrays(own)):
            for some, values in zip(batches[worker :: cluster.size], share, strict=True):
                if outputs is None:
                    outputs = (
                        np.empty((len(order), values.shape[1]), np.float32)
                        if values.ndim == 2
                        else np.empty(len(order), object)
                    )
                outputs[some] = values if values.ndim == 2 else np.fromiter(values, object)
        return outputs

    def _batch_outputs(self, rows: Rows, some: np.ndarray, widths: list[int]) -> np.ndarray:
        """Where shapes are static, a batch is padded to its full size and one of the `widths`."""
        longest = rows.lengths[some].max()
        width = next((width for width in widths if width >= longest), longest)
        size = self.batch_size if widths else len(some) + -len(some) % self.devices.local_replicas
        batch = rows.batch(some, size, width, self.encoder.tokenizer.pad_id)
        return np.concatenate(self._run[width > LONGEST_WHOLE](batch))[: len(some)].astype(np.float32)


def _side_by_side(
    run: Callable[[np.ndarray], np.ndarray], batches: list[np.ndarray], shards: int
) -> Iterator[np.ndarray]:
    """Where each shard has one core to itself, one batch at a time would leave the others idle."""
    if shards == 1:
        yield from map(run, batches)
        return
    with ThreadPoolExecutor(shards) as pool:
        yield from pool.map(run, batches)


def columns_of(config: Config) -> dict[str, str]:
    """Where a model finds its text, or its two, in a table."""
    trained = task_of(config).columns | config.get("maskwright", {})
    return {flag: trained[flag] for flag in ("text_column", "text_pair_column") if trained.get(flag)}


def takes_pairs(config: Config) -> bool:
    return len(columns_of(config)) > 1


def outputs_of(model: Model, batch: Batch, dropout: Dropout, long: bool = False) -> tf.Tensor:
    """`long` is as for `Tokens`."""
    type_ids = batch["type_ids"] if model.spec.has_token_types else None
    return model.network(Tokens(batch["ids"], batch["segment_ids"], type_ids, long), dropout) * model.output_unit

"""Running a model over rows of token ids, without a gradient."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from finetune.batching.batcher import at_least, best_sizes
from finetune.batching.rows import Rows, in_order
from maskwright.hardware.cluster import Cluster
from maskwright.hardware.devices import Devices
from maskwright.models.attention import LONGEST_WHOLE, Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.model import Model
from maskwright.models.packed import PackedTokens
from maskwright.models.spec import SHORTEST_ROW, ModelSpec
from maskwright.runtime import tf

Network = Callable[[Tokens, Dropout], "tf.Tensor"]


@dataclasses.dataclass(frozen=True)
class Forward:
    run: Callable[[dict[str, np.ndarray]], np.ndarray]  # It gives the logits of one padded batch.
    model: Model
    devices: Devices
    batch_size: int

    @classmethod
    def of(cls, model: Model, devices: Devices, rows_at_once: int, network: Network | None = None) -> Self:
        """A `network` made of the model's layers can take the place of the whole model."""
        definition = model.spec.definition
        names = ["ids", "segment_ids", "type_ids", *["unpooled"] * bool(definition and not definition.pools_prompt)]

        def logits(batch: Mapping[str, tf.Tensor], long: bool) -> tf.Tensor:
            return network(tokens_of(model, batch, long), Dropout()) if network else logits_of(model, batch, long)

        # One trace serves every shape, and a forward pass would not repay the time that XLA takes.
        shapes = None if devices.static else dict.fromkeys(names, tf.TensorSpec([None, None], tf.int32))
        traced = {long: devices.forward(functools.partial(logits, long=long), shapes) for long in (False, True)}

        def run(batch: dict[str, np.ndarray]) -> np.ndarray:
            return np.concatenate(traced[batch["ids"].shape[1] > LONGEST_WHOLE]({name: batch[name] for name in names}))

        return cls(run, model, devices, rows_at_once * devices.local_replicas)

    def __call__(self, rows: Rows, cluster: Cluster | None = None) -> Any:
        """Return each row's logits, in one array if a row has one vector. A cluster's workers share the batches out."""
        cluster, devices, order = cluster or Cluster(), self.devices, np.argsort(rows.lengths, kind="stable")
        batches = np.split(order, range(self.batch_size, len(order), self.batch_size))
        widths = best_sizes(rows.lengths, self.model.spec.text_length, most=3) if devices.static else []

        def run(some: np.ndarray) -> np.ndarray:
            size, width = len(some) + -len(some) % devices.local_replicas, rows.lengths[some].max()
            size, width = (self.batch_size, at_least(widths, width)) if widths else (size, width)
            chosen = np.pad(some, (0, size - len(some)), constant_values=-1)
            batch = rows.padded(chosen, width, self.model.spec.tokenizer.pad_id)
            return self.run(batch)[: len(some)].astype(np.float32)

        with ThreadPoolExecutor(devices.shards) as pool:
            own = (pool.map if devices.shards > 1 else map)(run, batches[cluster.index :: cluster.size])
            shares = enumerate(cluster.gather_arrays(own))
            found = (one for at, share in shares for one in zip(batches[at :: cluster.size], share, strict=True))
            return in_order(found, len(order))


def learned_length(spec: ModelSpec, usual: int) -> int:
    """Return the usual length of a row, or less if pretraining never reached its last positions."""
    return min(usual, max(spec.pretrained_length or usual, SHORTEST_ROW))


def tokens_of(model: Model, batch: Mapping[str, tf.Tensor], long: bool) -> Tokens:
    """Return the encoder's input. `long` is as for `Tokens`."""
    type_ids = batch["type_ids"] if model.spec.has_token_types else None
    tokens = Tokens(batch["ids"], batch["segment_ids"], type_ids, long, batch.get("unpooled"), rows=batch.get("row"))
    return PackedTokens(tokens, batch["packing"]) if "packing" in batch else tokens


def logits_of(model: Model, batch: Mapping[str, tf.Tensor], long: bool, dropout: Dropout | None = None) -> tf.Tensor:
    return model.network(tokens_of(model, batch, long), dropout or Dropout()) * model.output_unit

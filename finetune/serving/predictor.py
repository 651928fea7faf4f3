"""A fine-tuned model, ready to be run on texts."""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from finetune.data.examples import Example, Examples, Splits, Text
from finetune.data.rows import Rows, best_widths
from finetune.tasks import is_fine_tuned, task_of
from finetune.tasks.embedding.retrieval import Retrieval
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.cluster import Cluster
from maskwright.hardware.devices import Devices
from maskwright.hub import Repo
from maskwright.models.attention import LONGEST_WHOLE, Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import EMBEDDER, Config
from maskwright.models.model import Model
from maskwright.models.packed import PackedTokens
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.training.objective import Batch

_TIMED_TEXTS, _LONG_PASS = 1000, 10  # the second in seconds


class Predictor:
    def __init__(self, model: Model, task: Task, rows_at_once: int, devices: Devices) -> None:
        self.model, self.task, self.devices = model, task, devices
        self.batch_size, self.encoder = rows_at_once * devices.local_replicas, task.encoder(model.spec)
        self._names = ["ids", "segment_ids", "type_ids"]
        if (definition := model.spec.definition) and not definition.pools_prompt:
            self._names.append("unpooled")
        # Not compiled: one trace serves every shape, and a forward pass would not repay XLA's time.
        any_shape = dict.fromkeys(self._names, tf.TensorSpec([None, None], tf.int32))
        self._run = {
            long: devices.forward(
                functools.partial(outputs_of, model, dropout=Dropout(), long=long),
                None if devices.static else any_shape,
            )
            for long in (False, True)
        }

    @classmethod
    def load(cls, repo: Repo, batch_size: int, devices: Devices | None = None, **remembered: Any) -> Self:
        """By default in float32. `remembered` overrides what fine-tuning stored, where it is not None."""
        is_fine_tuned(repo)  # refuses another task's model. A config may not say, so the weights decide the rest
        spec = ModelSpec.saved(repo).remembering(**remembered)
        task = task_of(repo.json("config.json") | {"maskwright": spec.remembered})
        spec.row_length(spec.text_length)
        devices = devices or Devices.for_predicting()
        with devices.scope():
            model = Model(spec.changed(**task.config()), task.head, devices.dtype)
        if model.load(spec.weights()).new:
            if spec.is_embedder:
                raise UserError(f"{repo.flag} gives vectors, and no labels. Use `python -m finetune.embed`.")
            raise UserError(f"{repo.flag} is not a classifier. Make one from it with `python -m finetune.run`.")
        return cls(model, task, batch_size, devices)

    @classmethod
    def of_vectors(cls, spec: ModelSpec, batch_size: int, length: int | None = None) -> Self:
        """In float32, from a spec that is ready for `embedding`."""
        assert spec.repo and spec.definition
        model = Model(spec.redefined(length=spec.row_length(length or spec.text_length)), EMBEDDER)
        model.load(spec.weights())
        return cls(model, Retrieval([]), batch_size, Devices.for_predicting())

    def answered(self, splits: Splits, rows: Mapping[str, Rows], cluster: Cluster) -> dict[str, np.ndarray]:
        return self.task.answered(functools.partial(self.row_outputs, cluster=cluster), self.encoder, rows, splits)

    def outputs(self, texts: Sequence[Text], cluster: Cluster | None = None) -> np.ndarray:
        """The task's, for each text."""
        unlabelled = Examples("", [], [Example(text, [], "", 0) for text in texts])
        return self.answered({"": unlabelled}, {"": self.task.rows(self.encoder, texts)}, cluster or Cluster())[""]

    def plain_outputs(self, texts: Sequence[Text]) -> np.ndarray:
        """The same, except that a query gives its vector, and searches nothing."""
        rows = self.task.rows(self.encoder, texts)
        return self.task.outputs(rows, self.row_outputs(rows, Cluster()), texts)

    def running(self, run: Callable[[dict[str, np.ndarray]], np.ndarray]) -> Self:
        """A twin with something else in the model's place."""
        twin = copy.copy(self)
        twin._run = dict.fromkeys(self._run, lambda batch: (run(batch),))
        return twin

    def costs(self, texts: Sequence[Text]) -> dict[str, float]:
        """Its size, and its speed from a sample of these texts to their outputs."""
        sample = texts[:: -(-len(texts) // _TIMED_TEXTS)]

        def seconds() -> float:
            started = time.perf_counter()
            self.plain_outputs(sample)
            return time.perf_counter() - started

        self.plain_outputs(sample[:2])  # traces it
        # oneDNN prepares each shape when it first comes, which would be half of a short pass.
        taken = first if (first := seconds()) > _LONG_PASS else seconds()
        return {"parameters": self.model.size, "texts_per_second": len(sample) / taken}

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
        batch = {name: batch[name] for name in self._names}
        return np.concatenate(self._run[width > LONGEST_WHOLE](batch))[: len(some)].astype(np.float32)


def _side_by_side(
    run: Callable[[np.ndarray], np.ndarray], batches: list[np.ndarray], shards: int
) -> Iterator[np.ndarray]:
    """A batch for each shard at once. The results keep their order."""
    if shards == 1:
        yield from map(run, batches)
        return
    with ThreadPoolExecutor(shards) as pool:
        yield from pool.map(run, batches)


def embedding_spec(repo: Repo) -> ModelSpec:
    """Of any model that has an encoder."""
    spec = ModelSpec.saved(repo).embedding()
    assert spec.definition
    if not spec.is_embedder:
        say(f"{repo.flag} was not trained to give vectors, so they are its plain states, and may be poor for search.")
    elif spec.definition.similarity not in ("cosine", "dot") and spec.definition.modules[-1:] != (None,):
        say(f"warning: {repo.flag} is meant for {spec.definition.similarity} distances, and scores here use cosines.")
    return spec


def columns_of(config: Config) -> dict[str, str]:
    """Where a model finds its text, or its two, in a table."""
    trained = task_of(config).columns | config.get("maskwright", {})
    return {flag: trained[flag] for flag in ("text_column", "text_pair_column") if trained.get(flag)}


def takes_pairs(config: Config) -> bool:
    return len(columns_of(config)) > 1


def outputs_of(model: Model, batch: Batch, dropout: Dropout, long: bool = False) -> tf.Tensor:
    """`long` is as for `Tokens`."""
    return model.network(tokens_of(model, batch, long), dropout) * model.output_unit


def tokens_of(model: Model, batch: Batch, long: bool) -> Tokens:
    type_ids = batch["type_ids"] if model.spec.has_token_types else None
    tokens = Tokens(batch["ids"], batch["segment_ids"], type_ids, long, batch.get("unpooled"))
    return PackedTokens(tokens, batch["packing"]) if "packing" in batch else tokens

"""A saved model, ready to be run on texts."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from finetune.batching.encoder import RowEncoder
from finetune.data.examples import Text
from finetune.forward import Forward, learned_length
from finetune.inference.decoder import Decoder
from finetune.tasks import embedding
from finetune.tasks.choosing import is_fine_tuned, task_of
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.cluster import Cluster
from maskwright.hardware.devices import Devices
from maskwright.hub import Repo
from maskwright.models.definition import Definition
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec

_TIMED_TEXTS, _LONG_PASS = 1000, 10  # texts, and seconds


@dataclasses.dataclass(frozen=True)
class Predictor:
    model: Model
    task: Task
    encoder: RowEncoder
    forward: Forward
    decoder: Decoder

    @classmethod
    def of(cls, model: Model, task: Task, decoder: Decoder, batch_size: int, devices: Devices | None = None) -> Self:
        forward = Forward.of(model, devices or Devices.for_predicting(), batch_size)
        return cls(model, task, task.encoder(model.spec), forward, decoder)

    @classmethod
    def load(cls, repo: Repo, batch_size: int, devices: Devices | None = None, **remembered: Any) -> Self:
        """A fine-tuned model, by default in float32. `remembered` overrides what it stored, where it is not None."""
        is_fine_tuned(repo)  # This refuses another task's model. A config may not say, so the weights decide the rest.
        spec, devices = ModelSpec.saved(repo).remembering(**remembered), devices or Devices.for_predicting()
        task, decoder = task_of(repo.json("config.json") | {"maskwright": spec.remembered})
        spec.row_length(spec.text_length)
        with devices.scope():
            model = Model(spec.changed(**task.config(decoder.labels)), task.head, devices.dtype)
        if model.load(spec.weights()).new:
            if spec.is_embedder:
                raise UserError(f"{repo.flag} gives vectors, and no labels. Use `python -m finetune.embed`.")
            raise UserError(f"{repo.flag} is not a classifier. Make one from it with `python -m finetune.run`.")
        return cls.of(model, task, decoder, batch_size, devices)

    @classmethod
    def of_vectors(cls, spec: ModelSpec, batch_size: int, length: int | None = None) -> Self:
        """An embedding model in float32, from a spec that has a definition. It keeps a length that it was given."""
        length = length or (spec.text_length if spec.is_embedder else learned_length(spec, spec.text_length))
        model = Model(spec.redefined(length=spec.row_length(length)), embedding.TASK.head)
        model.load(spec.weights())
        return cls.of(model, embedding.TASK, embedding.TASK.decoder([]), batch_size)

    @classmethod
    def of_states(cls, spec: ModelSpec, batch_size: int) -> Self:
        """The encoder of any saved model, whose `forward` gives the mean of each row's states."""
        plain = dataclasses.replace(spec.without_labels(), definition=Definition(spec.max_length))
        return cls.of_vectors(plain, batch_size)

    def outputs(self, texts: Sequence[Text], cluster: Cluster | None = None) -> np.ndarray:
        rows = self.task.reader.rows(self.encoder, texts)
        return self.decoder.outputs(rows, self.forward(rows, cluster), texts)

    def costs(self, texts: Sequence[Text]) -> dict[str, float]:
        """The model's size, and its speed from a sample of these texts to their outputs."""
        sample = texts[:: -(-len(texts) // _TIMED_TEXTS)]

        def seconds() -> float:
            started = time.perf_counter()
            self.outputs(sample)
            return time.perf_counter() - started

        self.outputs(sample[:2])  # This traces the model.
        # oneDNN prepares each shape when it first comes, which would be half of a short pass.
        taken = first if (first := seconds()) > _LONG_PASS else seconds()
        return {"parameters": self.model.size, "texts_per_second": len(sample) / taken}


def embedding_spec(repo: Repo) -> ModelSpec:
    """The spec of any model that has an encoder, made ready to give vectors."""
    spec = ModelSpec.saved(repo).embedding()
    if not spec.is_embedder:
        say(f"{repo.flag} was not trained to give vectors, so they are its plain states, and may be poor for search.")
    return spec

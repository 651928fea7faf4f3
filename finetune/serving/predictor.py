"""A saved model, ready to be run on texts."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from finetune.data.texts import Text
from finetune.forward import Forward, learned_length
from finetune.inference.decoder import Decoder
from finetune.portable import onnx_folder
from finetune.portable.runner import Runner
from finetune.tasks import embedding
from finetune.tasks.choosing import is_fine_tuned, task_of
from finetune.tasks.task import Task
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hardware.cluster import Cluster
from maskwright.hardware.devices import Devices
from maskwright.hub import Repo
from maskwright.models.definition import Definition
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec


@dataclasses.dataclass(frozen=True)
class Predictor(Runner):
    """A `Runner` in TensorFlow."""

    forward: Forward
    model: Model
    task: Task

    @classmethod
    def of(cls, model: Model, task: Task, decoder: Decoder, batch_size: int, devices: Devices | None = None) -> Self:
        forward = Forward.of(model, devices or Devices.for_predicting(), batch_size)
        about = model.spec.shape["hidden_size"], functools.partial(_fingerprint, model)
        return cls(task.encoder(model.spec), forward, decoder, *about, model, task)

    @classmethod
    def load(cls, repo: Repo, batch_size: int, devices: Devices | None = None, **remembered: Any) -> Self:
        """Return a fine-tuned model, by default in float32. `remembered` overrides what it stored, unless None."""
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
        """Return an embedding model in float32, from a spec with a definition. It keeps a length that it was given."""
        length = length or (spec.text_length if spec.is_embedder else learned_length(spec, spec.text_length))
        model = Model(spec.redefined(length=spec.row_length(length)), embedding.TASK.head)
        model.load(spec.weights())
        return cls.of(model, embedding.TASK, embedding.TASK.decoder([]), batch_size)

    @classmethod
    def of_states(cls, spec: ModelSpec, batch_size: int) -> Self:
        """Return the encoder of any saved model, whose `forward` gives the mean of each row's states."""
        plain = dataclasses.replace(spec.without_labels(), definition=Definition(spec.max_length))
        return cls.of_vectors(plain, batch_size)

    def outputs(self, texts: Sequence[Text], cluster: Cluster | None = None) -> np.ndarray:
        rows = self.task.reader.rows(self.encoder, texts)
        return self.decoder.outputs(rows, self.forward(rows, cluster), texts)

    def costs(self, texts: Sequence[Text]) -> dict[str, float]:
        return {"parameters": self.model.size, "texts_per_second": self.speed(texts)}


def labeller(repo: Repo, batch_size: int, threshold: float | None) -> Runner:
    """Return a fine-tuned model, or its ONNX export."""
    if not (export := _export(repo, batch_size)):
        return Predictor.load(repo, batch_size, threshold=threshold)
    if export.decoder.gives_vectors:
        raise UserError(f"{repo.flag} gives vectors, and no labels. Use `python -m finetune.embed`.")
    decoder = dataclasses.replace(export.decoder, threshold=threshold or export.decoder.threshold)
    return dataclasses.replace(export, decoder=decoder)


def embedder(repo: Repo, batch_size: int, length: int | None = None) -> Runner:
    """Any model that has an encoder, or an embedding model's ONNX export, ready to give vectors."""
    if export := _export(repo, batch_size):
        if not export.decoder.gives_vectors:
            raise UserError(f"{repo.flag} gives labels, and no vectors. Use `python -m finetune.predict`.")
        if (length or 0) > (longest := repo.json("config.json")[onnx_folder.KEY]["longest"]):
            raise UserError(f"--seq_length={length} is past this model's {longest} positions. Lower it.")
        encoder = dataclasses.replace(export.encoder, length=length or export.encoder.length)
        return dataclasses.replace(export, encoder=encoder)
    return Predictor.of_vectors(embedding_spec(repo), batch_size, length)


def embedding_spec(repo: Repo) -> ModelSpec:
    """Return the spec of any model that has an encoder, made ready to give vectors."""
    if not (spec := ModelSpec.saved(repo).embedding()).is_embedder:
        say(f"{repo.flag} was not trained to give vectors, so they are its plain states, and may be poor for search.")
    return spec


def _export(repo: Repo, batch_size: int) -> Runner | None:
    if onnx_folder.KEY not in repo.json("config.json"):
        return None
    try:
        return onnx_folder.opened(
            lambda name: storage.read(repo.find(name) or storage.join(repo.location, name)), batch_size
        )
    except ModuleNotFoundError:
        raise UserError(f"{repo.flag} is an ONNX export. Run `pip install onnxruntime`.") from None
    except UserError:
        raise
    except Exception as error:  # The runtime's and the tokenizer's errors have no common class.
        raise UserError(f"{repo.flag} is a damaged or incomplete export ({error}). Copy it again.") from None


def _fingerprint(model: Model) -> str:
    config = {key: model.spec.config[key] for key in ("model_type", *model.spec.family.defaults)}
    digest = hashlib.sha256(repr(config).encode())
    for variable in model.variables.values():
        digest.update(variable.numpy().tobytes())
    return digest.hexdigest()

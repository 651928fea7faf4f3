"""Vectors for search, from raw text: a few sentences of a document must find it among the batch's."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import EMBEDDER
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.training.contrast import TEMPERATURE, contrast, for_contrast
from maskwright.training.initialization import build_model
from maskwright.training.objective import Batch, Joint, Sums, count
from pretrain.data.checks import Sample
from pretrain.data.packing import Cutter
from pretrain.data.pairing import QUERIES, Pairer
from pretrain.objectives.objective import Pretraining, for_width
from pretrain.settings import PretrainSettings

_ADAPTING_RATE = 1e-5  # at a width of 768, for a model that already gives good vectors


class Contrastive(Joint, Pretraining):
    def __init__(self, model: Model, temperature: float = TEMPERATURE) -> None:
        self.models, self.temperature = {"": model}, temperature

    @staticmethod
    def plan(settings: PretrainSettings, spec: ModelSpec) -> dict[str, ModelSpec]:
        """Return the one model. A plain encoder is defined to cut its texts at the length that it trains on."""
        return {"": for_contrast(spec if spec.is_embedder else spec.redefined(length=settings.seq_length))}

    @classmethod
    def build(cls, settings: PretrainSettings, specs: Mapping[str, ModelSpec], dtype: tf.DType) -> Self:
        return cls(build_model(specs[""], EMBEDDER, dtype, settings.seed), settings.temperature)

    @staticmethod
    def cutter(spec: ModelSpec) -> Cutter:
        assert spec.definition
        return functools.partial(Pairer, definition=spec.definition)

    @staticmethod
    def default_rate(spec: ModelSpec, settings: PretrainSettings) -> float:
        """Return a low rate for an embedding model, and fine-tuning's for a plain encoder, to which the task is new."""
        return for_width(_ADAPTING_RATE, spec) if spec.is_embedder else spec.finetuning_rate()

    @staticmethod
    def remarks(sample: Sample, length: int) -> Iterator[str]:
        if (usual := np.median(sample.lengths)) < length / 4:
            yield (
                f"A row holds one document, and half of them have at most {usual:,.0f} tokens, so rows are "
                "mostly padding. Lower --seq_length, or read longer ones with --documents=paragraph or file."
            )

    def counts(self, batch: Batch) -> Sums:
        return {"tokens": count(batch["segment_ids"] > 0), "queries": count(batch["targets"][:, :QUERIES] > 0)}

    def vectors(self, batch: Batch, dropout: Dropout) -> tf.Tensor:
        tokens = Tokens(batch["ids"], batch["segment_ids"], unpooled=batch["unpooled"], rows=batch.get("row"))
        return self.models[""].network.segments(tokens, dropout, QUERIES + 1)

    def joint_sums(self, vectors: tf.Tensor, targets: tf.Tensor) -> Sums:
        losses, found = contrast(vectors, targets, QUERIES, self.temperature)
        return {"query_loss": tf.reduce_sum(losses), "found": tf.reduce_sum(found)}

    def means(self, totals: Mapping[str, Any]) -> Sums:
        queries = tf.maximum(totals["queries"], 1.0)
        return {"loss": totals["query_loss"] / queries, "accuracy": totals["found"] / queries}

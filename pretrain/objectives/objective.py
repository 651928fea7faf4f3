"""What the pipeline asks of a kind of pretraining, besides what the step does."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping
from typing import ClassVar, Self

from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.training.objective import Objective
from pretrain.data.checks import Sample
from pretrain.data.packing import Cutter, Packer
from pretrain.settings import PretrainSettings

_CONTINUING_RATE, _AIMED_RATE = 5e-5, 1.6e-4  # at a width of 768: for a field, and for one task in it


class Pretraining(Objective):
    default_model: ClassVar[str] = "modernbert-tiny"

    @staticmethod
    @abc.abstractmethod
    def plan(settings: PretrainSettings, spec: ModelSpec) -> dict[str, ModelSpec]:
        """Return the models that it trains, by the subfolder that each is saved in, where "" is the main one."""

    @classmethod
    @abc.abstractmethod
    def build(cls, settings: PretrainSettings, specs: Mapping[str, ModelSpec], dtype: tf.DType) -> Self:
        """Build those models with their starting weights, and return the objective on them."""

    @staticmethod
    def cutter(spec: ModelSpec) -> Cutter:
        """Return what cuts the text into this objective's rows."""
        return Packer

    @staticmethod
    def default_rate(spec: ModelSpec, settings: PretrainSettings) -> float:
        """Return the default learning rate. A trained model gets a lower one, or it would forget what it knows."""
        continuing = _AIMED_RATE if settings.task_corpus else _CONTINUING_RATE
        return for_width(continuing if spec.repo else spec.family.pretraining_rate, spec)

    @staticmethod
    def remarks(sample: Sample, length: int) -> Iterator[str]:
        """Yield a notice for each way in which the text does not suit this objective."""
        return iter(())

    def score(self, metrics: Mapping[str, float]) -> float:
        """Return the figure that chooses the best checkpoint. Higher is better."""
        return -metrics["loss"]


def for_width(rate: float, spec: ModelSpec) -> float:
    """Scale a learning rate for a width of 768 to this model's. Wider models want a lower one."""
    return float(f"{rate * 768 / max(spec.shape['hidden_size'], 128):.1e}")

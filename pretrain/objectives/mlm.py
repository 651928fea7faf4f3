"""Masked language modelling (Devlin et al. 2019)."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from maskwright.console import say
from maskwright.errors import UserError
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import MASKED_LM, is_tied
from maskwright.models.kernels import cast, kernel
from maskwright.models.model import Model, Parameter
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.training.initialization import build_model
from maskwright.training.objective import Batch, Sums, count
from pretrain.objectives.masking import IGNORED, MASK_SHARE, RANDOM_SHARE, Collator, Masking
from pretrain.objectives.objective import Pretraining
from pretrain.settings import PretrainSettings


class MaskedLanguageModelling(Pretraining):
    mask_share, random_share = MASK_SHARE, RANDOM_SHARE
    is_frozen = False  # whether only the weights learn that the start lacked

    def __init__(self, model: Model, masking: Masking) -> None:
        self.models = {"": model}
        self.masked_lm = model
        self.masking = masking

    @staticmethod
    def plan(settings: PretrainSettings, spec: ModelSpec) -> dict[str, ModelSpec]:
        """Return the one model. An embedding model keeps its pooling and prompts, though its vectors will suffer."""
        if not spec.is_embedder:
            return {"": spec}
        harm = "This is an embedding model, and guessing words soon spoils its vectors, even while the loss falls."
        if settings.assumes_mlm:
            raise UserError(f"{harm} Give --objective=contrastive for search, or --objective=mlm to classify or tag.")
        say(harm)
        try:
            return {"": spec.defined()}
        except UserError as error:
            say(f"Only its encoder is kept. {error}")
            return {"": spec}

    @classmethod
    def build(cls, settings: PretrainSettings, specs: Mapping[str, ModelSpec], dtype: tf.DType) -> Self:
        return cls(build_model(specs[""], MASKED_LM, dtype, settings.seed), Masking.of(settings))

    @property
    def parameters(self) -> list[Parameter]:
        new = {id(self.masked_lm.variables[name]) for name in self.masked_lm.lacking}
        return [one for one in super().parameters if not self.is_frozen or id(one.variable) in new]

    def narrow(self, ids: np.ndarray) -> None:
        """Guess among these tokens only, which saves most of a small model's work. Evaluation still has all."""
        if is_tied(self.masked_lm.spec.config):
            own = self.masked_lm.spec.tokenizer
            self.masked_lm.narrow(np.append(ids, [own.cls_id, own.sep_id, own.mask_id]))

    def for_evaluation(self) -> Self:
        """Return this objective on the same models, with masks that are the same in every run."""
        twin = copy.copy(self)
        twin.masking = Masking()
        return twin

    def prepare(self, batch: Batch) -> Batch:
        first, last, seed = self.masking.rate, self.masking.final_rate, self.masking.seed
        rate = first if last is None else first + (last - first) * batch["progress"][:, None]
        shares = (self.mask_share, self.random_share)
        return Collator(self.masked_lm.spec.tokenizer, seed, self.masking.max_rate, *shares)(batch, rate)

    def counts(self, batch: Batch) -> Sums:
        return {"tokens": count(batch["segment_ids"] > 0), "masked": count(batch["labels"] != IGNORED)}

    def sums(self, batch: Batch, dropout: Dropout) -> Sums:
        if (words := self.masked_lm.network.encoder.words).learning is None:
            return self.sums_after(masked_logits(self.masked_lm, batch, dropout), batch, dropout)
        places = tf.gather(words.places, tf.maximum(batch["labels"], 0))
        labels = tf.where((batch["labels"] == IGNORED) | (places < 0), IGNORED, places)
        return masked_sums(masked_logits(self.masked_lm, batch, dropout, narrow=True), labels)

    def sums_after(self, logits: tf.Tensor, batch: Batch, dropout: Dropout) -> Sums:
        """Return the sums, given the `masked_logits`. Evaluation computes those itself, to show its guesses."""
        return masked_sums(logits, batch["labels"])

    def means(self, totals: Mapping[str, Any]) -> Sums:
        masked = tf.maximum(totals["masked"], 1.0)
        return {"loss": totals["masked_loss"] / masked, "accuracy": totals["masked_correct"] / masked}


def masked_logits(model: Model, batch: Batch, dropout: Dropout, narrow: bool = False) -> tf.Tensor:
    """Return `[batch * slots, vocabulary]` logits. The output layer runs at the masked positions only."""
    tokens = Tokens(batch["inputs"], batch["segment_ids"], rows=batch.get("row"))
    at = batch["positions"] + tf.range(tokens.batch)[:, None] * tokens.length
    return model.network(tokens, dropout, tf.reshape(at, [-1]), narrow)


def masked_sums(logits: tf.Tensor, labels: tf.Tensor) -> Sums:
    """Return the summed cross-entropy and the number of right guesses, over the labels that are not -100."""
    return dict(zip(("masked_loss", "masked_correct"), _sums(logits, tf.reshape(labels, [-1])), strict=True))


@kernel()
def _sums(logits: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    @tf.custom_gradient
    def cross_entropy(logits: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], object]:
        peak = tf.reduce_max(logits, axis=-1, keepdims=True)
        exponentials = tf.exp(logits - peak)
        total = tf.reduce_sum(exponentials, axis=-1, keepdims=True)
        behind = peak[:, 0] - tf.gather(logits, tf.maximum(labels, 0), batch_dims=1)
        # Half precision makes ties for the top common, and a tie earns only its share.
        credit = tf.cast(behind == 0, tf.float32) / tf.reduce_sum(tf.cast(logits == peak, tf.float32), axis=-1)

        def gradient(upstream: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
            return (exponentials / total - tf.one_hot(labels, logits.shape[-1])) * upstream[:, None]

        return (tf.math.log(total[:, 0]) + behind, credit), gradient

    each = cross_entropy(cast(logits, tf.float32))
    return [tf.reduce_sum(tf.where(labels != IGNORED, values, 0.0)) for values in each]

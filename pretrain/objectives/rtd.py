"""Replaced-token detection (Clark et al. 2020): a generator fills the masks, and a discriminator finds its changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from maskwright import randomness, storage
from maskwright.console import log, say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import DISCRIMINATOR, MASKED_LM
from maskwright.models.model import EMBEDDINGS, Model
from maskwright.models.spec import ModelSpec
from maskwright.randomness import hashed
from maskwright.runtime import tf
from maskwright.training.initialization import build_model
from maskwright.training.objective import Batch, Sums
from maskwright.training.run_folder import find_model
from pretrain.objectives.masking import IGNORED, Masking, row_seeds
from pretrain.objectives.mlm import MaskedLanguageModelling, masked_sums
from pretrain.settings import PretrainSettings

GENERATOR = "generator"  # its subfolder
_SAMPLES = 100  # a stream of random numbers that the collator does not use
_BINS, _LOGIT_RANGE = 1024, 12.0  # histograms add up over batches, where an AUC does not


class ReplacedTokenDetection(MaskedLanguageModelling):
    default_model = "electra-small"
    mask_share, random_share = 0.85, 0.0

    def __init__(
        self, discriminator: Model, generator: Model, masking: Masking, weight: float, temperature: float
    ) -> None:
        super().__init__(generator, masking)
        self.models = {"": discriminator, GENERATOR: generator}
        self.weight = weight
        self.temperature = temperature
        tokenizer = generator.spec.tokenizer
        self.allowed = np.pad(tokenizer.ordinary, (0, generator.spec.config["vocab_size"] - tokenizer.size))

    @staticmethod
    def plan(settings: PretrainSettings, spec: ModelSpec) -> dict[str, ModelSpec]:
        return MaskedLanguageModelling.plan(settings, spec) | {GENERATOR: _plan_generator(settings, spec)}

    @classmethod
    def build(cls, settings: PretrainSettings, specs: Mapping[str, ModelSpec], dtype: tf.DType) -> Self:
        discriminator = build_model(specs[""], DISCRIMINATOR, dtype, settings.seed)
        generator = _build_generator(specs[GENERATOR], discriminator, settings.seed)
        weight, temperature = settings.discriminator_weight, settings.generator_temperature
        return cls(discriminator, generator, Masking.of(settings), weight, temperature)

    def score(self, metrics: Mapping[str, float]) -> float:
        """Score each half on its own. The total loss can rise as both improve: a better generator is harder to spot."""
        return metrics["discriminator_auc"] - metrics["generator_loss"]

    def sums_after(self, logits: tf.Tensor, batch: Batch, dropout: Dropout) -> Sums:
        corrupted = self.corrupt(batch, logits)
        tokens = Tokens(corrupted, batch["segment_ids"], rows=batch["row"])
        scores = tf.reshape(self.models[""].network(tokens, dropout), [-1])
        # A sample that happens to be right counts as original.
        replaced, real = tf.reshape(corrupted != batch["ids"], [-1]), tf.reshape(batch["segment_ids"] > 0, [-1])
        losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(replaced, tf.float32), scores)
        return masked_sums(logits, batch["labels"]) | {
            "detection_loss": tf.reduce_sum(tf.where(real, losses, 0.0)),
            "replaced_scores": _histogram(scores, real & replaced),
            "original_scores": _histogram(scores, real & ~replaced),
        }

    def corrupt(self, batch: Batch, logits: tf.Tensor) -> tf.Tensor:
        """Return the true ids, `[batch, length]`, with one of the generator's samples at each chosen position."""
        ids, positions = batch["ids"], batch["positions"]
        rows, slots = positions.shape
        seeds = randomness.bits(row_seeds(batch, self.masking.seed), _SAMPLES, positions)
        uniform = randomness.uniform(tf.reshape(seeds, [-1, 1]), tf.range(logits.shape[-1]))
        # The largest logit after Gumbel noise is a draw from the softmax.
        gumbel = -tf.math.log(-tf.math.log(uniform + 1e-12))
        noisy = tf.cast(tf.stop_gradient(logits), tf.float32) / self.temperature + gumbel
        samples = tf.argmax(tf.where(self.allowed, noisy, -np.inf), axis=-1, output_type=tf.int32)
        true = tf.gather(ids, positions, batch_dims=1)
        values = tf.where(batch["labels"] != IGNORED, tf.reshape(samples, [rows, slots]), true)
        where = tf.stack([tf.broadcast_to(tf.range(rows)[:, None], [rows, slots]), positions], axis=-1)
        return tf.tensor_scatter_nd_add(ids, where, values - true)  # A deterministic GPU adds integers at full speed.

    def means(self, totals: Mapping[str, Any]) -> Sums:
        generator = super().means(totals)
        detection = totals["detection_loss"] / tf.maximum(totals["tokens"], 1.0)
        replaced, original = totals["replaced_scores"], totals["original_scores"]
        all_replaced, all_original = tf.reduce_sum(replaced), tf.reduce_sum(original)
        found, false_alarms = tf.reduce_sum(replaced[_BINS // 2 :]), tf.reduce_sum(original[_BINS // 2 :])
        ranked_right = tf.reduce_sum(replaced * (tf.cumsum(original) - 0.5 * original))
        share = tf.math.divide_no_nan
        return {
            "loss": generator["loss"] + self.weight * detection,
            "accuracy": generator["accuracy"],
            "generator_loss": generator["loss"],
            "discriminator_loss": detection,
            "replaced_share": share(all_replaced, all_replaced + all_original),
            "discriminator_precision": share(found, found + false_alarms),
            "discriminator_recall": share(found, all_replaced),
            "discriminator_auc": share(ranked_right, all_replaced * all_original),
        }


def _histogram(scores: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    """Count the `counted` scores into `[bins]`, whose upper half holds those that mean "replaced"."""
    bins = tf.cast(tf.floor(tf.clip_by_value(scores / _LOGIT_RANGE, -1, 1) * (_BINS // 2)), tf.int32) + _BINS // 2
    counts = tf.math.unsorted_segment_sum(tf.cast(counted, tf.int32), tf.clip_by_value(bins, 0, _BINS - 1), _BINS)
    return tf.cast(counts, tf.float32)


def saved_beside(repo: Repo) -> Repo | None:
    """Return the generator that an `rtd` run saved inside this model's folder, if there is one."""
    if repo.on_hub or not repo.find(storage.join(GENERATOR, "config.json")):
        return None
    return dataclasses.replace(repo, location=storage.join(repo.location, GENERATOR))


def _plan_generator(settings: PretrainSettings, discriminator: ModelSpec) -> ModelSpec:
    _require_electra(
        discriminator, f"--init_from={settings.init_from}" if settings.init_from else f"--model={settings.model}"
    )
    repo = saved_beside(discriminator.repo) if discriminator.repo else None
    if settings.generator_from:
        named = find_model("generator_from", settings.generator_from)
        repo = saved_beside(named) or named
    if repo:
        generator = ModelSpec.saved(repo, discriminator.tokenizer)
        _require_electra(generator, repo.flag)
        generator.row_length(settings.seq_length)  # refuses one that is past its positions
        return generator.with_dropout(settings.dropout)
    if discriminator.repo:
        say(
            "There is no --generator_from, so a new generator starts from random weights on the shared embeddings. "
            "Its replacements are easy to spot until it has learned."
        )
    config = discriminator.config
    share = settings.generator_size or (1 / 3 if config["hidden_size"] == 768 else 1 / 4)  # as in the paper
    heads = max(1, round(config["num_attention_heads"] * share))
    return ModelSpec(config, discriminator.tokenizer).changed(
        num_attention_heads=heads,
        hidden_size=heads * max(1, round(config["hidden_size"] * share / heads)),
        intermediate_size=max(1, round(config["intermediate_size"] * share)),
    )


def _build_generator(spec: ModelSpec, discriminator: Model, seed: int) -> Model:
    """Build the generator on the discriminator's embeddings, unless it was trained on others."""
    seed = hashed(seed, GENERATOR)
    shared = {name: variable for name, variable in discriminator.variables.items() if name.startswith(EMBEDDINGS)}
    if not spec.repo:
        log(f"The generator has a width of {spec.config['hidden_size']}, and random weights on shared embeddings.")
        return Model(spec, MASKED_LM, discriminator.dtype, seed, shared)
    alone = build_model(spec, MASKED_LM, discriminator.dtype, seed)
    if not (discriminator.spec.repo and all(np.array_equal(alone.variables[name], shared[name]) for name in shared)):
        say("The generator was trained on other embeddings than the discriminator has, so each keeps its own.")
        return alone
    generator = Model(spec, MASKED_LM, discriminator.dtype, seed, shared)
    generator.assign(alone.export())
    return generator


def _require_electra(spec: ModelSpec, flag: str) -> None:
    if (model_type := spec.config["model_type"]) != "electra":
        raise UserError(
            f"--objective=rtd needs ELECTRA models, the only kind that Transformers loads as a discriminator, but "
            f"{flag} is {model_type}. Choose an electra preset or model, or use --objective=mlm."
        )

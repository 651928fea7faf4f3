"""Pretraining, from settings to a saved model."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from maskwright.console import say
from maskwright.models import weights
from maskwright.models.blueprint import Blueprint
from maskwright.text.corpus import Corpus
from maskwright.training import devices, folder, saving, start
from maskwright.training.feed import prefetched
from maskwright.training.layout import Layout
from maskwright.training.loop import Job, Loop
from pretrain import evaluation, generator
from pretrain.holdout import Holdout
from pretrain.lanes import Lanes
from pretrain.mlm import MaskedLanguageModelling
from pretrain.rtd import ReplacedTokenDetection
from pretrain.sample import Sample
from pretrain.settings import PretrainSettings

_CONTINUING_RATE = 5e-5  # at a width of 768


def pretrain(settings: PretrainSettings, corpus: Corpus, eval_corpus: Corpus | None) -> str:
    """Train, or go on training, and return the folder of the model."""
    started = time.monotonic()
    rtd = settings.objective == "rtd"
    settings, blueprint = start.plan(settings.with_defaults(model="electra-small") if rtd else settings)
    settings = settings.with_defaults(epochs=1.0, eval_every=1000, learning_rate=_default_rate(blueprint))
    blueprint = blueprint.without_labels()
    other_half = generator.plan(settings, blueprint) if rtd else None
    identity = start.identity(
        "pretraining",
        settings,
        blueprint,
        corpus=corpus.fingerprint(),
        evaluation_text=eval_corpus.fingerprint() if eval_corpus else None,
        generator=weights.fingerprint(other_half.source) if other_half and other_half.source else None,
    )
    layout = Layout.under(settings.output_dir)
    resume = folder.resume_point(layout, identity)

    tokenizer, length, size = blueprint.tokenizer, settings.seq_length, settings.batch_size
    assert length
    holdout = Holdout(corpus, enabled=eval_corpus is None)
    sample = Sample.draw(holdout, 200_000)
    sample.check(tokenizer, settings.show_text)
    blueprint = blueprint.pretrained_up_to(min(length, sample.longest(tokenizer)))
    steps = settings.train_steps
    if settings.epochs:
        steps = math.ceil(settings.epochs * Sample.draw(holdout, 4_000_000).rows_per_epoch(tokenizer, length) / size)

    hardware = devices.choose(settings)
    with hardware.strategy.scope():
        objective = _objective(settings, blueprint, other_half, hardware.dtype)
    blocks: Callable[[], Iterable[list[str]]] = eval_corpus.scattered if eval_corpus else holdout.blocks
    held_out = evaluation.Rows(blocks, tokenizer, length, settings.eval_rows)
    at_once = size // (settings.accumulation_steps * hardware.strategy.num_replicas_in_sync)
    fixed = objective(evaluation.RATE, evaluation.SEED)
    evaluator = evaluation.Evaluator(fixed, held_out, at_once, hardware.xla) if held_out.any_word() else None
    if not evaluator:
        say("There is no held-out text to evaluate on. Give more text, or an --eval_corpus that the tokenizer knows.")

    def batches(position: Any) -> Any:
        return prefetched(Lanes(holdout, tokenizer, length, settings.seed).batches(size, position), _spec(size, length))

    training = objective(settings.mask_rate, settings.seed)
    state = Loop(Job(settings, layout, identity, hardware, training, batches, evaluator, steps, started), resume).run()
    saving.publish(layout.model, training.models, settings, state.step, state.evaluation)
    return layout.model


def _objective(
    settings: PretrainSettings, blueprint: Blueprint, other_half: Blueprint | None, dtype: tf.DType
) -> Callable[[float, int], MaskedLanguageModelling]:
    """Build the models. The result makes an objective on them for a masking rate and a seed."""
    model = start.build(blueprint, "discriminator" if other_half else "masked_lm", dtype, settings.seed)
    if not other_half:
        return lambda rate, seed: MaskedLanguageModelling(model, rate, seed)
    halves = (model, generator.build(other_half, model, settings.seed))
    weight, temperature = settings.discriminator_weight, settings.generator_temperature
    return lambda rate, seed: ReplacedTokenDetection(*halves, rate, seed, weight, temperature)


def _spec(size: int, length: int) -> dict[str, tf.TensorSpec]:
    return {
        "row": tf.TensorSpec([size], tf.int64),
        "ids": tf.TensorSpec([size, length], tf.int32),
        "segment_ids": tf.TensorSpec([size, length], tf.int32),
        "word_starts": tf.TensorSpec([size, length], tf.bool),
    }


def _default_rate(blueprint: Blueprint) -> float:
    """Wider models want a lower rate, and so do trained ones, which would forget what they know."""
    at_width_768 = _CONTINUING_RATE if blueprint.source else blueprint.family.pretraining_rate
    return float(f"{at_width_768 * 768 / max(blueprint.shape['hidden_size'], 128):.1e}")

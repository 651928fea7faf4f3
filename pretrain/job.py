"""Pretraining, from settings to a saved model."""

import itertools
import math
import time
from collections.abc import Iterator

import tensorflow as tf

from maskwright import storage
from maskwright.console import say
from maskwright.models.blueprint import Blueprint
from maskwright.text.corpus import Corpus
from maskwright.training import devices, folder, start
from maskwright.training.feed import prefetched
from maskwright.training.loop import Job, Loop
from pretrain import evaluation
from pretrain.holdout import Holdout
from pretrain.lanes import Lanes
from pretrain.mlm import MaskedLanguageModelling
from pretrain.packing import Row, pack_once
from pretrain.sample import Sample
from pretrain.settings import PretrainSettings


def pretrain(settings: PretrainSettings, corpus: Corpus, eval_corpus: Corpus | None) -> str:
    """Train, or go on training, and return the folder of the model."""
    started = time.monotonic()
    settings, blueprint = start.plan(settings)
    settings = settings.with_defaults(epochs=1.0, eval_every=1000, learning_rate=_default_rate(blueprint))
    tokenizer, length, size = blueprint.tokenizer, settings.seq_length, settings.batch_size
    assert length
    evaluation_text = eval_corpus.fingerprint() if eval_corpus else "held out"
    identity = start.identity(
        "pretraining", settings, blueprint, corpus=corpus.fingerprint(), evaluation_text=evaluation_text
    )
    resume = folder.resume_point(settings.output_dir, identity)
    holdout = Holdout(corpus, enabled=eval_corpus is None)
    Sample.draw(holdout, 200_000).check(tokenizer, settings.show_text)
    steps = settings.train_steps
    if settings.epochs:
        steps = math.ceil(settings.epochs * Sample.draw(holdout, 4_000_000).rows_per_epoch(tokenizer, length) / size)

    hardware = devices.choose(settings)
    with hardware.strategy.scope():
        model = start.build(blueprint, "masked_lm", hardware.dtype, settings.seed)
    objective = MaskedLanguageModelling(model, settings.mask_rate, settings.seed)

    def eval_rows() -> Iterator[Row]:
        rows = pack_once(eval_corpus.scattered() if eval_corpus else holdout.blocks(), tokenizer, length)
        return itertools.islice(rows, settings.eval_rows or None)

    evaluator = None
    if any(tokenizer.ordinary[row.ids].any() for row in eval_rows()):
        fixed = MaskedLanguageModelling(model, evaluation.RATE, evaluation.SEED)
        at_once = size // (settings.accumulation_steps * hardware.strategy.num_replicas_in_sync)
        evaluator = evaluation.Evaluator(fixed, eval_rows, at_once, hardware.xla)
    else:
        say("There is no held-out text to evaluate on. Give more text, or an --eval_corpus that the tokenizer knows.")

    lanes = Lanes(holdout, tokenizer, length, settings.seed)
    spec = {
        "row": tf.TensorSpec([size], tf.int64),
        "ids": tf.TensorSpec([size, length], tf.int32),
        "segment_ids": tf.TensorSpec([size, length], tf.int32),
        "word_starts": tf.TensorSpec([size, length], tf.bool),
    }
    job = Job(
        settings,
        identity,
        hardware,
        objective,
        lambda at: prefetched(lanes.batches(size, at), spec),
        evaluator,
        steps,
        started,
    )
    Loop(job, resume).run()
    model_dir = storage.join(settings.output_dir, folder.MODEL)
    storage.write_all(model_dir, model.files())
    return model_dir


def _default_rate(blueprint: Blueprint) -> float:
    """Wider models want a lower rate."""
    at_width_768 = blueprint.family.pretraining_rate
    return float(f"{at_width_768 * 768 / max(blueprint.config['hidden_size'], 128):.1e}")

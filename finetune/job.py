"""Fine-tuning, from settings to a saved classifier and its scores."""

import math
import time
from typing import Any

import numpy as np
import tensorflow as tf

from finetune import metrics
from finetune.batches import Encoded, best_widths, training_batches
from finetune.classification import Classification, Scorer
from finetune.examples import Data
from finetune.settings import FinetuneSettings
from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.models import weights
from maskwright.models.blueprint import Blueprint
from maskwright.models.model import Model
from maskwright.training import devices, folder, saving, start
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.feed import prefetched
from maskwright.training.loop import Evaluation, Job, Loop


def finetune(settings: FinetuneSettings, data: Data) -> dict[str, Any]:
    """Train, or go on training, and return what metrics.json holds."""
    started = time.monotonic()
    settings, original = start.plan(settings)
    size, length = settings.batch_size, settings.seq_length
    assert length
    per_epoch = math.ceil(len(data.splits["train"]) / size)
    settings = settings.with_defaults(epochs=4.0, eval_every=per_epoch, learning_rate=_default_rate(original))
    blueprint = _as_classifier(original, data, settings)
    identity = start.identity("fine-tuning", settings, blueprint, labelled_data=data.fingerprint("train", "dev"))
    resume = folder.resume_point(settings.output_dir, identity)

    ids = {label: id_ for id_, label in enumerate(data.labels)}
    encoded = {
        name: Encoded.of([e.text for e in rows], blueprint.tokenizer, length) for name, rows in data.splits.items()
    }
    targets = {name: np.array([ids[e.label] for e in rows], np.int32) for name, rows in data.splits.items()}
    if truncated := encoded["train"].truncated:
        say(f"{truncated:,} of {len(targets['train']):,} training texts are cut to --seq_length={length}.")

    hardware = devices.choose(settings)
    with hardware.strategy.scope():
        model = start.build(blueprint, "classifier", hardware.dtype, settings.seed, _adapt_head(original))
    scorer = Scorer(model, size // settings.accumulation_steps)

    def score(split: str) -> dict[str, float]:
        return metrics.classification(scorer(encoded[split]), targets[split])

    def evaluate() -> Evaluation:
        scores = score("dev")
        return Evaluation(scores, scores["accuracy"])

    widths = best_widths(encoded["train"].lengths, length)
    spec = {name: tf.TensorSpec([size, None], tf.int32) for name in ("ids", "segment_ids", "type_ids")}
    spec["targets"] = tf.TensorSpec([size], tf.int32)

    def batches(position: Any) -> Any:
        return prefetched(
            training_batches(encoded["train"], targets["train"], size, widths, settings.seed, position), spec
        )

    steps = math.ceil(settings.epochs * per_epoch) if settings.epochs else settings.train_steps
    state = Loop(
        Job(settings, identity, hardware, Classification(model), batches, evaluate, steps, started), resume
    ).run()

    assert state.best_step
    if not (best := Checkpoints(settings.output_dir).open(state.best_step)):
        raise UserError(
            f"The best checkpoint, of step {state.best_step}, is damaged. Run again with a new --output_dir."
        )
    saving.restore(best.folder, {"": model})
    results: dict[str, Any] = {
        split: {"examples": len(targets[split]), **score(split)} for split in ("dev", "test") if split in targets
    }
    flat = {f"{split} {name}": value for split, scores in results.items() for name, value in scores.items()}
    model_dir = saving.publish({"": model}, settings, state.best_step, flat)
    storage.write(storage.join(settings.output_dir, "metrics.json"), storage.json_bytes(results))
    say(f"The model, with the weights of step {state.best_step:,}, is in {model_dir}")
    return results


def _as_classifier(blueprint: Blueprint, data: Data, settings: FinetuneSettings) -> Blueprint:
    reading = {"seq_length": settings.seq_length, "text_column": settings.text_column, "header": data.header}
    return blueprint.changed(
        id2label={str(id_): label for id_, label in enumerate(data.labels)},
        label2id={label: id_ for id_, label in enumerate(data.labels)},
        problem_type="single_label_classification",
        maskwright=reading,  # so that predicting reads texts as training did
    )


def _adapt_head(original: Blueprint) -> start.Adapter:
    """Starting from a classifier keeps its output rows by label name, never by position."""

    def adapt(model: Model, tensors: weights.Tensors) -> weights.Tensors:
        old = {label: int(id_) for id_, label in original.config.get("id2label", {}).items()}
        new = model.blueprint.config["label2id"]
        tensors = dict(tensors)
        for name in ("classifier.weight", "classifier.bias"):
            (stored,) = model.stored_names(name)
            if (rows := tensors.pop(stored, None)) is not None and (shared := old.keys() & new.keys()):
                tensors[stored] = model.variables[name].numpy()
                for label in shared:
                    tensors[stored][new[label]] = rows[old[label]]
        return tensors

    return adapt


def _default_rate(blueprint: Blueprint) -> float:
    """Narrow models need a far higher rate, so it falls as a power of the width."""
    narrow, base = blueprint.family.finetuning_rates
    along = math.log(max(blueprint.shape["hidden_size"], 128) / 128, 768 / 128)
    return float(f"{narrow * (base / narrow) ** along:.0e}")

"""The model that a run starts from, and the defaults that follow from it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from maskwright.console import say
from maskwright.models import weights
from maskwright.models.heads import DISCRIMINATOR, MASKED_LM, Head
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.tokenizer.checks import misfits
from maskwright.tokenizer.loading import load_tokenizer, tokenizer_of
from maskwright.training.run_folder import find_model
from maskwright.training.schedule import DEFAULT_WARMUP, hold_fraction
from maskwright.training.settings import TrainingSettings

S = TypeVar("S", bound=TrainingSettings)
Adapter = Callable[[Model, weights.Tensors], weights.Tensors]  # fits a changed model and the stored weights, if any
_PRETRAINING_HEADS = {MASKED_LM: "masked-LM", DISCRIMINATOR: "discriminator"}


def plan_model(settings: S, usual_length: int = 128) -> tuple[S, ModelSpec]:
    """Read `--model` or `--init_from`, and fill in the flags that follow from the model alone."""
    settings = settings.with_defaults(model="modernbert-tiny")
    repo = find_model("init_from", settings.init_from) if settings.init_from else None
    options, first_edition = (settings.cased, settings.strip_accents), settings.is_first_edition
    tokenizer = load_tokenizer(settings.tokenizer, *options, first_edition) if settings.tokenizer else None
    if repo:
        overridden = options != (None, None)
        spec = ModelSpec.saved(
            repo, tokenizer or (tokenizer_of(repo, *options, first_edition) if overridden else None), first_edition
        )
    else:
        assert settings.model and tokenizer
        spec = ModelSpec.new(settings.model, tokenizer, first_edition)
    if settings.embeds:
        spec = spec.embedding().with_prompts(query=settings.query_prompt, document=settings.document_prompt)
        usual_length = spec.text_length if spec.is_embedder else usual_length
    settings = settings.with_defaults(
        seq_length=spec.row_length(
            settings.seq_length or min(usual_length, max(128, spec.pretrained_length), spec.max_length)
        ),
        warmup_fraction=DEFAULT_WARMUP,
        hold_fraction=hold_fraction(settings),
    )
    for warning in misfits(spec.tokenizer, spec.config["vocab_size"] if repo else 0):
        say(f"warning: {warning}")
    return settings, (spec if first_edition else spec.framed()).with_dropout(settings.dropout)


def build_model(spec: ModelSpec, head: Head, dtype: tf.DType, seed: int, adapt: Adapter | None = None) -> Model:
    """Build a model with its starting weights, and say where they came from."""
    model = Model(spec, head, dtype, seed)
    say(f"Model: {model.architecture}, {model.size:,} parameters{'' if spec.repo else ', random weights'}")
    tensors = spec.weights() if spec.repo else {}
    tensors = adapt(model, tensors) if adapt else tensors
    if spec.repo:
        loaded = model.load(tensors)
        say(f"  loaded from {spec.repo.location}: {'the whole encoder' if loaded.new else 'every weight'}")
        grown = spec.tokenizer.size - spec.trained_with.size if spec.trained_with else 0
        encoder = re.compile(rf"{model.family.prefix}\.(?!pooler)")
        unused_heads = [name for name in loaded.unused if not encoder.match(name)]
        parts = {
            "new, as expected for a new task": ", ".join(loaded.new) * (head not in _PRETRAINING_HEADS),
            "grown": f"{grown:,} vocabulary entries, each from the tokens that it replaces" * bool(grown),
            "kept for fine-tuning, and not trained here": "the pooler" * bool(model.carried),
            "left out, since only its earlier task needs them": ", ".join(unused_heads),
        }
        for name, text in parts.items():
            if text:
                say(f"  {name}: {text}")
        if loaded.new and head in _PRETRAINING_HEADS:
            say(
                f"warning: {spec.repo.flag} has no {_PRETRAINING_HEADS[head]} head, so a new one starts from random "
                f"weights ({', '.join(loaded.new)}). The loss will start high, and the first steps can harm the "
                "encoder. If the model has a version with that head, start from that."
            )
        if layers := [name for name in loaded.unused if name not in unused_heads]:
            say(
                f"warning: config.json has no place for {len(layers):,} part(s) of the saved encoder, such as "
                f"{layers[0]}, so they are left out. Unless you cut the model down, use its own config."
            )
    return model

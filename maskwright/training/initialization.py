"""The model that a run starts from, and the defaults that follow from it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from maskwright.console import log, say
from maskwright.errors import UserError
from maskwright.models import weights
from maskwright.models.heads import DISCRIMINATOR, MASKED_LM, Head
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.tokenizer.checks import tokenizer_problems
from maskwright.tokenizer.loading import load_tokenizer, tokenizer_of
from maskwright.training import migrate
from maskwright.training.run_folder import RunPaths, find_model
from maskwright.training.schedule import DEFAULT_WARMUP, hold_fraction
from maskwright.training.settings import TrainingSettings

Adapter = Callable[[Model, weights.Tensors], weights.Tensors]  # may set a new model's values, and edit what it loads


def starting_model(settings: TrainingSettings, paths: RunPaths) -> ModelSpec:
    """Return the model that `--model` or `--init_from` names. A run that is in `paths` keeps its own reading of it."""
    repo = find_model("init_from", settings.init_from) if settings.init_from else None
    options = (settings.cased, settings.strip_accents)
    tokenizer = load_tokenizer(settings.tokenizer, *options) if settings.tokenizer else None
    if repo:
        spec = ModelSpec.saved(repo, tokenizer or (tokenizer_of(repo, *options) if options != (None, None) else None))
    else:
        assert settings.model and tokenizer
        spec = ModelSpec.new(settings.model, tokenizer)
    if settings.embeds:
        spec = spec.embedding().with_prompts(query=settings.query_prompt, document=settings.document_prompt)
    stored = migrate.for_model(spec, settings, paths)
    for problem in tokenizer_problems(spec.tokenizer, spec.config["vocab_size"] if repo else 0):
        if not (stored or settings.tokenizer):
            raise UserError(f"--init_from={settings.init_from}: {problem} To use it as it is, name it as --tokenizer.")
        say(f"warning: {problem}")
    return (stored or spec.framed()).with_dropout(settings.dropout)


def shared_defaults(settings: TrainingSettings, spec: ModelSpec, usual_length: int = 128) -> dict[str, Any]:
    """Return the defaults that both stages choose alike: the length of a row and the schedule's shape."""
    usual_length = spec.text_length if settings.embeds and spec.is_embedder else usual_length
    length = spec.row_length(
        settings.seq_length or min(usual_length, max(128, spec.pretrained_length), spec.max_length)
    )
    return {"seq_length": length, "warmup_fraction": DEFAULT_WARMUP, "hold_fraction": hold_fraction(settings)}


def build_model(spec: ModelSpec, head: Head, dtype: tf.DType, seed: int, adapt: Adapter | None = None) -> Model:
    """Build a model with its starting weights, and say where they came from."""
    model = Model(spec, head, dtype, seed)
    origin = f"from {spec.repo.location}" if spec.repo else "random weights"
    say(f"Model: {model.architecture}, {model.size:,} parameters, {origin}")
    tensors = spec.weights() if spec.repo else {}
    tensors = adapt(model, tensors) if adapt else tensors
    if not spec.repo:
        return model
    loaded, encoder = model.load(tensors), re.compile(rf"{model.family.prefix}\.(?!pooler)")
    log(f"Loaded from {spec.repo.location}. New: {', '.join(loaded.new) or 'nothing'}.")
    log(f"Left out: {', '.join(loaded.unused) or 'nothing'}. Kept untrained: {', '.join(model.carried) or 'nothing'}.")
    if spec.trained_with:
        grown = spec.tokenizer.size - spec.trained_with.size
        say(f"  grown: {grown:,} vocabulary entries, each from the tokens that it replaces")
    if loaded.new and head is MASKED_LM:
        say(f"{spec.repo.flag} has no masked-LM head, so it gets a new one.")
    elif loaded.new and head is DISCRIMINATOR:
        say(
            f"warning: {spec.repo.flag} has no discriminator head, and learning one can harm its encoder. The loss "
            "will start high. Compare the result with the start, by `finetune.compare`."
        )
    if layers := list(filter(encoder.match, loaded.unused)):
        say(
            f"config.json has no place for {len(layers):,} part(s) of the saved encoder, such as {layers[0]}, so they "
            "are left out, as in Transformers. Unless you cut the model down, use its own config."
        )
    return model

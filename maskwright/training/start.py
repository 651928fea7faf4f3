"""The model that a run starts from, and the defaults that follow from it."""

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from maskwright.console import say
from maskwright.errors import UserError
from maskwright.models import weights
from maskwright.models.blueprint import Blueprint
from maskwright.models.model import Model
from maskwright.text.tokenizer import Tokenizer
from maskwright.text.tokenizer_loading import load_tokenizer, tokenizer_of
from maskwright.training.folder import model_source
from maskwright.training.settings import TrainingSettings

S = TypeVar("S", bound=TrainingSettings)
Adapter = Callable[[Model, weights.Tensors], weights.Tensors]  # fits stored weights to a changed model


def plan(settings: S) -> tuple[S, Blueprint]:
    """Read `--model` or `--init_from`, and fill in the flags that follow from the model alone."""
    settings = settings.with_defaults(model="modernbert-tiny")
    source = model_source("init_from", settings.init_from) if settings.init_from else None
    if settings.tokenizer:
        tokenizer = load_tokenizer(settings.tokenizer, settings.cased, settings.strip_accents)
    else:
        assert source
        tokenizer = tokenizer_of(source, settings.cased, settings.strip_accents)
    if source:
        if settings.tokenizer and any(map(source.find, ("tokenizer.json", "vocab.txt", "vocab.json"))):
            _check_same_ids(tokenizer, tokenizer_of(source), settings)
        blueprint = Blueprint.saved(source, tokenizer)
    else:
        assert settings.model
        blueprint = Blueprint.new(settings.model, tokenizer)
    settings = settings.with_defaults(seq_length=min(128, blueprint.max_length), warmup_fraction=0.1)
    assert settings.seq_length
    blueprint.check_length(settings.seq_length)
    return settings, blueprint.with_dropout(settings.dropout)


def build(blueprint: Blueprint, head: str, dtype: tf.DType, seed: int, adapt: Adapter | None = None) -> Model:
    """Build a model with its starting weights, and say where they came from."""
    model = Model(blueprint, head, dtype, seed)
    size = sum(variable.shape.num_elements() for variable in model.variables.values())
    origin = "random weights"
    if blueprint.source:
        tensors = weights.read_weights(blueprint.source)
        new = model.load(adapt(model, tensors) if adapt else tensors)
        origin = f"loaded from {blueprint.source.location}" + (f"; new: {', '.join(new)}" if new else "")
    say(f"Model: {model.head.architecture}, {size:,} parameters, {origin}")
    return model


def identity(stage: str, settings: TrainingSettings, blueprint: Blueprint, **data: str) -> dict[str, Any]:
    """What makes a run this run and no other."""
    shape = {key: blueprint.config[key] for key in ("model_type", *blueprint.family.defaults)}
    return {
        "stage": stage,
        "model": shape,
        "tokenizer": blueprint.tokenizer.fingerprint(),
        "starting model": weights.fingerprint(blueprint.source) if blueprint.source else None,
        **{name.replace("_", " "): value for name, value in data.items()},
        **settings.identity(),
    }


def _check_same_ids(given: Tokenizer, own: Tokenizer, settings: TrainingSettings) -> None:
    if given.vocabulary != own.vocabulary:
        raise UserError(
            f"--tokenizer={settings.tokenizer} is not the vocabulary that --init_from={settings.init_from} was "
            "trained with, so its ids would mean other words. Drop --tokenizer."
        )

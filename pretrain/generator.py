"""Finding or making the generator that goes with an ELECTRA discriminator."""

import dataclasses

import numpy as np

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Source
from maskwright.models.blueprint import Blueprint
from maskwright.models.model import EMBEDDINGS, Model
from maskwright.text.permutation import hashed
from maskwright.training import start
from maskwright.training.folder import model_source
from pretrain.rtd import GENERATOR
from pretrain.settings import PretrainSettings


def saved_beside(source: Source) -> Source | None:
    """The generator that an `rtd` run saved inside this model's folder."""
    if source.on_hub or not source.find(storage.join(GENERATOR, "config.json")):
        return None
    return dataclasses.replace(source, location=storage.join(source.location, GENERATOR))


def plan(settings: PretrainSettings, discriminator: Blueprint) -> Blueprint:
    _require_electra(
        discriminator, f"--init_from={settings.init_from}" if settings.init_from else f"--model={settings.model}"
    )
    source = saved_beside(discriminator.source) if discriminator.source else None
    if settings.generator_from:
        named = model_source("generator_from", settings.generator_from)
        source = saved_beside(named) or named
    if source:
        generator = Blueprint.saved(source, discriminator.tokenizer)
        _require_electra(generator, source.flag)
        generator.row_length(settings.seq_length)  # refuses one that is past its positions
        return generator.with_dropout(settings.dropout)
    if discriminator.source:
        say(
            "There is no --generator_from, so a new generator starts from random weights on the shared embeddings. "
            "Its replacements are easy to spot until it has learned."
        )
    config, share = discriminator.config, settings.generator_size or _paper_share(discriminator)
    heads = max(1, round(config["num_attention_heads"] * share))
    return Blueprint(config, discriminator.tokenizer).changed(
        num_attention_heads=heads,
        hidden_size=heads * max(1, round(config["hidden_size"] * share / heads)),
        intermediate_size=max(1, round(config["intermediate_size"] * share)),
    )


def build(blueprint: Blueprint, discriminator: Model, seed: int) -> Model:
    """On the discriminator's embeddings, unless it was trained on others."""
    seed = hashed(seed, GENERATOR)
    shared = {name: variable for name, variable in discriminator.variables.items() if name.startswith(EMBEDDINGS)}
    if blueprint.source:
        alone = start.build(blueprint, "masked_lm", discriminator.dtype, seed)
        if not discriminator.blueprint.source:
            say("The discriminator is new, so the trained generator keeps embeddings of its own.")
            return alone
        if not all(np.array_equal(alone.variables[name].numpy(), shared[name].numpy()) for name in shared):
            say("The two halves were saved with different embeddings, so each keeps its own.")
            return alone
        generator = Model(blueprint, "masked_lm", discriminator.dtype, seed, shared)
        generator.assign(alone.export())
        return generator
    generator = Model(blueprint, "masked_lm", discriminator.dtype, seed, shared)
    say(f"Generator: width {blueprint.config['hidden_size']}, random weights on the discriminator's embeddings")
    return generator


def _paper_share(discriminator: Blueprint) -> float:
    return 1 / 3 if discriminator.config["hidden_size"] == 768 else 1 / 4


def _require_electra(blueprint: Blueprint, flag: str) -> None:
    if (model_type := blueprint.config["model_type"]) != "electra":
        raise UserError(
            f"--objective=rtd needs ELECTRA models, the only kind that Transformers loads as a discriminator, but "
            f"{flag} is {model_type}. Choose an electra preset or model, or use --objective=mlm."
        )

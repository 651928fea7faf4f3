"""Opening a pretrained model to ask it about text."""

from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Source
from maskwright.models.blueprint import Blueprint
from maskwright.models.model import Model
from pretrain.generator import saved_beside


def open_masked_lm(source: Source) -> Model:
    """The model, or its generator if it is a discriminator."""
    if generator := saved_beside(source):
        say("This is an ELECTRA discriminator, which guesses no words, so its generator does the guessing.")
    return open_model(generator or source, "masked_lm")


def open_model(source: Source, head: str) -> Model:
    model = Model(Blueprint.saved(source), head)
    tensors = model.blueprint.weights()
    if model.load(tensors).new:
        if any(name.startswith("discriminator_predictions.") for name in tensors):
            raise UserError(
                f"{source.flag} is an ELECTRA discriminator: it tells replaced tokens from original ones, and guesses "
                "no words. Give its generator as --model."
            )
        raise UserError(f"{source.flag} has no masked-LM head. Give a pretrained model, not a fine-tuned one.")
    return model

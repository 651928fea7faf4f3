"""Loading a pretrained model to look at what it has learned."""

from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import MASKED_LM, Head
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from pretrain.objectives.rtd import saved_beside


def open_masked_lm(repo: Repo) -> Model:
    """Load a model that guesses words: this one, or its generator if it is a discriminator."""
    if generator := saved_beside(repo):
        say("This is an ELECTRA discriminator, which guesses no words, so its generator does the guessing.")
    return open_model(generator or repo, MASKED_LM)


def open_model(repo: Repo, head: Head) -> Model:
    model = Model(ModelSpec.saved(repo).framed(), head)
    tensors = model.spec.weights()
    if model.load(tensors).new:
        if any(name.startswith("discriminator_predictions.") for name in tensors):
            raise UserError(
                f"{repo.flag} is an ELECTRA discriminator: it tells replaced tokens from original ones, and guesses "
                "no words. Give its generator as --model."
            )
        raise UserError(f"{repo.flag} has no masked-LM head. Give a pretrained model, not a fine-tuned one.")
    return model

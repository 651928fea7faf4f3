"""`--model=auto`: the minutes are the one dial, and the model, its batch and its rate follow from them."""

import math
from typing import NamedTuple

from maskwright.flags import Origin
from maskwright.models.presets import PRESETS
from maskwright.tokenizer.tokenizer import BYTES_A_TOKEN
from pretrain.settings import PretrainSettings

AUTO = "auto"
_MOST_EPOCHS = 20


class Size(NamedTuple):
    tokens_a_weight: float  # the fewest with which it is chosen
    tokens_a_step: int
    learning_rate: float  # under Muon


# The second was measured to do better than the first. The larger ones move toward Hoffmann et al. 2022.
SIZES = {
    "modernbert-tiny": Size(0, 2048, 5e-3),
    "modernbert-mini": Size(1, 2048, 3.5e-3),
    "modernbert-small": Size(5, 16384, 2e-3),
    "modernbert-base": Size(20, 131072, 1e-3),
}


def weights(model: str, vocabulary: int) -> tuple[int, int]:
    """Return the weights of a preset's layers and norms with its head's hidden layer, and those of its embeddings."""
    layers, hidden, inner = (PRESETS[model][key] for key in ("num_hidden_layers", "hidden_size", "intermediate_size"))
    return layers * hidden * (4 * hidden + 3 * inner + 2) + hidden * (hidden + 3), vocabulary * hidden


def largest(operations: float, corpus_bytes: float, vocabulary: int, mask_rate: float, most: float = math.inf) -> str:
    """Return the largest model of at `most` so many weights that this much arithmetic and text train well."""

    def is_affordable(model: str) -> bool:
        body, table = weights(model, vocabulary)
        tokens = min(operations / 6 / (body + mask_rate * table), _MOST_EPOCHS * corpus_bytes / BYTES_A_TOKEN)
        return tokens >= SIZES[model].tokens_a_weight * (body + table) and body + table <= most

    return next(filter(is_affordable, reversed(SIZES)), next(iter(SIZES)))


def sized(settings: PretrainSettings, model: str) -> PretrainSettings:
    """Return the settings for this model. Its batch and its rate replace a recipe's, and never the user's."""
    if model not in SIZES or settings.optimizer != "muon":
        return settings.changed(model=model)
    _, tokens, rate = SIZES[model]
    own = {"batch_size": max(1, tokens // (settings.seq_length or 128)), "learning_rate": rate}
    return settings.changed(model=model, **{k: v for k, v in own.items() if settings.origins.get(k) is Origin.RECIPE})

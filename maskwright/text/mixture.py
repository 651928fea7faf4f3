"""Several corpora, each with its share."""

import dataclasses
import math

from maskwright.errors import UserError
from maskwright.text.corpus import Corpus, split_patterns
from maskwright.text.settings import MixtureSettings


@dataclasses.dataclass(frozen=True)
class Part:
    corpus: Corpus
    share: float  # they add up to 1


def open_mixture(settings: MixtureSettings) -> list[Part]:
    return [Part(Corpus(patterns, "corpus", settings), share) for patterns, share in shares_of(settings)]


def shares_of(settings: MixtureSettings) -> list[tuple[str, float]]:
    """Without weights, all of `--corpus` is one part."""
    if not settings.corpus_weights:
        return [(settings.corpus, 1.0)]
    patterns = split_patterns(settings.corpus)
    try:
        weights = [float(weight.strip().removesuffix("%")) for weight in settings.corpus_weights.split(",")]
    except ValueError:
        weights = []
    if len(weights) != len(patterns) or not all(0 < weight < math.inf for weight in weights):
        raise UserError(
            f"--corpus_weights={settings.corpus_weights}: give a number above 0 for each of the {len(patterns)} "
            "part(s) that commas separate in --corpus, as in 80,20."
        )
    return [(pattern, weight / sum(weights)) for pattern, weight in zip(patterns, weights, strict=True)]

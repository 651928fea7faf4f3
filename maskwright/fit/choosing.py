"""Choosing among the stages by their held-out scores, and scoring that choice without flattering it."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from finetune.data import splits
from finetune.tasks.task import Scorecard

_PARTS = 5
_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)


@dataclasses.dataclass(frozen=True)
class Scores:
    score: float  # on the split that decides
    merits: list[float]  # Higher is better. The first is of the whole split, and each other leaves one part of it out.

    @classmethod
    def of(cls, card: Scorecard, metric: str) -> "Scores":
        measure, parts = card.measure_with_loss(), parts_of(card)
        weights = ((parts != part) * 1.0 for part in (-1, *np.unique(parts)))
        scores = [float(measure(own)[metric]) if own.any() else math.nan for own in weights]
        merits = (card.merit(metric, score) for score in scores)
        return cls(scores[0], [merit if math.isfinite(merit) else -1e30 for merit in merits])


def parts_of(card: Scorecard) -> np.ndarray:
    """Return each example's part. A family of examples stays whole."""
    groups = [row.group or str(at) for at, row in enumerate(card.examples.rows)]
    return np.array(splits.folds([[0]] * len(groups), groups, _PARTS, seed=0))


def best(scores: Sequence[Scores], without: int = -1) -> int:
    """Return the index of the best, or the earliest of equals. It is judged `without` one part, if that is given."""
    return int(np.argmax([one.merits[without + 1] for one in scores]))


def beats(one: Scores, rival: Scores) -> bool:
    return best([rival, one]) == 1


def mixture(model: Scorecard, baseline: Scorecard) -> tuple[float, float]:
    """Return the weight of a baseline's logits that best lowers a model's held-out loss, and the sum's temperature."""

    def tried(weight: float) -> tuple[float, float, float]:
        both = dataclasses.replace(model, outputs=model.outputs + weight * baseline.outputs)
        return both.tempered(temperature := both.temperature()).losses().mean(), weight, temperature

    return min(map(tried, _WEIGHTS))[1:]


def unflattered(scores: Sequence[Scores], card_of: Callable[[int], Scorecard]) -> Scorecard:
    """Return a scorecard in which each part has the outputs of the stage that the other parts would choose.

    The best of several scores is too high by the luck that made it the best, and this one is not (Stone 1974).
    """
    card = card_of(best(scores))
    outputs, parts = card.outputs.copy(), parts_of(card)
    for at, part in enumerate(np.unique(parts)):
        outputs[parts == part] = card_of(best(scores, at)).outputs[parts == part]
    return dataclasses.replace(card, outputs=outputs)

"""Whether a model's probabilities hold, and the temperature that makes them hold best (Guo et al. 2017)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ERROR = "calibration_error"
BINS = 10
_SHARES = (0.25, 0.5, 0.75, 0.9, 1.0)
_FARTHEST = math.log(30)  # A temperature lies within this factor of 1.


class Sureness(NamedTuple):
    """A model's answers, with an entry for each. An example may have several, or none."""

    examples: np.ndarray  # the one that it answers
    confidence: np.ndarray  # the probability that the model gives it
    right: np.ndarray  # from 0 to 1

    @property
    def bins(self) -> np.ndarray:
        return np.minimum((self.confidence * BINS).astype(int), BINS - 1)

    def gaps(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return how far each bin of confidence overstates the share that is right, times its share of the answers."""
        own = np.ones(len(self.right)) if weights is None else weights[self.examples]
        return np.bincount(self.bins, own * (self.confidence - self.right), BINS) / own.sum()

    @property
    def error(self) -> float:
        """The expected calibration error (Naeini et al. 2015)."""
        return float(np.abs(self.gaps()).sum())

    def surest(self) -> list[dict[str, float]]:
        """Return the least confidence and the accuracy in some shares of the answers, taking the surest first."""
        levels = np.quantile(self.confidence, 1 - np.array(_SHARES), method="higher")
        taken = {float(level): self.confidence >= level for level in levels}  # Equally sure answers go together.
        return [
            {"share": float(own.mean()), "least_confidence": level, "accuracy": float(self.right[own].mean())}
            for level, own in taken.items()
        ]


def temperature(total_loss: Callable[[float], float]) -> float:
    """Return the divisor of the logits that gives held-out examples the least loss.

    A log-normal prior holds it near 1, or else a few examples that are all right would make the model certain.
    """
    from scipy.optimize import minimize_scalar

    def cost(log: float) -> float:
        return total_loss(math.exp(log)) + log**2 / 2

    best = minimize_scalar(cost, bounds=(-_FARTHEST, _FARTHEST), method="bounded", options={"xatol": 1e-3})
    return float(f"{math.exp(best.x):.3g}")

"""How far a score, or the difference of two, may lie from its value on new text.

The variance comes from a Bayesian bootstrap (Rubin 1981) that gives each group of examples one random weight. Its
percentiles would be too narrow with few groups, a rare class or hardly any mistakes, so the bounds are those of a
binomial or a Poisson count that is as precise. `benchmarks/results/coverage.py` measures how often they hold.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from finetune.scoring import calibration
from finetune.scoring.metrics import Share, ratio

_LEVEL = 0.975  # of each bound
_CORRELATIONS = ("matthews", "pearson", "spearman")  # They run from -1 to 1, and shares from 0 to 1.
_DOUBT = 2  # With no more mistakes than this, nothing shows that a group's examples do not all fail together.
_SHORTFALL = 0.2  # In simulations, the F1 of a class with n examples is too low by up to this over n.


@dataclasses.dataclass(frozen=True)
class Estimate:
    score: float
    interval: list[float]
    draws: list[float]  # Every model gets the same weights, so the draws of two models pair up.
    groups: float  # how many groups of equal size would tell as much as those that the score rests on
    unseen: float  # the variance that the draws cannot show


def estimates(card: Any, losses: np.ndarray | None = None) -> dict[str, Estimate]:
    """Return each score that a `Scorecard` defines, and with `losses` those of its probabilities too.

    An example without a group is alone.
    """
    numbers: dict[str | int, int] = {}
    groups = np.array([numbers.setdefault(row.group or at, len(numbers)) for at, row in enumerate(card.examples.rows)])
    measure, random, rows = card.measure(), np.random.default_rng(0), len(groups)
    whole, sizes, totals = measure(np.ones(rows)), np.bincount(groups), np.bincount(groups, losses)
    counts = {name: score.counts for name, score in whole.items() if isinstance(score, Share)}
    draws, squares = collections.defaultdict(list), {name: np.zeros(len(own)) for name, own in counts.items()}
    sureness, gaps = None if losses is None else card.sureness, []
    for _ in range(card.resamples):
        weights = random.standard_exponential(len(sizes))
        gaps += [sureness.gaps(weights[groups])] if sureness else []
        scores = measure(weights[groups]) | {"loss": weights @ totals / (weights @ sizes)}
        for name, score in scores.items():
            draws[name].append(float(score))
        for name in counts:
            squares[name] += (scores[name].counts - counts[name]) ** 2

    def of_a_loss(mean: float, drawn: list[float], each: np.ndarray) -> Estimate:
        """A group that the split lacks may cost twice the worst, or a mistake made with the usual confidence."""
        mistake = -math.log(max(np.median(each), 1e-9)) / every if whole.get("accuracy") == 1 else 0
        return _of_a_mean(mean, drawn, every, max(2 * np.bincount(groups, each).max() / rows, mistake))

    every = rows**2 / float(sizes @ sizes)  # Kish's effective number, as for the groups that a count is among.
    found = {} if losses is None else {"loss": of_a_loss(float(np.mean(losses)), draws["loss"], losses)}
    for name, score in whole.items():
        if name == "rmse":
            squared = of_a_loss(score**2, np.square(draws[name]).tolist(), card.losses())
            unseen = squared.unseen / (4 * score**2 or 1)
            found[name] = Estimate(float(score), np.sqrt(squared.interval).tolist(), draws[name], every, unseen)
        elif not math.isnan(score):
            own = counts.get(name, np.array([rows]))
            among = ratio(own**2 * card.resamples, squares[name]) if name in counts else every
            among = np.clip(among, 1, np.minimum(own, every))
            found[name] = _of_a_share(float(score), draws[name], own, among, -(name in _CORRELATIONS))
    return found | ({calibration.ERROR: _of_gaps(sureness.gaps(), np.array(gaps), every)} if sureness else {})


def difference(first: Sequence[Estimate], second: Sequence[Estimate]) -> list[float]:
    """Return the 95% interval of how much higher the second model's score is. Each has an estimate for each seed.

    The variance is that over the examples plus that over the seeds. Student's t has the degrees of freedom of that sum
    (Satterthwaite 1946).
    """
    scores = np.subtract([one.score for one in second], [one.score for one in first])
    draws = np.subtract([one.draws for one in second], [one.draws for one in first]).mean(axis=0)
    seeds, groups = len(scores), max(2, min(one.groups for one in (*first, *second)))
    by_seeds, by_groups = scores.var(ddof=1) / seeds if seeds > 1 else 0, draws.var() * (groups + 1) / (groups - 1)
    variance = by_seeds + by_groups + np.mean([one.unseen for one in (*first, *second)]) * 2
    freedom = variance**2 / (by_seeds**2 / max(seeds - 1, 1) + by_groups**2 / (groups - 1) or math.inf) or math.inf
    margin = special.stdtrit(freedom, _LEVEL) * math.sqrt(variance)
    return [float(scores.mean() - margin), float(scores.mean() + margin)]


def _of_a_share(score: float, draws: list[float], counts: np.ndarray, among: np.ndarray, lowest: int) -> Estimate:
    """Clopper and Pearson's interval, at the size that the variance implies (Korn and Graubard 1998).

    The score runs from `lowest` to 1. It is a mean over classes, each with `counts` examples `among` some groups.
    A class without examples counts as 0 in the score, and might be perfect.
    """
    absent, counts, among = np.mean(counts == 0), counts[counts > 0], among[counts > 0]
    if not len(counts):
        return Estimate(score, [lowest, 1.0], draws, 1.0, 1.0)
    span, (examples, groups) = 1 - lowest, (len(one) ** 2 / float(np.sum(1 / one)) for one in (counts, among))
    share = min(max((score - lowest) / span, 0), 1)
    # No weight moves the score of a class that has only one group, so its variance is taken to be a coin's.
    hidden = share * (1 - share) * np.mean(among**-3.0) / len(among)
    mistakes, variance = examples * share * (1 - share), _widened(draws, groups) / span**2 + hidden
    size = (mistakes + _DOUBT) / (examples * variance + _DOUBT / groups)
    least, most = share * size, (share + absent + _SHORTFALL * (len(among) - 1) / groups / span) * size
    low = special.betaincinv(least, size - least + 1, 1 - _LEVEL) if least > 0 else 0
    high = special.betaincinv(most + 1, size - most, _LEVEL) if most < size else 1
    interval = [float(lowest + span * low), float(lowest + span * high)]
    return Estimate(score, interval, draws, groups, float(span**2 * (hidden + size**-2)))


def _of_a_mean(loss: float, draws: list[float], groups: float, worst: float) -> Estimate:
    """Fay and Feuer's (1997) gamma interval, whose upper bound allows for one more group that adds `worst`."""

    def bound(mean: float, variance: float, level: float) -> float:
        return float(special.gammaincinv(mean**2 / variance, level) * variance / mean) if mean > 0 else 0.0

    variance = _widened(draws, groups) + loss**2 / groups**3  # With one group, no weight moves the loss.
    interval = [bound(loss, variance, 1 - _LEVEL), bound(loss + worst, variance + worst**2, _LEVEL)]
    return Estimate(loss, interval, draws, groups, (worst / 4) ** 2)  # Two models share most of such a cost.


def _of_gaps(gaps: np.ndarray, draws: np.ndarray, groups: float) -> Estimate:
    """Return the calibration error. Noise adds to it, so the interval leans down.

    The margin also allows for confident mistakes that so few groups happen to lack.
    """
    error, deviations = float(np.abs(gaps).sum()), np.sqrt([_widened(own, groups) for own in draws.T])
    margin = float(special.ndtri(_LEVEL) * np.linalg.norm(deviations)) - math.log(1 - _LEVEL) / groups
    interval = [max(error - math.sqrt(2 / math.pi) * float(deviations.sum()) - margin, 0), min(error + margin, 1)]
    return Estimate(error, interval, np.abs(draws).sum(axis=1).tolist(), groups, (margin / 2) ** 2)


def _widened(draws: list[float], groups: float) -> float:
    """Return the variance of the draws, enlarged to make a normal interval as wide as Student's for so few groups."""
    freedom = max(groups - 1, 1)
    wider = special.stdtrit(freedom, _LEVEL) / special.ndtri(_LEVEL)
    return float(np.var(draws) * (freedom + 2) / freedom * wider**2)

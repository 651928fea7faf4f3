"""How often the 95% intervals hold the score that a simulated model has on 200,000 examples. It fails under 93%."""

import argparse
import collections
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from finetune.data.examples import Example, Examples
from finetune.scoring import intervals
from finetune.tasks import TASKS
from finetune.tasks.task import Scorecard

LEAST, _POPULATION = 0.93, 200_000


@dataclasses.dataclass(frozen=True)
class Case:
    task: str
    groups: int
    shares: tuple[float, ...] = (0.5, 0.5)  # of the labels
    size: int = 1  # the mean number of examples in a group
    skill: float = 2  # the lead of the right answer, in standard deviations of the noise
    alike: float = 0.7  # the share of the noise's variance that a group has in common, as it has the label

    def cards(self, random: np.random.Generator, groups: int) -> Iterator[Scorecard]:
        """The scorecards of one split: first the model's, then that of a slightly worse one."""
        task, labels = TASKS[self.task], 1 if self.task == "regression" else len(self.shares)
        owners = np.repeat(np.arange(groups), random.geometric(1 / self.size, groups))

        def noise() -> np.ndarray:
            shared, own = (self._noise(random, (count, labels)) for count in (groups, len(owners)))
            return self.alike**0.5 * shared[owners] + (1 - self.alike) ** 0.5 * own

        sources = np.where(random.random(len(owners)) < self.alike, owners, groups + np.arange(len(owners)))
        targets: Any
        prior: Any
        if self.task == "classification":
            targets = random.choice(labels, groups + len(owners), p=np.divide(self.shares, sum(self.shares)))[sources]
            signal, prior = np.eye(labels)[targets], np.log(self.shares) / 2
        elif self.task == "multilabel":
            targets = (random.random((groups + len(owners), labels)) < self.shares)[sources].astype(np.float32)
            signal, prior = targets - 0.5, np.log(self.shares) / 2
        else:
            targets, prior = noise(), 0
            signal = targets
        rows = [Example("", [], str(owner) * (self.size > 1), 0) for owner in owners]
        examples, errors = Examples("", [], rows, targets), noise()
        decoder = task.decoder(list(map(str, range(labels))))
        for own in (errors, errors + noise() / 2):
            outputs = signal + own / self.skill
            outputs = outputs if self.task == "regression" else 2 * self.skill * outputs + prior
            yield task.scorecard(decoder, examples, outputs)

    @staticmethod
    def _noise(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        """Its tails are heavy, since a real model is now and then confidently wrong."""
        return random.standard_t(6, shape) * (4 / 6) ** 0.5


_LONG_TAIL = tuple(1 / rank for rank in range(1, 21))
CASES = {
    "Two classes, 20 rows": Case("classification", 20),
    "Two classes, 500 rows": Case("classification", 500),
    "Often perfect, 30 rows": Case("classification", 30, skill=3),
    "Often perfect, 200 rows": Case("classification", 200, skill=4.5),
    "A class of 3%, 150 rows": Case("classification", 150, (0.97, 0.03), skill=3),
    "5 groups of about 20": Case("classification", 5, size=20),
    "15 groups of about 10": Case("classification", 15, size=10),
    "60 groups of about 10": Case("classification", 60, size=10),
    "Often perfect, 20 groups": Case("classification", 20, size=5, skill=3.5, alike=0.95),
    "20 unequal classes, 100 rows": Case("classification", 100, _LONG_TAIL, skill=3),
    "20 unequal classes, 60 groups": Case("classification", 60, _LONG_TAIL, size=5, skill=3),
    "50 classes, 100 rows": Case("classification", 100, (1,) * 50, skill=3),
    "Label sets, 100 rows": Case("multilabel", 100, (0.4, 0.2, 0.1, 0.03, 0.02), skill=3),
    "Label sets, 20 groups": Case("multilabel", 20, (0.4, 0.2, 0.1), size=8, skill=3),
    "Numbers, 15 rows": Case("regression", 15),
    "Numbers, 300 rows": Case("regression", 300),
    "Numbers, 12 groups": Case("regression", 12, size=10, skill=1),
}


def coverage(case: Case, trials: int, differences: bool = True) -> dict[str, tuple[float, float]]:
    """For each score and each difference of two models, the share of intervals that hold it, and their median width."""
    random, found = np.random.default_rng(0), collections.defaultdict(list)
    truth, worse = (card.scores for card in case.cards(random, _POPULATION // case.size))
    for _ in range(trials):
        each = (intervals.estimates(card, card.losses()) for card in case.cards(random, case.groups))
        first, second = next(each), next(each) if differences else {}
        for name, one in first.items():
            found[name].append((*one.interval, truth[name]))
            if name in second:
                found[f"Δ {name}"].append((*intervals.difference([one], [second[name]]), worse[name] - truth[name]))
    columns = {name: np.transpose(own) for name, own in found.items()}
    return {
        name: (np.mean((low <= true) & (true <= high)), np.median(high - low))
        for name, (low, high, true) in columns.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--resamples", type=int, default=100, help="A run takes 1,000, which has less noise.")
    flags, least = parser.parse_args(), 1.0
    print("| Split | Coverage in % (median width) | Lowest for a difference |\n|---|---|---|")
    for title, case in CASES.items():
        with mock.patch.object(Scorecard, "resamples", flags.resamples):
            found = coverage(case, flags.trials)
        each = (f"{name} {100 * held:.1f} ({wide:.2f})" for name, (held, wide) in found.items() if name[0] != "Δ")
        held, name = min((held, name[2:]) for name, (held, _) in found.items() if name[0] == "Δ")
        print(f"| {title} | {', '.join(each)} | {name} {100 * held:.1f} |", flush=True)
        least = min(least, *(held for held, _ in found.values()))
    sys.exit(f"An interval holds only {least:.1%} of the time." if least < LEAST else 0)


if __name__ == "__main__":
    main()

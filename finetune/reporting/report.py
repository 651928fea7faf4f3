"""What a run's scores say: a verdict, tables beside the baselines, and warnings."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from finetune.dataset import FOLDS, Dataset, Scorecards, split_title
from finetune.reporting.tables import baseline_names, score_title, shown_costs, text_table
from finetune.reporting.verdict import verdict
from finetune.scoring.intervals import Estimate, difference, estimates
from maskwright.console import say


@dataclasses.dataclass(frozen=True)
class Report:
    data: Dataset
    cards: Scorecards
    estimated: dict[str, dict[str, Estimate]]  # by split and score
    baselines: dict[str, Scorecards]  # by their keys in metrics.json
    results: dict[str, Any]  # what metrics.json holds, which may have splits that only an earlier command scored
    metric: str
    _differences: dict[tuple[str, str], list[float]] = dataclasses.field(default_factory=dict, init=False)

    def show(self) -> None:
        summaries = [self.summary(split, self.data.settings.show_text) for split in self.splits]
        for text in filter(
            None, (*summaries, *map(text_table, (self.beside_teacher, self.stages)), *self.warnings, self.verdict)
        ):
            say(text)

    @property
    def splits(self) -> list[str]:
        """Those that have scores. Where `dev` only repeats the folds, it is left out."""
        repeats = FOLDS in self.cards and "dev" not in self.cards
        return [name for name in self.results["intervals"] if not (repeats and name == "dev")]

    @property
    def compared(self) -> str:
        """The metric that other models are compared by. They have no loss."""
        return self.data.task.scorecard.metrics[0] if self.metric == "loss" else self.metric

    @functools.cached_property
    def verdict(self) -> str:
        """The score on the split that has chosen the least, and whether it beats the best baseline."""
        name = self.compared
        if "test" in self.results.keys() - self.cards.keys() and "verdict" in self.results:
            return self.results["verdict"]  # An earlier command scored these weights on the test split.
        known = (split for split in ("test", FOLDS, "dev") if split in self.cards and name in self.cards[split].scores)
        if not (split := next(known, None)):
            return f"No held-out example measures this model's {name}. To score it, give new examples as --test_file."
        card, (low, high) = self.cards[split], self.estimated[split][name].interval
        where = f"the {len(card.examples):,} {split} examples"
        where = f"{len(card.examples):,} examples in {self.results.get('folds')} folds" if split == FOLDS else where
        title = self.title(name, self.data.settings.show_text)
        said = f"On {where}, the {title} is {card.scores[name]:.3f} (95% interval {low:.3f} to {high:.3f})"
        others = {key: self.results[key][split][name] for key in self._rivals(split)}
        if not (best := max(others, key=lambda key: card.merit(name, others[key]), default=None)):
            return f"{said}."
        outcome = verdict(self._difference(split, best), card.merit(name, 1))
        joint, rival = "from" if outcome.startswith("not") else "than", self.baseline_titles(split)[best]
        wins = " That baseline wins." * (outcome == "worse")
        return f"{said}, which is {outcome} {joint} the best baseline: {rival}, with {others[best]:.3f}.{wins}"

    def heading(self, split: str) -> str:
        size = self.cards[split].heading() if split in self.cards else f"{self.results[split]['examples']:,} examples"
        return f"{split_title(split)}: {size}"

    def table(self, split: str, show_text: bool = True) -> list[dict[str, Any]]:
        """Return a split's scores, each beside its interval, the other seeds and the baselines."""
        results, rows, seeds = self.results, [], self.results.get("seeds", {}).get(split, {})
        for name, (low, high) in results["intervals"][split].items():
            row = {"score": self.title(name, show_text), "model": results[split][name]}
            row["95% interval"] = f"{low:.4f} to {high:.4f}"
            if spread := seeds.get(name):
                row[f"{len(spread['values'])} seeds"] = f"{spread['mean']:.4f} ± {spread['std']:.4f}"
            titles = self.baseline_titles(split).items()
            rows.append(row | {title: results[key][split].get(name, "") for key, title in titles})
        return rows

    def summary(self, split: str, show_text: bool = True) -> str:
        return f"{self.heading(split)}\n{text_table(self.table(split, show_text))}"

    @property
    def beside_teacher(self) -> list[dict[str, Any]]:
        """A student's and its teacher's scores, sizes and speeds. It is empty without a teacher."""
        rows, taught = [], self.results.get("teacher", {})
        title = self.title(self.compared, self.data.settings.show_text)
        for name, costs in self.results.get("costs", {}).items():
            scores = taught if name == "teacher" else self.results
            own = {f"{split} {title}": scores[split][self.compared] for split in self.splits if split in taught}
            rows.append({"model": name} | own | shown_costs(costs))
        return rows

    @property
    def stages(self) -> list[dict[str, Any]]:
        """What each stage of a `fit` bought. It is empty for any other run."""
        title = f"{split_title(self.data.deciding)} {self.title(self.metric, self.data.settings.show_text)}"
        return [
            {"stage": one["name"], title: one["score"], "gain": "" if one["gain"] is None else f"{one['gain']:+.4f}"}
            | {"kept": "yes" if one["kept"] else "no", "minutes": f"{one['minutes']:.1f}", "run": one["run"]}
            for one in self.results.get("stages", ())
        ]

    @property
    def notes(self) -> list[str]:
        """How the texts were cut, and what was done to the model's outputs."""
        results, splits = self.results, self.data.splits
        cut = (
            f"{count:,} of {len(splits[name]):,} in {name}"
            for name, count in results["truncated"].items()
            if name in splits
        )
        notes = {
            "threshold": "A label or an answer is given from a score of {}.",
            "temperature": "The saved model's logits are divided by {}, so that its probabilities hold.",
            "stages": "The best stage's own score is a little too high for having been chosen. So each fifth of those "
            "examples is scored here by the stage that the other four would choose.",
            "folds": "The saved model has learned from every training label. Each of the {} folds' models learned from "
            "fewer, so cross-validation errs on the low side.",
        }
        return [
            f"Truncated texts: {', '.join(cut)}.",
            *(notes[key].format(results[key]) for key in notes if key in results),
        ]

    def title(self, metric: str, show_text: bool) -> str:
        return score_title(metric, self.results.get("positive_label"), show_text)

    def baseline_titles(self, split: str) -> dict[str, str]:
        """Return the title of each baseline that has scores on a split, by its key."""
        titles = baseline_names(self.data.task.scorecard)
        return {key: title for key, title in titles.items() if split in self.results.get(key, ())}

    @functools.cached_property
    def warnings(self) -> list[str]:
        return [f"warning: {warning}" for split in self.cards for warning in self._warnings_of(split)]

    def _warnings_of(self, split: str) -> Iterator[str]:
        card, name, show_text = self.cards[split], self.compared, self.data.settings.show_text
        yield from card.warnings(called := split_title(split), show_text)
        for key in self._rivals(split):
            ours, theirs = card.scores[name], self.results[key][split][name]
            if card.merit(name, theirs - ours) <= 0:
                continue
            low, high = self._difference(split, key)
            if low * high > 0:
                yield (
                    f"the {self.baseline_titles(split)[key]} baseline beats this model on {called}: its "
                    f"{self.title(name, show_text)} is {theirs:.4f} against {ours:.4f} (95% interval of the difference "
                    f"{-high:+.4f} to {-low:+.4f}). Try more --epochs, `finetune.search`, or a model pretrained for "
                    "longer. Or use the baseline."
                )

    def _rivals(self, split: str) -> list[str]:
        """Return the keys of the baselines that this command scored on a split."""
        scored = (key for key, cards in self.baselines.items() if split in cards)
        return [key for key in scored if self.compared in self.results[key][split].keys() & self.cards[split].scores]

    def _difference(self, split: str, key: str) -> list[float]:
        """Return the 95% interval of how much higher the model scores than a baseline."""
        if (split, key) not in self._differences:
            theirs = estimates(self.baselines[key][split])[self.compared]
            self._differences[split, key] = difference([theirs], [self.estimated[split][self.compared]])
        return self._differences[split, key]

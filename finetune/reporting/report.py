"""The report with its tables, pictures and worst mistakes: on the terminal, in report/ and perhaps in TensorBoard."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from finetune.dataset import Dataset, Scorecards
from finetune.reporting.tables import csv_bytes, score_title, shown_costs, text_table
from finetune.scoring import plots
from finetune.scoring.intervals import Estimate, difference, estimates
from maskwright import storage
from maskwright.console import say
from maskwright.outputs import write_folder
from maskwright.training.logs import as_verbatim, log_report
from maskwright.training.run_folder import RunPaths

_MISTAKES, _MISTAKES_SHOWN = 200, 10  # in the CSV, and in the text


@dataclasses.dataclass(frozen=True)
class Report:
    data: Dataset
    cards: Scorecards
    estimated: dict[str, dict[str, Estimate]]  # by split and score
    baselines: dict[str, Scorecards]  # by their keys in metrics.json
    results: dict[str, Any]  # what metrics.json holds, which may have splits that only an earlier command scored
    metric: str

    def show(self) -> None:
        summaries = [self._summary(split, self.data.settings.show_text) for split in self.results["intervals"]]
        for text in filter(None, (*summaries, self._beside_teacher(), *self._warnings)):
            say(text)

    def write(self, paths: RunPaths) -> None:
        files: dict[str, bytes] = {}
        pictures, texts, threshold = {}, {}, self.results.get("threshold")
        cut = {name: count for name, count in self.results["truncated"].items() if name in self.data.splits}
        counts = ", ".join(f"{count:,} of {len(self.data.splits[name]):,} in {name}" for name, count in cut.items())
        page = ["# Report", f"Truncated texts: {counts}."]
        page += [f"A label or an answer is given from a score of {threshold}."] * bool(threshold)
        page += map(as_verbatim, self._warnings)
        if beside := self._beside_teacher():
            texts["teacher/report"] = as_verbatim(beside)
            page += ["## Student and teacher", texts["teacher/report"]]
        for name, card in self.cards.items():
            labels, mistakes = card.per_label(), list(itertools.islice(self._mistakes(name), _MISTAKES))
            for kind, rows in {"labels": labels, "mistakes": mistakes}.items():
                files |= {f"{name}_{kind}.csv": csv_bytes([rows[0], *map(dict.values, rows)])} if rows else {}
            parts = {
                "Scores": self._summary(name),
                "By label": text_table(labels),
                "Labels that the picture shows as numbers": text_table(plots.key([row["label"] for row in labels])),
                "Worst mistakes": text_table(mistakes[:_MISTAKES_SHOWN]),
            }
            sections = [f"### {title}\n\n{as_verbatim(text)}" for title, text in parts.items() if text]
            texts[f"{name}/report"] = "\n\n".join(sections)
            page += [f"## {name}", *sections]
            for kind, png in card.pictures().items():
                files[f"{name}_{kind}.png"] = pictures[f"{name}/{kind}"] = png
                page.append(f"![{kind}]({name}_{kind}.png)")
        for name in sorted(self.results["intervals"].keys() - self.cards.keys()):
            page += [f"## {name}", as_verbatim(self._summary(name))]
        files["report.md"] = ("\n\n".join(page) + "\n").encode()
        scored = f"({'|'.join(self.cards)})_(labels|mistakes)\\.csv"
        write_folder(storage.join(paths.root, "report"), files.items(), stale=scored)
        log_report(self.data.settings, paths, self.results.get("step", 0), {**texts, **pictures})

    def _summary(self, split: str, show_text: bool = True) -> str:
        """A table of a split's scores, each beside its interval, the other seeds and the baselines."""
        results, rows, seeds = self.results, [], self.results.get("seeds", {}).get(split, {})
        for name, (low, high) in results["intervals"][split].items():
            row = {"score": self._title(name, show_text), "model": results[split][name]}
            row["95% interval"] = f"{low:.4f} to {high:.4f}"
            if spread := seeds.get(name):
                row[f"{len(spread['values'])} seeds"] = f"{spread['mean']:.4f} ± {spread['std']:.4f}"
            rows.append(row | {title: results[key][split].get(name, "") for key, title in self._baselines(split)})
        heading = self.cards[split].heading() if split in self.cards else f"{results[split]['examples']:,} examples"
        return f"{split}: {heading}\n{text_table(rows)}"

    def _beside_teacher(self) -> str:
        """A table of a student's and its teacher's scores, sizes and speeds. It is empty without a teacher."""
        rows, taught = [], self.results.get("teacher", {})
        title = self._title(self._compared, self.data.settings.show_text)
        for name, costs in self.results.get("costs", {}).items():
            scores = taught if name == "teacher" else self.results
            own = {f"{split} {title}": scores[split][self._compared] for split in taught}
            rows.append({"model": name} | own | shown_costs(costs))
        return text_table(rows)

    @property
    def _compared(self) -> str:
        """The metric that other models are compared by. They have no loss."""
        return self.data.task.scorecard.metrics[0] if self.metric == "loss" else self.metric

    def _title(self, metric: str, show_text: bool) -> str:
        return score_title(metric, self.results.get("positive_label"), show_text)

    def _baselines(self, split: str) -> list[tuple[str, str]]:
        """The key and the title of each baseline that has scores on a split."""
        titles = {"baseline": self.data.task.scorecard.baseline_name, "frozen": "frozen encoder"}
        return [(key, title) for key, title in titles.items() if split in self.results.get(key, ())]

    @functools.cached_property
    def _warnings(self) -> list[str]:
        return [f"warning: {warning}" for split in self.cards for warning in self._warnings_of(split)]

    def _warnings_of(self, split: str) -> Iterator[str]:
        card, name, show_text = self.cards[split], self._compared, self.data.settings.show_text
        yield from card.warnings(split, show_text)
        for key, title in self._baselines(split) if name in card.scores else ():
            ours, theirs = card.scores[name], self.results[key][split].get(name)
            if split not in self.baselines.get(key, ()) or theirs is None or card.merit(name, theirs - ours) <= 0:
                continue
            low, high = difference([self.estimated[split][name]], [estimates(self.baselines[key][split])[name]])
            if low * high > 0:
                yield (
                    f"the {title} baseline beats this model on {split}: its {self._title(name, show_text)} is "
                    f"{theirs:.4f} against {ours:.4f} (95% interval of the difference {low:+.4f} to {high:+.4f}). "
                    "Try more --epochs, `finetune.search`, or a model pretrained for longer. Or use the baseline."
                )

    def _mistakes(self, split: str) -> Iterator[dict[str, Any]]:
        for at, mistake in self.cards[split].mistakes(self.data.settings.show_text):
            row = self.data.splits[split].rows[at]
            yield {name: place for name, place in (("file", row.file), ("line", row.line)) if place} | mistake

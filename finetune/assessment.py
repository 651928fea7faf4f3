"""How good a trained classifier is, and how sure that is."""

import dataclasses
import statistics
from typing import Any

import numpy as np

from finetune import baseline, metrics
from finetune.data import Data
from finetune.tasks import TASKS, Task
from maskwright.console import say


@dataclasses.dataclass(frozen=True)
class Assessment:
    data: Data
    task: Task
    outputs: dict[str, np.ndarray]  # by held-out split
    truncated: dict[str, int]

    def scores(self) -> dict[str, dict[str, float]]:
        return {
            name: {"examples": len(split), **self.task.scores(self.outputs[name], split.targets)}
            for name, split in self.data.held_out.items()
        }

    def results(self) -> dict[str, Any]:
        """The scores with what they need to be read by, as metrics.json holds them."""
        results: dict[str, Any] = {**self.scores(), "intervals": {}, "truncated": self.truncated}
        if self.task.threshold:
            results["threshold"] = self.task.threshold
        for name, split in self.data.held_out.items():
            outputs = self.outputs[name]
            resamples = 1000 if split.targets.size <= 200_000 else 200  # a large split's interval is narrow anyway
            measure = self.task.measure_with_loss(outputs, split.targets)
            results["intervals"][name] = metrics.intervals(measure, len(split), resamples)
            table = self.task.per_label(outputs, split.targets)
            if undefined := [row["label"] for row in table if row.get("auc", 0) is None]:
                results.setdefault("undefined_auc", {})[name] = undefined
        return results

    def warn(self, results: dict[str, Any], show_text: bool) -> None:
        for name, labels in results.get("undefined_auc", {}).items():
            named = f" ({', '.join(map(repr, labels[:10]))})" * show_text
            say(
                f"warning: AUC is undefined for {len(labels)} label(s){named} that apply to none or all of the {name} "
                "examples. The macro AUC leaves them out."
            )
        for name, split in self.data.held_out.items():
            answers = {repr(next(iter(row.values()))) for row in self.task.predictions(self.outputs[name], top_n=1)}
            if len(answers) == 1 and (split.targets != split.targets[0]).any():
                say(
                    f"warning: the model predicts only one class or value, the same for all {len(split):,} {name} "
                    "examples. Try another --learning_rate, more --epochs, or --class_weights=balanced."
                )


def baseline_scores(data: Data, metric: str) -> dict[str, dict[str, float]] | None:
    """With a threshold of its own, where the task has one."""
    if len(data.labels) > baseline.MOST_LABELS:
        say(f"The TF-IDF baseline is left out, since there are more than {baseline.MOST_LABELS} labels.")
        return None
    outputs = baseline.outputs(data)
    task = TASKS[data.task](data.labels).tuned(outputs["dev"], data.splits["dev"].targets, metric)
    return {
        name: metrics.defined(task.measure(outputs[name], split.targets), len(split))
        for name, split in data.held_out.items()
    }


def over_seeds(scores: list[dict[str, dict[str, float]]]) -> dict[str, Any]:
    """By split and metric: the mean, the sample standard deviation, and each seed's value."""

    def spread(values: list[float]) -> dict[str, Any]:
        return {"mean": statistics.mean(values), "std": statistics.stdev(values), "values": values}

    return {
        split: {name: spread([one[split][name] for one in scores]) for name in first if name != "examples"}
        for split, first in scores[0].items()
    }

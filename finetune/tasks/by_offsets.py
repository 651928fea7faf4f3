"""What tagging and question answering share: labels that are parts of a text, and an object for each example."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from finetune.tasks.task import Task
from maskwright.flags import warn_of_idle


class ByOffsets(Task):
    by_offsets, truncations = True, ("windows",)

    def check_predicting(self, threshold: float | None, top_n: int | None) -> None:
        if top_n:
            warn_of_idle("top_n", f"in {self.name}")

    def warnings(self, split: str, outputs: np.ndarray, targets: np.ndarray, show_text: bool) -> Iterator[str]:
        if any(self.answers(targets)) and not any(self.decisions(outputs)):
            yield f"the model finds nothing in any {split} example. Try more --epochs, or another --learning_rate."


def objects(entries: Iterable[Any]) -> np.ndarray:
    return np.fromiter(entries, object)


def in_context(text: str, start: int, end: int, reach: int = 40) -> str:
    """`…words [[before]] and after…`"""
    low, high = max(start - reach, 0), end + reach
    return f"{'…' * (low > 0)}{text[low:start]}[[{text[start:end]}]]{text[end:high]}{'…' * (high < len(text))}"

"""Where a run's figures go: metrics.jsonl, TensorBoard and the progress bar."""

import json
import posixpath
import textwrap
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from maskwright import storage
from maskwright.console import progress_bar, say
from maskwright.text.permutation import hashed
from maskwright.training.layout import Layout
from maskwright.training.schedule import Schedule
from maskwright.training.settings import LENGTHS
from maskwright.training.state import State


def as_verbatim(text: str) -> str:
    """TensorBoard reads text as Markdown, where only an indented block is shown as it is."""
    return textwrap.indent("\n".join(text.splitlines()), "    ", lambda line: True)


class Silent:
    """The reporter of every worker but the chief."""

    def advance(self, state: State, loss: float, tokens: float, seconds: float) -> None: ...

    def log(self, step: int, train: Mapping[str, float], evaluation: Mapping[str, float]) -> None: ...

    def text(self, name: str, step: int, text: str) -> None: ...

    def log_sizes(self) -> dict[str, int]:
        return {}

    def close(self) -> None: ...


class Reporter(Silent):
    def __init__(self, layout: Layout, identity: dict[str, Any], state: State, schedule: Schedule) -> None:
        self.layout = layout
        self.schedule = schedule
        lasting = {name: value for name, value in identity.items() if name not in LENGTHS}
        # A folder outside the run's own may hold other runs' events.
        self._suffix = ".v2" if layout == Layout.under(layout.root) else f".{hashed(lasting):016x}"
        # What was logged after the checkpoint is about to happen again.
        for name, path in self._logs().items():
            if name in state.log_sizes:
                storage.truncate(path, state.log_sizes[name])
            else:
                storage.remove(path)
        self.writer = tf.summary.create_file_writer(layout.tensorboard, filename_suffix=self._suffix)
        self.bar = progress_bar(
            total=1.0,
            initial=schedule.progress(state),
            desc="Compiling",
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
        )
        self._loss: float | None = None
        self._tokens = self._seconds = 0.0  # both fade, so their ratio is the recent speed
        self._steps = 0.0

    def advance(self, state: State, loss: float, tokens: float, seconds: float) -> None:
        """Move the bar after a step."""
        first = self._loss is None  # its time is mostly compiling
        self._loss = loss if self._loss is None else 0.9 * self._loss + 0.1 * loss
        text = f"step {state.step:,}, loss {self._loss:.3f}"
        if not first:
            self._tokens, self._seconds = 0.98 * self._tokens + tokens, 0.98 * self._seconds + seconds
            self._steps = 0.98 * self._steps + 1
            if self.schedule.steps is None:
                left = max(0, self.schedule.seconds - state.seconds)
            else:
                left = (self.schedule.steps - state.step) * self._seconds / self._steps
            text += f", {self._tokens / self._seconds:,.0f} tokens/s, {self.bar.format_interval(left)} left"
        self.bar.set_description_str(text, refresh=False)
        self.bar.update(min(self.schedule.progress(state), 1 - 1e-9) - self.bar.n)

    def log(self, step: int, train: Mapping[str, float], evaluation: Mapping[str, float]) -> None:
        line = {"step": step, **train, **{f"eval_{name}": value for name, value in evaluation.items()}}
        storage.append(self.layout.log, (json.dumps(line) + "\n").encode())
        with self.writer.as_default(step):
            for group, values in (("train", train), ("eval", evaluation)):
                for name, value in values.items():
                    tf.summary.scalar(f"{group}/{name}", value)
        self.writer.flush()
        if evaluation:
            say(f"step {step:,}, held out: " + ", ".join(f"{name} {value:.4f}" for name, value in evaluation.items()))

    def text(self, name: str, step: int, text: str) -> None:
        with self.writer.as_default(step):
            tf.summary.text(name, as_verbatim(text))

    def log_sizes(self) -> dict[str, int]:
        self.writer.flush()
        return {name: storage.size(path) for name, path in self._logs().items()}

    def close(self) -> None:
        self.bar.close()
        self.writer.close()

    def _logs(self) -> dict[str, str]:
        """This run's log files, by name."""
        folder = self.layout.tensorboard
        paths = [
            self.layout.log,
            *(storage.join(folder, n) for n in storage.children(folder) if n.endswith(self._suffix)),
        ]
        return {posixpath.basename(path): path for path in paths if storage.exists(path)}

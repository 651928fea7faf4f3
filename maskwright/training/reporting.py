"""Where a run's figures go: metrics.jsonl, TensorBoard and the progress bar."""

import json
import textwrap
from collections.abc import Mapping

import tensorflow as tf

from maskwright import storage
from maskwright.console import progress_bar, say
from maskwright.training.schedule import Schedule
from maskwright.training.state import State

METRICS, TENSORBOARD = "metrics.jsonl", "tensorboard"


class Reporter:
    def __init__(self, output_dir: str, state: State, schedule: Schedule) -> None:
        self.output_dir = output_dir
        self.schedule = schedule
        # What was logged after the checkpoint is about to happen again.
        for name in self._logs():
            if name in state.log_sizes:
                storage.truncate(storage.join(output_dir, name), state.log_sizes[name])
            else:
                storage.remove(storage.join(output_dir, name))
        self.writer = tf.summary.create_file_writer(storage.join(output_dir, TENSORBOARD))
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
        storage.append(storage.join(self.output_dir, METRICS), (json.dumps(line) + "\n").encode())
        with self.writer.as_default(step):
            for group, values in (("train", train), ("eval", evaluation)):
                for name, value in values.items():
                    tf.summary.scalar(f"{group}/{name}", value)
        self.writer.flush()
        if evaluation:
            say(f"step {step:,}, held out: " + ", ".join(f"{name} {value:.4f}" for name, value in evaluation.items()))

    def text(self, name: str, step: int, text: str) -> None:
        """TensorBoard reads text as Markdown, where only an indented block is shown as it is."""
        tf_text = textwrap.indent("\n".join(text.splitlines()), "    ", lambda line: True)
        with self.writer.as_default(step):
            tf.summary.text(name, tf_text)

    def log_sizes(self) -> dict[str, int]:
        self.writer.flush()
        return {name: storage.size(storage.join(self.output_dir, name)) for name in self._logs()}

    def close(self) -> None:
        self.bar.close()
        self.writer.close()

    def _logs(self) -> list[str]:
        events = [name for name in storage.children(storage.join(self.output_dir, TENSORBOARD)) if "tfevents" in name]
        names = [METRICS, *(storage.join(TENSORBOARD, name) for name in events)]
        return [name for name in names if storage.exists(storage.join(self.output_dir, name))]

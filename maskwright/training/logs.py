"""Where a run's figures go: metrics.jsonl, TensorBoard, the progress bar and the profiler.

People share TensorBoard's files, so these get the user's text, labels and paths only with `--tensorboard_text`.
"""

import contextlib
import json
import os
import posixpath
import struct
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from maskwright import flags, storage
from maskwright.console import progress_bar, say
from maskwright.randomness import hashed
from maskwright.runtime import tf
from maskwright.storage.mirror import Mirror
from maskwright.training.checkpoints import State
from maskwright.training.objective import Objective, Totals, add
from maskwright.training.run_folder import RunPaths
from maskwright.training.schedule import Schedule
from maskwright.training.settings import LENGTHS, TrainingSettings


def as_verbatim(text: str) -> str:
    """Indent the text, since TensorBoard reads it as Markdown and shows only an indented block as it is."""
    return textwrap.indent("\n".join(text.splitlines()), "    ", lambda line: True)


def _summary(tag: str, value: float | str | bytes) -> Any:
    """Return TensorBoard's record of a number, a Markdown text or a PNG."""
    from tensorboard.plugins.image.metadata import create_summary_metadata
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.plugins.text.summary_v2 import text_pb

    if not isinstance(value, bytes):
        return (text_pb if isinstance(value, str) else scalar_pb)(tag, value)
    width, height = (str(side).encode() for side in struct.unpack(">II", value[16:24]))
    picture = text_pb(tag, np.array([width, height, value], object))
    picture.value[0].metadata.CopyFrom(create_summary_metadata(None, None))
    return picture


class Events(Mirror):
    """A new event file in a folder. TensorFlow's own writer would name it after the user's machine."""

    def __init__(self, target: str, suffix: str = ".v2") -> None:
        super().__init__(target, live=True)
        os.makedirs(self.folder, exist_ok=True)
        self._path = storage.join(self.folder, f"events.out.tfevents.{time.time():.6f}{suffix}")
        self._append([{"file_version": "brain.Event:2"}])

    def write(self, step: int, values: Mapping[str, float | str | bytes]) -> None:
        """Add numbers, Markdown texts and PNG pictures, by their tags."""
        self._append([{"step": step, "summary": _summary(tag, value)} for tag, value in values.items()])

    def _append(self, events: list[dict[str, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with open(self._path, "ab") as file:
            for fields in events:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def log_report(settings: TrainingSettings, paths: RunPaths, step: int, parts: Mapping[str, str | bytes]) -> None:
    """Put a report's texts and pictures in TensorBoard, if the user's text may go there. An earlier report goes."""
    storage.remove(folder := storage.join(paths.tensorboard, "report"))
    if settings.shares_text:
        with contextlib.closing(Events(folder)) as events:
            events.write(step, parts)


class Logger:
    """Writes a run's figures, and shows its progress. Only the chief has one."""

    def __init__(
        self,
        paths: RunPaths,
        identity: dict[str, Any],
        state: State,
        schedule: Schedule,
        objective: Objective,
        tell: Callable[[str], None] = say,
    ) -> None:
        """`tell` gets a line for each evaluation."""
        self.paths, self.state, self.objective, self.tell = paths, state, objective, tell
        lasting = {name: value for name, value in identity.items() if name not in LENGTHS}
        # A folder outside the run's own may hold other runs' events.
        self._suffix = ".v2" if paths == RunPaths.under(paths.root) else f".{hashed(lasting):016x}"
        # What was logged after the checkpoint is about to happen again.
        for name, path in self._files().items():
            if name in state.log_sizes:
                storage.truncate(path, state.log_sizes[name])
            else:
                storage.remove(path)
        log = posixpath.basename(paths.metric_lines)
        self._lines = Mirror(paths.root, [log] * storage.exists(paths.metric_lines), live=True)
        self._events, self._log = Events(paths.tensorboard, self._suffix), storage.join(self._lines.folder, log)
        self._shares_text = schedule.settings.shares_text
        self.bar = ProgressBar(schedule, state)
        self._totals: Totals = {}  # since the last line
        # The scores of step 0 wait for the first batch, which meets the same weights, so that their line has every key.
        self.untrained: dict[str, float] = {}
        self._stepped_at = self._written_at = time.monotonic()

    def add_step(self, totals: Totals) -> None:
        """Count a step towards the next line, and move the progress bar."""
        if self.untrained:
            train = {"learning_rate": 0.0, "tokens_per_second": 0.0, "gradient_norm": float(totals["gradient_norm"])}
            self._line(0, self.objective.report(totals) | train | {"seconds": self.state.seconds}, self.untrained)
            self.untrained = {}
        self._totals = add(self._totals, totals | {"steps": 1})
        self._stepped_at = time.monotonic()
        self.bar.advance(self.state, float(totals["loss"]), float(totals["tokens"]))

    def write(self, examples: str = "") -> None:
        """Write a line for the steps since the last line, with this step's evaluation if it had one."""
        state, totals = self.state, self._totals
        speed = totals["tokens"] / (self._stepped_at - self._written_at) if totals else 0.0
        train = {"learning_rate": state.rate, "tokens_per_second": speed}
        if totals:  # there are none if every step overflowed
            norm = totals["gradient_norm"] / totals["steps"]
            train = {**self.objective.report(totals), **train, "gradient_norm": norm}
        train["seconds"], self._totals, self._written_at = state.seconds, {}, self._stepped_at
        if examples and self._shares_text:
            self._events.write(state.step, {"examples": as_verbatim(examples)})
        self._line(state.step, train, state.evaluation)

    def _line(self, step: int, train: dict[str, float], evaluation: dict[str, float]) -> None:
        line = {"step": step, **train, **{f"eval_{name}": value for name, value in evaluation.items()}}
        storage.append(self._log, (json.dumps(line) + "\n").encode())
        for group, values in (("train", train), ("eval", evaluation)):
            self._events.write(step, {f"{group}/{name}": value for name, value in values.items()})
        if evaluation:
            scores = ", ".join(f"{name} {value:.4f}" for name, value in evaluation.items())
            self.tell(f"step {step:,}, held out: {scores}")

    def write_flags(self, settings: TrainingSettings) -> None:
        """Show the flags that are numbers, switches or choices. Any other may hold a path, a label or a prompt."""
        lines = [
            f"--{name}={flags.spelled(value)}"
            for name, rule in flags.rules(type(settings)).items()
            if (value := getattr(settings, name)) is not None
            and (self._shares_text or rule.choices or not isinstance(value, str))
        ]
        self._events.write(self.state.step, {"flags": as_verbatim("\n".join(lines))})

    def sizes(self) -> dict[str, int]:
        """Write out the logs and return the size of each, which a resume cuts it back to."""
        self._lines.upload()
        self._events.upload()
        return {name: storage.size(path) for name, path in self._files().items()}

    def close(self) -> None:
        self.bar.tqdm.close()
        with contextlib.closing(self._events):
            self._lines.close()

    def _files(self) -> dict[str, str]:
        """Return the paths of this run's metrics and event files, by name."""
        log, events = posixpath.basename(self.paths.metric_lines), storage.entries(self.paths.tensorboard)
        ours = {name: events[name] for name in events if name.endswith(self._suffix) or name in self.state.log_sizes}
        return {name: path for name, path in storage.entries(self.paths.root).items() if name == log} | ours


class ProgressBar:
    def __init__(self, schedule: Schedule, state: State) -> None:
        self.schedule = schedule
        shape = "{percentage:3.0f}%|{bar}| {desc}"
        self.tqdm = progress_bar(total=1.0, initial=schedule.progress(state), desc="Compiling", bar_format=shape)
        self._loss: float | None = None
        self._recent = np.zeros(3)  # tokens, steps and seconds; all fade, so their ratios are the recent speed
        self._clock = state.seconds

    def advance(self, state: State, loss: float, tokens: float) -> None:
        if self._loss is not None:  # the first step's time is mostly compiling
            self._recent = 0.98 * self._recent + (tokens, 1, state.seconds - self._clock)
        self._loss, self._clock = loss if self._loss is None else 0.9 * self._loss + 0.1 * loss, state.seconds
        text, (tokens, steps, seconds) = f"step {state.step:,}, loss {self._loss:.3f}", self._recent
        if seconds:
            length = self.schedule.steps
            left = (length - state.step) * seconds / steps if length else max(0, self.schedule.seconds - state.seconds)
            text += f", {tokens / seconds:,.0f} tokens/s, {self.tqdm.format_interval(left)} left"
        self.tqdm.set_description_str(text, refresh=False)
        self.tqdm.update(min(self.schedule.progress(state), 1 - 1e-9) - self.tqdm.n)

    def finish(self, state: State) -> None:
        """Fill the bar, even if patience has ended the run early."""
        self.tqdm.n = 1.0
        self.tqdm.set_description_str(f"step {state.step:,}, done in {self.tqdm.format_interval(state.seconds)}")


class Profile:
    """A trace of a few steps, for TensorBoard's profiler. It leaves out the first call, which is mostly compiling."""

    def __init__(self, folder: str, steps: int) -> None:
        self.folder = folder
        self._left = steps
        self._warm = self._tracing = False

    @contextlib.contextmanager
    def call(self, step: int, steps: int) -> Iterator[None]:
        """Enclose the reading and the training of `steps` steps, from number `step` on. Trace them if it is time."""
        if self._warm and self._left > 0 and not self._tracing:
            self._mirror = Mirror(self.folder)
            tf.profiler.experimental.start(self._mirror.folder)
            self._tracing = True
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            yield
        self._warm, self._left = True, self._left - steps * self._tracing
        if self._left <= 0:
            self.close()

    def close(self) -> None:
        if self._tracing:
            self._tracing = False
            tf.profiler.experimental.stop()
            self._mirror.close()
            say(f"The trace is in {self.folder}. TensorBoard's Profile tab shows it after `pip install xprof`.")

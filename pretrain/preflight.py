"""Look over a pretraining run before paying for it: its text, its masks, its size and its time. Trains nothing."""

import contextlib
import datetime
import itertools
import resource
import statistics
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator

import numpy as np

from maskwright.cli import Command
from maskwright.console import byte_size
from maskwright.corpus.repeats import Repeats
from maskwright.flags import flag
from maskwright.hardware.cluster import join_cluster
from maskwright.hardware.devices import Devices
from maskwright.runtime import tf
from maskwright.training import memory
from maskwright.training.checkpoints import DiskNeed
from maskwright.training.objective import at
from maskwright.training.step import Step
from pretrain.data.checks import Survey
from pretrain.data.mixture import Mixture
from pretrain.objectives.evaluation import show_pair, show_row
from pretrain.objectives.objective import Pretraining
from pretrain.pipeline import Plan
from pretrain.settings import PretrainSettings

_SAMPLE = 2_000_000  # characters of each source
_TIMED_STEPS, _TIMED_SECONDS = 20, 3.0  # whichever comes first, after two steps
_ROWS_SHOWN, _LONGEST_SHOWN = 3, 160  # of each kind, and characters


class PreflightSettings(PretrainSettings):
    output_dir: str = flag(".", "The run's folder, for its free space. Nothing is written there.", free=True)


def preflight(settings: PreflightSettings) -> str:
    mixture, lines = Mixture.open(settings), []
    for line in forecast(settings, mixture):
        print(line, flush=True)
        lines.append(line)
    mixture.sum_up()
    return "\n".join(lines)


def forecast(settings: PretrainSettings, mixture: Mixture) -> Iterator[str]:
    """Yield each line as it becomes known, so that an error comes after the figures that explain it."""
    for found in mixture.repeats:
        yield from _reading(found, settings.show_text)
    join_cluster(settings)
    plan = Plan.of(settings, mixture)
    settings, surveys = plan.settings, list(zip(plan.surveys(_SAMPLE), mixture.shares, strict=True))
    remarks: list[str] = []
    for survey, share in surveys:
        yield from _text(survey, share)
        remarks += survey.remarks(settings)

    plan, devices = plan.on_devices()
    settings, objective = plan.settings, plan.objective(devices)
    yield from _first_batch(plan, devices, objective)
    first, each, tokens = _time_steps(plan, Step(objective, settings, devices))
    steps = plan.steps or max(1, round((60 * (settings.train_minutes or 0) - first) / each))
    need = DiskNeed.of(objective, settings, steps)
    yield "The run"
    yield _line("Parameters", f"{sum(p.variable.shape.num_elements() for p in objective.parameters):,}")
    yield _line("Steps", f"{'' if plan.steps else 'about '}{steps:,}, of {tokens:,.0f} tokens each")
    yield _line("Epochs", ", ".join(f"{plan.epochs(survey, share, steps):,.2f}" for survey, share in surveys))
    yield _line("A batch", memory.described(settings, devices))
    yield _line("Memory", _peak_memory())
    free = "" if need.free is None else f"; {byte_size(need.free)} is free"
    yield _line("Disk", f"up to {byte_size(need.total)}, at {byte_size(need.checkpoint)} a checkpoint{free}")
    yield _line("Speed", f"{each:.3f} s a step, {tokens / each:,.0f} tokens/s, after {first:.0f} s of compiling")
    yield _line("Time", f"{datetime.timedelta(seconds=round(first + steps * each))}, without evaluations and saves")
    yield ""
    yield from [*remarks, *filter(None, [need.warning])] or ["Nothing looks wrong."]


def _reading(found: Repeats, show_text: bool) -> Iterator[str]:
    """Yield what was read of a corpus and what was dropped, each with a sample."""

    def sample(texts: Iterable[str], label: str = "") -> Iterator[str]:
        return (f"    {label}{text[:_LONGEST_SHOWN]!r}" for text in itertools.islice(texts, _ROWS_SHOWN * show_text))

    corpus, account = found.corpus, found.corpus.account
    yield f"What is read of {corpus.flag}"
    yield _line("Text", byte_size(corpus.size))
    yield from sample(itertools.chain.from_iterable(block[:1] for block in corpus.scattered()))
    for title, own in account.formats.items():
        yield _line(title, f"{own['paragraphs']:,} paragraphs of {own['files']:,} file(s)")
        yield from (line for where, text in own["read"] for line in sample([text], f"{where}: "))
    yield "What is dropped" + f", as far as {found.share:.1%} of the text shows" * (found.share < 1)
    yield _line("Files", f"{len(account.lost):,} that cannot be read, and {len(account.parts):,} parts of pages")
    yield from (f"    {path}: {problem}" for path, problem in account.lost[:_ROWS_SHOWN])
    for title, own in account.formats.items():
        if own["lines"]:
            yield _line(title, f"{own['lines']:,} running heads, page numbers or lines of navigation")
            yield from sample(own["dropped"])
    yield _line("Repeats", f"{len(found.copies):,} of {found.documents:,} documents repeat another, or nearly")
    yield from sample(map(corpus.at, found.copies.tolist()))
    yield _line("Boilerplate", f"{found.boilerplate:,} sentences that many documents have, each trained on once")
    yield from sample(corpus.boilerplate.sentences(corpus.at))
    yield ""


def _text(survey: Survey, share: float) -> Iterator[str]:
    sample, tokens = survey.sample, len(survey.sample.tokenized.ids) / survey.sample.share
    bound = "" if survey.hashed_share == 1 else f" at least, from {survey.hashed_share:.1%} of the text"
    yield survey.flag + f", {share:.1%} of the rows" * (share < 1)
    estimated = f", estimated from {sample.share:.1%} of the text" * (sample.share < 1)
    yield _line("Tokens", f"{tokens:,.0f} in {len(sample.documents) / sample.share:,.0f} documents{estimated}")
    yield _line("[UNK] rate", f"{sample.unknown:.3%}")
    yield _line("Tokens per word", f"{sample.tokens_per_word:.2f}")
    yield _line("Duplicate lines", f"{survey.duplicates:.1%}{bound}")
    yield _line("Evaluation overlap", f"{survey.overlap:.1%} of the text, which is left out of training")
    yield "  Document lengths, in tokens"
    counts = np.bincount(np.ceil(np.log2(np.maximum(sample.lengths, 8))).astype(int))
    for power in range(np.flatnonzero(counts)[0], len(counts)):
        bar = "#" * round(40 * counts[power] / counts.max())
        yield f"    up to {2**power:>6,} {counts[power] / counts.sum():6.1%} {bar}".rstrip()
    yield ""


def _first_batch(plan: Plan, devices: Devices, objective: Pretraining) -> Iterator[str]:
    with contextlib.closing(plan.batches(devices)) as batches:
        feed, _ = next(batches)
    batch = objective.prepare(at(0, feed[0] if isinstance(feed, tuple) else feed))
    counts = objective.counts(batch)
    filled = counts["tokens"] / tf.size(batch["ids"], tf.int32).numpy()
    shown = range(min(_ROWS_SHOWN, len(batch["ids"])) if plan.settings.show_text else 0)
    if plan.settings.embeds:
        yield f"The first batch: {filled:.1%} of it is text, with {counts['queries']:,.0f} queries"
        rows = [show_pair(plan.tokenizer, batch, row) for row in shown]
    else:
        chosen = counts["masked"] / counts["tokens"]
        yield f"The first masked batch: {filled:.1%} of it is text, and {chosen:.1%} of that is chosen"
        seen = np.take_along_axis(batch["inputs"].numpy(), batch["positions"].numpy(), axis=1)
        rows = ["A chosen token is shown as [truth -> what the model sees], or [truth] if it stays."] if shown else []
        rows += [show_row(plan.tokenizer, batch, row, seen[row]) for row in shown]
    yield from (textwrap.indent(row, "  ") + "\n" for row in rows)


def _time_steps(plan: Plan, step: Step) -> tuple[float, float, float]:
    """Return the seconds of the first step and of a usual one, input included, and the real tokens in one."""
    seconds: list[float] = []
    tokens, cluster = [], step.devices.cluster
    with contextlib.closing(plan.batches(step.devices)) as batches:
        while len(seconds) < 3 or (len(seconds) <= _TIMED_STEPS and sum(seconds[1:]) < _TIMED_SECONDS):
            started = time.monotonic()
            with cluster.waiting():
                tokens.append(float(step(next(batches)[0], len(seconds) + 1, 0.0)["tokens"]))
            seconds.append(cluster.gather(time.monotonic() - started)[0])
    return seconds[0], statistics.median(seconds[1:]), statistics.mean(tokens)


def _peak_memory() -> str:
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peaks = [tf.config.experimental.get_memory_info(gpu.name)["peak"] for gpu in tf.config.list_logical_devices("GPU")]
    return f"{byte_size(resident)} at the peak of these steps" + (
        f", and {byte_size(max(peaks))} on a GPU" if peaks else ""
    )


def _line(name: str, value: str) -> str:
    return f"  {name + ':':<20}{value}"


COMMAND = Command(PreflightSettings, preflight, __doc__)

if __name__ == "__main__":
    COMMAND.main()

"""Fit a model to your labels and raw text in some minutes. The same command resumes, or with more minutes goes on."""

import contextlib
import math
import tempfile
import time
from typing import Any

from finetune.dataset import Dataset
from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.nearest import MOST_SEARCHED
from maskwright.errors import UserError
from maskwright.fit import budget, choosing, examples, results, start, text
from maskwright.fit.budget import Round
from maskwright.fit.recipes import Recipes
from maskwright.fit.record import Record
from maskwright.fit.settings import FitSettings
from maskwright.fit.stages import Flags, Stage, Steps
from maskwright.hardware.cluster import require_one_host
from maskwright.hardware.speed import training_rate
from maskwright.models.heads import EMBEDDER
from maskwright.models.spec import ModelSpec
from maskwright.models.weights import fingerprint
from maskwright.training.run_folder import FIT, RunPaths, find_model
from pretrain import sizing
from pretrain.shrink import TooSmall

_SEARCHED_A_SECOND = 200_000  # bytes of the corpus for each second of the run, which takes a twentieth of that time
_OPERATIONS_A_BYTE = 1e6  # in pretraining the smallest model
_USUAL_VOCABULARY, _SMALLEST_VOCABULARY = 8192, 256


def fit(settings: FitSettings) -> dict[str, Any]:
    """Return what metrics.json holds."""
    started, root = time.monotonic(), settings.output_dir
    if not storage.exists(storage.join(root, FIT)):
        outputs.refuse_others(root, "")
    found, data = examples.read(settings)
    data.deciding_for("the steps")
    corpus, given = settings.open_corpus(), settings.init_from and find_model("init_from", settings.init_from)
    require_one_host(settings, "`fit`")
    identity = settings.identity() | {
        "labelled data": data.fingerprint(data.splits),
        "raw text": [corpus.fingerprint() if corpus else None, len(data.unlabelled)],
        "starting model": fingerprint(given) if given else settings.model,
    }
    with outputs.locked(root), contextlib.ExitStack() as cleanup:
        record, folder = Record(root, identity, started), storage.join(root, "text")
        record.allow(settings.minutes)
        folder = folder if settings.show_text else cleanup.enter_context(tempfile.TemporaryDirectory())
        fitting = Fitting(settings.changed(**found), data, record, corpus, folder)
        cleanup.callback(record.save)
        return fitting.to_the_end()


class Fitting:
    """The steps in their order. Whatever depends on the clock is noted in the record before it is acted on."""

    def __init__(
        self, settings: FitSettings, data: Dataset, record: Record, corpus: Corpus | None, folder: str
    ) -> None:
        """Choose the start, and gather the raw text in the folder."""
        self.settings, self.data, self.record = settings, data, record
        self.recipes, self.steps = Recipes(settings, data), Steps(settings.output_dir, record, data)
        seconds, self.start = 60 * record.noted.setdefault("first minutes", settings.minutes), self.recipes.start
        if not self.start.keys() & {"init_from", "model", "tokenizer"}:
            name = record.once("start", lambda: start.public_model(data, lambda name: self._is_quick(name, seconds)))
            self.start = self.start | ({"init_from": name} if name else {})
            say(f"The start is {name or 'random, since no public model suits this text'}. --init_from chooses another.")
        self.is_new = "init_from" not in self.start
        takes_all = self.is_new or data.task.head is EMBEDDER
        sampled = record.once("sampled", lambda: takes_all * seconds * training_rate(settings) / _OPERATIONS_A_BYTE)
        self.text = text.gather(data, corpus, folder, min(MOST_SEARCHED, _SEARCHED_A_SECOND * seconds), sampled)
        self.teaches = "teacher" in data.task.flags and self.text.untaught >= budget.FEWEST_RAW
        self.stages: list[Stage] = []
        self.students: list[Stage] = []
        self.rows: results.Rows = []

    def to_the_end(self) -> dict[str, Any]:
        """Try the plain model, and then each step that time allows. Raising `--minutes` adds a round of them."""
        record, recipes, most = self.record, self.recipes, self.settings.max_parameters
        if self.is_new and "tokenizer" not in self.start:
            self.start = self.start | {"tokenizer": self._vocabulary(_USUAL_VOCABULARY, self.text.field)}
        plain = recipes.plan(unsized := {name: one for name, one in self.start.items() if one != sizing.AUTO})
        end = Round.each(record.budgets, bool(most))[0].before_student
        recipes.tuning |= record.once("plain length", lambda: budget.plain_length(plain, end - record.seconds))
        untaught = teacher = self._tried("plain", recipes.tuning | unsized, None)
        encoder, shrinks = self.start, bool(most and teacher.parameters > most)
        # Raw text has never made a model better at search that had learned it from pairs.
        adapts = bool(self.text.task or self.text.field) and not (plain.settings.embeds and plain.start.is_embedder)
        for own in Round.each(record.budgets, shrinks):
            if adapts and (pretrained := self._pretrained(encoder, own)):
                adapted = self._tried("adapted", recipes.tuning | pretrained, untaught)
                if adapts := choosing.beats(adapted.scores, untaught.scores):
                    encoder, untaught, teacher = pretrained, adapted, adapted
            if self.teaches and (taught := self._self_taught(teacher, own)):
                teacher = taught if choosing.beats(taught.scores, teacher.scores) else teacher
            if self.students or (most and _best(self.stages).parameters > most):
                self._students(encoder, own, most or 0)
            record.end_round(own.number)
        baselines = recipes.plan(unsized | {"baseline": self.settings.baseline})
        return results.conclude(self.steps, self.students or self.stages, baselines, self.rows)

    def _is_quick(self, start: str, seconds: float) -> bool:
        return budget.expected_seconds(self.recipes.plan({"init_from": start})) <= budget.PLAIN_SHARE * seconds

    def _tried(self, name: str, flags: Flags, rival: Stage | None) -> Stage:
        """Fine-tune, and make the result the folder's model if it is the best so far."""
        stage, alike = self.steps.finetune(name, flags), self.students if name == "student" else self.stages
        self.rows.append(results.row(stage, not (alike and rival) or choosing.beats(stage.scores, rival.scores), rival))
        alike.append(stage)
        if stage is _best(self.students or self.stages) and self.steps.is_new(stage):
            results.publish(stage, self.rows, RunPaths.under(self.settings.output_dir))
        return stage

    def _pretrained(self, encoder: Flags, own: Round) -> Flags | None:
        """Pretrain if there is time, and return the flag that names the result."""
        left = own.before_student - self.record.seconds
        minutes = budget.pretraining_minutes(left, self.stages[0], self.is_new, self.teaches)
        if not (minutes := self.record.once(f"adapt {own.number}", lambda: minutes)):
            return None
        flags, recipe = self.recipes.pretraining(encoder, self.text, self.is_new)
        flags |= {"train_minutes": minutes, "seed": self.settings.seed + own.number - 1}
        flags |= {"model": None} if flags.get("model") == sizing.AUTO else {}  # The recipe has its own.
        return {"init_from": self.steps.run("pretrained", "pretrain.run", flags, recipe)}

    def _self_taught(self, teacher: Stage, own: Round) -> Stage | None:
        def chosen() -> Flags | None:
            if not budget.can_teach_in(own.before_student - self.record.seconds, teacher):
                return None
            flags = self.recipes.self_teaching(self.steps.finished(teacher.flags))
            return flags | self._taught_length(teacher, own.before_student)

        if not (flags := self.record.once(f"teach {own.number}", chosen)):
            return None
        copy = {"init_from": teacher.paths.root, "seed": self.settings.seed + own.number - 1}
        return self._tried("self-taught", self.recipes.taught_by(teacher, self.text.alike) | flags | copy, teacher)

    def _students(self, encoder: Flags, own: Round, most: int) -> None:
        """Teach the encoder's own parts. If those are too few of its layers, also pretrain and teach a narrow model."""
        teacher, shrunk = _best(self.stages), self._shrunk(encoder.get("init_from"), most)
        has_text = bool(self.text.field) and self.data.task.head is not EMBEDDER
        builds = not shrunk or (has_text and 2 * _depth(shrunk) < _depth(encoder["init_from"]))
        begun = self.record.once(f"students {own.number}", lambda: self.record.seconds)
        if shrunk:
            end = begun + (own.end - begun) * (budget.SHRUNK_SHARE if builds else 1)
            self._student(teacher, {"init_from": shrunk}, end, f"student {own.number}")
        if builds:
            self._student(teacher, self._new_small(own, most, has_text), own.end, f"new student {own.number}")

    def _student(self, teacher: Stage, start: Flags, end: float, name: str) -> None:
        flags = self.recipes.taught_by(teacher, self.text.alike, self.text.field) | start
        flags |= self.record.once(name, lambda: self._taught_length(teacher, end))
        # Text that is less like the task's still shows what the teacher knows, but must not drown the labels.
        raw = min(flags["corpus_texts"], self.text.untaught + 2 * len(self.data.splits["train"]))
        flags["corpus_texts"] = raw if "teacher" in flags else None
        self._tried("student", flags, _best(self.students) if self.students else teacher)

    def _shrunk(self, encoder: str | None, most: int) -> str | None:
        """Return a model of the encoder's own parts, if enough of them fit into this size."""
        if not encoder:
            return None
        spec = ModelSpec.saved(find_model("init_from", encoder))
        room = max(1, most - (spec.shape["hidden_size"] + 1) * len(self.data.labels))
        flags = {"init_from": encoder, "max_parameters": room, **self.recipes.of_the_task(self.text)}
        flags |= {} if spec.tokenizer.is_wordpiece else {"tokenizer": self._vocabulary(_USUAL_VOCABULARY)}
        with contextlib.suppress(TooSmall):
            return self.steps.run("shrunk", "pretrain.shrink", flags)
        return None

    def _new_small(self, own: Round, most: int, pretrains: bool) -> Flags:
        """Return the start of a new ModernBERT of at most this size, and as large as its minutes can pretrain."""

        def chosen() -> tuple[float | None, str]:
            minutes = budget.small_minutes((own.end - self.record.seconds) * pretrains)
            operations = 60 * (minutes or 0) * training_rate(self.settings)
            return minutes, sizing.largest(operations, math.inf, _USUAL_VOCABULARY // 2, 0.25, most)

        minutes, model = self.record.once(f"small {own.number}", chosen)
        body, a_token = sizing.weights(model, 1)
        if (entries := (most - body) // (a_token + 1) - len(self.data.labels)) < _SMALLEST_VOCABULARY:
            raise UserError(
                f"No student fits into --max_parameters={most}. Raise it to 500000, in a new --output_dir. The model "
                f"in {self.settings.output_dir} has the full size."
            )
        start = {"tokenizer": self._vocabulary(min(entries, _USUAL_VOCABULARY), self.text.field)}
        if not minutes:
            return start
        flags, recipe = self.recipes.pretraining(start | {"model": model}, self.text, is_new=True)
        flags["learning_rate"] = sizing.SIZES[model].learning_rate
        flags |= {"train_minutes": minutes, "seed": self.settings.seed + own.number - 1}
        return {"init_from": self.steps.run("pretrained", "pretrain.run", flags, recipe)}

    def _taught_length(self, teacher: Stage, end: float) -> Flags:
        return budget.taught_length(end - self.record.seconds, teacher, self.data.splits["train"].texts)

    def _vocabulary(self, size: int, field: str | None = None) -> str:
        flags = self.recipes.of_the_task(self.text, field) | {"vocab_size": size}
        return self.steps.run("vocabulary", "vocab.build", flags)


def _depth(model: str) -> int:
    return ModelSpec.saved(find_model("init_from", model)).shape["num_hidden_layers"]


def _best(stages: list[Stage]) -> Stage:
    return stages[choosing.best([one.scores for one in stages])]


COMMAND = Command(FitSettings, lambda settings: print_for_a_pipe(fit(settings)), __doc__)

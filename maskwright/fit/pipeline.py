"""Fit a model to your labels and raw text in some minutes. The same command resumes, or with more minutes goes on."""

import contextlib
import dataclasses
import functools
import io
import tempfile
import time
from typing import Any

from finetune.data.examples import parts_of
from finetune.dataset import Dataset
from finetune.plan import Plan, before_reading
from finetune.results import simple_baselines
from finetune.settings import FinetuneSettings
from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.corpus.nearest import MOST_SEARCHED
from maskwright.errors import UserError
from maskwright.fit import choosing, examples, results, start, text
from maskwright.fit.record import Record
from maskwright.fit.settings import FitSettings
from maskwright.fit.stages import Stage, Steps
from maskwright.hardware.cluster import join_cluster
from maskwright.hardware.speed import training_rate
from maskwright.models.heads import EMBEDDER
from maskwright.models.spec import ModelSpec
from maskwright.models.weights import fingerprint
from maskwright.training.run_folder import RunPaths, find_model
from pretrain.shrink import TooSmall
from pretrain.sizing import AUTO

Flags = dict[str, Any]
_OF_THE_START = ("init_from", "model", "tokenizer", "cased", "strip_accents")
_OF_THE_LENGTH = ("epochs", "train_steps", "patience")
_OF_EVERY_RUN = (
    "seed",
    "precision",
    "strategy",
    "tpu",
    "xla",
    "deterministic",
    "recompute",
    "show_text",
    "tensorboard_text",
)
_PLAIN_SHARE, _STUDENT_SHARE = 0.3, 0.45  # of all minutes: the most that a chosen start may need, and the student's
_ADAPTING_SHARE, _NEW_SHARE = 0.5, 0.8  # of those that are left, for pretraining a trained model and a new one
_SEARCHED_A_SECOND = 200_000  # bytes of the corpus for each second of the run, which takes a twentieth of that time
_FAST_RATE = 2e12  # operations a second, which only an accelerator reaches
_OPERATIONS_A_BYTE = 1e6  # in pretraining the smallest model
_FEWEST_RAW, _SHORTEST_STEP, _LAST_SECONDS = 50, 20, 12  # texts to teach on; seconds to pretrain, and for the report
_SHARPNESS, _HIDDEN = 0.5, 0.15  # a teacher's temperature, and the share of the tokens that its student does not see
_TINY_LAYERS, _TINY_WIDTH, _USUAL_VOCABULARY = 440_000, 128, 8192  # of modernbert-tiny, with its head


def fit(settings: FitSettings) -> dict[str, Any]:
    """Return what metrics.json holds."""
    started, root = time.monotonic(), settings.output_dir
    if not storage.exists(storage.join(root, "fit.json")):
        outputs.refuse_others(root, "")
    found, data = examples.read(settings)
    data.deciding_for("the steps")
    corpus = settings.open_corpus()
    if join_cluster(settings).size > 1:
        raise UserError("`fit` runs on one host. Give --strategy=mirrored, or start a single process.")
    identity = settings.identity() | {
        "labelled data": data.fingerprint(data.splits),
        "raw text": [corpus.fingerprint() if corpus else None, len(data.unlabelled)],
        "starting model": fingerprint(find_model("init_from", settings.init_from))
        if settings.init_from
        else settings.model,
    }
    with outputs.locked(root), contextlib.ExitStack() as cleanup:
        record = Record(root, identity, started)
        folder = (
            storage.join(root, "text") if settings.show_text else cleanup.enter_context(tempfile.TemporaryDirectory())
        )
        fitting = Fitting(settings.changed(**found), data, record, Steps(root, record, data))
        fitting.begin(functools.partial(text.gather, data, corpus, folder))
        cleanup.callback(record.save)
        return fitting.to_the_end()


class Fitting:
    """The plan of the steps. Whatever depends on the clock is noted in the record before it is acted on."""

    def __init__(self, settings: FitSettings, data: Dataset, record: Record, steps: Steps) -> None:
        self.settings, self.data, self.record, self.steps = settings, data, record, steps
        given = settings.given(FinetuneSettings)
        self.start = {name: given.pop(name) for name in _OF_THE_START if name in given}
        self.shared = {name: given[name] for name in _OF_EVERY_RUN if name in given}
        self.tuning = {name: value for name, value in given.items() if not name.startswith("corpus")}
        self.tuning |= {
            "unlabelled": settings.unlabelled,
            "baseline": False,
            "keep_last": settings.keep_last if "keep_last" in given else 1,
        }
        if data.deciding == "dev" and "test" not in data.splits and not settings.patience:
            self.tuning.setdefault("eval_every", 0)  # Choosing an epoch would flatter the only score that there is.
        self.rows: results.Rows = []

    def begin(self, gather: Any) -> None:
        """Choose the start, and gather the raw text."""
        settings, record = self.settings, self.record
        record.allow(settings.minutes)
        seconds = 60 * record.noted.setdefault("first minutes", settings.minutes)
        if not self.start:
            name = record.once(
                "start",
                lambda: start.public_model(
                    self.data, _PLAIN_SHARE * seconds, lambda name: self._plan({"init_from": name})
                ),
            )
            say(
                f"The start is {name}. --init_from chooses another."
                if name
                else "No public model suits this text, so the start has random weights."
            )
            self.start = {"init_from": name} if name else {}
        is_new, embeds = "init_from" not in self.start, self.data.task.head is EMBEDDER
        sampled = record.once(
            "sampled", lambda: seconds * training_rate(settings) / _OPERATIONS_A_BYTE * (is_new or embeds)
        )
        self.text: text.RawText = gather(min(MOST_SEARCHED, _SEARCHED_A_SECOND * seconds), sampled)
        if is_new and "tokenizer" not in self.start:
            self.start["tokenizer"] = self._vocabulary(_USUAL_VOCABULARY)

    def to_the_end(self) -> dict[str, Any]:
        """Try the plain model, and then each step that time allows. Raising `--minutes` adds a round of them."""
        settings, record = self.settings, self.record
        encoder = {name: value for name, value in self.start.items() if (name, value) != ("model", AUTO)}
        self.tuning |= record.once("plain length", lambda: self._plain_length(encoder))
        stages = [plain := self._tried("plain", self.tuning | encoder, None)]
        self.plain = labelled = teacher = plain
        students: list[Stage] = []
        adapts, shrinks = True, plain.parameters > (settings.max_parameters or plain.parameters)
        for number, minutes in enumerate(record.budgets, 1):
            end = 60 * minutes - _LAST_SECONDS
            added = 60 * (minutes - [0, *record.budgets][number - 1])
            before_student = end - _STUDENT_SHARE * added * shrinks
            if adapts and (own := record.once(f"adapt {number}", lambda: self._adapting_minutes(before_student))):  # noqa: B023
                adapted = {"init_from": self._pretrained(encoder, own, number)}
                stages.append(stage := self._tried("adapted", self.tuning | adapted, labelled, stages))
                if adapts := self.rows[-1]["kept"]:
                    encoder, labelled, teacher = adapted, stage, stage
            if copy := record.once(f"teach {number}", functools.partial(self._self_teaching, teacher, before_student)):
                copy = copy | {"init_from": teacher.paths.root, "seed": settings.seed + number - 1}
                stages.append(
                    stage := self._tried(
                        "self-taught", self._taught_by(teacher, self.text.alike) | copy, teacher, stages
                    )
                )
                teacher = stage if self.rows[-1]["kept"] else teacher
            if shrinks:
                best = stages[choosing.best([one.scores for one in stages])]
                students.append(self._student(best, encoder, end, number, students))
            record.end_round(number)
        baseline_plan = self._plan(
            {name: plain.flags.get(name) for name in _OF_THE_START} | {"baseline": settings.baseline}
        )
        return results.conclude(self.steps, students or stages, baseline_plan, self.rows)

    def _tried(self, name: str, flags: Flags, rival: Stage | None, others: list[Stage] | None = None) -> Stage:
        """Fine-tune. A stage is kept if it beats its rival, and is the folder's model if it beats the `others`."""
        stage = self.steps.finetune(name, flags)
        kept = not rival or choosing.best([rival.scores, stage.scores]) == 1
        self.rows.append(results.row(stage, kept, rival))
        if self.steps.is_new(stage) and choosing.best([one.scores for one in (*(others or ()), stage)]) == len(
            others or ()
        ):
            results.publish(stage, self.rows, RunPaths.under(self.settings.output_dir))
        return stage

    def _plan(self, flags: Flags) -> Plan:
        own = FinetuneSettings(**(given := self.tuning | flags)).with_origins(self.settings.origins)
        with contextlib.redirect_stderr(io.StringIO()):  # The run itself says all this.
            return Plan.of(before_reading(own), self._unwritten, RunPaths.under(given["output_dir"]))

    @functools.cached_property
    def _unwritten(self) -> Dataset:
        """The examples, with their tokens cached among the steps."""
        own = self.data.settings.changed(output_dir=storage.join(self.settings.output_dir, "steps"))
        return dataclasses.replace(self.data, settings=own)

    def _plain_length(self, encoder: Flags) -> Flags:
        """Return no flags if the usual recipe fits into the minutes, and otherwise those that cut it short."""
        plan, share = self._plan(encoder), 1 - _STUDENT_SHARE * bool(self.settings.max_parameters)
        left = share * 60 * self.record.budgets[0] - _LAST_SECONDS - self.record.seconds
        if self.tuning.keys() & {"epochs", "train_steps"} or start.expected_seconds(plan) < left:
            return {}
        say("The usual training would take too long, so it goes by the clock.")
        scoring, folds = start.expected_seconds(plan, trains=False), len(plan.folds)
        return {"folds": folds, "train_minutes": _minutes_each(left - scoring, folds, start.SET_UP_SECONDS / 2)}

    def _adapting_minutes(self, end: float) -> float | None:
        """Return how long to pretrain, which leaves time to fine-tune again and then to teach."""
        searches = self.data.task.head is EMBEDDER
        if searches and "init_from" in self.start and self._plan(self.start).start.is_embedder:
            return None  # Raw text has never made a model better at search that had learned it from pairs.
        seconds = end - self.record.seconds - self.plain.seconds
        seconds *= _NEW_SHARE if "init_from" not in self.start else _ADAPTING_SHARE if self._can_teach else 1
        return round(seconds / 60, 2) if seconds >= _SHORTEST_STEP and (self.text.task or self.text.field) else None

    def _pretrained(self, encoder: Flags, minutes: float, number: int) -> str:
        task, field, is_new = self.text.task, self.text.field, "init_from" not in self.start
        flags = self.shared | encoder | {"train_minutes": minutes, "seed": self.settings.seed + number - 1}
        flags |= {"corpus": field or task, "text_column": "text", "strip_markup": False, "keep_last": 1}
        if self.data.task.head is EMBEDDER:
            return self.steps.run("pretrained", "pretrain.run", flags, "embedding")
        flags |= {"objective": "mlm", "task_corpus": task if field or not is_new else None}
        if training_rate(self.settings) < _FAST_RATE:  # Many small updates teach the most, and scoring must be quick.
            flags |= {"eval_rows": 32} | ({} if is_new else {"batch_size": 8})
        flags |= {"task_column": "text"} if flags["task_corpus"] else {}
        flags |= {"cooccurrence": False} if is_new and "init_from" in encoder else {}
        return self.steps.run("pretrained", "pretrain.run", flags, "laptop" if is_new else "continue")

    @property
    def _can_teach(self) -> bool:
        return "teacher" in self.data.task.flags and self.text.untaught >= _FEWEST_RAW

    def _self_teaching(self, teacher: Stage, end: float) -> Flags | None:
        """Return how a copy of the teacher learns its sharpened guesses, or None if there is no text or no time."""
        if not self._can_teach or end - self.record.seconds < teacher.seconds - teacher.training_seconds:
            return None
        weight, temperature, split = 0.0, 1.0, self.data.deciding or ""
        if "baseline_weight" in self.data.task.flags:
            run = self.steps.finished(teacher.flags)
            simple = simple_baselines(self.data, run.plan.settings.changed(baseline=True), run.plan.metric)
            if "baseline" in simple:
                weight, temperature = choosing.mixture(run.trained.cards[split], simple["baseline"][split])
        own = {"teacher_temperature": round(_SHARPNESS * temperature, 3), "baseline_weight": weight or None}
        return own | {"mask_rate": _HIDDEN, "fit_head": False} | self._taught_length(teacher, end)

    def _taught_length(self, teacher: Stage, end: float) -> Flags:
        """Return the flags with which a student as slow as its teacher ends in time. Labelling gets a third."""
        train = self.data.splits["train"].texts
        scoring = teacher.seconds - teacher.compiling_seconds - teacher.training_seconds * max(teacher.folds, 1)
        minutes = _minutes_each(end - self.record.seconds - max(scoring, 0), teacher.folds, teacher.compiling_seconds)
        tokens_a_text = 2 + sum(len(part.encode()) for one in train for part in parts_of(one)) / len(train) / 4
        texts = 60 * minutes * teacher.tokens_per_second / tokens_a_text - len(train)  # Labelling is thrice as fast.
        return {"train_minutes": minutes, "corpus_texts": max(_FEWEST_RAW, round(texts))}

    def _taught_by(self, teacher: Stage, *corpora: str | None) -> Flags:
        """Return the flags of a student. It has the teacher's folds, so that no fold is taught its own labels."""
        flags = {name: value for name, value in self.tuning.items() if name not in _OF_THE_LENGTH}
        flags |= {"teacher": teacher.paths.root, "folds": teacher.folds, "split_seed": self.data.settings.split_seed}
        # A teacher of pairs cannot label a single text.
        corpus = ",".join(filter(None, corpora)) if isinstance(self.data.splits["train"].rows[0].text, str) else ""
        return flags | ({"corpus": corpus, "corpus_column": "text"} if corpus else {})

    def _student(self, teacher: Stage, encoder: Flags, end: float, number: int, earlier: list[Stage]) -> Stage:
        """Train a model of the size that was asked for, from the encoder's own parts if enough of them fit."""
        most = self.settings.max_parameters or 0
        own: Flags
        try:
            own = {"init_from": self._shrunk(encoder.get("init_from", teacher.paths.root), most)}
        except TooSmall:
            if (entries := (most - _TINY_LAYERS) // _TINY_WIDTH - len(self.data.labels)) < 256:
                raise
            own = {"tokenizer": self._vocabulary(min(entries, _USUAL_VOCABULARY))}
        length = self.record.once(f"student {number}", lambda: self._taught_length(teacher, end))
        if "teacher" in self.data.task.flags:
            flags = self._taught_by(teacher, self.text.alike, self.text.field) | length | {"mask_rate": _HIDDEN}
            # Text that is less like the task's still shows what the teacher knows, but must not drown the labels.
            flags["corpus_texts"] = min(length["corpus_texts"], self.text.untaught + 2 * len(self.data.splits["train"]))
        else:
            flags = {name: value for name, value in self.tuning.items() if name not in _OF_THE_LENGTH}
            flags |= {"train_minutes": length["train_minutes"], "folds": teacher.folds}
        flags |= own | {"fit_head": (self.data.task.fits_head and "init_from" in own) or None}
        rival = earlier[choosing.best([one.scores for one in earlier])] if earlier else None
        stage = self._tried("student", flags, rival, earlier)
        self.rows[-1]["gain"] = stage.scores.score - (rival or teacher).scores.score
        return stage

    def _shrunk(self, source: str, most: int) -> str:
        spec = ModelSpec.saved(find_model("init_from", source))
        output_layer = (spec.shape["hidden_size"] + 1) * len(self.data.labels)
        flags: Flags = {"init_from": source, "max_parameters": max(1, most - output_layer), **self._of_the_task}
        flags |= {} if spec.tokenizer.is_wordpiece else {"tokenizer": self._vocabulary(_USUAL_VOCABULARY)}
        return self.steps.run("shrunk", "pretrain.shrink", flags)

    def _vocabulary(self, size: int) -> str:
        flags = self._of_the_task | {"vocab_size": size}
        flags["corpus"] += f",{self.text.field}" if self.text.field and "init_from" not in self.start else ""
        return self.steps.run("vocabulary", "vocab.build", flags)

    @property
    def _of_the_task(self) -> Flags:
        files = ",".join(filter(None, (self.text.labelled, self.text.task)))
        return {"corpus": files, "text_column": "text", "strip_markup": False, "show_text": self.settings.show_text}


def _minutes_each(seconds: float, folds: int, compiling: float) -> float:
    """Return the `--train_minutes` with which a model and its folds take these seconds. Only the model compiles."""
    return round(max(seconds - compiling, 0.0) / (folds + 1) / 60 + (compiling + 1) / 60, 3)


COMMAND = Command(FitSettings, lambda settings: print_for_a_pipe(fit(settings)), __doc__)

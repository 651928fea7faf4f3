"""The flags of each step, apart from its length."""

import contextlib
import dataclasses
import io

from finetune.dataset import Dataset
from finetune.pipeline import Finished
from finetune.plan import Plan, before_reading
from finetune.results import simple_baselines
from finetune.settings import FinetuneSettings
from maskwright import storage
from maskwright.fit import choosing
from maskwright.fit.settings import FitSettings
from maskwright.fit.stages import Flags, Stage
from maskwright.fit.text import RawText
from maskwright.hardware.speed import training_rate
from maskwright.models.heads import EMBEDDER
from maskwright.training.run_folder import RunPaths

_OF_THE_START = ("init_from", "model", "tokenizer", "cased", "strip_accents")
_OF_THE_LENGTH = ("epochs", "train_steps", "patience")
_OF_THE_MACHINE = ("precision", "strategy", "tpu", "xla", "deterministic", "recompute")
_OUR_TEXT = {"text_column": "text", "strip_markup": False}  # how the files of `RawText` are read
_FAST_RATE = 2e12  # operations a second, which only an accelerator reaches
_SHARPNESS, _HIDDEN = 0.5, 0.15  # a teacher's temperature, and the share of the tokens that its student does not see


class Recipes:
    def __init__(self, settings: FitSettings, data: Dataset) -> None:
        self.settings, self.data, given = settings, data, settings.given(FinetuneSettings)
        self.start = {name: given.pop(name) for name in _OF_THE_START if name in given}  # as the user gave it
        self.tuning: Flags = {"keep_last": 1} | {name: given[name] for name in given if not name.startswith("corpus")}
        self.tuning |= {"unlabelled": settings.unlabelled, "baseline": False}
        if data.deciding == "dev" and "test" not in data.splits and not settings.patience:
            self.tuning.setdefault("eval_every", 0)  # Choosing an epoch would flatter the only score that there is.
        among_steps = data.settings.changed(output_dir=storage.join(settings.output_dir, "steps"))  # for its cache
        self._planned = dataclasses.replace(data, settings=among_steps)

    def plan(self, flags: Flags) -> Plan:
        """Return the plan of a fine-tuning from this start, without a word, since its run will say it all."""
        own = FinetuneSettings(**self.tuning | flags).with_origins(self.settings.origins)
        with contextlib.redirect_stderr(io.StringIO()):
            plan = Plan.of(before_reading(own), self._planned, RunPaths.under(own.output_dir))
            for split in self._planned.splits:
                self._planned.rows(split, plan.encoder)  # Rows are described when they are first made.
        return plan

    def pretraining(self, encoder: Flags, text: RawText, is_new: bool) -> tuple[Flags, str]:
        """Return the flags and the recipe with which to pretrain. The encoder `is_new` if it began at random here."""
        shared = self.tuning.keys() & {*_OF_THE_MACHINE, "show_text", "tensorboard_text", "keep_last"}
        flags = {name: self.tuning[name] for name in sorted(shared)} | encoder | _OUR_TEXT
        flags["corpus"] = text.field or text.task
        if self.data.task.head is EMBEDDER:
            return flags, "embedding"
        if text.task and (text.field or not is_new):
            flags |= {"task_corpus": text.task, "task_column": "text"}
        if training_rate(self.settings) < _FAST_RATE:  # Many small updates teach the most, and scoring must be quick.
            flags |= {"eval_rows": 32, "batch_size": None if is_new else 8}
        return flags | {"objective": "mlm"}, "laptop" if is_new else "continue"

    def of_the_task(self, text: RawText, *more: str | None) -> Flags:
        """Return the flags of a command that counts the task's words."""
        files = ",".join(filter(None, (text.labelled, text.task, *more)))
        return {"corpus": files, **_OUR_TEXT, "show_text": self.settings.show_text}

    def self_teaching(self, teacher: Finished) -> Flags:
        """Return how a copy of a model learns its sharpened guesses, with as much of TF-IDF's as makes them better."""
        weight, temperature, split, plan = 0.0, 1.0, self.data.deciding or "", teacher.plan
        if "baseline_weight" in self.data.task.flags:
            simple = simple_baselines(self.data, plan.settings.changed(baseline=True), plan.metric)
            if "baseline" in simple:
                weight, temperature = choosing.mixture(teacher.trained.cards[split], simple["baseline"][split])
        own = {"teacher_temperature": round(_SHARPNESS * temperature, 3), "baseline_weight": weight or None}
        return own | {"fit_head": False}

    def taught_by(self, teacher: Stage, *corpora: str | None) -> Flags:
        """Return the flags of a student. It has the teacher's folds, so that no fold is taught its own labels."""
        flags = {name: value for name, value in self.tuning.items() if name not in _OF_THE_LENGTH}
        flags |= {"folds": teacher.folds, "split_seed": self.data.settings.split_seed}
        if "teacher" not in self.data.task.flags:
            return flags
        takes_singles = isinstance(self.data.splits["train"].rows[0].text, str)
        if corpus := ",".join(filter(None, corpora)) * takes_singles:
            flags |= {"corpus": corpus, "corpus_column": "text"}
        return {"teacher": teacher.paths.root, "mask_rate": _HIDDEN} | flags

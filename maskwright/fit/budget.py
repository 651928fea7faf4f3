"""Sharing the minutes out. Until a run has been timed, its arithmetic gives an estimate."""

import dataclasses

from finetune.data.texts import Text, rough_tokens
from finetune.plan import Plan
from maskwright.fit.stages import Flags, Stage
from maskwright.hardware.speed import training_rate

PLAIN_SHARE, _STUDENT_SHARE = 0.3, 0.45  # of all minutes: the most that a chosen start may need, and the student's
_ADAPTING_SHARE, _NEW_SHARE = 0.5, 0.8  # of those that are left, for pretraining a trained model and a new one
SHRUNK_SHARE, _SMALL_SHARE = 0.35, 0.5  # of the students' time for the first of two, and of the rest to pretrain
_STEP_SECONDS, _SET_UP_SECONDS, _REPORT_SECONDS = 0.01, 25, 12  # besides the arithmetic
_SHORTEST_PRETRAINING = 20  # seconds
FEWEST_RAW = 50  # texts that are worth teaching on


@dataclasses.dataclass(frozen=True)
class Round:
    """One pass through the steps. Its times are in seconds from the very start."""

    number: int
    before_student: float
    end: float

    @classmethod
    def each(cls, budgets: list[float], has_student: bool) -> list["Round"]:
        ends = [60 * minutes - _REPORT_SECONDS for minutes in budgets]
        spans = enumerate(zip([0.0, *ends], ends, strict=False), 1)
        return [cls(at, end - _STUDENT_SHARE * (end - begin) * has_student, end) for at, (begin, end) in spans]


def expected_seconds(plan: Plan, trains: bool = True) -> float:
    """Return about how long a fine-tuning run takes here with its folds, or else how long its scoring alone does."""
    data, folds = plan.data, len(plan.folds)
    tokens, epochs = int(plan.rows.lengths.sum()), trains * (plan.steps or 0) / plan.per_epoch
    trainings = max(folds, 1) + (folds >= 5)  # Fewer folds take as many epochs as the model, each of fewer rows.
    held_out = {name: len(split) / len(data.splits["train"]) for name, split in data.held_out.items()}
    passes = 3 * epochs * trainings + 7 * bool(folds) + (epochs + 3) * held_out.get("dev", 0) + held_out.get("test", 0)
    arithmetic = passes * tokens * 2 * plan.start.layer_weights / training_rate(plan.settings)
    return arithmetic + _STEP_SECONDS * trainings * epochs * plan.per_epoch + _SET_UP_SECONDS


def plain_length(plan: Plan, seconds: float) -> Flags:
    """Return no flags if the user's length or the usual one is to stand, and otherwise those that cut it short."""
    if plan.settings.origins.keys() & {"epochs", "train_steps"} or expected_seconds(plan) < seconds:
        return {}
    seconds, folds = seconds - expected_seconds(plan, trains=False), len(plan.folds)
    return {"folds": folds, "train_minutes": _minutes_each(seconds, folds, _SET_UP_SECONDS / 2)}


def pretraining_minutes(seconds: float, plain: Stage, is_new: bool, teaches: bool) -> float | None:
    """Return how much of these seconds leaves time to fine-tune again and to teach, or None if that is too little."""
    return _worth_pretraining((seconds - plain.seconds) * (_NEW_SHARE if is_new else _ADAPTING_SHARE if teaches else 1))


def small_minutes(seconds: float) -> float | None:
    """Return how much of these seconds a new student is pretrained for, or None if that is too little."""
    return _worth_pretraining(_SMALL_SHARE * seconds)


def _worth_pretraining(seconds: float) -> float | None:
    return round(seconds / 60, 2) if seconds >= _SHORTEST_PRETRAINING else None


def can_teach_in(seconds: float, teacher: Stage) -> bool:
    return seconds >= teacher.seconds - teacher.training_seconds


def taught_length(seconds: float, teacher: Stage, texts: list[Text]) -> Flags:
    """Return the flags with which a student as slow as its teacher takes these seconds. Labelling gets a third."""
    scoring = teacher.seconds - teacher.compiling_seconds - teacher.training_seconds * max(teacher.folds, 1)
    minutes = _minutes_each(seconds - max(scoring, 0), teacher.folds, teacher.compiling_seconds)
    tokens_a_text = 2 + sum(map(rough_tokens, texts)) / len(texts)
    raw = 60 * minutes * teacher.tokens_per_second / tokens_a_text - len(texts)  # Labelling is thrice as fast.
    return {"train_minutes": minutes, "corpus_texts": max(FEWEST_RAW, round(raw))}


def _minutes_each(seconds: float, folds: int, compiling: float) -> float:
    """Return the `--train_minutes` with which a model and its folds take these seconds. Only the model compiles."""
    return round(max(seconds - compiling, 0.0) / (folds + 1) / 60 + (compiling + 1) / 60, 3)

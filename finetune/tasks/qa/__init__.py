"""Extractive question answering: the span of a context that answers a question, if any does."""

from finetune.inference.spans import Span
from finetune.tasks.qa.loss import SpanLoss
from finetune.tasks.qa.reading import QuestionReader
from finetune.tasks.qa.scoring import AnswerScores
from finetune.tasks.task import Task
from maskwright.models.heads import SPANS

TASK = Task(
    "qa",
    QuestionReader(),
    SpanLoss,
    AnswerScores,
    Span,
    head=SPANS,
    flags=("threshold", "max_answer_length", "unlabelled=keep"),
    usual_length=384,
    truncations=("windows",),
    overlap=1 / 3,
    moving=1,
)

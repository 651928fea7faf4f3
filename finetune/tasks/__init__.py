"""The kinds of prediction. Each is one file or folder, and one entry here. Nothing outside asks which task it has."""

import re

from finetune.data.examples import Examples
from finetune.tasks.classification import Classification
from finetune.tasks.embedding.retrieval import Retrieval
from finetune.tasks.multilabel import Multilabel, is_list
from finetune.tasks.qa.task import QuestionAnswering
from finetune.tasks.regression import Regression, readings
from finetune.tasks.tagging.task import Tagging
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import CLASSIFIER, DISCRIMINATOR, EMBEDDER, MASKED_LM, Config

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classification, Multilabel, Regression, Tagging, QuestionAnswering, Retrieval)
}


def choose_task(asked: str | None, examples: Examples, named: bool) -> type[Task]:
    """`--task`, or else what the labels show. Scores and lists of labels are never taken for classes in silence."""
    cells = {row.cells[0] for row in examples.rows}
    about = f"The labels of {examples.path}"
    if asked and asked != Classification.name:
        return TASKS[asked]
    some = any(is_list(cell) and "," in cell and '"' in cell for cell in cells)  # as fastText's
    if not asked and (len(examples.label_columns) > 1 or some or all(map(is_list, cells - {""}))):
        say(f"{about} come several to a row, so this is --task=multilabel.")
        return Multilabel
    values = [readings(cell, set()) for cell in cells - {""}]
    numeric = sum(map(bool, values)) > 0.9 * len(values)
    doubt = None
    if any(len(parts := re.split(r"\s*[,;|]\s*", cell)) > 1 and set(parts) <= cells for cell in cells):
        doubt = (
            "look like lists, which need --task=multilabel" + ", or like scores, which need --task=regression" * numeric
        )
    elif numeric and any(value and not value[0].is_integer() for value in values):
        doubt = "look like scores, which need --task=regression"
    if doubt and not asked:
        raise UserError(f"{about} {doubt}. If each value is a class, give --task=classification.")
    if doubt:
        say(f"warning: {about} {doubt}. Each of the {len(values):,} values is taken for a class.")
    elif numeric and len(values) > 2 and not named:
        say(f"{about} are numbers, taken for {len(values):,} classes. If they are scores, give --task=regression.")
    return Classification


def is_fine_tuned(repo: Repo) -> bool:
    """False for an encoder that has no head, or that of pretraining. One for a task that we lack is refused."""
    saved = str(next(iter(repo.json("config.json").get("architectures") or ()), ""))
    if any(task.head.suffix in saved for task in TASKS.values() if task.head is not EMBEDDER):
        return True
    if "For" in saved and not saved.endswith((MASKED_LM.suffix, DISCRIMINATOR.suffix)):
        raise UserError(
            f"{repo.flag} is a {saved}, and its task is not one of {', '.join(TASKS)}. Use it through Transformers, "
            "or give it as --init_from to fine-tune its encoder."
        )
    return False


def task_of(config: Config, asked: str | None = None) -> Task:
    """That of a saved model, with what Transformers assumes where its config.json is silent."""
    if asked == Retrieval.name:  # any encoder gives vectors
        return Retrieval([])
    names = config.get("id2label") or {str(id_): f"LABEL_{id_}" for id_ in range(config.get("num_labels", 2))}
    labels = [name for _, name in sorted(names.items(), key=lambda item: int(item[0]))]
    saved = str(config.get("architectures") or CLASSIFIER.suffix), config.get("problem_type")
    kinds = (
        kind
        for kind in TASKS.values()
        if kind is not Retrieval and kind.head.suffix in saved[0] and kind.problem_type in (saved[1], None)
    )
    kind = next(kinds, Classification if len(labels) > 1 else Regression)
    return kind.saved(labels, config.get("maskwright", {}))

"""Which task some examples are for, and which a saved model was trained for."""

import re

from finetune.data.examples import Examples
from finetune.data.numbers import readings
from finetune.inference.decoder import Decoder
from finetune.tasks import TASKS, classification, multilabel, regression
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.heads import CLASSIFIER, DISCRIMINATOR, EMBEDDER, MASKED_LM, Config
from maskwright.models.spec import remembered_in

_WITH_LABELS = [task for task in TASKS.values() if task.head is not EMBEDDER]
_LOOKS = {"multilabel": "lists", "regression": "scores"}


class OtherTask(UserError):
    """The labels seem to be those of a task that has to be asked for."""

    def __init__(self, message: str, task: str) -> None:
        super().__init__(message)
        self.task = task


def task_for(asked: str | None, examples: Examples, has_names: bool) -> Task:
    """`--task`, or else what the labels show. Scores and lists of labels are never taken for classes in silence."""
    if asked and (task := TASKS[asked]) is not classification.TASK:
        return next((variant for variant in task.variants if variant.reader.suits(examples)), task)
    cells, about = {row.cells[0] for row in examples.rows} - {""}, f"The labels of {examples.path}"
    lists = set(filter(multilabel.is_list, cells))
    mixed = any("," in cell and '"' in cell for cell in lists)  # fastText's rows have a list only for several labels.
    if not asked and (len(examples.label_columns) > 1 or mixed or lists == cells):
        say(f"{about} come several to a row, so this is --task=multilabel.")
        return multilabel.TASK
    values = [readings(cell, set()) for cell in cells]
    numeric, likely = sum(map(bool, values)) > 0.9 * len(values), []
    if any(len(parts := re.split(r"\s*[,;|]\s*", cell)) > 1 and set(parts) <= cells for cell in cells):
        likely = ["multilabel", *["regression"] * numeric]
    elif numeric and any(not one.is_integer() for value in values for one in value):
        likely = ["regression"]
    doubt = "look " + ", or ".join(f"like {_LOOKS[task]}, which need --task={task}" for task in likely)
    if likely and not asked:
        message = f"{about} {doubt}. If each value is a class, give --task=classification."
        raise OtherTask(message, likely[0]) if len(likely) == 1 else UserError(message)
    if likely:
        say(f"{about} {doubt}. As asked, each of the {len(values):,} values is a class.")
    elif numeric and len(values) > 2 and not has_names:
        say(f"{about} are numbers, taken for {len(values):,} classes. If they are scores, give --task=regression.")
    return classification.TASK


def is_fine_tuned(repo: Repo) -> bool:
    """Return whether a model has the head of one of the tasks. One with the head of a task that we lack is refused."""
    saved = str(next(iter(repo.json("config.json").get("architectures") or ()), ""))
    if any(task.head.suffix in saved for task in _WITH_LABELS):
        return True
    if "For" in saved and not saved.endswith((MASKED_LM.suffix, DISCRIMINATOR.suffix)):
        raise UserError(
            f"{repo.flag} is a {saved}, and its task is not one of {', '.join(TASKS)}. Use it through Transformers, "
            "or give it as --init_from to fine-tune its encoder."
        )
    return False


def task_of(config: Config) -> tuple[Task, Decoder]:
    """Return a saved model's task and decoder, with what Transformers assumes where its config.json is silent."""
    names = config.get("id2label") or {str(id_): f"LABEL_{id_}" for id_ in range(config.get("num_labels", 2))}
    labels, remembered = [names[id_] for id_ in sorted(names, key=int)], remembered_in(config)
    saved, problem = str(config.get("architectures") or CLASSIFIER.suffix), config.get("problem_type")
    fitting = (task for task in _WITH_LABELS if task.head.suffix in saved and task.problem_type in (problem, None))
    task = TASKS.get(remembered.get("task", "")) or next(fitting, (classification if labels[1:] else regression).TASK)
    return task, task.decoder(labels, *map(remembered.get, ("threshold", "positive_label", "max_answer_length")))

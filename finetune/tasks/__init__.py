"""The kinds of prediction. Each is one file or folder with a `TASK`, and one name here."""

import importlib

from finetune.tasks.task import Task

_NAMES = ("classification", "multilabel", "regression", "tagging", "qa", "embedding")
TASKS: dict[str, Task] = {name: importlib.import_module(f"finetune.tasks.{name}").TASK for name in _NAMES}

"""A task's parts, for targets and outputs that a test makes up."""

import numpy as np

from finetune.data.examples import Example, Examples
from finetune.tasks import TASKS


def objects(entries):
    return np.fromiter(entries, object)


def examples_with(targets):
    return Examples("", [], [Example("", [], "", 0)] * len(targets), np.asarray(targets))


def loss_of(task, labels, targets=(0,), **more):
    return TASKS[task].loss(TASKS[task].decoder(list(labels)), examples_with(targets), **more)


def scorecard(task, labels, outputs, targets, threshold=None):
    return TASKS[task].scorecard(TASKS[task].decoder(list(labels), threshold), examples_with(targets), outputs)

"""The training rows whose labels go most against the models that were trained without them."""

from collections import Counter

import numpy as np

from finetune.data.examples import Example
from finetune.dataset import FOLDS
from finetune.reporting.report import Report
from finetune.reporting.tables import csv_bytes, distinct
from maskwright.models.heads import CLASSIFIER


def ranked(report: Report) -> dict[int, float]:
    """Return the doubt of each row that the folds scored, by its number, the highest first.

    A classifier's baselines judge too, since a row that only one model finds hard is seldom mislabelled.
    """
    if FOLDS not in report.cards:
        return {}
    keys = report.baselines.keys() - {"majority"} if report.data.task.head is CLASSIFIER else ()
    others = (report.baselines[key][FOLDS] for key in sorted(keys))
    judges = [report.cards[FOLDS], *(card.tempered(card.temperature()) for card in others)]
    doubts = np.mean([card.doubts() for card in judges], axis=0)
    return {int(at): round(float(doubts[at]), 4) for at in np.argsort(-doubts, kind="stable")}


def as_csv(report: Report, doubts: dict[int, float]) -> bytes:
    """Return the user's own columns, and then each row's place, its label, the model's answer and the doubt.

    The rows that no fold could hold out come last, without a doubt.
    """
    card, data, show_text = report.cards[FOLDS], report.data, report.data.settings.show_text
    unscored = [row for row, family in zip(data.splits["train"].rows, data.families, strict=True) if not family]
    theirs = [_cells(row) if show_text else {} for row in (*card.examples.take(list(doubts)).rows, *unscored)]
    ours = [
        {**card.examples.rows[at].place, **case.about, "given_label": case.given, "predicted_label": case.predicted}
        | {"doubt": doubts[at]}
        for at, case in zip(doubts, card.cases(doubts, show_text), strict=True)
    ] + [row.place for row in unscored]
    given = list(dict.fromkeys(key for row in theirs for key in row))
    added, names = list(dict.fromkeys(key for row in ours for key in row)), [name for name, _ in given]
    rows = ([*map(own.get, given), *map(more.get, added)] for own, more in zip(theirs, ours, strict=True))
    return csv_bytes([[*names, *distinct(added, names)], *rows])


def _cells(row: Example) -> dict[tuple[str, int], str]:
    """Return a row's cells, or its text if it has none. Each name has a count, since two columns may share one."""
    names, fields = (row.source.names, row.source.fields) if row.source else (("text", "text_pair"), list(row.parts))
    cells, counts = {}, Counter[str]()
    for name, cell in zip(names, fields, strict=False):
        cells[name, counts[name]] = cell
        counts[name] += 1
    return cells

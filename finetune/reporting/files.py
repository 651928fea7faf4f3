"""A run's report/: the page, its text version, and their tables and pictures. TensorBoard may get a copy."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from finetune.dataset import FOLDS, split_title
from finetune.reporting import doubts, pages
from finetune.reporting.report import Report
from finetune.reporting.tables import csv_bytes, text_table
from finetune.scoring import plots
from maskwright import storage
from maskwright.outputs import write_folder
from maskwright.training.logs import as_verbatim, log_report
from maskwright.training.run_folder import RunPaths

_MISTAKES, _MISTAKES_SHOWN = 200, 10  # in the CSV, and in the text


def write_report(report: Report, paths: RunPaths, logs: dict[str, RunPaths]) -> None:
    """`logs` are the runs whose learning curves are drawn, by name."""
    files: dict[str, bytes] = {}
    pictures: dict[str, dict[str, bytes]] = {}
    page, texts = ["# Report", as_verbatim(report.verdict), *report.notes, *map(as_verbatim, report.warnings)], {}
    page += ["## Stages", as_verbatim(text_table(report.stages))] * bool(report.stages)
    if beside := text_table(report.beside_teacher):
        texts["teacher/report"] = as_verbatim(beside)
        page += ["## Student and teacher", texts["teacher/report"]]
    for split, card in report.cards.items():
        name = split if split != FOLDS or "dev" in report.cards else "dev"  # Folds stand in for a dev split.
        labels, mistakes = card.per_label(), list(itertools.islice(_mistakes(report, split), _MISTAKES))
        for kind, rows in {"labels": labels, "mistakes": mistakes}.items():
            files |= {f"{name}_{kind}.csv": csv_bytes([rows[0], *map(dict.values, rows)])} if rows else {}
        parts = {
            "Scores": report.summary(split),
            "By label": text_table(labels),
            "Labels that the picture shows as numbers": text_table(plots.key([row["label"] for row in labels])),
            "Worst mistakes": text_table(mistakes[:_MISTAKES_SHOWN]),
        }
        sections = [f"### {title}\n\n{as_verbatim(text)}" for title, text in parts.items() if text]
        texts[f"{name}/report"] = "\n\n".join(sections)
        page += [f"## {split_title(split)}", *sections]
        pictures[split] = card.pictures() | ({"calibration": plots.reliability(card.sureness)} if card.sureness else {})
        files |= {f"{name}_{kind}.png": png for kind, png in pictures[split].items()}
        page += [f"![{kind}]({name}_{kind}.png)" for kind in pictures[split]]
    for split in sorted(set(report.splits) - report.cards.keys()):
        page += [f"## {split}", as_verbatim(report.summary(split))]
    if doubted := doubts.ranked(report):
        files["doubts.csv"] = doubts.as_csv(report, doubted)
    files["report.html"] = pages.run(report, pictures, _curves(report, logs), list(doubted))
    files["report.md"] = ("\n\n".join(page) + "\n").encode()
    scored = f"({'|'.join({'dev', *report.cards})})_(labels|mistakes)\\.csv"
    write_folder(storage.join(paths.root, "report"), files.items(), stale=scored)
    drawn = {"/".join(name.removesuffix(".png").rsplit("_", 1)): files[name] for name in files if name.endswith(".png")}
    log_report(report.data.settings, paths, report.results.get("step", 0), {**texts, **drawn})


def _curves(report: Report, logs: dict[str, RunPaths]) -> dict[str, bytes]:
    """Return the pictures of the training loss and of the held-out score, by their titles."""
    paths = {name: own.metric_lines for name, own in logs.items() if storage.exists(own.metric_lines)}
    lines = {name: list(map(json.loads, storage.read(path).splitlines())) for name, path in paths.items()}
    keys = {key for own in lines.values() for line in own for key in line}
    titles = {"loss": "Training loss", f"eval_{report.metric}": f"Held-out {report.metric}"}
    return {title: plots.learning(lines, key, title) for key, title in titles.items() if key in keys}


def _mistakes(report: Report, split: str) -> Iterator[dict[str, Any]]:
    card = report.cards[split]
    return (card.examples.rows[at].place | mistake for at, mistake in card.mistakes(report.data.settings.show_text))

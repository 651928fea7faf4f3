"""The report: scores, per-label scores, a picture and the worst mistakes, as files and in TensorBoard."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.image import metadata as image_metadata

from finetune.assessment import Assessment
from finetune.spreadsheet import csv_bytes
from maskwright import storage
from maskwright.training.layout import Layout
from maskwright.training.reporting import as_verbatim

_MISTAKES, _MISTAKES_SHOWN = 200, 10  # in the CSV, and in the text


def summary(results: dict[str, Any], split: str) -> str:
    """Each score beside its interval, the other seeds and the baseline."""
    seeds, baseline = (results.get(part, {}).get(split) for part in ("seeds", "baseline"))
    rows = []
    for name, (low, high) in results["intervals"][split].items():
        row = {"score": name, "model": results[split][name], "95% interval": f"{low:.4f} to {high:.4f}"}
        if seeds:
            row[f"{len(seeds[name]['values'])} seeds"] = f"{seeds[name]['mean']:.4f} ± {seeds[name]['std']:.4f}"
        rows.append(row | ({"TF-IDF": baseline.get(name, "")} if baseline else {}))
    return f"{split}: {results[split]['examples']:,} examples\n{_aligned(rows)}"


def write(layout: Layout, assessment: Assessment, results: dict[str, Any], step: int, show_text: bool) -> None:
    task, pictures, texts = assessment.task, {}, {}
    files: dict[str, bytes] = {}
    counts = ", ".join(
        f"{count:,} of {len(assessment.data.splits[name]):,} in {name}" for name, count in assessment.truncated.items()
    )
    page = ["# Report", f"Truncated texts: {counts}."]
    page += [f"A label applies from a score of {task.threshold}."] * bool(task.threshold)
    for name, split in assessment.data.held_out.items():
        outputs, mistakes = assessment.outputs[name], _mistakes(assessment, name, show_text)
        tables = {"labels": task.per_label(outputs, split.targets), "mistakes": mistakes}
        files |= {
            f"{name}_{kind}.csv": csv_bytes([rows[0], *map(dict.values, rows)]) for kind, rows in tables.items() if rows
        }
        kind, png = task.picture(outputs, split.targets)
        files[f"{name}_{kind}.png"] = pictures[f"{name}/{kind}"] = png
        parts = {
            "Scores": summary(results, name),
            "By label": _aligned(tables["labels"]),
            "Worst mistakes": _aligned(mistakes[:_MISTAKES_SHOWN]),
        }
        texts[f"{name}/report"] = "\n\n".join(
            f"### {title}\n\n{as_verbatim(text)}" for title, text in parts.items() if text
        )
        page += [f"## {name}", texts[f"{name}/report"], f"![{kind}]({name}_{kind}.png)"]
    storage.write_all(storage.join(layout.root, "report"), files | {"report.md": ("\n\n".join(page) + "\n").encode()})
    _to_tensorboard(storage.join(layout.tensorboard, "report"), step, texts, pictures)


def _mistakes(assessment: Assessment, name: str, show_text: bool) -> list[dict[str, Any]]:
    """The wrong answers with the highest loss."""
    task, split, outputs = assessment.task, assessment.data.splits[name], assessment.outputs[name]
    losses, true = task.unweighted_losses(outputs, split.targets), task.answers(split.targets)
    predicted = [next(iter(row.values())) for row in task.predictions(outputs, top_n=1)]
    worst = [at for at in np.argsort(-losses, kind="stable") if predicted[at] != true[at]][:_MISTAKES]
    return [
        {"line": split.rows[at].line, "true": true[at], "predicted": predicted[at], "loss": round(float(losses[at]), 4)}
        | dict(zip(("text", "text_pair"), split.rows[at].parts if show_text else (), strict=False))
        for at in worst
    ]


def _aligned(rows: Sequence[dict[str, Any]]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, list):
            value = ", ".join(value) or "(none)"
        text = (
            "undefined"
            if value is None
            else f"{value:.4f}"
            if isinstance(value, float)
            else " ".join(str(value).split())
        )
        return text if len(text) <= 100 else text[:99] + "…"

    lines: list[Iterable[str]] = (
        [list(rows[0]), *([shown(value) for value in row.values()] for row in rows)] if rows else []
    )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _to_tensorboard(folder: str, step: int, texts: dict[str, str], pictures: dict[str, bytes]) -> None:
    storage.remove(folder)  # an earlier report of the same run
    writer = tf.summary.create_file_writer(folder)
    with writer.as_default(step):
        for tag, text in texts.items():
            tf.summary.text(tag, text)
        for tag, png in pictures.items():
            size = [str(side).encode() for side in struct.unpack(">II", png[16:24])]
            tf.summary.write(
                tag, tf.constant([*size, png]), metadata=image_metadata.create_summary_metadata(None, None)
            )
    writer.close()

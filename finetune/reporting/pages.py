"""report.html, of a run and of a comparison. A page is one file, which has no script and fetches nothing."""

import base64
import functools
import itertools
import pathlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from finetune.dataset import FOLDS
from finetune.reporting import verdict
from finetune.reporting.report import Report
from finetune.reporting.tables import shown
from finetune.scoring import plots
from finetune.tasks.task import Excerpt

_CASES = 20  # of doubts, and of each split's mistakes


class Point(NamedTuple):
    """A line of a chart."""

    name: str
    value: float
    interval: list[float] | None = None


def run(report: Report, pictures: dict[str, dict[str, bytes]], curves: dict[str, bytes], doubts: list[int]) -> bytes:
    """`pictures` are by split and kind, and `doubts` number the folds' examples, the most doubtful first."""
    results, name, splits = report.results, report.compared, list[dict[str, Any]]()
    for split in report.splits:
        points = [Point("this model", results[split].get(name), results["intervals"][split].get(name))]
        points += [Point(title, results[key][split].get(name)) for key, title in report.baseline_titles(split).items()]
        splits.append({"heading": report.heading(split), "points": points, "table": report.table(split)})
        if card := report.cards.get(split):
            others = (at for at, _ in card.mistakes(False) if split != FOLDS or at not in doubts[:_CASES])
            labels, once = card.per_label(), (at for at, _ in itertools.groupby(others))
            splits[-1] |= {
                "pictures": pictures[split],
                "surest": card.sureness.surest() if card.sureness else [],
                "labels": labels,
                "key": plots.key([row["label"] for row in labels]),
                "mistakes": _cases(report, split, itertools.islice(once, _CASES)),
            }
    doubted = _cases(report, FOLDS, doubts[:_CASES]) if doubts else []
    return _rendered(
        "run.html", report=report, metric=report.title(name, True), splits=splits, curves=curves, doubts=doubted
    )


def comparison(found: dict[str, Any], metric: str, baselines: dict[str, float | None], picture: bytes) -> bytes:
    """`found` is what comparison.json holds, and `baselines` are scores by name."""
    starts = found["starts"]
    scores = [Point(one["start"], one["mean"], one["score_interval"]) for one in starts]
    scores += [Point(name, value) for name, value in baselines.items() if value is not None]
    differences = [Point(one["start"], one["difference"], one["interval"]) for one in starts[1:]]
    drawn = {"scores": scores, "differences": differences, "picture": picture}
    tables = verdict.tables(starts, metric)
    return _rendered("comparison.html", found=found, metric=metric, tables=tables, rule=verdict.RULE, **drawn)


def _cases(report: Report, split: str, chosen: Iterable[int]) -> list[dict[str, Any]]:
    card, numbers, show_text = report.cards[split], list(chosen), report.data.settings.show_text
    return [
        case._asdict() | {"place": card.examples.rows[at].place, "passages": case.passages * show_text}
        for at, case in zip(numbers, card.cases(numbers, show_text), strict=True)
    ]


def _pieces(passage: Excerpt) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield a text cut at its marks' ends, which may overlap. A piece has the labels over it, and those that end."""
    ends = sorted({0, len(passage.text), *(end for mark in passage.marks for end in mark[:2])})
    for start, end in itertools.pairwise(ends):
        over = [mark for mark in passage.marks if mark.start <= start < mark.end]
        yield passage.text[start:end], [mark.label for mark in over], [mark.label for mark in over if mark.end == end]


def _placed(points: list[Point], zero: bool = False) -> dict[str, Any]:
    """Return the points that have a value, with a function from a value to its place on their axis, in percent."""
    points = [point for point in points if point.value is not None]
    values = [*[0.0] * zero, *(value for point in points for value in (point.value, *(point.interval or ())))] or [0]
    low, span = min(values), max(values) - min(values) or 1
    return {"points": points, "at": lambda value: round(3 + 94 * (value - low) / span, 2)}


def _rendered(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode(errors="replace")


@functools.cache
def _templates() -> Any:
    import jinja2  # Predicting does without it.

    folder = pathlib.Path(__file__).parent / "templates"
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(folder), autoescape=True)
    templates.filters |= {"shown": shown, "pieces": _pieces, "placed": _placed}
    templates.filters["inline"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
    return templates

"""The report's pictures, as PNG."""

import io
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np

from finetune.scoring.calibration import Sureness

_MOST_LABELS = 40  # Only the commonest are drawn, and the report's table has all.
_MOST_NAMED = 5  # folds in a legend
_Given = ParamSpec("_Given")


def _png(draw: Callable[Concatenate[Any, _Given], None]) -> Callable[_Given, bytes]:
    """Turn a function that draws on the axes it is given first into one that returns a PNG."""

    def drawn(*given: _Given.args, **named: _Given.kwargs) -> bytes:
        import matplotlib  # Predicting does without it.
        from matplotlib.figure import Figure

        # Labels are the user's text, so a $ in one must start no formula.
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            draw((figure := Figure(layout="constrained")).subplots(), *given, **named)
            figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        return png.getvalue()

    return drawn


@_png
def confusion(axes: Any, true: np.ndarray, predicted: np.ndarray, labels: list[str]) -> None:
    """Counts, shaded by their share of the true class, so that a rare class shows as clearly as a common one."""
    totals = np.bincount(true, minlength=len(labels))
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_LABELS])
    counts = np.array([np.bincount(predicted[true == label], minlength=len(labels))[shown] for label in shown])
    shares = counts / np.maximum(totals[shown], 1)[:, None]
    captions = _captions(labels)
    names, side = [captions[label] for label in shown], 3.5 + 0.35 * len(shown)
    axes.figure.set_size_inches(side + 1.2, side)
    image = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100)
    axes.figure.colorbar(image, label="Share of the true class (%)", shrink=0.7)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=9)
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(shown)), names)
    axes.set(xlabel="Predicted", ylabel="True", title=_title("Confusion, in examples", len(labels)))


@_png
def bars(axes: Any, table: list[dict[str, Any]], score: str, title: str, chance: float | None = None) -> None:
    """Draw one score of each label."""
    shown = sorted(sorted(table, key=lambda row: -row["examples"])[:_MOST_LABELS], key=lambda row: row[score] or 0)
    labels = [row["label"] for row in table]
    captions = dict(zip(labels, _captions(labels), strict=True))
    axes.figure.set_size_inches(7, 1.5 + 0.25 * len(shown))
    drawn = axes.barh(range(len(shown)), [row[score] or 0 for row in shown])
    axes.bar_label(drawn, ["undefined" if row[score] is None else f"{row[score]:.3f}" for row in shown], padding=3)
    if chance:
        axes.axvline(chance, color="grey", linestyle=":")
    axes.set_yticks(range(len(shown)), [captions[row["label"]] for row in shown])
    axes.set(
        xlim=(0, 1.1),
        xlabel=title + f" ({chance} is chance)" * bool(chance),
        title=_title(f"{title} by label", len(table)),
    )
    axes.margins(y=0.01)


@_png
def scatter(axes: Any, true: np.ndarray, predicted: np.ndarray, same_scale: bool = True) -> None:
    axes.figure.set_size_inches(5, 5)
    axes.plot(true, predicted, ".", alpha=0.3)
    if same_scale:
        axes.plot(*[(true.min(), true.max())] * 2, color="grey", linestyle=":")
    axes.set(xlabel="True", ylabel="Predicted" if same_scale else "Similarity")


@_png
def recall(axes: Any, shares: np.ndarray) -> None:
    """`shares` of the relevant documents are among the first one, the first two, and so on."""
    axes.figure.set_size_inches(6, 4)
    axes.semilogx(range(1, len(shares) + 1), shares)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.set(ylim=(0, 1.02), xlabel="Documents returned", ylabel="Recall")


@_png
def by_confidence(axes: Any, scores: np.ndarray, merits: np.ndarray, threshold: float | None) -> None:
    """Draw how good the answers are if only the most confident are taken."""
    order, taken = np.argsort(-scores, kind="stable"), np.arange(1, len(scores) + 1)
    axes.figure.set_size_inches(6, 4)
    axes.plot(100 * taken / len(scores), np.cumsum(merits[order]) / taken)
    if threshold:
        axes.axvline(100 * np.mean(scores >= threshold), color="grey", linestyle=":", label="The threshold")
        axes.legend()
    axes.set(
        xlim=(0, 100),
        ylim=(0, 1.02),
        xlabel="Questions answered, the highest scores first (%)",
        ylabel="F1 of those answers",
    )


@_png
def reliability(axes: Any, sureness: Sureness) -> None:
    """Draw the share of right answers in each bin of confidence. A dot's area is its bin's share of the answers."""
    counts = np.bincount(sureness.bins)
    x, y = (np.bincount(sureness.bins, own)[counts > 0] / counts[counts > 0] for own in sureness[1:])
    axes.figure.set_size_inches(4.6, 4.2)
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="Where probabilities hold")
    axes.scatter(x, y, 10 + 600 * counts[counts > 0] / counts.sum(), clip_on=False, zorder=3)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="The model's confidence", ylabel="Share that is right")
    axes.legend(loc="upper left", frameon=False)


@_png
def learning(axes: Any, logs: dict[str, list[dict[str, float]]], key: str, title: str) -> None:
    """Draw one figure of metrics.jsonl against the step, with a line for each of these logs that has it."""
    axes.figure.set_size_inches(4.6, 3.6)
    for at, (name, lines) in enumerate(logs.items()):
        if points := [(line["step"], line[key]) for line in lines if key in line]:
            style = {"color": f"C{at}", "linewidth": 1 if at else 2, "marker": "." * (len(points) < 20)}
            axes.plot(*np.transpose(points), label=name if at <= _MOST_NAMED else None, **style)
    axes.set(xlabel="Step", ylabel=title)
    if len(logs) > 1:
        axes.legend(frameon=False, fontsize=8)


@_png
def over_time(axes: Any, starts: list[dict[str, Any]], title: str) -> None:
    """Draw each start's mean and its seeds. One whose pretraining time is not known is a level line."""
    names = _captions([one["start"][-24:] for one in starts])
    axes.figure.set_size_inches(8, max(4, 0.25 * len(starts)))
    for at, (one, name) in enumerate(zip(starts, names, strict=True)):
        minutes, style = one["pretraining_minutes"], {"color": f"C{at}", "label": f"{at + 1}. {name}"}
        if minutes is None:
            axes.axhline(one["mean"], linestyle="--", **style)
            continue
        axes.plot([minutes] * len(one["values"]), one["values"], "_", color=style["color"], alpha=0.6)
        axes.plot(minutes, one["mean"], "o", **style)
        axes.annotate(at + 1, (minutes, one["mean"]), (7, -3), textcoords="offset points")
    axes.set(xlabel="Minutes of pretraining", ylabel=title, title="The mean of each start, and its seeds")
    axes.margins(0.08)
    axes.figure.legend(loc="outside right upper", frameon=False)


def key(labels: list[str]) -> list[dict[str, str]]:
    """Return the labels that pictures show as numbers."""
    pairs = zip(_captions(labels), labels, strict=True)
    return [{"shown as": caption, "label": label} for caption, label in pairs if caption != _short(label)]


def _captions(labels: list[str]) -> list[str]:
    """Return how pictures show each label. A number stands for one that would be boxes, reversed, or like another."""
    from matplotlib import font_manager

    glyphs = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    uses = Counter(short := list(map(_short, labels)))

    def readable(text: str) -> bool:
        return all(ord(one) in glyphs and unicodedata.bidirectional(one) not in ("R", "AL") for one in text)

    return [text if uses[text] == 1 and readable(text) else f"label {at}" for at, text in enumerate(short, 1)]


def _short(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= 24 else label[:23] + "…"


def _title(name: str, labels: int) -> str:
    return name + f": the {_MOST_LABELS} commonest of {labels:,} labels" * (labels > _MOST_LABELS)

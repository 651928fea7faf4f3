"""Whether one start is better than another, given that both the examples and the seeds could have been others."""

from typing import Any

import numpy as np
from scipy import stats

from finetune.reporting.tables import shown_costs, text_table

Trials = list[dict[str, Any]]  # for each seed: its `score`, and its `draws` on resampled examples


def beside(first: Trials, own: Trials) -> dict[str, Any]:
    """A start's scores, and their mean difference from the first start's, with its 95% interval.

    The variance is that over resampled examples plus that over seeds, which are few, so Student's t has the degrees
    of freedom of that sum (Satterthwaite 1946).
    """
    scores, draws = (
        np.array([one[key] for one in own], float) - np.array([one[key] for one in first], float)
        for key in ("score", "draws")
    )
    seeds, difference = len(scores), float(scores.mean())
    by_seeds = scores.var(ddof=1) / seeds if seeds > 1 else 0
    variance = by_seeds + np.nanvar(draws.mean(axis=0))
    freedom = (seeds - 1) * (variance / by_seeds) ** 2 if by_seeds > 1e-9 * variance else np.inf
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))
    values = [one["score"] for one in own]
    return {
        "mean": float(np.mean(values)),
        "values": values,
        "difference": difference,
        "interval": [difference - margin, difference + margin],
    }


def verdict(interval: list[float], sign: float) -> str:
    """`sign` is -1 for a score that is better when lower."""
    low, high = sorted(sign * bound for bound in interval)
    return "better" if low > 0 else "worse" if high < 0 else "not distinguishable"


def sentence(first: dict[str, Any], last: dict[str, Any], metric: str) -> str:
    (low, high), joint = last["interval"], "from" if last["verdict"].startswith("not") else "than"
    return (
        f"{last['start']} is {last['verdict']} {joint} {first['start']}: its dev {metric} is {last['mean']:.4f} "
        f"against {first['mean']:.4f}, a difference of {last['difference']:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f})."
    )


def table(rows: list[dict[str, Any]], metric: str) -> str:
    def shown(row: dict[str, Any]) -> dict[str, Any]:
        interval = "{:+.4f} to {:+.4f}".format(*row["interval"])
        paired = {"difference": f"{row['difference']:+.4f}", "95% interval": interval, "verdict": row["verdict"]}
        minutes = "" if row["pretraining_minutes"] is None else f"{row['pretraining_minutes']:,.1f}"
        own = {"start": row["start"], "minutes": minutes, f"dev {metric}": row["mean"]}
        own |= dict.fromkeys(paired, "") if row is rows[0] else paired
        return own | ({"test": row["test"]["mean"]} if "test" in row else {}) | shown_costs(row)

    return text_table(list(map(shown, rows)))

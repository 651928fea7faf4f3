"""Whether one start is better than another, given that both the examples and the seeds could have been others."""

from typing import Any

import numpy as np

from finetune.reporting.tables import shown_costs
from finetune.scoring.intervals import Estimate, difference

NOTHING = "nothing learned"
RULE = (
    "Each start gets the recipe that finetune.run would give it, where no flag says otherwise. The rate follows from "
    "its model.\nOn a small table, a trained start has its output layer fitted first, and then takes fewer steps."
)


def beside(first: list[Estimate], own: list[Estimate]) -> dict[str, Any]:
    """Return a start's score for each seed, and their mean difference from the first start's, with its 95% interval."""
    values, others = ([one.score for one in each] for each in (own, first))
    return {
        "mean": float(np.mean(values)),
        "values": values,
        "difference": float(np.subtract(values, others).mean()),
        "interval": difference(first, own),
    }


def score_interval(own: list[Estimate]) -> list[float]:
    """Return the 95% interval of a start's mean score over the examples, as the mean of its seeds' bounds."""
    return np.mean([one.interval for one in own], axis=0).tolist()


def verdict(interval: list[float], sign: float) -> str:
    """`sign` is -1 for a score that is better when lower."""
    low, high = sorted(sign * bound for bound in interval)
    return "better" if low > 0 else "worse" if high < 0 else "not distinguishable"


def sentence(first: dict[str, Any], last: dict[str, Any], metric: str) -> str:
    if last["verdict"] == NOTHING:
        return (
            f"Nothing was learned: from {first['start']} and from {last['start']}, every model gives all examples "
            "the same answer. Try another --learning_rate, more --epochs, or more examples."
        )
    (low, high), joint = last["interval"], "from" if last["verdict"].startswith("not") else "than"
    luck = ", which with one seed leaves out the luck of training" * (len(last["values"]) == 1)
    return (
        f"{last['start']} is {last['verdict']} {joint} {first['start']}: its {metric} is {last['mean']:.4f} "
        f"against {first['mean']:.4f}, a difference of {last['difference']:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f}{luck})."
    )


def tables(starts: list[dict[str, Any]], metric: str) -> list[list[dict[str, Any]]]:
    """Return a table of each start's scores, and one of its recipe and costs. One would be wider than a screen."""

    def scores(row: dict[str, Any]) -> dict[str, Any]:
        interval = "{:+.4f} to {:+.4f}".format(*row["interval"])
        paired = {"difference": f"{row['difference']:+.4f}", "95% interval": interval, "verdict": row["verdict"]}
        own = {"start": row["start"], metric: row["mean"]} | (dict.fromkeys(paired, "") if row is starts[0] else paired)
        return own | ({"test": row["test"]["mean"]} if "test" in row else {})

    def costs(row: dict[str, Any]) -> dict[str, Any]:
        recipe, minutes = row["recipe"], row["pretraining_minutes"]
        own = {"start": row["start"], "minutes of pretraining": "" if minutes is None else f"{minutes:,.1f}"}
        own |= {"rate": f"{recipe['learning_rate']:g}", "steps": recipe["steps"] or "by the clock"}
        return own | {"output layer": "fitted" if recipe["fit_head"] else "not fitted"} | shown_costs(row)

    return [list(map(scores, starts)), list(map(costs, starts))]

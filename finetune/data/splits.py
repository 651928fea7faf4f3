"""Holding out, or sampling, part of a labelled table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from finetune.data.examples import Example
from maskwright.randomness import hashed

Strata = Sequence[Sequence[int]]  # the kinds that each row counts as


def families(rows: Sequence[Example], near: Iterable[tuple[int, int]] = ()) -> list[str]:
    """A name for each row, shared by all rows that duplicates, groups and `near` pairs link it to."""
    keys = [row.key() for row in rows]
    firsts: dict[str, int] = {}
    links = [*((at, firsts.setdefault(row.group, at)) for at, row in enumerate(rows) if row.group), *near]
    if not links:
        return keys
    linked = DisjointSet(keys)
    for one, other in links:
        linked.merge(keys[one], keys[other])
    return [linked[key] for key in keys]


def stratified(strata: Strata, groups: Sequence[str], fraction: float, *seed: object) -> set[int]:
    """The rows to hold out: about `fraction` of each stratum, never all of one, and never part of a group."""
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    totals = Counter(stratum for row in strata for stratum in row)
    left = totals.copy()
    wanted = Counter({stratum: max(1, round(fraction * total)) for stratum, total in totals.items()})
    held: set[int] = set()
    smallest: list[int] = []
    for group in sorted(members, key=lambda group: hashed(*seed, group)):
        rows = members[group]
        needed = Counter(stratum for row in rows for stratum in strata[row])
        if any(count >= left[stratum] for stratum, count in needed.items()):
            continue
        smallest = min(smallest or rows, rows, key=len)
        # How much closer it brings the strata to their shares, in squared rows over each one's size.
        if sum(count * (2 * wanted[stratum] - count) / totals[stratum] for stratum, count in needed.items()) > 0:
            wanted.subtract(needed)
            left.subtract(needed)
            held.update(rows)
    return held or set(smallest)


def sample(strata: Strata, count: int, seed: int) -> list[int]:
    """`count` rows, with every stratum in its proportion and at least once where there is room."""
    totals = Counter(row[0] for row in strata)
    seen: Counter[int] = Counter()
    place = {}
    for row in sorted(range(len(strata)), key=lambda row: hashed(seed, row)):
        stratum = strata[row][0]
        place[row] = seen[stratum] / totals[stratum]
        seen[stratum] += 1
    return sorted(sorted(place, key=place.__getitem__)[:count])

"""Holding out, or sampling, part of a labelled table."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from finetune.data.examples import Example
from maskwright.randomness import hashed

Strata = Sequence[Sequence[int]]  # the kinds that each row counts as


def families(rows: Sequence[Example], near: Iterable[Sequence[int]] = ()) -> list[str]:
    """Return a name for each row, shared by all rows that duplicates, groups and `near` pairs link it to."""
    keys = [row.key() for row in rows]
    firsts: dict[str, int] = {}
    links: list[Sequence[int]] = [
        *((at, firsts.setdefault(row.group, at)) for at, row in enumerate(rows) if row.group),
        *near,
    ]
    if not links:
        return keys
    linked = DisjointSet(keys)
    for one, other in links:
        linked.merge(keys[one], keys[other])
    return [linked[key] for key in keys]


def from_templates(families: Sequence[str], strata: Strata) -> set[int]:
    """Return the rows of the families that are templates, and not repeats: they are too large to be kept in one split.

    Such a family has over a fifth of its stratum, or a twenty-fifth of all rows. A small table has a few of those by
    chance, so they count only if they have many rows, or make up a third of the table.
    """
    totals, sizes, shares = Counter(row[0] for row in strata), Counter(families), defaultdict[str, float](float)
    for (family, stratum), count in Counter(zip(families, (row[0] for row in strata), strict=True)).items():
        shares[family] += count / totals[stratum] * count / sizes[family]
    large = {
        family: size
        for family, size in sizes.items()
        if (size >= 5 and shares[family] > 1 / 5) or (size >= 20 and size > len(families) / 25)
    }
    least = 0 if sum(large.values()) >= len(families) / 3 else 50
    return {row for row, family in enumerate(families) if large.get(family, -1) >= least}


def stratified(
    strata: Strata, groups: Sequence[str], fraction: float, *seed: object, barred: Container[str] = ()
) -> set[int]:
    """Return the rows to hold out: about `fraction` of each stratum, never all of one, in whole groups not `barred`."""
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
        if group in barred or any(count >= left[stratum] for stratum, count in needed.items()):
            continue
        smallest = min(smallest or rows, rows, key=len)
        # How much closer it brings the strata to their shares, in squared rows over each one's size.
        if sum(count * (2 * wanted[stratum] - count) / totals[stratum] for stratum, count in needed.items()) > 0:
            wanted.subtract(needed)
            left.subtract(needed)
            held.update(rows)
    return held or set(smallest)


def folds(strata: Strata, groups: Sequence[str], count: int, seed: int) -> list[int]:
    """Return each row's fold. Whole groups are dealt, the largest first, each to the fold with least of its strata."""
    members = defaultdict[str, Counter[int]](Counter)
    for kinds, group in zip(strata, groups, strict=True):
        members[group].update(kinds)
    totals, sizes = Counter(stratum for kinds in strata for stratum in kinds), Counter(groups)
    dealt, filled, fold_of = [Counter[int]() for _ in range(count)], [0] * count, {}
    for group in sorted(members, key=lambda group: (-sizes[group], hashed(seed, "folds", group))):
        shares = [sum(own[kind] * rows / totals[kind] for kind, rows in members[group].items()) for own in dealt]
        fold_of[group] = fold = min(zip(shares, filled, range(count), strict=True))[2]
        dealt[fold].update(members[group])
        filled[fold] += sizes[group]
    return [fold_of[group] for group in groups]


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

"""Holding out part of a labelled table."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from maskwright.text.permutation import hashed


def stratified(labels: Sequence[str], groups: Sequence[str], fraction: float, seed: int) -> set[int]:
    """The rows to hold out: about `fraction` of each class, never all of one, and never part of a group."""
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    totals = Counter(labels)
    room = Counter({label: min(total - 1, max(1, round(fraction * total))) for label, total in totals.items()})
    held: set[int] = set()
    for group in sorted(members, key=lambda group: hashed(seed, group)):
        needed = Counter(labels[row] for row in members[group])
        if all(room[label] >= rows for label, rows in needed.items()):
            room.subtract(needed)
            held.update(members[group])
    return held

"""From tags to entities, by conlleval's rule, which serves IOB1, IOB2, BIOES and BILOU alike."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

OUTSIDE = "O"
PREFIXED = re.compile(r"([BIESLUM])(?:[-_](.+))?|([biesl])-(.+)")


class Entity(NamedTuple):
    start: int
    end: int
    label: str


class Annotation(NamedTuple):
    entities: list[Entity]  # in characters
    words: list[tuple[int, int]] | None = None  # if the text came cut into words


@dataclasses.dataclass(frozen=True)
class Scheme:
    """What each of some tags says. The arrays have an entry for each."""

    types: list[str]
    kinds: np.ndarray  # its index among the types, or -1 outside
    begins: np.ndarray  # it cannot go on with the entity before it
    ends: np.ndarray  # the next cannot go on with it

    @classmethod
    def of(cls, tags: Sequence[str]) -> Self:
        prefixes, names = zip(*map(split, tags), strict=True) if tags else ((), ())
        types = list(dict.fromkeys(filter(None, names)))
        kinds = np.array([types.index(name) if name else -1 for name in names], np.int32)
        return cls(types, kinds, np.isin(prefixes, list("BSU")), np.isin(prefixes, list("ELSU")))

    def chunks(self, tags: np.ndarray, glued: np.ndarray | None = None) -> np.ndarray:
        """`[entities, 3]`: the first word of each, the one after its last, and its type. -1 is a tag for outside.

        A word that is `glued` to the one before has that one's tag, and goes on with it.
        """
        kinds = np.where(tags < 0, -1, self.kinds[tags])
        goes_on = np.zeros(len(tags) + 1, bool)
        goes_on[1:-1] = (kinds[1:] == kinds[:-1]) & ~self.begins[tags[1:]] & ~self.ends[tags[:-1]]
        goes_on[1:-1] |= False if glued is None else glued[1:]
        firsts, lasts = (np.flatnonzero((kinds >= 0) & ~joined) for joined in (goes_on[:-1], goes_on[1:]))
        return np.column_stack([firsts, lasts + 1, kinds[firsts]])

    def entities(self, chunks: np.ndarray, words: Sequence[Sequence[int]] | np.ndarray) -> list[Entity]:
        return [
            Entity(int(words[first][0]), int(words[after - 1][1]), self.types[kind]) for first, after, kind in chunks
        ]


def split(tag: str) -> tuple[str, str]:
    """Its prefix and its type. A bare type is inside an entity, and a bare prefix is of the type `entity`."""
    if tag == OUTSIDE:
        return OUTSIDE, ""
    found = PREFIXED.fullmatch(tag)
    return ((found[1] or found[3]).upper(), found[2] or found[4] or "entity") if found else ("I", tag)


def iob2(types: Sequence[str]) -> list[str]:
    return [OUTSIDE, *(f"{prefix}-{name}" for name in types for prefix in "BI")]

"""From tags to entities, by conlleval's rule, which serves IOB1, IOB2, BIOES and BILOU alike."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

OUTSIDE = "O"
PREFIXED = re.compile(r"(?P<mark>[BIESLUM]|[bieslum](?=[-_]))(?:[-_](?P<type>.+))?")
_SUFFIXED = re.compile(r"(?P<type>.+)[-_](?P<mark>[BIESLUM])", re.IGNORECASE)


class Entity(NamedTuple):
    start: int
    end: int
    label: str


@dataclasses.dataclass(frozen=True)
class Scheme:
    """What each of a list of tags means. The arrays have an entry for each tag."""

    types: list[str]
    kinds: np.ndarray  # the index of its type, or -1 for the outside tag
    begins: np.ndarray  # whether it always begins an entity
    ends: np.ndarray  # whether it always ends one

    @classmethod
    def of(cls, tags: Sequence[str]) -> Self:
        # Bare types, such as parts of speech, are one to a word. Beside O, a run of one is an entity.
        parts = marked(tags) | dict.fromkeys((OUTSIDE, OUTSIDE.lower()), (OUTSIDE, ""))
        bare = "S" if parts.keys().isdisjoint(tags) else "I"
        prefixes, names = zip(*(parts.get(tag, (bare, tag)) for tag in tags), strict=True) if tags else ((), ())
        types = list(dict.fromkeys(filter(None, names)))
        kinds = np.array([types.index(name) if name else -1 for name in names], np.int32)
        return cls(types, kinds, np.isin(prefixes, list("BSU")), np.isin(prefixes, list("ELSU")))

    def chunks(self, tags: np.ndarray, glued: np.ndarray | None = None) -> np.ndarray:
        """Return the entities that these tags make, as `[entities, 3]`: first word, word after the last, and type.

        The tag -1 means outside. A word that is `glued` to the one before it continues that word's entity.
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


def marked(tags: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return each tag's mark and type, if it has them, as in `B-PER` or `PER-B`. A bare mark is of the type `entity`.

    The tags are judged together, so that the type `E_MAIL` or the part of speech `M` is not taken for a mark.
    """
    others = set(tags) - {OUTSIDE, OUTSIDE.lower()}
    found = max((list(filter(None, map(form.fullmatch, others))) for form in (PREFIXED, _SUFFIXED)), key=len)
    if len(found) <= len(others) / 2 and not any(one["type"] and one["mark"] in "BIbi" for one in found):
        return {}
    return {one[0]: (one["mark"].upper(), one["type"] or "entity") for one in found}


def iob2(types: Sequence[str]) -> list[str]:
    return [OUTSIDE, *(f"{prefix}-{name}" for name in types for prefix in "BI")]

"""The baseline of tagging: look up the entities of the training texts."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Self

import numpy as np

from finetune.data.examples import Examples
from finetune.inference.tags import Entity
from maskwright.tokenizer.words import words_of

_LONGEST = 12  # words


@dataclasses.dataclass(frozen=True)
class Dictionary:
    types: dict[str, str]  # by spelling
    first_words: set[str]

    @classmethod
    def of(cls, train: Examples) -> Self:
        """Each spelling has its commonest type, if it is an entity in at least half of the places where it is found."""
        seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        texts = [row.parts[0] for row in train.rows]
        for text, target in zip(texts, train.targets, strict=True):
            for start, end, label in target.entities:
                seen[text[start:end]][label] += 1
        firsts = {spelling[slice(*words[0])] for spelling in seen if len(words := words_of(spelling))}
        every = cls({spelling: counts.most_common(1)[0][0] for spelling, counts in seen.items()}, firsts)
        whole = "\n".join(texts)
        found = Counter(whole[start:end] for start, end, _ in every.entities(whole, words_of(whole)))
        return cls({one: label for one, label in every.types.items() if 2 * seen[one].total() >= found[one]}, firsts)

    def entities(self, text: str, words: np.ndarray) -> list[Entity]:
        return list(self._longest_matches(text, words.tolist()))

    def _longest_matches(self, text: str, words: list[list[int]]) -> Iterator[Entity]:
        reached = 0
        for at, (start, end) in enumerate(words):
            if start >= reached and text[start:end] in self.first_words:
                ends = (end for _, end in reversed(words[at : at + _LONGEST]) if text[start:end] in self.types)
                if reached := next(ends, 0):
                    yield Entity(start, reached, self.types[text[start:reached]])

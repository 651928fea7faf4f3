"""Searching by stemmed words, and fusing its results with a model's."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from finetune.scoring.baselines import is_by_character
from maskwright import storage

DEPTH = 100  # documents that each way of searching puts forward
BM25_WEIGHT = 0.5
# A term is a run of anything but spaces and punctuation, since \w would cut words at their vowel marks.
_TERM = re.compile(r"[^\s!-/:-@\[-`{-~¡«»¿،؛؟।\u2010-\u2027\u3000-\u3002\uff01\uff0c\uff1f]+")
_LANGUAGES = (
    *("english", "german", "dutch", "french", "spanish", "portuguese", "italian"),
    *("russian", "swedish", "norwegian", "danish", "turkish"),
)
_CHARACTERS, _UNKNOWN = "characters", "unknown"  # in place of a language
_LEAST_STOP_WORDS = 0.12  # A text is in a language if at least this share of its words are its commonest.
Hits = tuple[np.ndarray, np.ndarray]  # documents' numbers and their scores, the best first


@dataclasses.dataclass(frozen=True)
class Terms:
    """Cuts a text into what is matched: stems without stop words, or else whole words, or pairs of characters."""

    language: str

    @classmethod
    def suiting(cls, sample: list[str]) -> Self:
        if is_by_character(sample):
            return cls(_CHARACTERS)
        words = _TERM.findall(" ".join(text[:2000] for text in sample).casefold())
        counts = {one: sum(map(_stop_words(one).__contains__, words)) for one in _LANGUAGES}
        best = max(counts, key=counts.__getitem__)
        return cls(best if counts[best] > _LEAST_STOP_WORDS * len(words) else _UNKNOWN)

    def __call__(self, text: str) -> list[str]:
        words = _TERM.findall(text.casefold())
        if self.language == _CHARACTERS:
            return [word[at : at + size] for word in words for size in (1, 2) for at in range(len(word) - size + 1)]
        if self.language == _UNKNOWN:
            return words
        stop_words = _stop_words(self.language)
        return _stemmer(self.language).stemWords([word for word in words if word not in stop_words] or words)


@functools.cache
def _stop_words(language: str) -> frozenset[str]:
    from bm25s import stopwords

    return frozenset(getattr(stopwords, f"STOPWORDS_{'EN' if language == 'english' else language.upper()}"))


@functools.cache
def _stemmer(language: str) -> Any:
    import Stemmer

    return Stemmer.Stemmer(language, 200_000)


@dataclasses.dataclass(frozen=True)
class Bm25:
    terms: Terms
    index: Any

    @classmethod
    def of(cls, documents: Iterable[str], sample: Sequence[str]) -> Self:
        """Index documents, whose language the `sample` shows."""
        import bm25s

        terms, index, numbers = Terms.suiting(list(sample)), bm25s.BM25(), {"": 0}
        # A document without a term gets one that no query has.
        ids = [[numbers.setdefault(term, len(numbers)) for term in terms(one)] or [0] for one in documents]
        index.index((ids, numbers), show_progress=False)
        return cls(terms, index)

    @classmethod
    def load(cls, folder: str) -> Self:
        import bm25s

        language = storage.read_json(storage.join(folder, "terms.json"))["language"]
        return cls(Terms(language), bm25s.BM25.load(folder, mmap=True, allow_pickle=False))

    def save(self, folder: str) -> None:
        self.index.save(folder, allow_pickle=False, show_progress=False)
        storage.write(storage.join(folder, "terms.json"), storage.json_bytes(dataclasses.asdict(self.terms)))

    def scores(self, query: str) -> np.ndarray:
        """Return each document's score, which is 0 if it has no term of the query."""
        return self.index.get_scores_from_ids(self.index.get_tokens_ids(self.terms(query)))


def best(scores: np.ndarray, count: int) -> Hits:
    """Return the highest scores. Of equal ones, the earlier document comes first."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    found = np.flatnonzero(scores >= least)
    found = found[np.argsort(-scores[found], kind="stable")[:count]]
    return found, scores[found]


def fused(by_model: Hits, by_words: Hits, bm25_weight: float = BM25_WEIGHT) -> Hits:
    """Return one ranking of two. Each one's scores are scaled so that its first has 1 and its last 0, and then mixed.

    This does better than adding reciprocal ranks, since it knows by how much a document leads (Bruch et al. 2023).
    """
    documents, at = np.unique(np.concatenate([by_model[0], by_words[0]]), return_inverse=True)
    scaled = (
        weight * (scores - scores[-1]) / (scores[0] - scores[-1] or 1)
        for weight, (_, scores) in ((1 - bm25_weight, by_model), (bm25_weight, by_words))
    )
    order, scores = best(np.bincount(at, np.concatenate(list(scaled))), len(documents))
    return documents[order], scores

"""How well a tokenizer suits a corpus's words."""

import dataclasses
import heapq
from collections import Counter

from maskwright.text.tokenizer import Tokenizer

_SHOWN, _COMMON = 5, 1e-5  # the longest splits are those of words with at least this share


@dataclasses.dataclass(frozen=True)
class Fit:
    pieces_per_word: float
    unknown: float  # the share of words that become [UNK]
    whole: float  # the share that are one known piece
    longest: list[list[str]]

    @classmethod
    def of(cls, tokenizer: Tokenizer, words: Counter[str]) -> "Fit":
        tokenize, total = tokenizer.backend.model.tokenize, words.total()
        pieces = unknown = whole = 0
        common = []
        for word, count in words.items():
            tokens = tokenize(word)
            pieces += count * len(tokens)
            if tokens[0].id == tokenizer.unk_id:
                unknown += count
            elif len(tokens) == 1:
                whole += count
            elif count >= _COMMON * total:
                common.append((len(tokens), count, [token.value for token in tokens]))
        return cls(
            pieces / total, unknown / total, whole / total, [split for *_, split in heapq.nlargest(_SHOWN, common)]
        )

"""Choosing what to start from: the largest public model that knows the language and fits into the minutes."""

import contextlib
import io
import itertools
from collections.abc import Callable

import numpy as np

from finetune.data.texts import parts_of
from finetune.dataset import Dataset
from maskwright.errors import UserError
from maskwright.models.heads import EMBEDDER
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.words import plain_words

TINY = "google/bert_uncased_L-2_H-128_A-2"
ENGLISH = (TINY, "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2")
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_SHARE = 0.62  # of the words are whole English tokens. Biochemistry has 0.74, and German news 0.39.
_MOST_UNKNOWN, _FEWEST_BYTES = 0.02, 2.2  # the share of the tokens that are unknown, and the bytes in a token


def public_model(data: Dataset, is_quick: Callable[[str], bool]) -> str | None:
    """Return the Hub's name of the largest model that is quick enough, or else the smallest. None suits some texts."""
    texts = [part[:2000] for text in data.splits["train"].texts for part in parts_of(text)]
    texts = texts[:: len(texts) // 1000 + 1]

    def suits(name: str) -> bool:
        try:
            return is_quick(name)
        except UserError:  # It cannot be fetched. A mistake in the flags comes up again with the smaller model.
            return False

    if _is_english(texts, _tokenizer_of(ENGLISH[1])):
        chosen, *larger = ENGLISH[data.task.head is EMBEDDER :]  # The tiny model has not learned to search.
        return [chosen, *itertools.takewhile(suits, larger)][-1]
    return MULTILINGUAL if _is_known(texts, _tokenizer_of(MULTILINGUAL)) else None


def _tokenizer_of(name: str) -> Tokenizer:
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            return load_tokenizer(name)
    except UserError:
        raise UserError(
            f"`fit` starts from a public model, and {name} could not be fetched. On a machine with a network, run "
            f"`hf download {name} --local-dir DIR`, and give that folder as --init_from. "
            "Or give --model=auto for random weights."
        ) from None


def _is_english(texts: list[str], tokenizer: Tokenizer) -> bool:
    words = [word for text in texts for word in plain_words(text) if word.isalpha()]
    known = sum(word.isascii() and word in tokenizer.vocabulary for word in words)
    return known > _ENGLISH_SHARE * len(words)


def _is_known(texts: list[str], tokenizer: Tokenizer) -> bool:
    """Return whether a tokenizer knows the text's characters, and does not have to spell its words out."""
    ids = tokenizer.split(texts).ids
    is_spelled = sum(len(text.encode()) for text in texts) < _FEWEST_BYTES * len(ids)
    return bool(len(ids)) and not is_spelled and bool(np.mean(ids == tokenizer.unk_id) <= _MOST_UNKNOWN)

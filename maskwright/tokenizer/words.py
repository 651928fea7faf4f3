"""Which tokens begin a word. It is judged from the text and the offsets, so it suits every kind of tokenizer."""

import bisect
import re
import string
import sys
import unicodedata
from collections.abc import Sequence

import numpy as np

_UNSEEN, _SPACE, _LETTER, _PUNCTUATION, _UNSPACED, _MARK = range(6)
STOPS = ".!?؟।۔。！？"  # These may end a sentence.
# Scripts that are written without spaces: Thai and Lao, Myanmar, Khmer, kana, and the Han blocks.
UNSPACED_RANGES = (
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3005, 0x30FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),
    (0x20000, 0x3FFFF),
)
_KINDS = np.zeros(sys.maxunicode + 1, np.uint8)  # Each character's kind is filled in when it is first met.
_UNSPACED_SET = "".join(f"{chr(low)}-{chr(high)}" for low, high in UNSPACED_RANGES)
_PUNCTUATION_SET = "".join(one for one in map(chr, range(0x0E00, 0x3100)) if unicodedata.category(one)[0] == "P")
_MARK_SET = "\u0300-\u036f\u0900-\u0963\u0981-\u0df3"  # Accents and Indic vowel signs, which \w leaves out.
_LETTERS = rf"[^\W_{_UNSPACED_SET}]*+"
_ASCII_WORD = re.compile("[a-z0-9]+")
_PLAIN_WORD = re.compile(
    rf"[\w{_MARK_SET}{_UNSPACED_SET}](?<![_{_PUNCTUATION_SET}])"  # The first character is the whole word
    rf"(?:(?<=[{_UNSPACED_SET}])|{_LETTERS}(?:[{_MARK_SET}]{_LETTERS})*+)"  # in a script without spaces.
)


def plain_words(text: str) -> list[str]:
    """Return a text's words without case or punctuation. In a script without spaces, each character is a word."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return (_ASCII_WORD if text.isascii() else _PLAIN_WORD).findall(text)


def hashed_words(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of each word, without regard to case, and where each text's words start among them.

    It is much faster than `plain_words`, since it makes no strings. A text without a word counts as one word.
    """
    folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    kinds = _kinds(joined := "".join(text + "\n" for text in folded))
    sizes = np.array([len(text) + 1 for text in folded], int)
    beginnings, codes = np.cumsum(sizes) - sizes, np.frombuffer(joined.encode("utf-32-le"), np.uint32)
    counts = (kinds != _SPACE) & (kinds != _PUNCTUATION)
    counts |= np.repeat(~np.logical_or.reduceat(counts, beginnings), sizes)
    goes_on = counts & np.roll(counts, 1) & (kinds != _UNSPACED) & np.roll(kinds != _UNSPACED, 1)
    goes_on[beginnings] = False
    mixed = (np.roll(codes, 1) * goes_on * np.uint32(0x9E3779B1) + codes) * np.uint32(0x85EBCA6B)
    starts = np.flatnonzero(counts & ~goes_on)
    return np.add.reduceat((mixed ^ mixed >> 15) * counts, starts, dtype=np.uint32), np.searchsorted(starts, beginnings)


def word_starts(documents: list[str], lengths: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return whether each token begins a word, `[tokens]`, for all the documents' tokens in a row.

    `lengths` is each document's number of tokens, and `offsets` `[tokens, 2]` their spans in their own document.
    A word is a run of letters, digits and marks, or one punctuation sign.
    """
    kinds = _kinds("\n".join(documents) + "\n")
    sizes = np.array([len(document) + 1 for document in documents])
    beginnings = np.cumsum(sizes) - sizes
    unspaced = kinds == _UNSPACED
    joins = kinds == _LETTER
    if unspaced.any():
        joins |= unspaced & np.repeat(_segmented(kinds, beginnings), sizes)
    # A space belongs to the word after it, as in byte-level BPE and SentencePiece; a mark to the one before.
    bases = np.flatnonzero(kinds != _MARK)
    kind, before = kinds[bases], np.roll(kinds[bases], 1)
    opens = np.zeros(len(kinds), bool)
    opens[bases] = (before != _SPACE) & ~(joins[bases] & (kind == before))
    opens[beginnings] = True
    word = np.cumsum(opens)
    start, end = (offsets + np.repeat(beginnings, lengths)[:, None]).T
    last_word = word[np.maximum(start, end - 1)]
    return word[start] > np.concatenate([[0], last_word])[:-1]


def visible_spans(text: str, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return tokens' `offsets` without leading spaces and with trailing marks, and whether each begins a word.

    Words are as in `word_starts`, except that a token of spaces belongs to no word, and spans nothing.
    """
    kinds = _kinds(text + "\n")
    visible, bases = np.append(np.flatnonzero(kinds != _SPACE), len(kinds)), np.flatnonzero(kinds != _MARK)
    start = np.minimum(visible[np.searchsorted(visible, offsets[:, 0])], offsets[:, 1])
    filled = start < offsets[:, 1]
    end = np.where(filled, bases[np.searchsorted(bases, offsets[:, 1])], start)
    before = np.maximum.accumulate(np.append(-1, np.where(filled, end, -1)))[:-1]
    joins = np.isin(kinds, (_LETTER, _MARK))
    opens = filled & ((start > before) | ((start == before) & ~(joins[start] & joins[start - 1])))
    return np.column_stack([start, end]), opens


def word_bounds(spans: np.ndarray, opens: np.ndarray) -> np.ndarray:
    """Return each word's start and end, `[words, 2]`, from the two results of `visible_spans`."""
    ends = np.where(spans[:, 0] < spans[:, 1], spans[:, 1], 0)
    return np.column_stack([spans[opens, 0], np.maximum.reduceat(ends, np.flatnonzero(opens))])


def touched(spans: np.ndarray, start: int, end: int) -> slice:
    """Return which of these ordered words or tokens, `[spans, 2]`, have a character from `start` to `end`."""
    return slice(bisect.bisect_right(spans[:, 1], start), bisect.bisect_left(spans[:, 0], end))


def words_of(text: str) -> np.ndarray:
    """Return each word's start and end, `[words, 2]`, without a tokenizer."""
    return word_bounds(*visible_spans(text, np.arange(len(text))[:, None] + [0, 1]))


def is_unspaced(character: str) -> bool:
    return character >= "\u0e00" and _kind(character) == _UNSPACED


def goes_on(text: str) -> bool:
    """Return whether this text, put right after a letter, would be more of the same word."""
    return bool(text) and not np.isin(_kinds(text), (_SPACE, _PUNCTUATION)).any()


def is_unsegmented(document: str) -> bool:
    """Return whether this is mostly in a script without spaces, and no segmenter has put any in."""
    kinds = _kinds(document)
    return bool((kinds == _UNSPACED).mean() > 0.5 and not _segmented(kinds, np.array([0]))[0])


def _segmented(kinds: np.ndarray, beginnings: np.ndarray) -> np.ndarray:
    """Return whether spaces mark each document's words. Segmented Chinese or Japanese has one every few characters."""
    unspaced = kinds == _UNSPACED
    spaces = np.add.reduceat((kinds == _SPACE) & np.roll(unspaced, 1), beginnings, dtype=int)
    spaces -= unspaced[np.append(beginnings[1:], len(kinds)) - 2]  # The line end does not count.
    return spaces * 5 >= np.add.reduceat(unspaced, beginnings, dtype=int)


def _kinds(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    if (kinds := _KINDS.take(codes)).all():
        return kinds
    for code in np.unique(codes[kinds == _UNSEEN]):
        _KINDS[code] = _kind(chr(code))
    return _KINDS.take(codes)


def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "Z" or character in "\t\n\r":
        return _SPACE
    if category[0] in "MC":
        return _MARK
    if category[0] == "P" or character in string.punctuation:
        return _PUNCTUATION
    return _UNSPACED if any(low <= ord(character) <= high for low, high in UNSPACED_RANGES) else _LETTER

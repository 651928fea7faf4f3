"""What a model is given: one text, or a pair."""

import re

from maskwright.tokenizer.tokenizer import BYTES_A_TOKEN

Text = str | tuple[str, str]
_VISIBLE = re.compile(r"[^\s\x00-\x1f\xad\u200b-\u200f\u2060\ufeff]")


def parts_of(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def rough_tokens(text: Text) -> float:
    """Return a text's length as its bytes suggest it, which neither a flag nor a start's tokenizer changes."""
    return sum(len(part.encode()) for part in parts_of(text)) / BYTES_A_TOKEN


def is_empty(text: Text) -> bool:
    """Return whether a text, or either half of a pair, has nothing but spaces and invisible characters."""
    return not all(map(_VISIBLE.search, parts_of(text)))

"""What a model is given: one text, or a pair."""

import re

Text = str | tuple[str, str]
_VISIBLE = re.compile(r"[^\s\x00-\x1f\xad\u200b-\u200f\u2060\ufeff]")


def parts_of(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def is_empty(text: Text) -> bool:
    """Whether a text, or either half of a pair, has nothing but spaces and invisible characters."""
    return not all(map(_VISIBLE.search, parts_of(text)))

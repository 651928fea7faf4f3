"""Adding entries to a WordPiece or byte-level BPE tokenizer. Every old entry keeps its id."""

import json
from collections.abc import Sequence

import tokenizers

from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.wordpiece import segment


def extended(tokenizer: Tokenizer, entries: list[str], merges: Sequence[tuple[str, str]] = ()) -> Tokenizer:
    """Return the tokenizer with these entries after its last id. BPE also needs the `merges` that make them."""
    definition = json.loads(tokenizer.definition)
    # Added tokens become entries of the model too, since the library would otherwise number them after the new ones.
    definition["model"]["vocab"] = tokenizer.vocabulary | {
        entry: id_ for id_, entry in enumerate(entries, tokenizer.size)
    }
    if merges:
        definition["model"]["merges"] += merges
    return Tokenizer(tokenizers.Tokenizer.from_str(json.dumps(definition)), tokenizer.specials)


def keeping(tokenizer: Tokenizer, tokens: list[str]) -> Tokenizer:
    """Return the tokenizer with these as special tokens, which are never split and never masked."""
    backend = extended(tokenizer, [token for token in tokens if token not in tokenizer.vocabulary]).backend
    backend.add_special_tokens(tokens)
    return Tokenizer(backend, tokenizer.specials)


def pieces(tokenizer: Tokenizer, entry: str) -> list[str]:
    """Return the tokens that a new entry replaces."""
    if tokenizer.is_wordpiece:
        return segment(entry, tokenizer.vocabulary)
    return [token.value for token in tokenizer.backend.model.tokenize(entry)] or [entry]

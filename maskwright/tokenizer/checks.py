"""Checks that a tokenizer's rules suit its entries, and its entries the model. If not, it gives wrong ids."""

from collections.abc import Iterator

from maskwright.tokenizer.tokenizer import Tokenizer

_SAMPLE, _FEWEST = 2000, 10  # entries
_MOST_LOST = 0.1  # This share of the entries may be out of the normalizer's reach.


def tokenizer_problems(tokenizer: Tokenizer, trained_entries: int) -> Iterator[str]:
    """Yield a message for each problem. `trained_entries` is the size of the model's embedding table, or 0."""
    if tokenizer.size < trained_entries / 2:
        yield (
            f"the tokenizer has {tokenizer.size:,} entries and the model {trained_entries:,}, so it is probably not "
            "the model's own, or one of its files is missing. Copy the whole folder again."
        )
    backend = tokenizer.backend
    ids = range(0, tokenizer.size, tokenizer.size // _SAMPLE + 1)
    words = [word for word in map(str.strip, backend.decode_batch([[id_] for id_ in ids])) if word.isalpha()]
    if len(words) < _FEWEST:
        return
    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    if (lost := sum(word not in normalize(word) for word in words) / len(words)) > _MOST_LOST:
        yield (
            f"the tokenizer changes the case or the accents of a text, so that {lost:.0%} of its own entries can never "
            "occur. Correct do_lower_case or strip_accents in its files, or give its vocab.txt as --tokenizer."
        )
    capitals = [word.capitalize() for word in words if word.isascii()]
    unknown = sum(tokenizer.unk_id in one.ids for one in tokenizer.encode(capitals))
    if len(capitals) >= _FEWEST and unknown > 0.9 * len(capitals) and not any(word != word.lower() for word in words):
        yield (
            "the tokenizer keeps capitals, but its vocabulary has none, so each word with one is unknown. "
            "Correct do_lower_case in its files, or give its vocab.txt as --tokenizer."
        )

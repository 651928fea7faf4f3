"""Giving a model another vocabulary: a part of its own, or a new one whose entries it knows in pieces."""

import json
from collections.abc import Sequence

import numpy as np
import tokenizers

from maskwright.tokenizer.tokenizer import Tokenizer, framing
from maskwright.tokenizer.wordpiece import CONTINUATION, segment


def by_need(tokenizer: Tokenizer, documents: list[str]) -> tuple[list[str], int, int]:
    """Return a WordPiece tokenizer's entries, the most needed first, and how many are essential and how many are used.

    Essential are the special tokens, and the single characters of ASCII and of the text, which spell any other word.
    """
    counts = np.bincount(tokenizer.split(documents).ids, minlength=tokenizer.size)
    ids, added = tokenizer.vocabulary, {one.content for one in tokenizer.backend.get_added_tokens_decoder().values()}
    letters = {letter for entry in ids if counts[ids[entry]] for letter in entry} | set(map(chr, range(128)))
    essential = {entry for entry in ids if entry.removeprefix(CONTINUATION) in letters} | added
    essential |= set(tokenizer.specials.values())

    def need(entry: str) -> tuple[bool, int, bool, int]:
        """Of the entries that the text lacks, whole words come first. A vocabulary lists the common ones early."""
        return entry not in essential, -counts[ids[entry]], not (len(entry) > 1 and entry.isalpha()), ids[entry]

    used = sum(entry in essential or bool(counts[ids[entry]]) for entry in ids)
    return sorted(ids, key=need), len(essential), used


def renumbered(tokenizer: Tokenizer, entries: Sequence[str], pad_id: int) -> Tokenizer:
    """Return a WordPiece tokenizer with only these entries. Some models count positions from `pad_id`, so it stays."""
    ordered = sorted(set(entries) - {pad := tokenizer.specials["pad"]}, key=tokenizer.vocabulary.__getitem__)
    ordered.insert(pad_id if pad_id <= len(ordered) else 0, pad)
    definition = json.loads(tokenizer.definition) | {"post_processor": None}
    definition["model"]["vocab"] = ids = {entry: id_ for id_, entry in enumerate(ordered)}
    definition["added_tokens"] = [token | {"id": ids[token["content"]]} for token in definition["added_tokens"]]
    backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
    backend.post_processor = framing(backend, tokenizer.specials["cls"], tokenizer.specials["sep"])
    return Tokenizer(backend, tokenizer.specials)


def old_pieces(before: Tokenizer, after: Tokenizer) -> list[list[int]]:
    """Return the ids that each entry of a WordPiece tokenizer has in another tokenizer of any kind."""
    roles = {token: before.vocabulary[before.specials[role]] for role, token in after.specials.items()}

    def pieces(entry: str) -> list[int]:
        if entry in roles:
            return [roles[entry]]
        if before.is_wordpiece and entry in before.vocabulary:
            return [before.vocabulary[entry]]
        goes_on = entry.startswith(CONTINUATION) and entry != CONTINUATION
        text = entry.removeprefix(CONTINUATION * goes_on)
        if before.is_wordpiece and goes_on:
            plain = before.backend.normalizer.normalize_str(text).strip() if before.backend.normalizer else text
            return [
                before.vocabulary.get(one, before.unk_id) for one in segment(CONTINUATION + plain, before.vocabulary)
            ]
        if goes_on and not before.is_byte_level and text in before.vocabulary:
            return [before.vocabulary[text]]
        return before.plain.encode(" " * (not goes_on) + text, add_special_tokens=False).ids

    return [pieces(after.token(id_)) or [before.unk_id] for id_ in range(after.size)]

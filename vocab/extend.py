"""Add a corpus's most useful missing pieces to a WordPiece tokenizer. Every old entry keeps its id."""

import dataclasses
import itertools
from collections import Counter

from maskwright import command
from maskwright.console import progress_bar, say
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Settings, flag
from maskwright.text import wordpiece
from maskwright.text.corpus import Corpus
from maskwright.text.tokenizer import Tokenizer
from maskwright.text.tokenizer_loading import load_tokenizer
from vocab.counting import count_words
from vocab.extension import useful_pieces
from vocab.saving import save


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtendSettings(Settings):
    corpus: str = flag(REQUIRED, "Text files, folders or globs, split by commas. One document a line.")
    tokenizer: str = flag(REQUIRED, "The tokenizer to extend: a folder, a vocab.txt or a hub name.")
    output_dir: str = flag(REQUIRED, "The folder to write the extended tokenizer to.")
    add: int = flag(1000, "The most entries to add.", at_least=1)
    cased: bool | None = flag(None, "Whether a bare vocab.txt keeps capitals. Default: as its entries show.")
    strip_accents: bool | None = flag(None, "Whether a bare vocab.txt drops accents. Default: as its entries show.")


def extend(settings: ExtendSettings) -> None:
    corpus = Corpus(settings.corpus)
    before = load_tokenizer(settings.tokenizer, settings.cased, settings.strip_accents)
    if not before.is_wordpiece:
        raise UserError(
            f"--tokenizer={settings.tokenizer} is {type(before.backend.model).__name__}, and only WordPiece can be "
            "extended. Continue pretraining with the model's own tokenizer instead."
        )
    words = count_words(corpus, before)
    chosen = itertools.islice(useful_pieces(words, before.vocabulary), settings.add)
    added = list(progress_bar(iterable=chosen, total=settings.add, desc="Choosing pieces", unit="piece"))
    after = wordpiece.extended(before, added)
    save(after, settings.output_dir)
    if len(added) < settings.add:
        say(f"Only {len(added):,} new pieces shorten this corpus.")
    (pieces_before, unknown_before), (pieces_after, unknown_after) = _fit(before, words), _fit(after, words)
    print(f"Added {len(added):,} entries to {before.size:,}, and wrote them to {settings.output_dir}")
    print(f"Pieces per word: {pieces_before:.3f} before, {pieces_after:.3f} after")
    print(f"Unknown words: {unknown_before:.3%} before, {unknown_after:.3%} after")


def _fit(tokenizer: Tokenizer, words: Counter[str]) -> tuple[float, float]:
    """Pieces per word, and the share of words that become [UNK]."""
    model, pieces, unknown = tokenizer.backend.model, 0, 0
    for word, count in words.items():
        tokens = model.tokenize(word)
        pieces += count * len(tokens)
        unknown += count * (tokens[0].id == tokenizer.unk_id)
    return pieces / words.total(), unknown / words.total()


if __name__ == "__main__":
    command.main(ExtendSettings, extend, __doc__)

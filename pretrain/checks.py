"""The faults of a corpus that a run would not show by itself: it looks healthy on any text."""

import dataclasses
from collections.abc import Iterator

from maskwright.errors import UserError
from maskwright.text.words import is_unsegmented
from pretrain.sample import Repeats, Sample

_UNKNOWN_WARNING, _UNKNOWN_LIMIT = 0.01, 0.2  # of the pieces
_GARBLED, _DUPLICATES, _OVERLAP = 0.02, 0.2, 0.02  # of the documents
_PIECES_PER_WORD = 2.5
_EPOCHS = 100  # BERT made 40


@dataclasses.dataclass(frozen=True)
class Survey:
    """Of one source."""

    flag: str
    sample: Sample
    repeats: Repeats
    epochs: float | None  # unless the run goes by the clock

    def remarks(self, show_text: bool) -> Iterator[str]:
        """Raises a UserError for a source that nothing could be learned from."""
        sample, repeats = self.sample, self.repeats

        def such_as(examples: list[str]) -> str:
            return f", such as {', '.join(map(repr, examples))}" if show_text else ""

        if sample.unknown > _UNKNOWN_WARNING:
            message = (
                f"{sample.unknown:.1%} of the pieces of {self.flag} are unknown to the tokenizer"
                f"{such_as(sample.unknown_words())}. "
                "Run `make vocab` on this corpus, or check --cased and --strip_accents."
            )
            if sample.unknown > _UNKNOWN_LIMIT:
                raise UserError(message)
            yield f"warning: {message}"
        if (share := len(garbled := sample.garbled) / len(sample.documents)) > _GARBLED:
            yield (
                f"warning: {share:.0%} of the documents of {self.flag} look garbled{such_as(garbled[:2])}. "
                "Check --encoding, or export the text again as UTF-8."
            )
        if sample.pieces_per_word > _PIECES_PER_WORD:
            yield (
                f"warning: a word of {self.flag} takes {sample.pieces_per_word:.1f} pieces, where 1.1 to 1.8 is usual. "
                "Run `make vocab` on this corpus with a larger size, or `python -m vocab.extend`."
            )
        if repeats.duplicates > _DUPLICATES:
            yield (
                f"warning: at least {repeats.duplicates:.0%} of the documents of {self.flag} are duplicates, which "
                "the model will learn by heart. Keep one of each."
            )
        if (repeats.overlap or 0) > _OVERLAP:
            yield (
                f"warning: at least {repeats.overlap:.0%} of the documents of --eval_corpus overlap {self.flag}, which "
                "flatters the held-out loss. Remove them from one, or drop --eval_corpus."
            )
        if (self.epochs or 0) > _EPOCHS:
            yield (
                f"warning: the run goes {self.epochs:,.0f} times through {self.flag}, and may learn it by heart. "
                "Shorten it, or add text."
            )
        if sum(map(is_unsegmented, sample.documents[:200])) > 0.1 * len(sample.documents[:200]):
            yield "Some text has no spaces between words, so it is masked piece by piece. Segment it to mask words."

"""What a sample shows of a corpus before any compute is spent on it."""

import dataclasses

import numpy as np

from maskwright.console import say
from maskwright.errors import UserError
from maskwright.text.tokenizer import Tokenizer
from maskwright.text.words import is_unsegmented
from pretrain.holdout import Holdout
from pretrain.packing import pack_once

_UNKNOWN_WARNING, _UNKNOWN_LIMIT = 0.01, 0.2


@dataclasses.dataclass(frozen=True)
class Sample:
    documents: list[str]
    share: float  # of the training text

    @classmethod
    def draw(cls, holdout: Holdout, characters: int) -> "Sample":
        documents: list[str] = []
        blocks = 0
        for block in holdout.corpus.scattered():
            training = holdout.training(block)
            documents += training
            blocks += 1
            if (characters := characters - sum(map(len, training))) <= 0:
                break
        return cls(documents, blocks / holdout.corpus.blocks)

    def rows_per_epoch(self, tokenizer: Tokenizer, length: int) -> float:
        """Exact to a row or so if the sample is the whole corpus."""
        groups = (self.documents[at : at + 64] for at in range(0, len(self.documents), 64))
        return sum(1 for _ in pack_once(groups, tokenizer, length)) / self.share

    def longest(self, tokenizer: Tokenizer) -> int:
        """The tokens of the longest document, with the two special ones."""
        return int(np.diff(tokenizer.split(self.documents).ends, prepend=0).max()) + 2

    def check(self, tokenizer: Tokenizer, show_text: bool) -> None:
        """Stop a run that could learn nothing."""
        ids = tokenizer.split(self.documents).ids
        if not len(ids):
            raise UserError("--corpus holds only invisible characters. Give files with one document on each line.")
        rate = float(np.mean(ids == tokenizer.unk_id))
        if rate > _UNKNOWN_WARNING:
            examples = f", such as {', '.join(map(repr, self._unknown_words(tokenizer)))}" if show_text else ""
            message = (
                f"{rate:.1%} of the corpus's pieces are unknown to the tokenizer{examples}. "
                "Run `make vocab` on this corpus, or check --cased and --strip_accents."
            )
            if rate > _UNKNOWN_LIMIT:
                raise UserError(message)
            say(f"warning: {message}")
        if sum(map(is_unsegmented, self.documents[:200])) > 0.1 * len(self.documents[:200]):
            say("Some text has no spaces between words, so it is masked piece by piece. Segment it to mask words.")

    def _unknown_words(self, tokenizer: Tokenizer) -> list[str]:
        words: dict[str, None] = {}
        for document in self.documents:
            encoding = tokenizer.plain.encode(document, add_special_tokens=False)
            for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if id_ == tokenizer.unk_id:
                    words[document[start:end][:30]] = None
            if len(words) >= 5:
                break
        return list(words)[:5]

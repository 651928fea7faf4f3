"""What a sample shows of a corpus's faults. A run would not show them: it looks healthy on any text."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from maskwright.corpus.corpus import Corpus
from maskwright.errors import UserError
from maskwright.tokenizer.tokenizer import Tokenized, Tokenizer
from maskwright.tokenizer.words import is_unsegmented
from pretrain.data.packing import Cutter, Packer, pack_once
from pretrain.data.source import Source

# UTF-8 that was once read as Windows-1252, and characters that were lost on the way.
_MOJIBAKE = re.compile(
    "[ÂÃ][\x80-\x9f\xa0-\xbf€‚ƒ„†‡ˆ‰Š‹ŒŽ˜™š›œžŸ]|â€|([ÐÑØÙ][^\x00-\x7f\xc0-\xff]){2}|[à-é][\xa1-\xba\xbc-\xbf][\x80-\xbf]|\ufffd"
)
_UNKNOWN_WARNING, _UNKNOWN_LIMIT = 0.01, 0.2  # of the tokens
_GARBLED, _DUPLICATES, _OVERLAP = 0.02, 0.2, 0.02  # of the documents
_TOKENS_PER_WORD = 2.5
_EPOCHS = 100  # BERT made 40


@dataclasses.dataclass(frozen=True)
class Sample:
    documents: list[str]
    share: float  # of the training text
    tokenizer: Tokenizer

    @classmethod
    def draw(cls, source: Source, tokenizer: Tokenizer, characters: int) -> "Sample":
        documents: list[str] = []
        blocks = 0
        for block in up_to(map(source.training, source.corpus.scattered()), characters):
            documents += block
            blocks += 1
        return cls(documents, source.coverage * blocks / source.corpus.blocks, tokenizer)

    @functools.cached_property
    def tokenized(self) -> Tokenized:
        return self.tokenizer.split(self.documents)

    @property
    def lengths(self) -> np.ndarray:
        """Of each document, with its two special tokens."""
        return np.diff(self.tokenized.ends, prepend=0) + 2

    @property
    def tokens(self) -> float:
        """In all of the training text."""
        return len(self.tokenized.ids) / self.share

    @property
    def unknown(self) -> float:
        return float(np.mean(self.tokenized.ids == self.tokenizer.unk_id))

    @property
    def tokens_per_word(self) -> float:
        return len(self.tokenized.ids) / self.tokenized.word_starts.sum()

    @property
    def garbled(self) -> list[str]:
        """The first such stretch of each document that has one."""
        found = filter(None, map(_MOJIBAKE.search, self.documents))
        return [match.string[max(0, match.start() - 10) : match.end() + 10] for match in found]

    def rows_per_epoch(self, length: int, cutter: Cutter = Packer) -> float:
        """Exact to a row or so if the sample is the whole corpus."""
        groups = (self.documents[at : at + 64] for at in range(0, len(self.documents), 64))
        return sum(1 for _ in pack_once(groups, self.tokenizer, length, cutter)) / self.share

    def unknown_words(self) -> list[str]:
        words: dict[str, None] = {}
        for document in self.documents:
            encoding = self.tokenizer.plain.encode(document, add_special_tokens=False)
            for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if id_ == self.tokenizer.unk_id:
                    words[document[start:end][:30]] = None
            if len(words) >= 5:
                break
        return list(words)[:5]


@dataclasses.dataclass(frozen=True)
class Repeats:
    """From a far larger sample, since it is only hashed. What lies outside it is missed, so these are lower bounds."""

    share: float  # of the training text that was read
    duplicates: float  # the share of its documents that repeat another
    overlap: float | None  # the share of the evaluation documents that are among them

    @classmethod
    def count(cls, source: Source, evaluation: Corpus | None, characters: int) -> "Repeats":
        blocks = [_hashes(block) for block in up_to(map(source.training, source.corpus.scattered()), characters)]
        distinct = np.unique(hashes := np.concatenate(blocks))
        overlap = None
        if evaluation:
            theirs = np.concatenate([_hashes(block) for block in up_to(evaluation.scattered(), characters // 4)])
            overlap = float(np.isin(theirs, distinct).mean())
        return cls(source.coverage * len(blocks) / source.corpus.blocks, 1 - len(distinct) / len(hashes), overlap)


def _hashes(documents: list[str]) -> np.ndarray:
    return np.fromiter(map(hash, documents), np.int64, len(documents))


def up_to(blocks: Iterable[list[str]], characters: int) -> Iterator[list[str]]:
    for block in blocks:
        yield block
        if (characters := characters - sum(map(len, block))) <= 0:
            return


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
                f"{sample.unknown:.1%} of the tokens of {self.flag} are unknown to the tokenizer"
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
        if sample.tokens_per_word > _TOKENS_PER_WORD:
            yield (
                f"warning: a word of {self.flag} takes {sample.tokens_per_word:.1f} tokens, where 1.1 to 1.8 is usual. "
                "Run `make vocab` on this corpus with a larger size, or `python -m vocab.extend`."
            )
        if repeats.duplicates > _DUPLICATES:
            yield (
                f"warning: at least {repeats.duplicates:.0%} of the documents of {self.flag} are duplicates, which "
                "the model will learn by heart. Give --drop_duplicates."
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
            yield "Some text has no spaces between words, so it is masked token by token. Segment it to mask words."

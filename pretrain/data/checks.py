"""What a sample shows of a corpus's faults. A run would not show them: it looks healthy on any text."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sized

import numpy as np

from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.tokenizer.tokenizer import Tokenized, Tokenizer
from maskwright.tokenizer.words import is_unsegmented
from pretrain.data.packing import Cutter, Packer, pack_once
from pretrain.data.source import Source

# UTF-8 that was once read as Windows-1252, and characters that were lost on the way.
_MOJIBAKE = re.compile(
    "[ÂÃ][\x80-\x9f\xa0-\xbf€‚ƒ„†‡ˆ‰Š‹ŒŽ˜™š›œžŸ]|â€|([ÐÑØÙ][^\x00-\x7f\xc0-\xff]){2}|[à-é][\xa1-\xba\xbc-\xbf][\x80-\xbf]|\ufffd"
)
_UNKNOWN_WARNING, _UNKNOWN_LIMIT = 0.01, 0.2  # shares of the tokens
_GARBLED, _DUPLICATES = 0.02, 0.2  # shares of the documents
_OVERLAP = 0.001  # a share of the text
_TOKENS_PER_WORD = 2.5
_HASHED_PER_TOKENIZED = 40  # hashing is that much cheaper, and more


@dataclasses.dataclass(frozen=True)
class Sample:
    """Training documents from all over one source."""

    documents: list[str]
    share: float  # of the training text
    tokenizer: Tokenizer

    @classmethod
    def draw(cls, source: Source, tokenizer: Tokenizer, characters: int) -> "Sample":
        blocks = list(training_blocks(source, characters))
        return cls([one for block in blocks for one in block], _share(source, blocks), tokenizer)

    @functools.cached_property
    def tokenized(self) -> Tokenized:
        return self.tokenizer.split(self.documents)

    @property
    def lengths(self) -> np.ndarray:
        """The tokens in each document, with its two special tokens."""
        return np.diff(self.tokenized.ends, prepend=0) + 2

    @property
    def unknown(self) -> float:
        """The share of the tokens that the tokenizer does not know."""
        return float(np.mean(self.tokenized.ids == self.tokenizer.unk_id))

    @property
    def tokens_per_word(self) -> float:
        return len(self.tokenized.ids) / self.tokenized.word_starts.sum()

    def rows_per_epoch(self, length: int, cutter: Cutter = Packer) -> float:
        """Estimate the rows of the whole source. If the sample is all of it, that is exact to a row or so."""
        groups = (self.documents[at : at + 64] for at in range(0, len(self.documents), 64))
        return sum(1 for _ in pack_once(groups, self.tokenizer, length, cutter)) / self.share

    def unknown_words(self) -> list[str]:
        """Return up to five words that become the unknown token."""
        words: dict[str, None] = {}
        for document in self.documents:
            encoding = self.tokenizer.plain.encode(document, add_special_tokens=False)
            for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if id_ == self.tokenizer.unk_id:
                    words[document[start:end][:30]] = None
            if len(words) >= 5:
                break
        return list(words)[:5]


def up_to(blocks: Iterable[list[str]], characters: int) -> Iterator[list[str]]:
    """Yield blocks of documents until they hold this many characters."""
    for block in blocks:
        yield block
        if (characters := characters - sum(map(len, block))) <= 0:
            return


def training_blocks(source: Source, characters: int) -> Iterator[list[str]]:
    """Yield blocks of training documents from all over the source, until they hold this many characters."""
    return up_to(map(source.training, source.corpus.scattered()), characters)


def _share(source: Source, blocks: Sized) -> float:
    return source.coverage * len(blocks) / source.corpus.blocks


@dataclasses.dataclass(frozen=True)
class Survey:
    """What is known of one source before training. Repeats outside the hashed text are missed."""

    flag: str
    sample: Sample
    hashed_share: float  # of the training text; far more than the sample, since hashing is cheap
    duplicates: float  # the share of the hashed documents that repeat another
    overlap: float  # the share of the text that is left out because it repeats held-out text

    @classmethod
    def of(cls, source: Source, sample: Sample, characters: int) -> "Survey":
        texts = training_blocks(source, characters * _HASHED_PER_TOKENIZED)
        hashes = np.concatenate(blocks := [np.fromiter(map(hash, block), np.int64, len(block)) for block in texts])
        duplicates = 1 - len(np.unique(hashes)) / len(hashes)
        return cls(source.corpus.flag, sample, _share(source, blocks), duplicates, source.overlap)

    def remarks(self, settings: CorpusSettings) -> Iterator[str]:
        """Yield what the user should know of the text. Raise a UserError for text that seems to be misread."""
        sample = self.sample

        def such_as(examples: list[str]) -> str:
            return f", such as {', '.join(map(repr, examples))}" if settings.show_text else ""

        if sample.unknown > _UNKNOWN_WARNING:
            message = (
                f"{sample.unknown:.1%} of the tokens of {self.flag} are unknown to the tokenizer"
                f"{such_as(sample.unknown_words())}. "
                "Run `make vocab` on this corpus, or check --cased and --strip_accents."
            )
            if sample.unknown > _UNKNOWN_LIMIT:
                raise UserError(message)
            yield f"warning: {message}"
        matches = filter(None, map(_MOJIBAKE.search, sample.documents))
        garbled = [match.string[max(0, match.start() - 10) : match.end() + 10] for match in matches]
        if (share := len(garbled) / len(sample.documents)) > _GARBLED:
            message = f"{share:.0%} of the documents of {self.flag} look garbled{such_as(garbled[:2])}."
            if not settings.encoding:
                raise UserError(
                    f"{message} Export the text again, or give the files' --encoding (such as utf-8) to train on "
                    "whatever that gives."
                )
            yield message
        if sample.tokens_per_word > _TOKENS_PER_WORD:
            yield (
                f"A word of {self.flag} takes {sample.tokens_per_word:.1f} tokens, where 1.1 to 1.8 is usual. "
                "Run `make vocab` on this corpus with a larger size, or `python -m vocab.extend`."
            )
        if self.duplicates > _DUPLICATES:
            yield (
                f"At least {self.duplicates:.0%} of the documents of {self.flag} are duplicates, and each copy is "
                "trained on. --drop_duplicates keeps one of each, and so does `pretrain.prepare`."
            )
        if self.overlap > _OVERLAP:
            yield f"About {self.overlap:.1%} of {self.flag} repeats held-out text, and is left out of training."
        if sum(map(is_unsegmented, sample.documents[:200])) > 0.1 * len(sample.documents[:200]):
            yield "Some text has no spaces between words, so it is masked token by token. Segment it to mask words."

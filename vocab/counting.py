"""What building and extending share: their flags, a corpus's word counts, and how well a tokenizer covers those."""

import dataclasses
import heapq
import itertools
import re
from collections import Counter

from maskwright.console import counted
from maskwright.corpus.corpus import Corpus, shares_of
from maskwright.corpus.settings import MixtureSettings
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.wordpiece import SPECIALS

MOST_WORDS = 2_000_000  # distinct; past this the rarest are forgotten
_MOST_WAITING = 1 << 24  # characters of distinct chunks that wait to be normalized
_SHOWN, _COMMON = 5, 1e-5  # the longest splits are those of words with at least this share


class LearningSettings(MixtureSettings):
    output_dir: str = flag(REQUIRED, "The folder to write the tokenizer to.")
    keep_tokens: str | None = flag(
        None, "Your own tokens, such as ___,[NAME]. Each stays one token and is never masked.", literal=True
    )

    @property
    def kept(self) -> list[str]:
        tokens = dict.fromkeys(re.findall(r"[^,\s]+", self.keep_tokens or ""))
        return [token for token in tokens if token not in SPECIALS.values()]


def count_mixture(settings: MixtureSettings, pipeline: Tokenizer) -> Counter[str]:
    """Count the words of `--corpus`, with each part's counts scaled to its share of all the words."""
    parts = {Corpus(patterns, "corpus", settings): share for patterns, share in shares_of(settings)}
    each = [count_words(corpus, pipeline, MOST_WORDS // len(parts)) for corpus in parts]
    if len(parts) == 1:
        return each[0]
    total, mixed = sum(words.total() for words in each), Counter[str]()
    for share, words in zip(parts.values(), each, strict=True):
        scale = share * total / words.total()
        mixed.update({word: max(1, round(count * scale)) for word, count in words.items()})
    return mixed


def count_words(corpus: Corpus, pipeline: Tokenizer, most_words: int = MOST_WORDS) -> Counter[str]:
    """Count each word in bounded memory, as the pipeline's normalizer and pre-tokenizer see words."""
    words: Counter[str] = Counter()
    # Normalizing is the slow part, so it is done once for each distinct space-separated chunk.
    chunks: Counter[str] = Counter()
    waiting = 0
    blocks = counted(corpus.each(range(corpus.blocks)), total=corpus.blocks, desc="Counting words", unit="block")
    for block, documents in enumerate(blocks):
        known = len(chunks)
        chunks.update(" ".join(documents).split(" "))
        waiting += sum(map(len, itertools.islice(reversed(chunks), len(chunks) - known)))
        if waiting > _MOST_WAITING or len(chunks) > most_words or block == corpus.blocks - 1:
            _add_words(words, chunks, pipeline)
            chunks, waiting = Counter(), 0
            if len(words) > most_words:
                words = Counter(dict(commonest(words, most_words // 2)))
    corpus.sum_up()
    if not words:
        raise UserError(f"{corpus.flag} holds only invisible characters. Give files with one document on each line.")
    return words


def commonest(counts: Counter[str], limit: int) -> list[tuple[str, int]]:
    """Return the commonest entries with their counts. Ties go by spelling, and not by the order of arrival."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit]


def _add_words(words: Counter[str], chunks: Counter[str], pipeline: Tokenizer) -> None:
    normalize = pipeline.backend.normalizer.normalize_str if pipeline.backend.normalizer else str
    split = pipeline.backend.pre_tokenizer.pre_tokenize_str
    kept = re.compile("|".join(map(re.escape, sorted(pipeline.kept, key=len, reverse=True))) or "$^")
    space = " " * pipeline.is_byte_level  # as it stood in the text
    for chunk, count in chunks.items():
        for word, _ in split(normalize(space + kept.sub(" ", chunk))):
            words[word] += count


@dataclasses.dataclass(frozen=True)
class Coverage:
    """How well a WordPiece or BPE model covers some counted words."""

    tokens_per_word: float
    unknown: float  # the share of words that become [UNK]
    whole: float  # the share that are one known token
    longest: list[list[str]]  # the tokens of the common words that are cut into the most

    @classmethod
    def of(cls, tokenizer: Tokenizer, words: Counter[str]) -> "Coverage":
        tokenize, total = tokenizer.backend.model.tokenize, words.total()
        count_of_tokens = unknown = whole = 0
        common = []
        for word, count in words.items():
            tokens = tokenize(word)
            count_of_tokens += count * len(tokens)
            if tokens[0].id == tokenizer.unk_id:
                unknown += count
            elif len(tokens) == 1:
                whole += count
            elif count >= _COMMON * total:
                common.append((len(tokens), count, [token.value for token in tokens]))
        longest = [split for *_, split in heapq.nlargest(_SHOWN, common)]
        return cls(count_of_tokens / total, unknown / total, whole / total, longest)

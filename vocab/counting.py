"""Counting a corpus's words in bounded memory, and how well a tokenizer covers them."""

import dataclasses
import heapq
import itertools
import re
from collections import Counter

from maskwright.console import progress_bar
from maskwright.corpus.corpus import Corpus, shares_of
from maskwright.corpus.settings import MixtureSettings
from maskwright.errors import UserError
from maskwright.tokenizer.tokenizer import Tokenizer

MOST_WORDS = 2_000_000  # distinct; past this the rarest are forgotten
_MOST_WAITING = 1 << 24  # characters of distinct chunks that wait to be normalized
_SHOWN, _COMMON = 5, 1e-5  # the longest splits are those of words with at least this share


def open_mixture(settings: MixtureSettings) -> dict[Corpus, float]:
    return {Corpus(patterns, "corpus", settings): share for patterns, share in shares_of(settings)}


def count_mixture(parts: dict[Corpus, float], pipeline: Tokenizer) -> Counter[str]:
    """Each part's counts are scaled to its share of all the words."""
    counted = [count_words(corpus, pipeline, MOST_WORDS // len(parts)) for corpus in parts]
    if len(parts) == 1:
        return counted[0]
    total, mixed = sum(words.total() for words in counted), Counter[str]()
    for share, words in zip(parts.values(), counted, strict=True):
        scale = share * total / words.total()
        mixed.update({word: max(1, round(count * scale)) for word, count in words.items()})
    return mixed


def count_words(corpus: Corpus, pipeline: Tokenizer, most_words: int = MOST_WORDS) -> Counter[str]:
    """How often each word occurs, as the pipeline's normalizer and pre-tokenizer see words."""
    words: Counter[str] = Counter()
    # Normalizing is the slow part, so it is done once for each distinct space-separated chunk.
    chunks: Counter[str] = Counter()
    waiting = 0
    with progress_bar(total=corpus.blocks, desc="Counting words", unit="block") as bar:
        for block, documents in enumerate(corpus.each(range(corpus.blocks))):
            known = len(chunks)
            chunks.update(" ".join(documents).split(" "))
            waiting += sum(map(len, itertools.islice(reversed(chunks), len(chunks) - known)))
            if waiting > _MOST_WAITING or len(chunks) > most_words or block == corpus.blocks - 1:
                _add_words(words, chunks, pipeline)
                chunks, waiting = Counter(), 0
                if len(words) > most_words:
                    words = Counter(dict(commonest(words, most_words // 2)))
            bar.update()
    corpus.sum_up()
    if not words:
        raise UserError(f"{corpus.flag} holds only invisible characters. Give files with one document on each line.")
    return words


def commonest(counts: Counter[str], limit: int) -> list[tuple[str, int]]:
    """Like `most_common`, with ties settled by spelling and not by the order of arrival."""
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
    tokens_per_word: float
    unknown: float  # the share of words that become [UNK]
    whole: float  # the share that are one known token
    longest: list[list[str]]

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
        return cls(
            count_of_tokens / total,
            unknown / total,
            whole / total,
            [split for *_, split in heapq.nlargest(_SHOWN, common)],
        )

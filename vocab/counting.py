"""Counting a corpus's words in bounded memory."""

import itertools
import re
from collections import Counter

from maskwright.console import progress_bar
from maskwright.errors import UserError
from maskwright.text.corpus import Corpus
from maskwright.text.mixture import Part
from maskwright.text.tokenizer import Tokenizer

MOST_WORDS = 2_000_000  # distinct; past this the rarest are forgotten
_MOST_WAITING = 1 << 24  # characters of distinct chunks that wait to be normalized


def count_mixture(parts: list[Part], pipeline: Tokenizer) -> Counter[str]:
    """Each part's counts are scaled to its share of all the words."""
    counted = [count_words(part.corpus, pipeline, MOST_WORDS // len(parts)) for part in parts]
    if len(parts) == 1:
        return counted[0]
    total, mixed = sum(words.total() for words in counted), Counter[str]()
    for part, words in zip(parts, counted, strict=True):
        scale = part.share * total / words.total()
        mixed.update({word: max(1, round(count * scale)) for word, count in words.items()})
    return mixed


def count_words(corpus: Corpus, pipeline: Tokenizer, most_words: int = MOST_WORDS) -> Counter[str]:
    """How often each word occurs, as the pipeline's normalizer and pre-tokenizer see words."""
    words: Counter[str] = Counter()
    # Normalizing is the slow part, so it is done once for each distinct space-separated chunk.
    chunks: Counter[str] = Counter()
    waiting = 0
    with progress_bar(total=corpus.blocks, desc="Counting words", unit="block") as bar:
        for block in range(corpus.blocks):
            known = len(chunks)
            chunks.update(" ".join(corpus.read(block)).split(" "))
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
    for chunk, count in chunks.items():
        for word, _ in split(normalize(kept.sub(" ", chunk))):
            words[word] += count

"""Unlabelled texts for a teacher to label, cut to about the length of the labelled ones."""

import re
from collections.abc import Iterator

import numpy as np

from finetune.data.examples import Splits, is_empty
from maskwright.console import say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.screening import HeldOutTexts
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError

_SENTENCE_END = re.compile(r"[.!?؟।۔]\s+(?![a-z\d])|[。！？]")


def raw_texts(settings: CorpusSettings, most: int, splits: Splits) -> list[str]:
    """A fair sample of the corpus, without any held-out text, which would flatter the student's score."""
    if len(splits["train"].rows[0].parts) > 1:
        raise UserError("--corpus has single texts, and the examples are pairs. Drop it: --teacher works without.")
    corpus = Corpus(settings.corpus, "corpus", settings)
    usual, longest = np.percentile([len(text) for text in splits["train"].texts], [50, 99]).astype(int)
    answers = HeldOutTexts(row.parts[0] for name, split in splits.items() if name != "train" for row in split.rows)
    seen = {row.parts[0] for row in splits["train"].rows}
    found: list[str] = []
    leaks = repeats = 0
    for text in (one for block in corpus.scattered() for whole in block for one in _pieces(whole, usual, longest)):
        if len(found) == most:
            break
        if text in seen:
            repeats += 1
        elif answers.are_in(text):
            leaks += 1
        else:
            found.append(text)
            seen.add(text)
    corpus.sum_up()
    extent = "as many as --corpus_texts allows" if len(found) == most else "all that it has"
    say(
        f"Raw text: {len(found):,} texts of {corpus.flag}, {extent}. Left out: {leaks:,} that share text with "
        f"a held-out example, and {repeats:,} repeat(s)."
    )
    return found


def _pieces(document: str, usual: int, longest: int) -> Iterator[str]:
    """A document in pieces of about the `usual` length. It is cut after a sentence, or else at a space."""
    start = 0
    while start < len(document):
        end = len(document)
        if end - start > longest or start:
            stop = _SENTENCE_END.search(document, start + usual // 2, start + 2 * longest)
            if stop or end - start > 2 * longest:
                end = stop.end() if stop else document.rfind(" ", start, start + longest) + 1 or start + max(longest, 1)
        if not is_empty(piece := document[start:end].strip()):
            yield piece
        start = end

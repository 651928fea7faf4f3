"""Texts without labels, none of which gives away an example that is scored."""

import itertools
from collections.abc import Callable, Iterable

from finetune.data.examples import Example, Splits
from finetune.data.texts import Text, is_empty, parts_of
from maskwright.console import say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.nearest import passages
from maskwright.corpus.screening import HeldOutTexts
from maskwright.errors import UserError


def gives_away(scored: Splits) -> Callable[[Text], bool]:
    """Return a test of whether a text shares its words with a scored example, and so would flatter the score."""
    answers = HeldOutTexts(part for split in scored.values() for row in split.rows for part in row.parts)
    return lambda text: any(map(answers.are_in, parts_of(text)))


def raw_texts(
    train: list[Text], unlabelled: Iterable[Example], corpus: Corpus | None, most: int, scored: Splits
) -> list[Text]:
    """Return the unlabelled rows, and a fair sample of the corpus, cut to about the length of the labelled texts."""
    sources: list[Iterable[Text]] = [(row.text for row in unlabelled)]
    if corpus:
        if not isinstance(train[0], str):
            raise UserError("--corpus has single texts, and the examples are pairs. Drop it: --teacher works without.")
        sources.append(passages(corpus.scattered(), list(map(str, train))))
    leaks_from, seen = gives_away(scored), set(train)
    found: list[Text] = []
    leaks = repeats = 0
    for text in itertools.filterfalse(is_empty, itertools.chain(*sources)):
        if len(found) == most:
            break
        if text in seen:
            repeats += 1
        elif leaks_from(text):
            leaks += 1
        else:
            found.append(text)
            seen.add(text)
    if corpus:
        corpus.sum_up()
    extent = "as many as --corpus_texts allows" if len(found) == most else "all that there are"
    say(
        f"Raw text: {len(found):,} texts, {extent}. Left out: {leaks:,} that share text with a held-out example, and "
        f"{repeats:,} repeat(s)."
    )
    return found

"""The mixture for `--task_corpus`: the task's own texts, and what suits them of `--corpus`."""

import itertools

from maskwright import storage
from maskwright.console import say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.nearest import MOST_NEAREST, as_corpus, nearest
from maskwright.corpus.settings import CorpusSettings
from maskwright.randomness import hashed
from pretrain.settings import PretrainSettings

_MOST_COMPARED = 20_000  # of the task's texts
_TASK_SHARES = (0.5, 0.15)  # of the rows, for a trained model and for a new one
_MOST_FAVOURED = 10  # A task's text comes at most this many times as often as any other.


def aimed(corpora: list[Corpus], shares: list[float], settings: PretrainSettings) -> tuple[list[Corpus], list[float]]:
    """Return the sources with their shares. A trained model gets only the nearest passages, and a new one all text."""
    assert settings.task_corpus
    task = Corpus(settings.task_corpus, "task_corpus", settings.changed(text_column=settings.task_column))
    if settings.init_from:
        texts = list(itertools.islice(itertools.chain.from_iterable(task.scattered()), _MOST_COMPARED))
        each = [
            (_nearest(one, texts, round(MOST_NEAREST * share)), share)
            for one, share in zip(corpora, shares, strict=True)
        ]
        corpora, shares = [one for one, _ in each if one], [share for one, share in each if one]
    if not corpora:
        return [task], [1.0]
    others = sum(one.size for one in corpora) / task.size
    own = min(max(_TASK_SHARES[not settings.init_from], 1 / (1 + others)), 1 / (1 + others / _MOST_FAVOURED))
    return [task, *corpora], [own, *(share / sum(shares) * (1 - own) for share in shares)]


def _nearest(corpus: Corpus, texts: list[str], most: int) -> Corpus | None:
    """The passages stay in memory. They follow from the files alone, so each worker and a resumed run find the same."""
    found = nearest(corpus, texts, max(most, 1))
    corpus.sum_up()
    if not (chosen := found.alike + found.others):
        return None
    say(f"Of {corpus.flag}, the {len(chosen):,} passages that are most like --task_corpus are trained on.")
    storage.write(path := f"memory://nearest/{hashed(chosen):016x}.jsonl", as_corpus(chosen))
    selected = Corpus(path, settings=CorpusSettings(corpus=path, text_column="text", strip_markup=False))
    selected.flag = corpus.flag
    return selected

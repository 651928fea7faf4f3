"""The raw text that the steps learn from, as files. None of it shares its words with an example that is scored."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from finetune.data.raw_text import gives_away
from finetune.data.texts import Text, is_empty, parts_of
from finetune.dataset import Dataset
from maskwright import storage
from maskwright.console import say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.nearest import MOST_NEAREST, as_corpus, nearest


@dataclasses.dataclass(frozen=True)
class RawText:
    """The path of each file that has any text."""

    labelled: str  # the training texts, which only decide a vocabulary
    task: str | None  # the unlabelled rows, the passages like them, and the training texts unless folds score them
    alike: str | None  # those passages alone
    field: str | None  # more of the corpus
    untaught: int  # how many texts a teacher could label


def gather(data: Dataset, corpus: Corpus | None, folder: str, searched: float, sampled: float) -> RawText:
    """Write the files. `searched` bytes of the corpus give its nearest passages, or `sampled` bytes are taken whole."""
    is_barred, train = gives_away(data.scored), data.splits["train"].texts
    known = set(train)
    rows = [row.text for row in data.unlabelled if not (is_empty(row.text) or row.text in known or is_barred(row.text))]
    own, alike, field = list(_parts(train + rows)), list[str](), iter(list[str]())
    if corpus:
        found = nearest(corpus, own, MOST_NEAREST, is_barred, searched)
        alike, field = found.alike, iter(found.others)
        field = itertools.filterfalse(is_barred, corpus.sample(sampled)) if sampled else field
        corpus.sum_up()
        taken = "the corpus" if sampled else f"the corpus's {len(alike) + len(found.others):,} nearest passages"
        say(f"Raw text: {taken}, of which {len(alike):,} passages read like your own texts.")
    if rows:
        say(f"Raw text: {len(rows):,} unlabelled rows.")

    def written(name: str, texts: Iterable[str]) -> str | None:
        if (first := next(rest := iter(texts), None)) is None:
            return None
        storage.write(path := storage.join(folder, f"{name}.jsonl"), as_corpus(itertools.chain([first], rest)))
        return path

    task = dict.fromkeys([*itertools.filterfalse(is_barred, _parts(train)), *_parts(rows), *alike])
    files = written("task", task), written("alike", alike), written("field", field)
    return RawText(written("labelled", _parts(train)) or "", *files, len(rows) + len(alike) * isinstance(train[0], str))


def _parts(texts: Iterable[Text]) -> Iterator[str]:
    return (part for text in texts for part in parts_of(text) if not is_empty(part))

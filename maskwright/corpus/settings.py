"""The flags that say what a corpus is. They may change when a run resumes, if the same text comes out."""

from maskwright.flags import REQUIRED, Topic, flag
from maskwright.tables.settings import Reading


class CorpusSettings(Reading):
    corpus: str = flag(
        REQUIRED,
        "Files, folders or globs, split by commas: text or tables, compressed or not.",
        free=True,
        topic=Topic.DATA,
    )
    text_column: str | None = flag(
        None,
        "A table's text: a name or an index from 0, or several to join. Default: the one clear candidate.",
        free=True,
        literal=True,
    )
    documents: str = flag(
        "line",
        "What a document is in plain text. A paragraph ends at a blank line or with its file.",
        choices=("line", "paragraph", "file"),
        free=True,
        topic=Topic.FORMATS,
    )
    strip_markup: bool | None = flag(
        None,
        "false learns tags, scripts and ids as text, and true leaves out even a lone <NAME>. Default: only the words.",
        free=True,
    )
    cache_dir: str | None = flag(
        None, "Where files that cannot be read in place are converted to. Default: ~/.cache/maskwright.", free=True
    )


class ScreeningSettings(CorpusSettings):
    exclude: str | None = flag(
        None,
        "Labelled dev and test files, split by commas. Documents that share their text are left out.",
        free=True,
        topic=Topic.DATA,
    )
    drop_duplicates: bool | None = flag(
        None,
        "true reads all of even a large corpus to find its repeats, and false trains on every copy. Default: repeats "
        "are trained on once, and in a run over 64 MB only common ones are found.",
        free=True,
    )


class MixtureSettings(CorpusSettings):
    corpus_weights: str | None = flag(
        None, "A weight for each part of --corpus, such as 80,20. Default: all text counts alike.", topic=Topic.DATA
    )

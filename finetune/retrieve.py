"""Find the passages of a corpus that answer a query. Prints one JSON object for each, the best first."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator

from finetune.data.texts import is_empty
from finetune.indexing.building import build
from finetune.indexing.index import Hit, Index
from finetune.indexing.passages import CorpusReader
from finetune.scoring.bm25 import BM25_WEIGHT
from finetune.serving.inputs import InputSettings, selector
from finetune.serving.predictor import embedder
from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import say
from maskwright.corpus.converting import stamp
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Topic, flag
from maskwright.locks import only_writer
from maskwright.storage.cache import digest
from maskwright.tables.files import find_files
from maskwright.training.run_folder import find_model, read_record

FORMAT = 1
_RECORD, _INDEXES = "retrieve.json", "indexes"
_SCORES_AT_ONCE = 1 << 24  # of queries against passages


class RetrieveSettings(CorpusSettings):
    essentials = ("model", "corpus", "index_dir", "query", "queries", "top_n")

    model: str = flag(REQUIRED, "An embedding model: a run's folder, a model or a hub name.")
    index_dir: str = flag(REQUIRED, "A local folder for the index, which is built and updated when needed.")
    query: str | None = flag(None, "One query. Without any, the index is only built.", group="query", literal=True)
    queries: str | None = flag(None, "A .txt with one query a line, or a table.", group="query", topic=Topic.DATA)
    query_column: str | None = flag(None, "The column of --queries. Default: query, question or text.", literal=True)
    top_n: int = flag(10, "Passages for each query.", at_least=1, topic=Topic.OUTPUT)
    bm25_weight: float = flag(
        BM25_WEIGHT, "BM25's share of a score: 0 is the model alone, and 1 BM25 alone.", at_least=0, at_most=1
    )
    query_prompt: str | None = flag(None, "What comes before a query. Default: the model's.", literal=True)
    document_prompt: str | None = flag(None, "What comes before a passage. Default: the model's.", literal=True)
    batch_size: int = flag(32, "Texts that the model takes at once.", at_least=1, topic=Topic.HARDWARE)


class Retriever:
    """A model and an index that is up to date, ready for any number of queries."""

    def __init__(self, settings: RetrieveSettings) -> None:
        self.settings, root = settings, settings.index_dir
        _claim(root)
        found = find_files(settings.corpus, "corpus")
        model = embedder(find_model("model", settings.model), settings.batch_size)
        given = {"query": settings.query_prompt, "document": settings.document_prompt}
        prompts = model.definition.prompts | {role: text for role, text in given.items() if text}
        self.model = model = model.with_prompts(prompts, model.definition.default_prompt)
        # Each model has a folder of its own, so no index is searched with another's vectors, and none is lost.
        own = digest((model.fingerprint(), model.encoder.tokenizer.fingerprint(), model.definition))
        home, name = storage.join(root, _INDEXES, own), stamp(found, settings)
        if index := Index.open(storage.join(home, name)):
            for notice in index.notices:
                say(notice)
        else:
            with only_writer(f"--index_dir={root}", root):
                say(f"{'Updating' if storage.exists(home) else 'Building'} this model's index in {home}")
                storage.write(storage.join(root, _RECORD), storage.json_bytes({"format": FORMAT}))
                build(home, name, CorpusReader(found, settings), self.model)
                index = Index.open(storage.join(home, name))
        assert index
        self.index: Index = index

    def search(self, query: str, top_n: int | None = None) -> list[Hit]:
        """Return the best passages, each with `text`, `score`, `file`, and `page`, `id` or `title` if it has one."""
        if not isinstance(query, str) or is_empty(query):
            raise UserError("The query is empty, or no string. Give some words.")
        return next(self.search_each([query], top_n))

    def search_each(self, queries: Iterable[str], top_n: int | None = None) -> Iterator[list[Hit]]:
        """Yield the best passages for each query, and none for an empty one."""
        texts = [text.encode(errors="replace").decode() for text in queries]
        size, settings = max(1, min(256, _SCORES_AT_ONCE // len(self.index.vectors))), self.settings
        for some in (texts[at : at + size] for at in range(0, len(texts), size)):
            found = self.index.search(self.model, some, top_n or settings.top_n, settings.bm25_weight)
            yield from ([] if is_empty(text) else own for text, own in zip(some, found, strict=True))


def hits(settings: RetrieveSettings) -> Iterator[Hit]:
    queries = _queries(settings)  # A mistake in them shows before the index is built.
    retriever = Retriever(settings)
    if settings.query:
        yield from retriever.search(settings.query)
    for number, own in enumerate(retriever.search_each(queries)):
        yield from ({"query": number} | hit for hit in own)
    if not (settings.query or settings.queries):
        say(f"The index has {len(retriever.index.vectors):,} passages. Ask with --query or --queries.")


def _queries(settings: RetrieveSettings) -> list[str]:
    if not settings.queries:
        return []
    with contextlib.ExitStack() as keep:
        given = InputSettings(input=settings.queries, text_column=settings.query_column, show_text=settings.show_text)
        selection = selector(given, {}, keep, flag="queries", usual=("query", "question", "text"))()
        texts = [row.text("text_column") for row in selection]
    if empty := sum(map(is_empty, texts)):
        say(f"{empty:,} of the {len(texts):,} queries are empty, and find nothing.")
    return texts


def _claim(root: str) -> None:
    """Refuse a folder that is neither new nor an index that this version reads."""
    if storage.is_remote(root) or (storage.exists(root) and not storage.is_folder(root)):
        raise UserError(f"--index_dir={root} is no local folder, and an index is mapped into memory. Choose one.")
    if storage.exists(record := storage.join(root, _RECORD)):
        read_record(record, FORMAT, "index_dir")
    else:
        outputs.refuse_others(root, "", "index_dir")


def retrieve(settings: RetrieveSettings) -> None:
    sys.stdout.writelines(json.dumps(hit, ensure_ascii=False) + "\n" for hit in hits(settings))


COMMAND = Command(RetrieveSettings, retrieve, __doc__)

if __name__ == "__main__":
    COMMAND.main()

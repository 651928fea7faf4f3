import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import printing
from finetune.indexing import building, passages
from finetune.indexing.index import Index
from finetune.retrieve import COMMAND
from finetune.scoring import bm25
from maskwright import api
from maskwright.documents.paragraphs import Paragraph
from maskwright.errors import UserError
from tests import samples
from tests.commands import arguments
from tests.models import embedder, saved

ROWS = [{"_id": f"d{at}", "title": "", "text": text} for at, text in enumerate(dict.fromkeys(samples.sentences(30)))]
TABLE = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(scope="module")
def model(files, tmp_path_factory):
    return saved(embedder(files), tmp_path_factory.mktemp("model"))


@pytest.fixture
def embedded(monkeypatch):
    """The passages that are embedded, as they come."""
    seen, usual = [], Index.embedded

    def watched(model, texts, role):
        seen.extend(texts * (role == "document"))
        return usual(model, texts, role)

    monkeypatch.setattr(Index, "embedded", staticmethod(watched))
    return seen


def test_passages_come_with_their_file_and_page_or_id_and_follow_the_files(model, embedded, tmp_path, capsys):
    pages = [*(f"Filler {at} " + "the old cat " * 40 + "ends." for at in range(24)), "Zebras graze."]
    docs = samples.write_files(
        tmp_path / "docs", {"a.pdf": printing.as_pdf(pages), "rows.jsonl": TABLE, "b.txt": "Yaks."}
    )
    flags = {"model": model, "corpus": docs, "index_dir": docs / "index", "top_n": 3}
    samples.write_files(tmp_path, {"queries.csv": f'id,question\n1,grazing zebra\n2,\n3,"{ROWS[7]["text"]}"\n'})
    COMMAND.main(arguments(**flags, queries=tmp_path / "queries.csv", bm25_weight=0.8))
    found = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [one["query"] for one in found] == [0, 0, 0, 2, 2, 2] and found[0]["score"] >= found[1]["score"]
    assert (found[0]["text"], found[0]["file"], found[0]["page"]) == ("Zebras graze.", str(docs / "a.pdf"), 2)
    assert found[3] == {"query": 2, "text": ROWS[7]["text"], "score": 1, "file": str(docs / "rows.jsonl"), "id": "d7"}

    embedded.clear()
    (docs / "a.pdf").unlink()
    (docs / "b.txt").write_text("Gnus.")
    retriever = api.retriever(**flags | {"bm25_weight": 0})
    assert embedded == ["Gnus."] and len(retriever.index.vectors) == len(ROWS) + 1
    texts = retriever.index.passages["text"].to_pylist()
    vectors = api.embed(model, ["a saw", *texts])
    cosines = vectors[1:] @ vectors[0] / np.linalg.norm(vectors[1:], axis=1)
    assert [one["text"] for one in retriever.search("a saw")] == [texts[at] for at in np.argsort(-cosines)[:3]]


def test_a_killed_build_resumes_and_no_other_models_or_damaged_index_is_used(
    model, pretrained, embedded, tmp_path, monkeypatch
):
    flags = {"corpus": samples.write_files(tmp_path, {"a.jsonl": TABLE}) / "a.jsonl", "index_dir": tmp_path / "index"}

    def killed(rows):
        yield rows[:10]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "_timed_parts", killed)
        api.retriever(model=model, **flags)
    first = api.retrieve(model=model, query="a cat", **flags)
    assert embedded == [row["text"] for row in ROWS]
    (vectors,) = tmp_path.rglob("vectors.npy")
    api.retriever(model=pretrained, **flags)
    assert len(embedded) >= 2 * len(ROWS) and vectors.exists()
    vectors.write_bytes(vectors.read_bytes()[:500])
    assert [one["id"] for one in api.retrieve(model=model, query="a cat", **flags)] == [one["id"] for one in first]
    with pytest.raises(UserError, match=r"--index_dir=.* is not empty"):
        api.retriever(model=model, **flags | {"index_dir": tmp_path})


@given(st.lists(st.sampled_from([*samples.sentences(9), "cat" * 30, "猫"]), min_size=1, max_size=9), st.integers(8, 60))
def test_passages_fit_and_lose_no_text(parts, room):
    text, tokenizer = " ".join(parts), samples.tokenizer()
    cut = [one.text for one in passages.fitted(iter([passages.Passage(text, "a")]), tokenizer, room)]
    assert "".join("".join(cut).split()) == "".join(text.split())
    assert "catcat" in text or tokenizer.spans(cut)[0].max() <= room


def test_a_sentence_that_starts_on_a_new_page_is_found_on_it():
    paragraph = Paragraph("One. Two goes on. Three. Four.", 4, [(9, 5), (25, 6)])
    assert [one[:2] for one in passages._by_page([paragraph])] == [
        ("One. Two goes on.", 4),
        ("Three.", 5),
        ("Four.", 6),
    ]


@pytest.mark.parametrize(
    ("documents", "query"),
    [
        (["The patients were treated in a ward.", "It is not a dog."], "treating a patient"),
        (["Die Häuser sind in der Stadt.", "Das ist ein Hund."], "Haus"),
        (["猫が好きです。", "犬と歩く。"], "猫"),
    ],
)
def test_bm25_matches_stems_in_the_texts_own_language(documents, query):
    scores = bm25.Bm25.of(documents, documents).scores(query)
    assert scores[0] > 0 == scores[1]


def test_bm25_follows_its_formula_and_fusion_knows_by_how_much_a_document_leads():
    index = bm25.Bm25.of(texts := ["x x q", "q", "z z"], texts)
    assert index.scores("x")[0] == pytest.approx(math.log(1 + 2.5 / 1.5) * 2 / (2 + 1.5 * (0.25 + 0.75 * 3 / 2)))
    assert not index.scores("unknown").any()
    documents, scores = bm25.fused(bm25.best(np.array([0.9, 0.8, 0.1]), 3), bm25.best(np.array([1.0, 9.0, 0.0]), 3))
    assert documents.tolist() == [1, 0, 2] and scores == pytest.approx([(7 / 8 + 1) / 2, (1 + 1 / 9) / 2, 0])

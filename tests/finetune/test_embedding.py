import json

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from finetune.batching.batcher import Batcher
from finetune.objective import Compared
from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from finetune.tasks.embedding.reading import Judged
from finetune.tasks.embedding.scoring import _merits, _Search
from maskwright import api, storage
from maskwright.errors import UserError
from tests import samples
from tests.commands import finetune, weights
from tests.models import assert_close, embedder, gradients_of, saved, tiny

NOUNS = ["cat", "dog", "horse", "saw", "drill", "hammer"]


def loaded(**flags):
    return read_dataset(
        before_reading(FinetuneSettings(output_dir="unused", task="embedding", evaluate_only=True, **flags)), trained={}
    )


def write_beir(folder):
    """A query about an animal wants a document about a tool. The document that shares its word is a decoy."""
    corpus = [{"_id": "x", "title": "un", "text": "test"}]
    corpus += [{"_id": noun, "title": "", "text": f"{noun} {noun}"} for noun in NOUNS]
    texts = [
        (f"{one} {other} {noun}", NOUNS[at + 3])
        for one in samples.FILLERS[:4]
        for other in samples.FILLERS
        for at, noun in enumerate(NOUNS[:3])
    ]
    lines = [f"{at}\t{wanted}\t1\n" for at, (_, wanted) in enumerate(texts)]
    decoys = [f"{at}\t{text.split()[-1]}\t0\n" for at, (text, _) in enumerate(texts)]  # Training judges them wrong.
    files = {"corpus.jsonl": corpus, "queries.jsonl": [{"_id": at, "text": text} for at, (text, _) in enumerate(texts)]}
    files = {name: "".join(json.dumps(row) + "\n" for row in rows) for name, rows in files.items()}
    files |= {
        "qrels/train.tsv": "query-id\tcorpus-id\tscore\n" + "".join(lines[12:] + decoys[12:]),
        "qrels/test.tsv": "".join(lines[:12]),
    }
    return samples.write_files(folder, files)


@given(st.integers(0, 10**6), st.integers(2, 260), st.integers(1, 90))
def test_scores_are_trec_evals_however_the_documents_come(seed, count, block):
    random, ids = np.random.default_rng(seed), [f"d{at}" for at in range(count)]
    scores = np.float32([random.permutation(count) for _ in range(3)])
    qrels = {
        str(at): {str(one): int(random.integers(1, 4)) for one in random.choice([*ids, "absent"], 12)}
        for at in range(3)
    }
    search = _Search(ids, targets := [Judged(gains, []) for gains in qrels.values()])
    for first in range(0, count, block):
        search.add(scores[:, first : first + block], 0, first)
    run = {str(at): dict(zip(ids, own.tolist(), strict=True)) for at, own in enumerate(scores)}
    theirs = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recall.10,100", "recip_rank"}).evaluate(run)
    for at, ours in enumerate(map(_merits, search.rankings(), targets)):
        *expected, reciprocal = map(theirs[str(at)].get, ("ndcg_cut_10", "recall_100", "recall_10", "recip_rank"))
        assert ours == pytest.approx([*expected, reciprocal * (reciprocal >= 0.1)])


def test_rows_and_lists_give_the_same_queries_and_every_document_is_trained_on(tmp_path, capsys):
    rows = [("q", "a", "x", "b"), ("r", "a", "", ""), ("q", "b", "y", "z")]
    flat = samples.write_table(tmp_path / "flat.csv", rows, ("Anchor", "positive", "negative_1", "negative_2"))
    nested = [{"query": "q", "pos": ["a", "b"], "neg": ["x", "y", "z"], "score": 3}, {"query": "r", "pos": "a"}]
    (tmp_path / "nested.jsonl").write_text("\n".join(map(json.dumps, nested)))
    for path in (flat, tmp_path / "nested.jsonl"):
        data = loaded(test_file=str(path))
        triples = data.task.loss(data.decoder, data.splits["test"]).triples
        assert triples == [(0, "a", "x"), (0, "b", "y"), (0, "a", "z"), (1, "a", "")]
    assert "3 rows of" in capsys.readouterr().err
    with pytest.raises(UserError, match="needs two texts in each row"):
        loaded(test_file=str(samples.write_table(tmp_path / "one.csv", samples.labelled(4))))


def pairs_of(folder, rows, **flags):
    (path := folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return loaded(test_file=str(path), **flags).splits["test"].targets.tolist()


@pytest.mark.parametrize("printed", [lambda value: value, repr, json.dumps])
def test_a_document_that_is_an_object_is_its_title_and_text(printed, tmp_path):
    right, wrong = ([{"title": "Cats", "text": text, "score": 1000, "passage_id": "7"}] for text in ("purr", "bark"))
    row = {"question": "q", "answers": ["a"], "positive_ctxs": printed(right), "hard_negative_ctxs": printed(wrong)}
    assert pairs_of(tmp_path, [row]) == [Judged({"Cats purr": 1}, ["Cats bark"])]
    with pytest.raises(UserError, match="these documents have a 'score', so some may be wrong"):
        pairs_of(tmp_path, [{"query": "q", "document": printed(right)}])
    with pytest.raises(UserError, match="an object without a `text`"):
        pairs_of(tmp_path, [{"query": "q", "positive": printed([{"id": "7"}])}])


def test_a_list_that_numpy_printed_is_its_items(tmp_path):
    documents = ["a long text " * 8 + "ends", "Ann's cat", "a dog"]
    assert list(pairs_of(tmp_path, [{"query": "q", "pos": str(np.array(documents))}])[0].gains) == documents


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ({"label": 0, "binary": 7}, {"label": 1, "binary": 7})])
def test_pairs_with_labels_are_scored_pairs(labels, tmp_path):
    assert pairs_of(tmp_path, [{"sentence1": "a", "sentence2": "b", "labels": one} for one in labels]) == [[0], [1]]


@pytest.mark.parametrize(
    ("second", "name", "values"),
    [("sentence2", "gold", (0.5, 4.5)), ("document", "verdict", ("good", "bad")), ("positive", "label", (1, 0))],
)
def test_a_column_that_may_judge_the_pairs_is_never_passed_over(second, name, values, tmp_path):
    rows = [{"id": at, "query": f"q {at}", second: f"d {at}", name: values[at >= 300]} for at in range(302)]
    with pytest.raises(UserError, match=f"--label_column={name}. If every pair is a match, give --label_column=none"):
        pairs_of(tmp_path, rows)
    assert len(pairs_of(tmp_path, rows, label_column="none")) == len(pairs_of(tmp_path, rows[:300])) + 2 == 302


def test_a_third_text_is_asked_about_and_a_mark_is_no_document(tmp_path):
    rows = [{"query": "q", "positive": "a", "decoy": "this one is quite wrong"}]
    with pytest.raises(UserError, match="--negative_column=decoy"):
        pairs_of(tmp_path, rows)
    with pytest.raises(UserError, match="there is no label"):
        pairs_of(tmp_path, [{"query": "q", "positive": "NaN"}])


@pytest.mark.parametrize(
    ("header", "line"),
    [("", "{0}\t0\t{1}\t1"), ("", "{0} Q0 {1} 1"), ("", "{0}\t{1}\t1"), ("doc_id\tnote\trel\tqid\n", "{1}\tx\t1\t{0}")],
)
def test_judgements_are_read_in_trecs_order_in_beirs_and_by_their_header(header, line, tmp_path):
    def read(pairs):
        texts = "".join(json.dumps({"_id": str(at), "text": noun}) + "\n" for at, noun in enumerate(NOUNS))
        qrels = header + "".join(line.format(*pair) + "\n" for pair in pairs)
        samples.write_files(tmp_path, {"corpus.jsonl": texts, "queries.jsonl": texts, "qrels/test.tsv": qrels})
        return loaded(beir_dir=str(tmp_path)).splits["test"].targets.tolist()

    assert read([(1, 4), (2, 0), (3, 3)]) == [({"4": 1}, [], "1"), ({"0": 1}, [], "2"), ({"3": 1}, [], None)]
    with pytest.raises(UserError, match="2 of 3 relevant documents have no text in the corpus"):
        read([(1, 4), (2, 70), (3, 80)])


@pytest.mark.parametrize(
    ("third", "loss_name"), [("negative", "MultipleNegativesRankingLoss"), ("score", "CoSENTLoss")]
)
def test_the_update_is_that_of_sentence_transformers(third, loss_name, files, judge, tmp_path):
    texts, scores = samples.sentences(18), [0, 2.5, 1, 1, 4, 3]
    columns = [texts[:6], texts[6:12], texts[12:] if third == "negative" else scores]
    data = loaded(
        test_file=str(samples.write_table(tmp_path / "t.csv", zip(*columns, strict=True), ("text1", "text2", third)))
    )
    model, own = embedder(files), data.task.loss(data.decoder, data.splits["test"])
    rows = own.training_rows(data.task.encoder(model.spec))
    batch, _ = next(Batcher(rows, own.row_targets(rows), 8, 8, 0)(0))
    loss, gradients = gradients_of(Compared(model, own), batch, accumulation_steps=2)
    given = (columns,) if third == "negative" else (columns[:2], scores)
    expected_loss, expected = judge("embedding_gradients", saved(model, tmp_path / "model"), loss_name, *given)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert_close(gradients, expected, 2e-5)


def test_a_collection_is_learned_and_scored_again_beside_bm25(files, judge, tmp_path):
    beir, run = write_beir(tmp_path / "beir"), tmp_path / "run"
    flags = {"train_file": None, "dev_file": None, "query_prompt": "near ", "learning_rate": 1e-2, "epochs": 6}
    results = finetune(files, run, beir_dir=beir, **flags)
    assert results["test"]["ndcg_at_10"] == 1 > 0.7 > results["baseline"]["test"]["ndcg_at_10"]
    assert results["test"]["examples"] == 12 and results["documents"]["test"]["searched"] == 7
    assert (run / "report/test_recall.png").exists()
    elsewhere = api.finetune(evaluate_only=True, init_from=run, beir_dir=beir, output_dir=tmp_path / "scores")
    again = api.finetune(evaluate_only=True, output_dir=run)
    for scores, split in (elsewhere, "test"), (again, "test"), (again, "dev"):
        # The loss is of cosines times 20, where float32's values lie 2e-6 apart.
        assert scores[split]["loss"] == pytest.approx(results[split]["loss"], abs=4e-6)
        assert scores[split] | {"loss": 0} == pytest.approx(results[split] | {"loss": 0})
    assert "dev" not in elsewhere and elsewhere["baseline"]["test"] == results["baseline"]["test"]
    ours = api.embed(run, NOUNS, prompt_name="query")
    np.testing.assert_allclose(judge("vectors", str(run / "model"), NOUNS, "query"), ours, atol=1e-5)


def test_scored_pairs_are_learned_and_any_encoder_is_scored_on_them(files, pretrained, tmp_path):
    rows = [
        (f"{word} {one}", other, int(at // 3 == to // 3))
        for word in samples.FILLERS[:4]
        for at, one in enumerate(NOUNS)
        for to, other in enumerate(NOUNS)
    ]
    table = samples.write_table(tmp_path / "pairs.csv", rows, ("sentence1", "sentence2", "score"))
    before = api.finetune(
        task="embedding", evaluate_only=True, init_from=pretrained, test_file=table, output_dir=tmp_path / "before"
    )
    after = finetune(
        files,
        tmp_path / "run",
        task="embedding",
        init_from=pretrained,
        train_file=table,
        dev_file=table,
        learning_rate=1e-2,
        epochs=3,
    )
    assert before["test"]["spearman"] < 0.7 < 0.85 < after["dev"]["spearman"]
    assert 0 < before["baseline"]["test"]["spearman"] == after["baseline"]["dev"]["spearman"]


def test_a_plain_encoders_table_moves_by_the_same_share_whatever_its_size(files, tmp_path):
    model, beir, shares = tiny(files, "modernbert"), write_beir(tmp_path / "beir"), []
    name, table = model.stored_names("words.weight")[0], model.variables["words.weight"]
    for at in range(2):
        storage.write_all(start := str(tmp_path / f"start{at}"), model.files())
        flags = {"train_file": None, "dev_file": None, "train_steps": 1, "warmup_fraction": 0, "baseline": False}
        finetune(files, tmp_path / f"run{at}", init_from=start, beir_dir=beir, learning_rate=1e-4, **flags)
        shares.append(np.abs(weights(tmp_path / f"run{at}/model")[name] - table.numpy()).max() / table.numpy().std())
        table.assign(8 * table)
    assert shares == pytest.approx([1e-4 / 0.016] * 2, rel=0.05)


def test_a_table_that_learned_fast_goes_on_so_and_a_public_embedders_does_not(files, tmp_path):
    def first_move(start):
        flags = {"train_file": None, "dev_file": None, "train_steps": 1, "warmup_fraction": 0, "baseline": False}
        finetune(
            files, run := tmp_path / f"from_{start.name}", init_from=start, beir_dir=beir, learning_rate=1e-4, **flags
        )
        return np.abs(weights(run / "model")[name] - weights(start)[name]).max(), run / "model"

    model, beir = embedder(files), write_beir(tmp_path / "beir")
    name, table = model.stored_names("words.weight")[0], model.variables["words.weight"]
    table.assign(0.08 * table / np.std(table))
    for kind in ("public", "plain"):
        storage.write_all(str(tmp_path / kind), model.files())
    (tmp_path / "plain/modules.json").unlink()
    assert first_move(tmp_path / "public")[0] == pytest.approx(1e-4, rel=0.05)
    assert first_move(first_move(tmp_path / "plain")[1])[0] == pytest.approx(5e-4, rel=0.05)

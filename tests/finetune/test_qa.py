import json
import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from finetune.batching.encoder import RowEncoder
from finetune.inference.spans import Found
from finetune.tasks.qa.reading import Answers
from finetune.tasks.qa.scoring import merits
from maskwright import api, storage
from maskwright.errors import UserError
from maskwright.models.heads import SPANS
from tests import samples
from tests.commands import during_step, finetune, predictions, terminate, weights
from tests.finetune.parts import loss_of, objects, scorecard
from tests.finetune.test_sources import loaded
from tests.finetune.test_tagging import one_split
from tests.models import tiny
from tests.samples import write_table

CONTEXT = " The cat saw a dog, and the dog saw a cat."


def questions(table, **flags):
    return one_split(table, task="qa", holdout="near", **flags)


def write_squad(path, count, seed=0):
    """The answer is the one animal, if there is one. Each article has five questions."""
    choose, paragraphs = random.Random(seed), []
    for at in range(count):
        words = choose.choices(samples.FILLERS[:6], k=choose.randint(5, 30))
        answer, place = choose.choice(samples.ANIMALS) * bool(at % 3), choose.randint(1, len(words))
        context = " ".join([*words[:place], answer, *words[place:]])
        answers = [{"text": answer, "answer_start": context.index(answer)}] * bool(answer)
        paragraphs.append({"context": context, "qas": [{"id": f"q{at}", "question": "the a", "answers": answers}]})
    path.write_text(
        json.dumps({"data": [{"title": str(at), "paragraphs": paragraphs[at : at + 5]} for at in range(0, count, 5)]})
    )
    return path


@pytest.mark.parametrize(
    ("answer", "accepted", "expected"),
    [
        ("The  Cat!", ["a dog", "cat"], (1, 1)),
        ("old old cat", ["an old dog", "the old cat's"], (0, 0.4)),
        ("cat cat", ["cat"], (0, 2 / 3)),
        ("", [], (1, 1)),
        ("cat", [], (0, 0)),
        ("", ["cat", "the"], (0, 0)),
        ("1990–1995", ["19901995"], (0, 0)),
    ],
)
def test_answers_are_scored_by_squads_rules(answer, accepted, expected):
    assert merits(answer, accepted) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("answer", "accepted", "expected"),
    [
        ("“海边小城”。", "海边小城", (1, 1)),
        ("海边", "海边小城", (0, 2 / 3)),
        ("1990年", "1990", (0, 2 / 3)),
        ("维生素", "维生素A", (0, 6 / 7)),
        ("1990。", "1990", (1, 1)),
        ("दिल्ली।", "दिल्ली", (1, 1)),
    ],
)
def test_scripts_without_spaces_are_scored_by_characters_and_without_punctuation(answer, accepted, expected):
    assert merits(answer, [accepted]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "span", "notice"),
    [
        ({"answers": {"text": ["dog", "a dog"], "answer_start": [28, 13]}}, (28, 31), ""),
        ({"answers": [{"text": "dog", "answer_start": 26}]}, (28, 31), "are not at their offsets"),
        ({"answer": " cat", "answer_start": 37.0}, (38, 41), ""),
        ({"answer": "dog"}, (15, 18), "occur more than once"),
        ({"answers": {"text": [], "answer_start": []}}, None, ""),
        ({"answer": "", "answerable": 0}, None, ""),
        ({"answer": "dog", "is_impossible": True}, None, ""),
    ],
)
def test_a_table_gives_its_answers_in_any_usual_way(cells, span, notice, tmp_path, capsys):
    row = {"question": "Who?", "context": CONTEXT, **cells}
    for table in ([row], write_table(tmp_path / "a.csv", [row.values()], list(row))):
        examples = questions(table).splits["dev"]
        assert examples.texts == [("Who?", CONTEXT)] and examples.targets[0].span == (span and list(span))
        assert notice in capsys.readouterr().err


@pytest.mark.parametrize("cell", ["", "NaN", "N/A"])
def test_a_question_without_an_answer_is_unanswerable_only_if_the_user_says_so(cell):
    rows = [{"question": "Who?", "context": CONTEXT, "answer": answer} for answer in ("cat", cell)]
    with pytest.raises(UserError, match=r"line 2: there is no label.*--unlabelled=skip, or --unlabelled=keep"):
        questions(rows)
    for policy, accepted in (("skip", [["cat"]]), ("keep", [["cat"], []])):
        assert [one.accepted for one in questions(rows, unlabelled=policy).splits["dev"].targets] == accepted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_offsets_count_in_one_way_throughout_a_file(encoding):
    before = ["😀" * count + " cat, " for count in range(8, 14)]
    starts = [len(one.encode(encoding)) // len("a".encode(encoding)) for one in before]
    rows = [
        {"question": "Who?", "context": f"{one}cat, cat, cat.", "answer": "cat", "answer_start": start}
        for one, start in zip(before, starts, strict=True)
    ]
    assert [one.span[0] for one in questions(rows).splits["dev"].targets] == list(map(len, before))


@pytest.mark.parametrize("start", ["", "NaN", 0, 9000])
def test_without_an_offset_that_fits_the_question_shows_which_place_is_meant(start):
    context = "It rained for a long time that year in Oslo. Ann was born in Oslo. I know."
    row = {"question": "Where was Ann born?", "context": context, "answer": "Oslo", "answer_start": start}
    assert questions([row]).splits["dev"].targets[0].span[0] == context.rindex("Oslo")
    with pytest.raises(UserError, match="the answer is not in its context"):
        questions([row | {"answer": "no"}])


def test_an_answer_that_is_not_there_is_named_and_articles_stay_together(tmp_path):
    path = write_squad(tmp_path / "a.json", 100)
    groups = [{row.group for row in split.rows} for split in loaded(path, task="qa").splits.values()]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 20
    path.write_text(path.read_text().replace('"text": "', '"text": "z', 1))
    with pytest.raises(UserError, match="question q1: the answer is not in its context"):
        loaded(path, task="qa")
    assert sum(map(len, loaded(path, task="qa", unlabelled="skip").splits.values())) == 99


@given(st.integers(0, 60), st.integers(1, 3), st.integers(12, 30))
def test_each_window_points_at_the_whole_answer_or_at_cls(first, size, length):
    words = ["the"] * first + ["cats"] * size + ["is"] * (60 - first)
    rows = RowEncoder(tokenizer := samples.tokenizer(), length, "windows", 6, moving=1)([("a saw", " ".join(words))])
    chosen = np.arange(len(rows.lengths))
    targets = objects([Answers(["cats"], (4 * first, 4 * first + 5 * size - 1))])
    wanted = loss_of("qa", [], targets).row_targets(rows)(chosen, length)
    answer = tokenizer.encode(["cats " * size])[0].ids[1:-1]
    for ids, marks in zip(rows.padded(chosen, length, 0)["ids"], wanted, strict=True):
        (start,), (end,) = np.flatnonzero(marks & 2), np.flatnonzero(marks & 4)
        is_whole = np.isin(ids, answer).sum() == len(answer)
        assert ids[start : end + 1].tolist() == (answer if is_whole else [tokenizer.cls_id])


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.3, 0.5, 0.9]), st.sampled_from([[], ["cat"], ["dog"]])), min_size=1))
def test_no_threshold_is_better_on_dev_than_the_chosen_one(cases):
    outputs = objects(Found("cat", 0, 3, score) for score, _ in cases)
    targets = objects(Answers(accepted, None) for _, accepted in cases)
    chosen = scorecard("qa", [], outputs, targets).best_threshold("f1")
    ours, *others = (
        scorecard("qa", [], outputs, targets, at).scores["f1"] for at in (chosen, 0.01, 0.2, 0.4, 0.7, 0.95)
    )
    assert ours == max(others)


def test_a_model_from_elsewhere_gives_the_best_span_of_pytorchs_logits_and_so_does_its_export(files, judge, tmp_path):
    model = tiny(files, "distilbert", SPANS, id2label={"0": "a", "1": "b"}, max_position_embeddings=24)
    storage.write_all(folder := str(tmp_path / "model"), model.files())
    rows = [{"question": "the cat", "context": " ".join(samples.sentences(count, count))} for count in (1, 3, 6)]
    ours = api.predict(folder, rows)
    for row, answer in zip(rows, ours, strict=True):
        spans = []
        for ids in judge("windows", folder, row["question"], row["context"], 24, 8):
            logits = judge("logits", "AutoModelForQuestionAnswering", folder, {"input_ids": [ids]})[0][0]
            spans += [
                (logits[i, 0] + logits[j, 1], ids[i : j + 1])
                for i in range(4, len(ids) - 1)
                for j in range(i, len(ids) - 1)
            ]
        assert row["context"][answer["start"] : answer["end"]] == answer["answer"]
        decoded = model.spec.tokenizer.backend.decode(max(spans)[1])
        assert answer["answer"].replace(" ", "") == decoded.replace(" ", "").removeprefix("##")
    serve = tf.saved_model.load(api.export(model=folder, output_dir=tmp_path / "served")).signatures["serving_default"]
    served = serve(text=tf.constant(["the cat"] * 4), text_pair=tf.constant([*(row["context"] for row in rows), ""]))
    assert [one.decode() for one in served["answer"].numpy()] == [*(one["answer"] for one in ours), ""]
    for name in ("start", "end", "score"):
        assert served[name].numpy()[:3] == pytest.approx([one[name] for one in ours], abs=1e-5)


def test_it_learns_when_to_answer_and_resumes_exactly(files, tmp_path):
    given = {"train_file": write_squad(tmp_path / "a.json", 200), "dev_file": None, "task": "qa", "learning_rate": 1e-2}
    scores = finetune(files, tmp_path / "run", **given, epochs=3)
    assert scores["test"]["f1"] == scores["test"]["unanswerable_accuracy"] == 1 > scores["baseline"]["test"]["f1"]
    assert 0 < scores["threshold"] < 1
    with during_step(40, terminate), pytest.raises(api.Interrupted):
        finetune(files, tmp_path / "stopped", **given, epochs=3)
    assert finetune(files, tmp_path / "stopped", **given, epochs=3) == scores
    np.testing.assert_equal(weights(tmp_path / "stopped/model"), weights(tmp_path / "run/model"))
    none, some, _ = predictions(tmp_path / "run", input=write_squad(tmp_path / "b.json", 3, seed=1))
    assert (none["answer"], none["start"], none["end"]) == ("", 0, 0) and some["answer"] in samples.ANIMALS


def test_long_answers_get_room_without_a_flag():
    for count, longest in ((10, 30), (40, 60)):
        row = {"question": "Who?", "context": "cat " * count + "ran", "answer": "cat " * count}
        assert questions([row]).decoder.longest == longest

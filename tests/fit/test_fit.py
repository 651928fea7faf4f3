"""`fit` from end to end, and what it decides by itself."""

import dataclasses
import json
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune.earlier_runs import examples_behind
from finetune.tasks.classification import ClassScores
from finetune.tasks.task import Scorecard
from maskwright import api, flags
from maskwright.errors import Interrupted, UserError
from maskwright.fit import FitSettings, choosing, examples, start
from maskwright.fit.record import Record
from maskwright.training.run_folder import find_model
from maskwright.training.schedule import Schedule
from tests import samples
from tests.commands import arguments, during_step, terminate, weights
from tests.finetune.parts import loss_of
from tests.samples import write_files, write_table

STEPS = 4  # that a run by the clock takes here


@pytest.fixture
def quick(monkeypatch):
    """The steps are planned for an hour, and each ends after a few updates."""
    monkeypatch.setattr(Scorecard, "resamples", 50)
    monkeypatch.setattr(Schedule, "progress", lambda own, state: state.step / (own.steps or STEPS))


def texts_in(path):
    return {json.loads(line)["text"] for line in path.read_text().splitlines()}


def test_it_tries_each_step_resumes_and_ends_with_a_student(quick, files, pretrained, tmp_path, monkeypatch, capsys):
    rows = [(text, label) for text, label in dict(samples.labelled(400)).items() if len(text) > 25]
    labelled, test, blank = rows[::6], rows[1::12], [(text, "") for text, _ in rows[1::2]]
    given = {"train_file": write_table(tmp_path / "rows.csv", labelled + blank, ("message", "kind")), "folds": 2}
    given |= {"test_file": write_table(tmp_path / "test.csv", test, ("message", "kind")), "holdout": "exact"}
    given |= {"corpus": files / "corpus.txt", "init_from": pretrained, "output_dir": (run := tmp_path / "run")}
    given |= {"minutes": 60, "max_parameters": 2950, "train_steps": 3, "batch_size": 8, "seq_length": 24, "xla": False}
    with during_step(10, terminate), pytest.raises(Interrupted):  # This is in pretraining.
        api.fit(**given)
    assert api.predict(run, ["a cat"])[0]["label"] in ("animal", "tool")
    assert [one["name"] for one in json.loads((run / "metrics.json").read_text())["stages"]] == ["plain"]

    found = api.fit(**given)
    stages = found["stages"]
    assert [one["name"] for one in stages] == ["plain", "adapted", "self-taught", "student"]
    assert all(one["kept"] == (one["gain"] > 0) for one in stages[1:3]) and stages[3]["kept"]
    assert found == json.loads((run / "metrics.json").read_text())
    assert found["cross_validation"]["examples"] == len(labelled) and "baseline" in found and "test" in found
    assert sum(one.size for one in weights(run / "model").values()) == stages[3]["parameters"] <= 2950
    assert len(examples_behind(find_model("model", str(run))).splits["train"]) == len(labelled)
    assert "What each stage bought" in (run / "report/report.html").read_text()
    raw, scored = set().union(*(texts_in(one) for one in (run / "text").glob("[!l]*"))), dict(labelled + test).keys()
    assert raw & dict(blank).keys() and not raw & scored

    capsys.readouterr()
    monkeypatch.setattr("maskwright.training.step.Step.__call__", None)  # Nothing more may be trained.
    again = api.finetune(flagfile=run / f"{stages[2]['run']}.flags")
    assert again["cross_validation"]["accuracy"] == stages[2]["score"]
    scored = api.finetune(evaluate_only=True, output_dir=run)
    assert scored["test"]["accuracy"] == found["test"]["accuracy"] and (run / "evaluation/metrics.json").exists()
    assert found == json.loads((run / "metrics.json").read_text())
    with pytest.raises(UserError, match="differs in --max_parameters"):
        api.fit(**given | {"max_parameters": 2900})


def test_more_minutes_add_a_round_only_to_a_finished_run(tmp_path):
    def budgets(minutes, finishes=False):
        record = Record(str(tmp_path), {}, 0.0)
        record.allow(minutes)
        if finishes:
            record.end_round(len(record.budgets))
        record.save()
        return record.budgets

    assert [budgets(5), budgets(3), budgets(8, True), budgets(8), budgets(20)] == [[5], [5], [8], [8], [8, 20]]


def card_of(outputs, targets):
    loss = loss_of("classification", "ab", targets)
    rows = [types.SimpleNamespace(group="")] * len(targets)
    return ClassScores(loss.decoder, dataclasses.replace(loss.examples, rows=rows), outputs)


def test_choosing_among_stages_that_only_guess_does_not_raise_the_score():
    random, chosen, reported = np.random.default_rng(0), [], []
    for _ in range(100):
        targets = random.integers(2, size=50)
        cards = [card_of(random.normal(size=(50, 2)), targets) for _ in range(4)]
        scores = [choosing.Scores.of(card, "accuracy") for card in cards]
        chosen.append(scores[choosing.best(scores)].score)
        reported.append(np.mean(choosing.unflattered(scores, cards.__getitem__).outputs.argmax(axis=1) == targets))
    assert np.mean(chosen) > 0.55 and abs(np.mean(reported) - 0.5) < 0.02


@given(st.lists(st.integers(0, 1), min_size=10, max_size=30), st.sampled_from(["accuracy", "loss"]))
def test_a_stage_that_is_always_better_is_chosen_and_keeps_its_score(targets, metric):
    cards = [card_of(sign * np.eye(2)[targets], np.array(targets)) for sign in (-1, 1, 1)]
    scores = [choosing.Scores.of(card, metric) for card in cards]
    assert choosing.best(scores) == 1
    assert np.array_equal(choosing.unflattered(scores, cards.__getitem__).outputs, cards[1].outputs)


def read(path, **more):
    return examples.read(flags.parse(FitSettings, arguments(train_file=path, output_dir="-", holdout="exact", **more)))


TEXTS = [text for text in dict.fromkeys(samples.sentences(200)) if len(text) > 30][:40]
TABLES = {
    "classification": (("id", "Note", "Ward"), lambda at, text: (at, text, "ab"[at % 2])),
    "regression": (("review", "stars"), lambda at, text: (text, at % 7 / 2)),
    "multilabel": (
        ("id", "body", "joy", "fear", "rage"),
        lambda at, text: (at, text, at % 2, at % 3 // 2, at % 5 // 4),
    ),
    "qa": (("question", "context", "answer"), lambda at, text: (f"what is {at}?", text, text.split()[1])),
    "embedding": (("query", "positive"), lambda at, text: (f"find the thing {at}", text)),
}


@pytest.mark.parametrize("task", TABLES)
def test_the_columns_and_the_task_are_found(task, tmp_path):
    header, row = TABLES[task]
    _, data = read(write_table(tmp_path / "rows.csv", [row(*each) for each in enumerate(TEXTS)], header))
    assert data.task.name == task and len(data.splits["train"]) == len(TEXTS)
    assert task == "embedding" or {row.parts[-1] for row in data.splits["train"].rows} == set(TEXTS)


def test_tags_pairs_and_a_table_without_a_header_are_found(tmp_path):
    conll = "\n\n".join("\n".join(f"{w} {'B-x' if w == 'cat' else 'O'}" for w in text.split()) for text in TEXTS)
    assert read(write_files(tmp_path, {"tags.conll": conll}) / "tags.conll")[0] == {"task": "tagging"}
    rows = [("ab"[at % 2], text, TEXTS[at - 1]) for at, text in enumerate(TEXTS)]
    pairs = write_table(tmp_path / "pairs.csv", rows, ("gold", "premise", "hypothesis"))
    assert read(pairs)[0] == {"text_column": "premise", "text_pair_column": "hypothesis", "label_column": "gold"}
    found, data = read(write_table(tmp_path / "bare.csv", [row[:2] for row in rows], None))
    assert found == {"text_column": "1", "label_column": "0"} and len(data.splits["train"]) == len(TEXTS)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (("text", "ward", "sex"), lambda at, text: (text, "ab"[at % 2], "fm"[at % 3 // 2]), "Give --label_column"),
        (("note", "why", "label"), lambda at, text: (text, TEXTS[at - 1], at % 2), "Give --text_column"),
        (("text", "label"), lambda at, text: (text, ["a", "b", "a;b", ""][at % 4]), "--unlabelled=keep for the first"),
    ],
)
def test_what_has_two_readings_is_asked_about(header, row, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(write_table(tmp_path / "rows.csv", [row(*each) for each in enumerate(TEXTS)], header))


def test_the_start_suits_the_language_and_the_minutes(tmp_path, monkeypatch):
    def chosen(texts, seconds=0):
        table = write_table(tmp_path / "rows.csv", [(text, at % 2) for at, text in enumerate(texts)])
        return start.public_model(read(table)[1], lambda name: 100 * start.ENGLISH.index(name) < seconds)

    english, other = ([f"{'the old cat ' * at}{word}" for at in range(1, 9)] for word in ("saw", ""))
    monkeypatch.setattr(start, "ENGLISH", ("nobody/small", "nobody/middle", "nobody/large"))
    with pytest.raises(UserError, match=r"hf download .* as --init_from"):  # Tests have no network.
        chosen(english)
    monkeypatch.setattr(start, "load_tokenizer", lambda name: samples.tokenizer())
    assert [chosen(english, seconds) for seconds in (50, 150, 250)] == list(start.ENGLISH)
    assert chosen([text.replace(" ", "s ") for text in other]) == start.MULTILINGUAL
    assert chosen([f"ᎠᏍᎦᏯ {'ᎣᏏᏲ ' * at}" for at in range(9)]) is None


def test_a_folder_with_other_files_is_left_alone(files, tmp_path):
    write_files(tmp_path, {"model/mine.txt": "mine"})
    with pytest.raises(UserError, match="is not empty"):
        api.fit(train_file=files / "train.csv", output_dir=tmp_path)
    assert [one.name for one in tmp_path.iterdir()] == ["model"]

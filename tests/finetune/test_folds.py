"""Cross-validation: honest scores from every label, a model that has learned them all, and the doubts that follow."""

import collections
import csv
import json
import random
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune import pipeline
from finetune.data import splits
from finetune.plan import before_reading
from finetune.settings import FinetuneSettings
from finetune.tasks.task import Scorecard
from maskwright import api
from maskwright.errors import Interrupted, UserError
from maskwright.flags import parse
from maskwright.training.step import Step
from tests import samples
from tests.commands import arguments, during_step, finetune, logged, predictions, terminate, weights
from tests.events import events
from tests.finetune.test_data import load
from tests.models import assert_close

WRONG = (7, 61)  # the rows that get the other label
COLUMNS = ("id", "text", "label", "doubt")


@pytest.fixture(scope="module")
def folded(files, pretrained, tmp_path_factory):
    """A run with the default split of a small table, its flags, its scores, and the steps that it used."""
    folder, other = tmp_path_factory.mktemp("folded"), {"animal": "tool", "tool": "animal"}
    rows = [(text, label) for text, label in dict(samples.labelled(160)).items() if len(text) > 25][::-1][:96]
    rows = [(f"r{at}", text, other[label] if at in WRONG else label, "=1+1") for at, (text, label) in enumerate(rows)]
    flags = {"train_file": samples.write_table(folder / "rows.csv", rows, COLUMNS), "dev_file": None, "folds": None}
    flags |= {"init_from": pretrained, "epochs": 3, "learning_rate": 5e-3, "fit_head": True, "dropout": 0.1}
    flags |= {"holdout": "exact", "truncation": "head", "xla": False}
    steps, usual = [], Step.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Step, "__init__", lambda step, *more: steps.append(step) or usual(step, *more))
        return folder / "run", flags, finetune(files, folder / "run", **flags), steps


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1), st.integers(2, 5))
def test_folds_keep_groups_whole_and_share_each_class_out(rows, count):
    strata, groups = [[kind] for kind, _ in rows], [str(group) for _, group in rows]
    assert len(set(zip(groups, splits.folds(strata, groups, count, 0), strict=True))) == len(set(groups))
    alone = splits.folds(strata, list(map(str, range(len(rows)))), count, 0)
    dealt = collections.Counter((kind, fold) for (kind, _), fold in zip(rows, alone, strict=True))
    assert all(np.ptp([dealt[kind, fold] for fold in range(count)]) <= 1 for kind in range(4))


def test_no_fold_holds_out_a_near_duplicate_or_a_group_of_what_it_trains_on_and_a_lone_label_counts(tmp_path):
    choose = random.Random(0)
    texts = [" ".join(f"w{choose.randrange(9999)}" for _ in range(20)) for _ in range(40)]
    rows = [(text + more, "ab"[at % 2], f"{at // 2}{more}") for at, text in enumerate(texts) for more in ("", " too")]
    table = [*rows, ("the only one", "c", "alone")]
    data = load(tmp_path, table, None, ("text", "label", "group"), folds=4, group_column="group", holdout="strict")
    assert len(data.splits["train"]) == len(data.scored["cross_validation"]) == 81
    for fold in data.folds(4):
        taught, held = (
            {texts.index(one.removesuffix(" too")) // 2 for one in own.texts if one[0] == "w"}
            for own in fold.splits.values()
        )
        assert len(held) == 5 and len(taught) == 15 and not taught & held


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"folds": 1}, "nothing to train on"), ({"folds": 9}, "only 8 distinct"), ({"folds": 2, "patience": 1}, "dev")],
)
def test_folds_that_cannot_be_are_refused(flags, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tmp_path, [(f"text {at}", "ab"[at % 2]) for at in range(8)], None, **flags)


def test_every_label_is_scored_and_then_trained_on_with_one_compiled_step(folded):
    run, _, scores, steps = folded
    assert scores["cross_validation"] == scores["dev"] and "test" not in scores and scores["folds"] == 5
    assert scores["dev"]["examples"] == 96 == len((run / "model/trained_on.bin").read_bytes()) // 4
    assert scores["step"] == 36 == logged(run / "folds/1")[-1]["step"]
    assert 0.85 < scores["dev"]["accuracy"] <= 94 / 96
    assert all(scores[key]["cross_validation"]["accuracy"] > 0.8 for key in ("baseline", "frozen"))
    assert scores["majority"]["dev"]["matthews"] == 0 and "96 examples in 5 folds" in scores["verdict"]
    assert len(steps) == 1 and steps[0]._one.experimental_get_tracing_count() == 1
    assert len(events(run)["eval/accuracy"]) == 5 * 5 and len(logged(run)) >= 25
    assert not list(run.glob("folds/*/checkpoints"))


def test_a_fold_knows_nothing_of_its_own_rows(files, tmp_path):
    """The model learns random labels by heart, so a fold that began from its weights would score far above chance."""
    choose = random.Random(0)
    rows = [(text, choose.choice("ab")) for text in dict.fromkeys(samples.sentences(200)) if len(text) > 50][:64]
    flags = {"train_file": samples.write_table(tmp_path / "rows.csv", rows), "dev_file": None, "holdout": "exact"}
    scores = finetune(
        files, tmp_path / "run", **flags, folds=2, epochs=25, learning_rate=1e-2, xla=False, baseline=False
    )
    assert logged(tmp_path / "run")[-1]["loss"] < np.log(2) / 2 and scores["dev"]["accuracy"] < 0.7
    assert [logged(tmp_path / one)[-1]["step"] for one in ("run", "run/folds/1")] == [200, 100]
    assert scores["temperature"] > 3 or scores["step"] == 0


def test_killed_in_a_fold_it_goes_on_there_and_ends_as_if_unbroken(folded, files, tmp_path, capsys):
    run, flags, scores, _ = folded
    with during_step(36 + 36 + 11, terminate), pytest.raises(Interrupted):
        finetune(files, tmp_path, **flags)
    capsys.readouterr()
    assert not (tmp_path / "model").exists() and finetune(files, tmp_path, **flags) == scores
    said = capsys.readouterr().err
    assert "Fold 1 " not in said and "Fold 2 of 5:\nResuming after step 11" in said
    assert_close(weights(tmp_path / "model"), weights(run / "model"), 0)
    with during_step(1, lambda _: pytest.fail("it trained again")):
        assert finetune(files, tmp_path, **flags) == scores
        assert api.finetune(output_dir=tmp_path, evaluate_only=True) == scores


def test_wrong_labels_are_doubted_first_beside_the_users_own_columns(folded):
    run, flags, _, _ = folded
    rows = list(csv.DictReader((run / "report/doubts.csv").read_text().splitlines()))
    assert list(rows[0]) == [*COLUMNS, "line", "given_label", "predicted_label", "doubt_"] and len(rows) == 96
    assert {(row["id"], row["line"]) for row in rows[:2]} == {(f"r{at}", str(at + 2)) for at in WRONG}
    assert all(row["label"] == row["given_label"] != row["predicted_label"] for row in rows[:2])
    assert rows[0]["doubt"] == "'=1+1" and rows[0]["text"] in flags["train_file"].read_text()


def test_transformers_gives_the_calibrated_probabilities(folded, judge):
    run, _, scores, _ = folded
    (ours,) = predictions(run, text="a cat")
    saved, trained = (
        judge("classify", str(run / one), ["a cat"])[0] for one in ("model", "checkpoints/step-000000036")
    )
    assert ours["scores"] == pytest.approx(saved, abs=1e-5) and scores["temperature"] != 1
    odds = [np.log(one["animal"] / one["tool"]) for one in (saved, trained)]
    assert odds[0] == pytest.approx(odds[1] / scores["temperature"], rel=1e-3)


def test_a_start_that_training_harms_is_kept(folded, files, tmp_path):
    flags = folded[1] | {"learning_rate": 1.0, "epochs": 1, "folds": 2, "baseline": False}
    scores = finetune(files, tmp_path, **flags)
    assert scores["step"] == 0 and scores["dev"]["accuracy"] > 0.8
    start, saved = weights(flags["init_from"] / "model"), weights(tmp_path / "model")
    assert all(np.array_equal(start[name], saved[name]) for name in start if ".layers." in name)


def test_a_student_of_a_teacher_that_knows_every_row_is_trained_and_not_scored_on_them(folded, files, tmp_path):
    run, flags, _, _ = folded
    given = {"train_file": flags["train_file"], "dev_file": None, "folds": None, "teacher": run, "train_steps": 1}
    scores = finetune(files, tmp_path / "student", **given)
    assert not scores.keys() & {"dev", "test", "cross_validation"} and "--test_file" in scores["verdict"]
    assert predictions(tmp_path / "student", text="a cat")[0]["label"]
    with pytest.raises(UserError, match="no row can score a search"):
        api.search(init_from=run, train_file=flags["train_file"], output_dir=tmp_path / "search")


def test_a_run_that_knows_every_row_by_the_default_holdout_is_scored_by_its_folds(files, tmp_path):
    choose = random.Random(0)
    rows = [(" ".join(f"w{choose.randrange(9999)}" for _ in range(6)), "ab"[at % 2]) for at in range(20)]
    given = {"train_file": samples.write_table(tmp_path / "rows.csv", rows), "dev_file": None, "holdout": "strict"}
    scores = finetune(files, tmp_path / "run", **given, folds=2, train_steps=1, xla=False, baseline=False)
    assert api.finetune(output_dir=tmp_path / "run", evaluate_only=True) == scores


def _answer(text):
    return {
        "question": "the cat?",
        "context": text,
        "answers": {"text": [text.split()[1]], "answer_start": [text.index(" ") + 1]},
    }


@pytest.mark.parametrize(
    ("task", "row", "flags"),
    [
        (
            "multilabel",
            lambda text: {"text": text, "label": [one for one in ("cat", "a", "the") if one in text.split()]},
            {},
        ),
        ("regression", lambda text: {"text": text, "label": len(text)}, {"fit_head": True}),
        ("qa", _answer, {}),
        ("embedding", lambda text: {"query": text, "positive": text[::-1]}, {}),
    ],
)
def test_every_task_has_folds_and_without_show_text_no_file_has_a_text(task, row, flags, files, tmp_path):
    texts = [f"{text} secret{at}" for at, text in enumerate(samples.sentences(24))]
    (table := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row(text)) + "\n" for text in texts))
    given = {"train_file": table, "dev_file": None, "holdout": "exact", "show_text": False, "log_every": 9}
    scores = finetune(files, run := tmp_path / "run", task=task, folds=2, train_steps=2, **given, **flags)
    assert scores["cross_validation"]["examples"] == 24 and scores["baseline"]["cross_validation"]
    doubts = list(csv.DictReader((run / "report/doubts.csv").read_text().splitlines()))
    assert sorted(int(one["line"]) for one in doubts) == list(range(1, 25))
    assert not [path for path in run.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]


def test_a_search_and_a_comparison_choose_by_the_folds(folded, tmp_path, monkeypatch):
    monkeypatch.setattr(Scorecard, "resamples", 50)
    start = shutil.copytree(folded[1]["init_from"] / "model", tmp_path / "mine")
    given = folded[1] | {"init_from": start, "folds": 2, "epochs": 1, "batch_size": 8, "precision": "float32"}
    best = api.search(**given, trials=2, space="learning_rate=5e-3,1e-9", metric="loss", output_dir=tmp_path / "search")
    trials = json.loads((tmp_path / "search/trials.json").read_text())["trials"]
    assert [len(one["scores"]) for one in trials] == [3, 3] and best["flags"] == {"learning_rate": 5e-3}
    given |= {"init_from": None, "starts": ["random", start], "seeds": 1, "metric": "loss"}
    found = api.compare(**given, output_dir=tmp_path / "comparison")
    assert found["starts"][1]["mean"] == pytest.approx(best["cross_validation"]["loss"])
    assert "its cross-validation loss" in found["verdict"] and found["majority"]["dev"]
    assert sorted(path.name[:-17] for path in tmp_path.glob("comparison/runs/*")) == ["mine", "random"]


def test_each_fold_of_a_student_has_a_teacher_and_a_start_that_never_saw_its_rows(files, folded, tmp_path, capsys):
    run, flags, theirs, _ = folded
    rows = [
        *list(csv.reader(flags["train_file"].open()))[1:],
        *(("", text, "", "") for text in samples.sentences(9, 5)),
    ]
    own = {"init_from": run, "teacher": run, "folds": 5, "fit_head": False, "epochs": None, "train_steps": 1}
    own |= {"train_file": samples.write_table(tmp_path / "more.csv", rows, COLUMNS), "unlabelled": "raw"}
    # The first step has a rate of 0, so each fold must give exactly what the teacher's fold did.
    found = finetune(files, tmp_path / "student", **flags | own, mask_rate=0.5, teacher_temperature=0.5)
    assert found["cross_validation"] == pytest.approx(theirs["cross_validation"], abs=0.02)
    assert found["cross_validation"]["accuracy"] == theirs["cross_validation"]["accuracy"]
    assert len(list((tmp_path / "student/teacher").iterdir())) == 6 and "Raw text: 0" not in capsys.readouterr().err
    other = flags | own | {"split_seed": 1, "holdout": "strict", "output_dir": "-", "xla": None}
    data = pipeline.read(before_reading(parse(FinetuneSettings, arguments(**other))))
    assert not data.by_fold and not data.deciding

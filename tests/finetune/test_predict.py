import csv
import itertools
import json
import re

import pytest

from finetune.tasks import TASKS
from maskwright import api, storage
from maskwright.errors import UserError
from maskwright.models.families import FAMILIES
from maskwright.models.heads import CLASSIFIER
from tests import samples
from tests.commands import predictions
from tests.models import tiny


# The three tasks have one head, so they take turns on the families.
@pytest.mark.parametrize(
    ("family", "task"), list(zip(FAMILIES, itertools.cycle(["classification", "multilabel", "regression"])))
)
def test_every_family_and_task_scores_as_in_pytorch(family, task, files, judge, tmp_path):
    labels = {"0": "value"} if task == "regression" else {"0": "a", "1": "b", "2": "c"}
    model = tiny(
        files, family, CLASSIFIER, id2label=labels, problem_type=TASKS[task].problem_type, maskwright={"seq_length": 20}
    )
    storage.write_all(str(tmp_path), model.files())
    firsts = samples.sentences(6)
    texts = firsts if task == "multilabel" else list(zip(firsts, samples.sentences(6, seed=1), strict=True))
    rows = [(text, "") if task == "multilabel" else text for text in texts]
    table = samples.write_table(tmp_path / "rows.csv", rows, ("text", "other"))
    ours = predictions(tmp_path, input=table, text_pair_column=None if task == "multilabel" else "other")
    theirs = judge("classify", str(tmp_path), texts)
    assert [row.get("scores", row) for row in ours] == [pytest.approx(row, abs=1e-4) for row in theirs]
    assert len({round(max(row.values()), 3) for row in theirs}) > 1


@pytest.mark.parametrize("count", [1, 33])
def test_each_row_gets_pytorchs_prediction_in_order(count, classifier, judge, tmp_path):
    texts = samples.sentences(count, seed=2)
    ours = predictions(classifier, input=samples.write_table(tmp_path / "rows.csv", [(t,) for t in texts], ["text"]))
    for prediction, expected in zip(ours, judge("classify", str(classifier / "model"), texts), strict=True):
        assert prediction["scores"] == pytest.approx(expected, abs=1e-4)
        assert prediction["label"] == max(expected, key=expected.get)


@pytest.mark.parametrize(
    ("remembered", "cut"),
    [({}, 2), ({"truncation": "windows"}, 1), ({"truncation": "windows", "whole_pairs": True}, 0)],
)
def test_a_model_reads_as_it_was_saved_and_its_cuts_are_counted(remembered, cut, files, tmp_path, capsys):
    model = tiny(files, "bert", CLASSIFIER, maskwright={"seq_length": 12} | remembered)
    storage.write_all(str(tmp_path), model.files())
    api.predict(tmp_path, [("a cat", "a dog"), ("a cat", "a dog " * 9), ("a cat " * 9, "a dog " * 9), ("", "")])
    assert re.findall(r"(\d) of the 4 texts are truncated", capsys.readouterr().err) == [str(cut)] * bool(cut)


def test_it_takes_one_text_or_lines(classifier, tmp_path):
    (tmp_path / "lines.txt").write_text("the old cat, a dog.\n\nthe saw, a drill.\n")
    first, _, last = predictions(classifier, input=tmp_path / "lines.txt")
    assert (first["label"], last["label"]) == ("animal", "tool")
    (single,) = predictions(classifier / "model", text="the saw, a drill.", top_n=1)
    assert single["scores"] == pytest.approx({"tool": last["scores"]["tool"]}, abs=1e-5)


def test_csv_keeps_the_inputs_columns_as_text_and_overwrites_nothing(classifier, tmp_path):
    rows = [{"id": "007", "text": "=the cat,\na dog"}, {"id": "-1", "text": "a saw, a drill", "score_tool": "mine"}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    paths = {"input": tmp_path / "rows.jsonl", "output": tmp_path / "out.csv"}
    assert predictions(classifier, **paths) == []
    with open(paths["output"], newline="") as file:
        header, *written = csv.reader(file)
    assert header == ["id", "text", "score_tool", "predicted_label", "score_animal", "score_tool_"]
    assert [row[:4] for row in written] == [
        ["007", "'=the cat,\na dog", "", "animal"],
        ["-1", "a saw, a drill", "mine", "tool"],
    ]
    with pytest.raises(UserError, match="exists already"):
        predictions(classifier, **paths)


def test_a_model_that_is_no_classifier_is_refused(pretrained):
    with pytest.raises(UserError, match="is not a classifier"):
        predictions(pretrained, text="the cat")

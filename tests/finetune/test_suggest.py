"""What to label next."""

import csv
import itertools
import json
import random

import numpy as np
import pytest

from finetune.data.examples import Example
from finetune.serving.choosing import Candidate, Shortlist, varied
from finetune.serving.sheets import Layout
from maskwright import api
from maskwright.errors import UserError
from maskwright.tables.table import Selection
from tests import samples
from tests.finetune.test_data import load_files


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_it_writes_new_uncertain_rows_in_a_sheet_that_training_reads_back(classifier, files, tmp_path):
    labelled = [text for text, _ in samples.labelled(100) + samples.labelled(33, seed=1)]
    new = [text for text in samples.sentences(300, seed=5) if text not in labelled]
    rows = enumerate([*(text.upper() for text in labelled), *new, *new, " "])
    pool = samples.write_table(tmp_path / "pool.csv", rows, ("id", "text"))
    api.suggest(model=classifier, input=pool, count=10, output=(sheet := tmp_path / "next.csv"))
    chosen = read(sheet)
    assert list(chosen[0]) == ["id", "text", "label"] and {row["label"] for row in chosen} == {""}
    assert len({row["text"] for row in chosen} & set(new)) == 10
    sureness = {text: max(one["scores"].values()) for text, one in zip(new, api.predict(classifier, new), strict=True)}
    assert max(sureness[row["text"]] for row in chosen) < np.median(list(sureness.values()))
    with pytest.raises(UserError, match="exists already"):
        api.suggest(model=classifier, input=pool, output=sheet)
    samples.write_table(sheet, [(row["id"], row["text"], "tool") for row in chosen], list(chosen[0]))
    assert len(load_files(train_file=f"{files / 'train.csv'},{sheet}", folds=2).splits["train"]) == 110
    with pytest.raises(UserError, match="no text that is not labelled"):
        api.suggest(model=classifier, corpus=labelled, output=tmp_path / "none.csv")
    assert not (tmp_path / "none.csv").exists()


def test_rows_that_have_a_label_are_passed_over_and_all_others_are_given_if_they_are_few(classifier, tmp_path):
    rows = [("a cat saw one", "animal"), ("the drill, the dog", ""), ("=hammer hammer cat", "")]
    pool = samples.write_table(tmp_path / "pool.csv", rows)
    api.suggest(model=classifier, input=pool, output=tmp_path / "next.jsonl")
    chosen = map(json.loads, (tmp_path / "next.jsonl").read_text().splitlines())
    assert sorted(tuple(one.values()) for one in chosen) == sorted(rows[1:])


def test_the_shortlist_stays_short_and_has_the_most_uncertain_of_each_family_of_near_duplicates():
    choose = random.Random(0)
    texts = [" ".join(f"w{choose.randrange(99999)}" for _ in range(40)) for _ in range(300)]
    shortlist, longest = Shortlist(10, [Example(texts[-1] + " labelled", [], "", 0)]), 0
    for at, more in itertools.product(range(300), range(3)):
        shortlist.add([Candidate(at - more / 10, 0, Example(f"{texts[at]} {more}", [], "", 0))])
        longest = max(longest, len(shortlist.kept))
    assert [one.uncertainty for one in shortlist.prune()] == list(range(298, 288, -1)) and longest <= 21


def test_one_text_is_taken_from_each_cluster():
    vectors = np.repeat(np.eye(3), [6, 3, 1], axis=0) + np.random.default_rng(0).normal(0, 0.01, (10, 3))
    assert varied(vectors, 3) == [0, 6, 9] and varied(np.zeros((5, 2)), 3) == [0, 1, 2]


@pytest.mark.parametrize(
    ("trained", "names", "expected"),
    [
        ({"text_column": "body", "label_column": "joy,fear"}, ["text"], {"body": "T", "joy": "", "fear": ""}),
        ({"text_column": "body", "label_column": "Kind"}, ["text", "kind"], {"text": "T", "kind": "x", "body": "T"}),
        ({"text_column": "body"}, ["text", "body"], {"text": "T", "body_": "x", "body": "T", "label": ""}),
        ({"text_column": "1", "label_column": "0"}, ["text", "id"], {"label": "", "text": "T", "id": "x"}),
        ({"text_column": "0", "label_column": "1"}, ["0", "1"], {"0": "T", "1": "x"}),
        ({"task": "tagging"}, ["text"], {"text": "T", "entities": ""}),
    ],
)
def test_a_sheet_has_the_columns_of_training(trained, names, expected):
    selection = Selection("", names, {"text_column": [0]}, iter([(1, ["T", "x"][: len(names)])]))
    layout = Layout.of(selection, {"maskwright": trained})
    assert list(zip(layout.names, layout.cells(*selection), strict=True)) == list(expected.items())

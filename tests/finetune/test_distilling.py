import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune.batching.encoder import RowEncoder
from finetune.inference.entities import Tagged
from finetune.inference.tags import Entity
from finetune.tasks.tagging.reading import Annotation
from maskwright.corpus import nearest
from maskwright.errors import Interrupted, UserError
from maskwright.tokenizer.loading import save_tokenizer
from tests import samples, tokenizers
from tests.commands import during_step, finetune, terminate
from tests.finetune.parts import loss_of, objects
from tests.samples import write_files, write_table


def test_a_student_learns_from_raw_text_what_its_own_labels_cannot_show(files, classifier, tmp_path, capsys):
    few = write_table(tmp_path / "few.csv", [("a saw.", "tool"), ("a cat.", "animal")])
    raw = write_files(tmp_path, {"raw.txt": "\n".join(text for text, _ in samples.labelled(300, seed=1))}) / "raw.txt"
    save_tokenizer(tokenizers.unigram(), str(tmp_path / "other"))
    flags = {"teacher": classifier, "corpus": raw, "train_file": few, "tokenizer": tmp_path / "other"}
    flags |= {"epochs": 8, "seq_length": 48, "learning_rate": 1e-2, "eval_every": 0, "xla": False}
    with during_step(3, terminate), pytest.raises(Interrupted):
        finetune(files, tmp_path / "run", **flags)
    assert "Left out: 0" not in (said := capsys.readouterr().err)
    found = finetune(files, tmp_path / "run", **flags)
    assert "The teacher labels" in said and "The teacher labels" not in capsys.readouterr().err
    assert (
        found["dev"]["accuracy"]
        >= found["teacher"]["dev"]["accuracy"] - 0.1
        > found["baseline"]["dev"]["accuracy"] - 0.1
    )
    assert found["costs"]["student"]["parameters"] > found["costs"]["teacher"]["parameters"]
    assert "texts a second" in (tmp_path / "run/report/report.md").read_text()
    for change in ({"corpus": files / "corpus.txt"}, {"teacher": None, "corpus": None}):
        with pytest.raises(UserError, match="holds a different run"):
            finetune(files, tmp_path / "run", **flags | change)


@pytest.mark.parametrize(
    ("name", "targets", "expected"),
    [
        ("classification", [1], [[0.25, 0.75], [0.75, 0.25]]),
        ("multilabel", [[0, 1]], [[0.25, 0.75], [0.75, 0.5]]),
        ("regression", [[4]], [[2], [np.log(3)]]),
    ],
)
def test_a_labelled_text_is_taught_half_by_its_label(name, targets, expected):
    loss = loss_of(name, "ab"[: len(expected[0])], targets)
    soft = loss.decoder.soft_labels(np.array([[0, 0], [np.log(3), 0]])[:, : len(expected[0])])
    taught = loss.row_targets(types.SimpleNamespace(examples=np.arange(2)), soft)
    np.testing.assert_allclose(taught(np.arange(2), 8), expected, atol=1e-6)


def test_tags_pass_between_tokenizers_by_their_characters():
    loss = loss_of("tagging", ["O", "I-x", "B-x"], objects([Annotation([Entity(4, 7, "x")])]))
    text = "the cat,dog is"
    theirs = Tagged(text, np.array([[0, 3], [4, 11], [12, 14]]), 99 * np.eye(3)[[0, 2, 0]])
    rows = RowEncoder(samples.tokenizer(), 16, "windows")([text, text])
    taught = loss.row_targets(rows, loss.decoder.soft_labels([theirs] * 2))
    labelled, raw = taught(np.arange(2), 8).round(3).tolist()
    outside, inside, begins, nothing, both = [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [0.5, 0.5, 0]
    assert raw == [nothing, outside, begins, inside, inside, outside, nothing, nothing]
    assert labelled == [nothing, outside, begins, both, both, outside, nothing, nothing]


@given(st.text("ab .!。\n", max_size=200), st.integers(0, 10), st.integers(1, 20))
def test_raw_text_is_cut_short_and_none_is_lost(document, usual, more):
    pieces = list(nearest.pieces(document, usual, usual + more))
    assert "".join("".join(pieces).split()) == "".join(document.split())
    assert all(len(piece) <= 2 * (usual + more) for piece in pieces)


def test_what_cannot_teach_is_refused(files, pretrained, classifier, tmp_path):
    others = write_table(tmp_path / "others.csv", [("a cat", "animal"), ("a saw", "verb")])
    for flags, message in [
        ({"teacher": pretrained}, "predicts no labels"),
        ({"corpus": files / "corpus.txt"}, "is text for a --teacher"),
        ({"teacher": classifier, "train_file": others}, "verb.* are those of --teacher"),
    ]:
        with pytest.raises(UserError, match=message):
            finetune(files, tmp_path / "run", **flags)

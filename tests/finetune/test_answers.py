"""Every row that is given to predict gets an answer, in its place, in whatever form is asked for."""

import tracemalloc
from unittest import mock

import numpy as np
import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finetune.batching.encoder import RowEncoder
from finetune.inference.whole_texts import OneLabel
from finetune.serving.predictor import Predictor
from finetune.tasks import TASKS
from maskwright import api, outputs, storage
from maskwright.errors import UserError
from maskwright.hardware.devices import Devices
from maskwright.models.heads import CLASSIFIER
from maskwright.tables.settings import Reading
from maskwright.tables.table import Table
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.run_folder import find_model
from tests import samples
from tests.commands import predictions
from tests.models import tiny
from tests.tokenizers import byte_level, unigram

LABELS = {"the cat, a dog.": "animal", "the saw,\na drill.": "tool", "": None, " ": None}


@pytest.fixture(scope="module")
def predictor(classifier):
    return Predictor.load(find_model("model", str(classifier)), 32)


@pytest.fixture(scope="module")
def labels_of(classifier, predictor):
    """With the model loaded only once."""

    def run(**given):
        with mock.patch.object(Predictor, "load", lambda *_, **__: predictor):
            return [answer["label"] for answer in predictions(classifier, **given)]

    return run


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([*LABELS, "text"]), max_size=8),
    st.sampled_from(["one.csv", "two.csv", "pandas.csv", "rows.jsonl", "rows.parquet", "rows.xlsx"]),
)
def test_rows_are_conserved_through_predicting(labels_of, tmp_path_factory, texts, name):
    texts, path, flags = [*texts, "the cat, a dog."], tmp_path_factory.mktemp("rows") / name, {}
    if name == "one.csv":
        samples.write_table(path, zip(texts), ["text"])
    elif name == "two.csv":
        samples.write_table(path, [(text, text and "note") for text in texts], ["text", "note"])
    elif name == "pandas.csv":
        samples.write_table(path, enumerate(texts), ["", "text"])
        flags = {"text_column": 1, "header": True}
    else:
        samples.write_corpus(path, texts)
        flags = {"text_column": "prose"}
    found = labels_of(input=path, **flags)
    assert found == [LABELS.get(text, label or "some label") for text, label in zip(texts, found, strict=True)]


def test_an_empty_line_of_a_one_column_file_is_a_row_and_empty_texts_are_counted(labels_of, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("text\nthe cat\n\n\u200b\nthe saw\n\n")
    assert labels_of(input=tmp_path / "rows.csv") == ["animal", None, None, "tool"]
    assert "lines 3, 4: 2 empty text(s) get no label" in capsys.readouterr().err


@pytest.mark.parametrize("header", [None, ("text", "label"), ("Verbatim", "Code")])
def test_the_header_of_texts_by_index_is_judged_by_the_file_itself(header, labels_of, tmp_path):
    table = samples.write_table(tmp_path / "rows.csv", [("the cat", "animal"), ("the saw", "tool")], header)
    assert labels_of(input=table, text_column=0) == ["animal", "tool"]


def test_a_txt_that_is_a_table_is_read_as_one(labels_of, tmp_path):
    (tmp_path / "saved.txt").write_text("text\tnote\nthe cat\tsaw saw\n", "utf-16")
    assert labels_of(input=tmp_path / "saved.txt") == ["animal"]


def test_a_frame_gets_a_result_for_each_row(classifier):
    frame = pyarrow.table({"id": [1, 2, 3], "text": ["the cat", None, "the saw"]})
    for texts in (frame, frame["text"], frame.to_pydict()):
        assert [answer["label"] for answer in api.predict(classifier, texts)] == ["animal", None, "tool"]


@pytest.mark.parametrize("flag", ["train_file", "label_names"])
def test_no_message_quotes_a_frame(flag, files, tmp_path, capsys):
    frame = pyarrow.table({"body": ["CANARY one", "CANARY two"], "label": ["a", "b"]})
    with pytest.raises(UserError) as error:
        api.finetune(
            **{"train_file": "x", flag: frame}, tokenizer=files / "vocab", output_dir=tmp_path, show_text=False
        )
    assert "CANARY" not in str(error.value) + capsys.readouterr().err


def test_a_threshold_acts_on_two_classes_and_is_refused_for_more(classifier, files, tmp_path):
    (usual,) = predictions(classifier, text="the cat")
    (moved,) = predictions(classifier, text="the cat", threshold=usual["scores"]["tool"] / 2)
    assert (usual["label"], moved["label"]) == ("animal", "tool")
    storage.write_all(str(tmp_path), tiny(files, "bert", CLASSIFIER).files())
    with pytest.raises(UserError, match="--threshold needs two classes"):
        predictions(tmp_path, text="the cat", threshold=0.3)


@pytest.mark.parametrize("saved", ["BertForMultipleChoice"])
def test_the_saved_architecture_decides_the_task(saved, files, tmp_path):
    storage.write_all(str(tmp_path / "model"), tiny(files, "bert", CLASSIFIER, architectures=[saved]).files())
    with pytest.raises(UserError, match=f"is a {saved}"):
        predictions(tmp_path / "model", text="the cat")
    with pytest.raises(UserError, match=f"is a {saved}"):
        api.export(model=tmp_path / "model", output_dir=tmp_path / "export")


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet", "out.tsv"])
def test_the_outputs_name_decides_its_format_and_text_stays_text(name, labels_of, tmp_path, capsys):
    rows = [("007", ""), ("#N/A", "=the cat\x01")]
    labels_of(input=samples.write_table(tmp_path / "in.csv", rows, ("id", "text")), output=(path := tmp_path / name))
    assert f"Wrote 2 prediction(s) to {path}" in capsys.readouterr().err
    if name == "out.xlsx":
        header, *cells = openpyxl.load_workbook(path).active.rows
        assert [cell.data_type for cell in cells[1]] == ["s", "s", "s", "n", "n"] and header[
            2
        ].value == "predicted_label"
    read = Table(str(path), "input", Reading()).select({"all": "id,text,predicted_label"})
    expected = [["007", "", ""], ["#N/A", "'" * (name == "out.tsv") + "=the cat\x01", "animal"]]
    assert [row.cells("all") for row in read] == expected


def test_an_output_that_cannot_hold_the_rows_is_refused_before_the_work(labels_of, tmp_path):
    table = samples.write_table(tmp_path / "in.csv", [("a " * 20_000,)], ["text"])
    for name, message in (("out.xlsx", "line 2: a workbook holds"), ("out.ods", "cannot be written")):
        with pytest.raises(UserError, match=message):
            labels_of(input=table, output=tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_second_writer_of_one_file_is_refused(labels_of, tmp_path):
    with outputs.new_file("output", str(tmp_path / "out.jsonl")) as file:
        with pytest.raises(UserError, match="is in use by a running process"):
            labels_of(text="the cat", output=tmp_path / "out.jsonl")
        file.write(b"first")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.jsonl": "first"}


def test_outputs_take_no_python_object_each(files):
    labels = {str(at): str(at) for at in range(2000)}
    predictor = Predictor.of(
        tiny(files, "bert", CLASSIFIER, id2label=labels),
        TASKS["classification"],
        OneLabel([*labels]),
        100,
        Devices.one(),
    )
    predictor.outputs(["a"])
    tracemalloc.start()
    values = predictor.outputs(samples.sentences(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values.shape == (1000, 2000) and peak < 1.5 * values.nbytes


@pytest.mark.parametrize("truncation", ["head", "head_tail"])
@pytest.mark.parametrize("kind", [samples.tokenizer, byte_level, unigram])
def test_only_what_can_be_kept_of_a_long_text_is_tokenized(kind, truncation):
    encoder, long = RowEncoder(kind(), 24, truncation), " ".join(samples.sentences(3000))
    texts = [long, " " * 9000 + long, "x" * 5000 + " " + long, (long, "the cat"), (long[:9000], long), long[:3000]]
    with mock.patch.object(RowEncoder, "long_text", 10**9):
        expected = encoder(texts)
    with mock.patch.object(Tokenizer, "encode", autospec=True, side_effect=Tokenizer.encode) as encode:
        assert np.array_equal(encoder(texts).ids, expected.ids)
    assert len(repr(encode.call_args.args[1])) < len(long) / 2

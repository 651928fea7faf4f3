"""Labelled data as people already have it."""

import json

import datasets
import huggingface_hub.constants
import numpy as np
import pandas
import polars
import pyarrow
import pytest

from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from maskwright import api, storage
from maskwright.errors import UserError
from tests import hub_server, samples
from tests.commands import predictions, weights
from tests.maskwright.test_archives import documents
from tests.samples import write_files, write_table

ROWS = samples.labelled(40)
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
BY_CLASS = {f"{label}/{at:02}.txt": text for at, (text, label) in enumerate(ROWS)}


def as_dataset(rows=ROWS, names=("animal", "tool")):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=list(names)))
    return datasets.Dataset.from_list([{"text": text, "label": names.index(label)} for text, label in rows], features)


def loaded(train_file, **flags):
    with api._settings(
        FinetuneSettings, {"train_file": train_file, "tokenizer": "t", "output_dir": "o", "folds": 0, **flags}
    ) as given:
        return read_dataset(before_reading(given))


def rows_of(data, splits=("train", "dev", "test")):
    own = [data.splits[name] for name in splits]
    return sorted(
        row for split in own for row in zip(split.texts, data.task.scorecard(data.decoder, split).true(), strict=True)
    )


def test_every_form_of_one_set_gives_the_same_split_weights_and_scores(files, tmp_path):
    as_dataset().save_to_disk(tmp_path / "saved", num_shards=2)
    forms = [write_table(tmp_path / "a.csv", ROWS), pandas.DataFrame(COLUMNS), as_dataset(), tmp_path / "saved"]
    forms.append(write_files(tmp_path / "classes", BY_CLASS))
    quick = {"seq_length": 16, "train_steps": 2, "xla": False, "precision": "float32", "baseline": False}
    start = {"model": files / "bert.json", "tokenizer": files / "vocab", **quick}
    assert len({data.fingerprint(data.splits) for data in map(loaded, forms)}) == 1  # of labels, texts and targets
    scores = [api.finetune(train_file=forms[at], output_dir=tmp_path / str(at), folds=2, **start) for at in (0, 2)]
    assert scores[1] == scores[0]
    np.testing.assert_equal(weights(tmp_path / "2/model"), weights(tmp_path / "0/model"))
    expected = predictions(tmp_path / "0", input=forms[0])
    zipped = write_files(tmp_path / "a.zip", BY_CLASS)
    assert (
        predictions(tmp_path / "0", input=tmp_path / "saved") == predictions(tmp_path / "0", input=zipped) == expected
    )
    assert api.predict(tmp_path / "0", polars.DataFrame(COLUMNS)) == api.predict(tmp_path / "0", forms[2]) == expected
    write_table(tmp_path / "b.csv", [row[::-1] for row in ROWS], ("label", "text"))
    assert len(both := predictions(tmp_path / "0", input=tmp_path / "*.csv")) == 80
    assert [one["scores"]["tool"] for one in both] == pytest.approx(
        [one["scores"]["tool"] for one in expected] * 2, abs=1e-5
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: polars.DataFrame(COLUMNS).with_columns(polars.col("label").cast(polars.Categorical)),
        lambda: pandas.DataFrame(COLUMNS, index=range(40, 0, -1)).astype({"label": "category"}),
        lambda: pyarrow.table(COLUMNS),
        lambda: COLUMNS,
        lambda: ROWS,
        lambda: [{"label": label, "text": text} for text, label in ROWS],
        lambda: as_dataset(ROWS + samples.labelled(9, 5)).select(range(40)).shuffle(seed=0),
        lambda: as_dataset().to_iterable_dataset(),
    ],
)
def test_a_python_object_is_a_table(make):
    assert rows_of(loaded(make())) == sorted(ROWS)


def test_a_list_is_documents_unless_it_is_paths(files, tmp_path):
    def entries(corpus):
        return storage.read(
            api.build_vocab(corpus=corpus, output_dir=tmp_path / str(len(list(tmp_path.iterdir())))) + "/vocab.txt"
        )

    texts = (files / "corpus.txt").read_text().splitlines()
    assert entries(texts) == entries([str(files / "corpus.txt")]) == entries(pandas.Series(texts))
    with pytest.raises(UserError, match=r"no file matches 'mistyped\.txt'"):
        entries([str(files / "corpus.txt"), "mistyped.txt"])


@pytest.mark.parametrize("name", ["folder", "a.zip", "a.tar.gz"])
def test_class_folders_may_be_wrapped_and_have_other_files_beside_them(name, tmp_path, capsys):
    given = {f"set/{path}": text for path, text in BY_CLASS.items()} | {"set/README": "About.", "set/urls.txt": "a\nb"}
    assert rows_of(loaded(write_files(tmp_path / name, given))) == sorted(ROWS)
    assert "1 file(s) are not texts of a class" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"set/tool/none\.txt: there is no text"):
        loaded(write_files(tmp_path / name, given | {"set/tool/none.txt": ""}))


def test_a_class_may_be_called_as_a_split_is(tmp_path):
    given = {path.replace("animal", "training").replace("tool", "test"): text for path, text in BY_CLASS.items()}
    assert loaded(write_files(tmp_path / "a.zip", given)).labels == ["test", "training"]


@pytest.mark.parametrize("form", ["saved", "tables", "classes"])
def test_the_splits_of_a_data_set_are_never_joined(form, tmp_path, capsys):
    parts, path = (
        {"train": ROWS, "validation": samples.labelled(8, 1), "test": samples.labelled(6, 2)},
        tmp_path / "set.zip",
    )
    if form == "saved":
        datasets.DatasetDict({name: as_dataset(rows) for name, rows in parts.items()}).save_to_disk(
            path := tmp_path / "set"
        )
        assert documents(path) == COLUMNS["text"]
    elif form == "tables":
        write_files(
            path, {f"{name}.csv": write_table(tmp_path / name, rows).read_bytes() for name, rows in parts.items()}
        )
    else:
        write_files(path, {f"{name}/{row[1]}/{at}": row[0] for name in parts for at, row in enumerate(parts[name])})
    assert rows_of(loaded(path)) == sorted(ROWS)
    assert "give the same path as --dev_file and --test_file" in capsys.readouterr().err
    data = loaded(path, dev_file=path, test_file=path)
    assert [rows_of(data, [name]) for name in ("train", "dev", "test")] == list(map(sorted, parts.values()))


def test_a_saved_folder_is_read_without_its_caches_and_only_if_it_is_whole(tmp_path):
    as_dataset(names=("tool", "animal")).save_to_disk(tmp_path, num_shards=2)
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": "changed"})
    assert any(tmp_path.glob("cache-*")) and rows_of(data := loaded(tmp_path)) == sorted(ROWS)
    assert data.labels == ["tool", "animal"]
    (tmp_path / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(UserError, match="1 of its 2 files are there"):
        loaded(tmp_path)


def test_each_file_of_a_glob_is_read_by_itself_and_named_in_messages(tmp_path):
    write_table(tmp_path / "a.csv", ROWS[:10])
    write_table(tmp_path / "b.csv", [row[::-1] for row in ROWS[10:30]], ("Label", "Text"))
    write_files(
        tmp_path, {"c.jsonl": "\n".join(json.dumps({"text": text, "label": label}) for text, label in ROWS[30:])}
    )
    assert rows_of(loaded(f"{tmp_path}/*")) == sorted(ROWS)
    write_table(tmp_path / "d.csv", [("a cat", "")])
    with pytest.raises(UserError, match=r"d\.csv, line 2: there is no label"):
        loaded(f"{tmp_path}/*")


def test_files_that_declare_different_classes_are_not_joined(tmp_path):
    as_dataset().to_parquet(tmp_path / "a.parquet")
    as_dataset(names=("tool", "animal")).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(UserError, match="declare different classes"):
        loaded(f"{tmp_path}/*")


@pytest.mark.parametrize(
    ("name", "line", "flags"),
    [
        ("a.txt", "__label__{label} {text}", {}),
        ("a.txt", "__label__{label} , {text}", {}),
        ("a.tsv", "{text}\t__label__{label}", {}),
        ("a.label", "{label} {text}", {}),
        ("a.txt", "{label} {text}", {"delimiter": "space", "label_column": 0, "text_column": 1}),
        ("a.csv", "{label};'{text}'", {"delimiter": ";", "quote": "'", "label_column": 0, "text_column": 1}),
    ],
)
def test_lines_may_carry_their_own_labels(name, line, flags, tmp_path):
    write_files(tmp_path, {name: "\n".join(line.format(text=text, label=label) for text, label in ROWS)})
    assert rows_of(loaded(tmp_path / name, **flags)) == sorted(ROWS)


def test_several_fasttext_labels_on_some_lines_are_a_set(tmp_path):
    rows = [(text, labels.split(",")) for text, labels in samples.tagged(40)]
    write_files(tmp_path, {"a": "".join(f"__label__{' __label__'.join(labels)} {text}\n" for text, labels in rows)})
    assert rows_of(loaded(tmp_path / "a")) == sorted(rows)


def test_a_table_of_fasttext_labels_keeps_them_and_prose_has_no_labels(tmp_path):
    write_files(tmp_path, {"a.tsv": "".join(f"{text}\t__label__{label}\n" for text, label in ROWS)})
    assert loaded(tmp_path / "a.tsv", text_column=0, label_column=1).labels == ["__label__animal", "__label__tool"]
    with pytest.raises(UserError, match="give --delimiter=space"):
        loaded(samples.write_corpus(tmp_path / "a.txt", COLUMNS["text"]))


def test_a_data_set_on_the_hub_is_read_by_split_with_its_class_names(tmp_path, monkeypatch):
    for name, rows in {"train": ROWS, "test": samples.labelled(6, 2)}.items():
        for folder in ("pets/data", "parts/a", "parts/b"):
            as_dataset(rows, ("tool", "animal")).to_parquet(tmp_path / f"lab/{folder}/{name}-00000-of-00001.parquet")
    feature = "  - name: label\n    dtype:\n      class_label:\n        names:\n          '0': no\n          '1': yes\n"
    card = {"README.md": f"---\ndataset_info:\n  features:\n{feature}---\nAbout.", ".gitattributes": "*"}
    write_files(tmp_path / "lab/pets", {"README.md": "About.", "pets.py": "raise SystemExit"})
    write_table(
        write_files(tmp_path / "lab/plain", card) / "train.csv", [(text, int(label == "tool")) for text, label in ROWS]
    )
    with hub_server.serving(tmp_path) as address:
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"  # made from the endpoint on import
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        storage.systems.connected.cache_clear()
        for path in ("pets", "pets@v1", "pets/data/train-*", "parts/b", "pets/data/train-00000-of-00001.parquet"):
            assert rows_of(data := loaded(f"hf://datasets/lab/{path}")) == sorted(ROWS)
            assert data.labels == ["tool", "animal"]
        assert loaded("hf://datasets/lab/plain").labels == ["no", "yes"]
        assert documents("hf://datasets/lab/pets") == COLUMNS["text"]
        for path, message in {"parts": "has 2 parts", "absent": "no file matches.*hf auth login"}.items():
            with pytest.raises(UserError, match=message):
                loaded(f"hf://datasets/lab/{path}")
    storage.systems.connected.cache_clear()

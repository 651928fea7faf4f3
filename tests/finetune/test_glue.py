"""Files of our own, with the columns and quirks of GLUE's."""

import pytest

from finetune.data import glue
from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from tests import samples
from tests.commands import finetune

# A and B stand for the texts, Y for the label and N for the row's number.
_GENRE = "index promptID pairID genre sentence1_binary_parse sentence2_binary_parse sentence1_parse sentence2_parse"
LAYOUTS = {
    "CoLA": (None, "gj04 Y * A", "01"),
    "SST-2": ("sentence label", "A Y", "01"),
    "MRPC": ("\ufeffQuality #1_ID #2_ID #1_String #2_String", "Y N N A B", "01"),
    "STS-B": (
        "index genre filename year old_index source1 source2 sentence1 sentence2 score",
        "N g f 2012 N s s A B Y",
        "05",
    ),
    "QQP": ("id qid1 qid2 question1 question2 is_duplicate", "N N N A B Y", "01"),
    "MNLI": (f"{_GENRE} sentence1 sentence2 label1 gold_label", "N N N g p p p p A B x Y", ("entailment", "neutral")),
    "QNLI": ("index question sentence label", "N A B Y", ("entailment", "not_entailment")),
    "RTE": ("index sentence1 sentence2 label", "N A B Y", ("entailment", "not_entailment")),
    "WNLI": ("index sentence1 sentence2 label", "N A B Y", "01"),
}
FIRSTS = ['"the cat', "a dog", 'the saw"', '"a drill" is near', "a horse", "a hammer"]


def write(path, header, pattern, labels):
    lines = ["\t".join(name.replace("_ID", " ID").replace("_S", " S") for name in header.split())] if header else []
    for at, text in enumerate(FIRSTS):
        values = {"A": text, "B": "the old one", "Y": labels[at % 2], "N": str(at)}
        lines.append("\t".join(values.get(field, field) for field in pattern.split()))
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def download(folder, task):
    for name in ["train", "dev_matched", "dev_mismatched"] if task == "MNLI" else ["train", "dev"]:
        write(folder / task / f"{name}.tsv", *LAYOUTS[task])


@pytest.mark.parametrize("task", LAYOUTS)
def test_bare_quotes_lose_no_row(task, tmp_path):
    download(tmp_path, task)
    name, folder = (task, tmp_path / task) if len(task) % 2 else (task.lower().replace("-", ""), tmp_path)
    loaded = read_dataset(
        settings := before_reading(
            FinetuneSettings(output_dir="x", init_from="x", glue_task=name, data_dir=str(folder))
        )
    )
    for split in loaded.splits.values():
        assert [row.parts[0] for row in split.rows] == FIRSTS
        assert split.targets.ravel().astype(bool).tolist() == [False, True] * 3
    assert settings.metric == {"CoLA": "matthews", "MRPC": "f1", "QQP": "f1", "STS-B": "pearson"}.get(task, "accuracy")


def test_the_positive_class_is_the_official_one_though_it_is_the_majority(tmp_path):
    for name in ("train", "dev"):
        samples.write_files(
            tmp_path, {f"{name}.tsv": "question1\tquestion2\tis_duplicate\na\tb\t1\nc\td\t1\ne\tf\t0\n"}
        )
    settings = FinetuneSettings(output_dir="x", init_from="x", glue_task="qqp", data_dir=str(tmp_path))
    assert read_dataset(before_reading(settings)).decoder.positive_label == "1"


def test_mnli_scores_both_dev_sets_and_writes_both_submissions(files, tmp_path):
    download(tmp_path, "MNLI")
    for name in ("matched", "mismatched"):
        write(tmp_path / f"MNLI/test_{name}.tsv", "index sentence1 sentence2", "N A B", "  ")
    scores = finetune(files, tmp_path / "out", glue_task="mnli", data_dir=tmp_path, train_steps=2)
    assert scores["dev"]["examples"] == scores["dev_mismatched"]["examples"] == 6
    for name in ("MNLI-m", "MNLI-mm"):
        header, *rows = (
            line.split("\t") for line in (tmp_path / f"out/submission/{name}.tsv").read_text().splitlines()
        )
        assert (header, [index for index, _ in rows]) == (["index", "prediction"], list("012345"))
        assert {label for _, label in rows} <= {"entailment", "neutral"}


@pytest.mark.parametrize("first", ["index", "id"])
def test_the_first_column_of_a_test_file_may_have_either_name(first, tmp_path):
    samples.write_files(tmp_path, {"train.tsv": "", "test.tsv": f"{first}\tquestion1\tquestion2\n7\tA cat?\tA dog?\n"})
    assert glue.named("qqp").unlabelled_tests(str(tmp_path))["QQP"].rows[0].cells == ["7"]

"""Held-out rows are new to the model: apart from their near-duplicates, from other files, and from a start's past."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune import pipeline
from finetune.data.duplicates import Words
from finetune.data.examples import Example
from finetune.plan import before_reading
from finetune.settings import FinetuneSettings
from maskwright.errors import UserError
from maskwright.flags import parse
from tests import samples
from tests.commands import arguments, finetune
from tests.finetune.test_data import load, load_files

SCORING = {"evaluate_only": True, "dev_file": None, "baseline": False, "seq_length": None}


def sentences(count, words=20, seed=0):
    return [[f"w{seed}x{at}x{word}" for word in range(words)] for at in range(count)]


def distinct(count, seed=0):
    return [(" ".join(words), "ab"[at % 2]) for at, words in enumerate(sentences(count, seed=seed))]


def sources_by_split(splits, sources):
    source_of = {word: at for at, words in enumerate(sources) for word in words}
    return [{source_of[word] for text in one.texts for word in text.split() if word in source_of} for one in splits]


@pytest.mark.parametrize(
    "variants",
    [
        lambda words: [[*words[:at], "<<", words[at], ">>", *words[at + 1 :]] for at in (5, 15, 25)],
        lambda words: [[*words[:at], "@GENE$", *words[at + 1 :]] for at in (5, 15, 25)],
        lambda words: [words, words[3:12], words[7:9], words[30:31]],
        lambda words: [words[:20], ["Fwd:", *words[:20], *words[20:]]],
        lambda words: [words[:25], words[7:32], words[14:39]],
    ],
    ids=["marked", "masked", "phrases", "quoted", "windows"],
)
def test_texts_made_from_one_sentence_are_in_one_split_and_one_group(variants, tmp_path):
    sources = sentences(60, 40)
    rows = [(" ".join(one), "ab"[at % 2]) for at, words in enumerate(sources) for one in variants(words)]
    splits = load(tmp_path, rows, None).splits
    sides = sources_by_split(splits.values(), sources)
    assert list(map(len, sides)) == [48, 6, 6] and len({row.group for row in splits["test"].rows}) == 6
    assert sum(map(len, sources_by_split(load(tmp_path, rows, None, holdout="exact").splits.values(), sources))) > 60


def test_the_sentences_of_a_document_stay_together_but_not_the_rows_of_a_label(tmp_path):
    def splits(label):
        rows = [(" ".join([*words, f"name{at // 5}"]), label(at)) for at, words in enumerate(sentences(300))]
        found = load(tmp_path, rows, None).splits.values()
        return [{text.split()[-1] for text in one.texts} for one in found]

    assert list(map(len, splits(lambda at: "ab"[at // 5 % 2]))) == [48, 6, 6]
    assert list(map(len, splits(lambda at: f"class {at // 10}"))) == [60, 30, 30]


@pytest.mark.parametrize(("templates", "each"), [(2, 150), (3, 20), (10, 40)])
def test_text_from_a_few_templates_gets_usable_splits(templates, each, tmp_path):
    rows = [
        (" ".join([*words, f"case{at}x{number}"]), "ab"[at % 2])
        for at, words in enumerate(sentences(templates, 30))
        for number in range(each)
    ]
    splits = load(tmp_path, rows, None).splits
    assert [len(one) for one in splits.values()] == [len(rows) * share // 10 for share in (8, 1, 1)]
    assert set(splits["test"].targets) == {0, 1}
    assert len(load(tmp_path, rows[::2], rows[1::2], holdout="strict").splits["train"]) == len(rows) // 2


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=9), min_size=1, max_size=8))
def test_a_short_text_is_part_of_the_longest_that_has_it_and_no_text_has_two_wholes(texts):
    found = Words([Example(" ".join(words), [], "", 1) for words in texts]).wholes_and_parts().tolist()
    whole_of = {part: whole for whole, part in found}
    assert len(whole_of) == len(found)
    for at, words in enumerate(texts):
        longest = max(
            (i for i, other in enumerate(texts) if "".join(words) in "".join(other)), key=lambda i: len(texts[i])
        )
        assert len(words) > 5 or whole_of.get(at, at) == longest


def test_training_rows_that_a_given_file_repeats_leave_training_and_are_counted(tmp_path, capsys):
    rows = distinct(100)
    test = [*rows[:4], *((f"{text.upper()} indeed", label) for text, label in rows[4:10]), *distinct(10, seed=1)]
    files = {"train_file": rows, "dev_file": [*rows[10:16], *test[-2:]], "test_file": test}
    files = {flag: str(samples.write_table(tmp_path / f"{flag}.csv", own)) for flag, own in files.items()}
    splits = load_files(**files).splits
    assert [one.texts for one in splits.values()] == [
        [text for text, _ in own] for own in (rows[16:], rows[10:16], test)
    ]
    assert "16 of 100 rows leave train" in capsys.readouterr().err
    assert list(map(len, load_files(**files, holdout="near").splits.values())) == [100, 8, 20]
    assert "10 test row(s) repeat training" in capsys.readouterr().err
    assert len(load_files(**files | {"dev_file": files["test_file"]}).splits["dev"]) in range(8, 11)
    with pytest.raises(UserError, match=r"none is left to train on.*--holdout=near"):
        load_files(train_file=files["train_file"], dev_file=files["train_file"], holdout="strict")


def test_the_groups_of_a_given_file_leave_training(tmp_path):
    rows = [(*row, f"patient {at // 4}") for at, row in enumerate(distinct(40))]
    splits = load(tmp_path, rows[2:], rows[:2], ("text", "label", "id"), group_column="id", holdout="strict").splits
    assert len(splits["train"]) == 36


@pytest.fixture(scope="module")
def first(files, tmp_path_factory):
    """A run that split its own table, the table, and a copy of its model."""
    folder = tmp_path_factory.mktemp("first")
    table = str(samples.write_table(folder / "rows.csv", distinct(200)))
    finetune(files, folder / "run", train_file=table, dev_file=None, train_steps=1, baseline=False)
    return folder / "run", table, shutil.copytree(folder / "run/model", folder / "copy")


def read(**flags):
    return pipeline.read(before_reading(parse(FinetuneSettings, arguments(output_dir="x", **{"folds": 0} | flags))))


@pytest.mark.parametrize("role", ["init_from", "teacher"])
def test_no_row_that_a_copied_model_trained_on_is_held_out(role, first, pretrained):
    _, table, copy = first
    trained = set(load_files(train_file=table).splits["train"].texts)
    held_out = read(**{"init_from": pretrained, role: copy}, train_file=table, seed=7).held_out
    assert [len(one) for one in held_out.values()] == [20, 20]
    assert not trained & {text for one in held_out.values() for text in one.texts}
    assert not any(word.encode() in path.read_bytes() for path in copy.iterdir() for word in min(trained).split())


def test_a_model_remembers_what_its_start_trained_on_and_is_not_scored_on_it(first, files, tmp_path):
    _, table, copy = first
    other = samples.write_table(tmp_path / "other.csv", distinct(40, seed=1))
    finetune(files, tmp_path / "run", init_from=copy, train_file=other, dev_file=None, train_steps=1, baseline=False)
    assert finetune(files, tmp_path / "run", **SCORING, train_file=None, test_file=table)["test"]["examples"] == 40
    trained = [(row.text, *row.cells) for row in load_files(train_file=table).splits["train"].rows]
    seen = samples.write_table(tmp_path / "seen.csv", trained)
    with pytest.raises(UserError, match="is held out: the model"):
        finetune(files, tmp_path / "run", **SCORING, train_file=None, test_file=seen)
    assert not any(read(init_from=tmp_path / "run", train_file=seen, folds=folds).scored for folds in (0, None))


def test_a_model_without_a_record_is_known_by_its_run_or_else_refused(first, tmp_path):
    run, table, copy = first
    (shutil.copytree(run, tmp_path / "run") / "model/trained_on.bin").unlink()
    assert read(init_from=tmp_path / "run", train_file=table).seen == (copy / "trained_on.bin").read_bytes()
    apart = shutil.copytree(tmp_path / "run/model", tmp_path / "apart")
    new = samples.write_table(tmp_path / "new.csv", distinct(20, seed=3))
    assert read(init_from=apart, train_file=table, dev_file=new).held_out.keys() == {"dev"}
    for cutting in ({}, {"dev_file": new, "test_fraction": 0.1}, {"dev_file": new, "folds": 2}):
        with pytest.raises(UserError, match="has no record of its rows"):
            read(init_from=apart, train_file=table, **cutting)


def test_a_split_that_cannot_be_verified_is_not_scored(first, files, tmp_path):
    run, table, copy = first
    bare = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(UserError, match="cannot be made again"):
        finetune(files, bare, **SCORING, train_file=table)
    config = json.loads((copy / "config.json").read_text())
    foreign = shutil.copytree(copy, tmp_path / "foreign")
    (foreign / "config.json").write_text(json.dumps({k: v for k, v in config.items() if "maskwright" not in k}))
    with pytest.raises(UserError, match="it is not known which rows"):
        finetune(files, tmp_path / "out", **SCORING, init_from=foreign, train_file=table)


@pytest.mark.parametrize(("stored", "holdout"), [({}, "exact"), ({"--group_near_duplicates": True}, "near")])
def test_a_run_from_before_the_flag_keeps_its_way_of_splitting(stored, holdout):
    assert FinetuneSettings.stored(stored)["--holdout"] == holdout

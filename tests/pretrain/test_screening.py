import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright import api
from maskwright.corpus import repeats
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.screening import HeldOutTexts, exclude
from maskwright.corpus.settings import ScreeningSettings
from maskwright.errors import UserError
from pretrain.data.overlap import Passages
from tests.commands import pretrain
from tests.samples import write_files

LONG = "Aspirin, taken daily for ten years, lowered the risk of colon cancer by a third."
SHORT, OTHERS = "Where's my card?", ["Where is my card, please?", "Aspirin lowered the risk.", "猫が好きです。"]


def left(paths, block_size=64, **flags):
    corpora = [Corpus(str(path), block_size=block_size) for path in paths]
    repeats.drop_repeats(corpora, settings := ScreeningSettings(corpus="unused", **flags))
    exclude(corpora, settings)
    return [one for corpus in corpora for block in range(corpus.blocks) for one in corpus.read(block)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("dev.csv", f'id,sentence,label\n1,"{LONG}",a\n2,{SHORT},b\n'),
        ("dev.tsv", f"a\t{LONG.upper()}\nb\t{SHORT}\n"),
        ("dev.txt", f"{LONG}\n{SHORT}\n"),
        ("dev.jsonl", "".join(json.dumps({"tokens": one.split(), "tags": []}) + "\n" for one in (LONG, SHORT))),
        ("dev.conll", "\n".join("".join(f"{word} NN O\n" for word in one.split()) for one in (LONG, SHORT))),
    ],
)
def test_documents_that_give_a_labelled_text_away_are_left_out_and_counted(name, content, tmp_path, capsys):
    leaks = [LONG, f"We ran a trial. {LONG} More is needed.", "where ' s my card", LONG.rpartition(" by ")[0] + " by"]
    write_files(tmp_path, {name: content, "text.txt": "\n".join([*leaks[:2], *OTHERS, *leaks[2:]])})
    assert left([tmp_path / "text.txt"], exclude=str(tmp_path / name), drop_duplicates=False) == OTHERS
    assert "Of the 7 documents" in (said := capsys.readouterr().err) and "4 that share text" in said


@given(st.lists(st.sampled_from(["a cat", "cat a", "a dog", "the old saw", "b"]), min_size=1), st.integers(8, 64))
def test_the_first_of_each_document_stays_across_blocks_and_sources(tmp_path_factory, documents, block_size):
    folder = write_files(tmp_path_factory.mktemp("text"), {"a.txt": "\n".join(documents), "b.txt": "b\nlast"})
    kept = left([folder / "a.txt", folder / "b.txt"], block_size, drop_duplicates=True)
    assert kept == list(dict.fromkeys([*documents, "b", "last"]))


FOOTER = "This message is confidential, and is meant only for the person who is named in it."


def essays(count, seed=0):
    draw = random.Random(seed)
    return [
        ". ".join(" ".join(f"w{draw.randrange(9999)}" for _ in range(12)) for _ in range(6)) + "." for _ in range(count)
    ]


@pytest.mark.parametrize("a_pile", [1 << 24, 5000])
def test_copies_near_copies_and_boilerplate_are_read_once_by_default(a_pile, tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "_A_PILE", a_pile)
    texts = essays(60)
    signed, copies = [f"{one} {FOOTER}" for one in texts[:10]], [*texts[20:30], *(one + " Bye" for one in texts[30:40])]
    write_files(tmp_path, {"a.txt": "\n".join([*signed, *texts[10:], *copies])})
    assert left([tmp_path / "a.txt"], 4096) == [signed[0], *texts[1:]]
    assert len(left([tmp_path / "a.txt"], 4096, drop_duplicates=False)) == 80


def test_a_large_corpus_is_only_sampled_and_still_gives_its_common_repeats_once(tmp_path, monkeypatch):
    texts, common = essays(300), "Click here."
    write_files(tmp_path, {"a.txt": "".join(f"{one} {FOOTER}\n{common}\n" for one in texts)})
    monkeypatch.setattr(repeats, "READ_WHOLE", 0)
    (corpus := Corpus(str(tmp_path / "a.txt"), block_size=2048)).sampled = 8
    (found,) = repeats.drop_repeats([corpus], ScreeningSettings(corpus="unused"))
    kept = list(itertools.chain.from_iterable(corpus.scattered()))
    assert found.documents < 100 and kept.count(common) == sum(FOOTER in one for one in kept) == 1
    assert sorted(one.removesuffix(f" {FOOTER}") for one in kept if one != common) == sorted(texts)


def test_near_copies_of_scored_text_are_not_trained_on_even_where_nothing_was_searched():
    (scored := Passages()).add(texts := essays(20))
    near = [one.replace(". ", ", ").replace(" ", " x ", 1) for one in texts]
    assert scored.cut_from([*near, *(others := essays(50, seed=1))]) == others


def test_a_text_without_words_matches_nothing():
    assert not HeldOutTexts(["...", ""]).are_in("!!!") and not HeldOutTexts([]).are_in("a cat")


def test_a_run_is_tied_to_what_it_left_out_and_records_are_screened_when_they_are_made(files, pretrained, tmp_path):
    with pytest.raises(UserError, match="the corpus is not the same"):
        pretrain(files, pretrained, train_steps=40, learning_rate=1e-2, drop_duplicates=True)
    with pytest.raises(UserError, match="leaves nothing"):
        pretrain(files, tmp_path / "run", exclude=files / "corpus.txt")
    write_files(tmp_path, {"text.txt": "a cat\na dog\na cat\na saw\n"})
    given = {"corpus": tmp_path / "text.txt", "tokenizer": files / "vocab", "exclude": [("A dog.", "animal")]}
    records = api.prepare(**given, drop_duplicates=True, output_dir=tmp_path / "records")
    assert json.loads((tmp_path / "records/records.json").read_text())["tokens"] == 8
    with pytest.raises(UserError, match="already packed"):
        pretrain(files, tmp_path / "run", corpus=records, drop_duplicates=True)

"""Text that a run is scored on never reaches a batch."""

import itertools
import random

import pytest

from maskwright.hardware.devices import Devices
from pretrain.data.mixture import Mixture
from pretrain.data.overlap import Passages
from pretrain.prepare import PrepareSettings, prepare
from pretrain.settings import PretrainSettings
from tests import samples

TOKENIZER = samples.tokenizer()
WORDS = ["cat", "dog", "horse", "saw", "drill", "hammer", "the", "a", "old", "small", "is", "near"]
LONG, OTHER = "Aspirin, taken daily for ten years, lowered the risk of cancer.", "It was cheap."
MORE = "Nobody knows yet whether statins, which many of them also took, did any good."
CHINESE = "每天服用阿司匹林十年可以降低患癌症的风险。"


def sentences(count, seed=0):
    """Each has so many random words that no eight in a row occur twice by chance."""
    choose = random.Random(seed)
    return [" ".join(choose.choices(WORDS, k=choose.randint(14, 40))) + "." for _ in range(count)]


def runs(ids):
    return {run for run in zip(*(ids[at:] for at in range(12)), strict=False) if min(run) > TOKENIZER.mask_id}


def runs_of(texts):
    return set().union(*(runs(TOKENIZER.split([text]).ids.tolist()) for text in texts))


def opened(files, folder, parts, records=False, **flags):
    """The mixture of these lists of documents, and the runs of tokens in several epochs of its batches."""
    paths = [str(samples.write_corpus(folder / f"{at}.txt", part)) for at, part in enumerate(parts)]
    usual = {"tokenizer": str(files / "vocab"), "seq_length": 48, "drop_duplicates": flags.pop("drop_duplicates", None)}
    for path in paths if records else ():
        prepare(PrepareSettings(corpus=path, output_dir=f"{path}-records", workers=1, **usual))
    corpus = ",".join(f"{path}-records" if records else path for path in paths)
    settings = PretrainSettings(corpus=corpus, output_dir="-", batch_size=96, **usual, **flags)
    (mixture := Mixture.open(settings)).keep_apart(settings, TOKENIZER)
    batches = itertools.islice(mixture.batches(settings, TOKENIZER, Devices.one()), 16)
    return mixture, set().union(*(runs(row) for batch, _ in batches for row in batch["ids"].numpy().tolist()))


def held_out(source):
    return list(itertools.chain(*source.blocks()))


@pytest.mark.parametrize(
    ("document", "left"),
    [
        ("where ' s my  CARD", ""),
        (f"{OTHER} {LONG.upper()} {OTHER}", ""),  # It is a near copy.
        (f"{OTHER} {LONG.upper()} {MORE}", f"{OTHER} {MORE}"),
        (
            f"好。{CHINESE}我们明天下午在学校门口见面，然后一起去图书馆。",
            "好。我们明天下午在学校门口见面，然后一起去图书馆。",
        ),
        (f"Where's my card? {OTHER}", f"Where's my card? {OTHER}"),
        (OTHER, OTHER),
        ("...", "..."),
    ],
)
def test_a_held_out_document_goes_whole_and_its_long_sentences_go_from_any_other(document, left):
    (scored := Passages()).add(["Where's my card?", f"{LONG} {OTHER}", f"是。{CHINESE}", "!!!"])
    assert scored.cut_from([document]) == [left] * bool(left)


@pytest.mark.parametrize("records", [False, True])
def test_an_eval_corpus_is_cut_from_the_corpus_and_the_rest_is_trained_on(records, files, tmp_path):
    shared, own = sentences(60), sentences(200, seed=1)
    evaluation = samples.write_corpus(tmp_path / "eval.txt", [one.upper() for one in shared])
    inside = [f"{one} {other}" for one, other in zip(own, shared, strict=False) if len(other) > 70 and not records]
    _, trained = opened(files, tmp_path, [shared + inside + own], records, eval_corpus=str(evaluation))
    assert not trained & runs_of(shared)
    assert sum(bool(runs_of([one]) & trained) for one in own) > 170


@pytest.mark.parametrize("records", [False, True])
def test_a_copy_of_the_held_out_slice_in_other_case_is_not_trained_on(records, files, tmp_path):
    texts = sentences(200)
    mixture, trained = opened(files, tmp_path, [[*texts, *map(str.upper, texts)]], records, drop_duplicates=False)
    assert len(scored := held_out(mixture.sources[0])) > 10 and trained and not trained & runs_of(scored)


@pytest.mark.parametrize("records", [False, True])
def test_what_one_source_holds_out_is_held_out_everywhere(records, files, tmp_path, monkeypatch):
    monkeypatch.setattr("pretrain.data.source._WANTED_BYTES", 1000)
    texts = sentences(700)
    mixture, trained = opened(files, tmp_path, [texts[:200], texts], records, corpus_weights="1,1")
    small, large = map(held_out, mixture.sources)
    assert set(small) - set(large) and trained and not trained & runs_of(small + large)


def test_an_eval_corpus_that_is_the_corpus_gives_way_to_a_slice(files, tmp_path, capsys):
    mixture, trained = opened(files, tmp_path, [sentences(200)], eval_corpus=str(tmp_path / "0.txt"))
    assert not mixture.evaluation and "scored on a held-out slice instead" in capsys.readouterr().err
    assert (scored := held_out(mixture.sources[0])) and trained and not trained & runs_of(scored)

import json

import pytest

from finetune import pipeline
from finetune.run import run
from finetune.search import SearchSettings, parse_space, search
from finetune.settings import FinetuneSettings
from maskwright import flags
from maskwright.errors import Interrupted, UserError
from maskwright.training.checkpoints import State
from tests import samples
from tests.commands import during_step, finetune_arguments, logged, terminate

PAIR = ("query", "positive")


def test_a_search_prunes_resumes_and_ends_in_the_best_flags(files, pretrained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("finetune.search._BEFORE_PRUNING", 1)
    given = {"init_from": pretrained, "train_steps": 12, "eval_every": 6, "metric": "loss", "learning_rate": 1e-2}
    given["xla"] = False  # Each trial would be compiled again.
    arguments = finetune_arguments(files, tmp_path, **given, trials=2, space="learning_rate=1e-30:1e-2:log")
    with during_step(15, terminate), pytest.raises(Interrupted):
        search(flags.parse(SearchSettings, arguments))
    capsys.readouterr()
    best = search(flags.parse(SearchSettings, arguments))
    printed = capsys.readouterr()
    assert "Resuming after 1 trial" in printed.err and "Resuming after step 3" in printed.err
    assert [trial["state"] for trial in json.loads((tmp_path / "trials.json").read_text())["trials"]] == [
        "COMPLETE",
        "PRUNED",
    ]
    assert logged(tmp_path / "trials/001")[-1]["step"] == 6

    run(flags.parse(FinetuneSettings, [f"--flagfile={tmp_path}/best.flags"]))
    assert min(one.get("eval_loss", 9) for one in logged(tmp_path / "best")) == pytest.approx(best["dev"]["loss"])
    with pytest.raises(UserError, match="differs in --space"):
        search(flags.parse(SearchSettings, [*arguments, "--space=epochs=1,2"]))


@pytest.mark.parametrize(
    ("space", "effect"),
    [
        ("schedule=linear,wsd", lambda plan: plan.settings.hold_fraction),
        ("seq_length=8,16", lambda plan: plan.rows.lengths.max()),
        ("query_prompt=old: ,the old cat: ", lambda plan: plan.rows.lengths.sum()),
        ("document_prompt=old ,the old cat ", lambda plan: plan.rows.lengths.sum()),
    ],
)
def test_each_value_of_a_flag_reaches_its_trial(space, effect, files, pretrained, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(pipeline, "train", lambda plan, *_: seen.append(effect(plan)) or [State(scores=[0.5])])
    pairs = samples.write_table(tmp_path / "pairs.csv", [(one, one[::-1]) for one in samples.sentences(40)], PAIR)
    given = {"init_from": pretrained, "task": "embedding", "train_file": pairs, "dev_file": None, "seq_length": 64}
    for trials in (1, 5):  # A search that is resumed has every default filled in.
        arguments = finetune_arguments(files, tmp_path / "search", **given, trials=trials, space=space, folds=0)
        search(flags.parse(SearchSettings, arguments))
    assert len(set(seen)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rate=1:2", "no flag that"),
        ("split_seed=1,2", "no flag that"),
        ("epochs=3:1", "LOW:HIGH"),
        ("batch_size=8,x", "whole number"),
        ("query_prompt=a,b", "no effect where no vectors"),
        ("muon_momentum=0.8:0.9", "no effect without --optimizer=muon"),
        ("threshold=0.2:0.8", "no effect in regression"),
        ("schedule=linear,wsd;hold_fraction=0:0.5", "no effect between linear and wsd"),
    ],
)
def test_a_space_that_is_wrong_or_would_vary_nothing_is_refused(text, message):
    settings = FinetuneSettings(output_dir="x", init_from="x", train_file="x", task="regression")
    assert len(parse_space("optimizer=adamw,muon;muon_momentum=0.8:0.9", settings)) == 2
    with pytest.raises(UserError, match=message):
        parse_space(text, settings)

import json

import pytest

from finetune.run import run
from finetune.search import SearchSettings, parse_space, search
from finetune.settings import FinetuneSettings
from maskwright import flags
from maskwright.errors import Interrupted, UserError
from tests.commands import during_step, finetune_arguments, logged, terminate


def test_a_search_prunes_resumes_and_ends_in_the_best_flags(files, pretrained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("finetune.search._BEFORE_PRUNING", 1)
    given = {"init_from": pretrained, "train_steps": 12, "eval_every": 6, "metric": "loss", "learning_rate": 1e-2}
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
    assert json.loads(capsys.readouterr().out)["dev"]["loss"] == pytest.approx(best["dev"]["loss"])
    with pytest.raises(UserError, match="differs in --space"):
        search(flags.parse(SearchSettings, [*arguments, "--space=epochs=1,2"]))


@pytest.mark.parametrize(
    ("text", "message"), [("rate=1:2", "no flag that"), ("epochs=3:1", "LOW:HIGH"), ("batch_size=8,x", "whole number")]
)
def test_a_bad_space_is_named(text, message):
    with pytest.raises(UserError, match=message):
        parse_space(text, FinetuneSettings(output_dir="x", init_from="x", train_file="x"))

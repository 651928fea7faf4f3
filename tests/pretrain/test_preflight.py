import itertools
import re

import pytest

from maskwright import flags
from maskwright.errors import UserError
from pretrain.data.mixture import Mixture
from pretrain.preflight import PreflightSettings, forecast, preflight
from tests import samples
from tests.commands import logged, pretrain, pretrain_arguments


def test_it_foretells_the_run_and_writes_nothing(files, tmp_path, capsys):
    given = {"eval_corpus": samples.write_corpus(tmp_path / "other.txt", ["a cat, a dog, a saw"]), "epochs": 0.2}
    preflight(flags.parse(PreflightSettings, pretrain_arguments(files, tmp_path / "out", **given)))
    report = capsys.readouterr().out
    assert not (tmp_path / "out").exists()

    def figure(name):
        return float(re.search(rf"{re.escape(name)}: +([\d,.]*\d)", report)[1].replace(",", ""))

    texts = samples.sentences(600)
    tokens = samples.tokenizer().split(texts)
    assert figure("Tokens") == len(tokens.ids)
    assert figure("[UNK] rate") == figure("Evaluation overlap") == 0
    assert figure("Tokens per word") == pytest.approx(
        len(tokens.ids) / sum(len(t.split()) + 1 for t in texts), abs=0.01
    )
    assert figure("Duplicate lines") == pytest.approx(100 - len(set(texts)) / 6, abs=0.1)
    assert figure("Epochs") == pytest.approx(0.2, abs=0.02)
    assert "-> [MASK]]" in report and "up to     32" in report and report.endswith("Nothing looks wrong.\n")
    assert figure("Memory") > 0 and re.search(r"Time: +0:0", report)
    pretrain(files, tmp_path / "out", **given)
    assert figure("Steps") == logged(tmp_path / "out")[-1]["step"]
    assert f"{figure('Parameters'):,.0f} parameters" in capsys.readouterr().err


def test_it_shows_what_is_read_and_what_is_dropped(files, tmp_path):
    (folder := tmp_path / "text").mkdir()
    texts = list(dict.fromkeys(samples.sentences(300)))
    samples.write_corpus(folder / "a.txt", [*texts, texts[0]])
    (folder / "b.html").write_text("<nav>Our menu</nav><p>the dog saw a hammer and a cat")
    (folder / "c.md").write_text("a *small* dog")
    (folder / "d.pdf").write_bytes(b"%PDF-1.4")
    settings = flags.parse(PreflightSettings, pretrain_arguments(files, None, corpus=folder, drop_duplicates=None))
    lines = itertools.takewhile(bool, forecast(settings, Mixture.open(settings)))
    read, dropped = "\n".join(lines).split("What is dropped")
    assert "b.html: 'the dog saw a hammer and a cat'" in read and "menu" not in read
    assert re.search(r"d\.pdf: .*damaged", dropped) and "'Our menu'" in dropped and repr(texts[0]) in dropped


@pytest.mark.parametrize("command", ["preflight", "run"])
def test_both_commands_refuse_garbled_text_until_its_encoding_is_given_and_count_repeats(
    command, files, tmp_path, capsys
):
    garbled = ["the old cat, a small café, a dog".encode().decode("cp1252")] * 50
    corpus = samples.write_corpus(tmp_path / "text.txt", [*samples.sentences(100), *garbled, *["cat, saw"] * 20])
    given = {"corpus": corpus, "eval_corpus": samples.write_corpus(tmp_path / "other.txt", ["Cat saw"])}
    given |= {"train_steps": 1, "show_text": False}

    def run(**more):
        if command == "run":
            pretrain(files, tmp_path / "out", **given, **more)
        else:
            preflight(flags.parse(PreflightSettings, pretrain_arguments(files, None, **given, **more)))

    with pytest.raises(UserError, match=r"33% of the documents of .* look garbled\. .* --encoding"):
        run()
    run(encoding="utf-8")
    said = "".join(capsys.readouterr())
    assert "are duplicates" in said and re.search(r"About 2\.\d% of .* repeats held-out text", said)
    assert "caf" not in said and "hammer" not in said

"""What a user without a checkout gets: the wheel, the `maskwright` command, the recipes and the Python API."""

import dataclasses
import pathlib
import re
import tomllib

import pytest

from docs.flags import page
from maskwright import api, cli, flags
from tests import samples
from tests.commands import in_a_process

ROOT = pathlib.Path(__file__).parents[1]
QUICK = {"seq_length": 16, "batch_size": 8, "xla": False, "precision": "float32"}


def test_every_package_and_entry_point_is_shipped():
    shipped = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    sources = [path for top in ("maskwright", "vocab", "pretrain", "finetune") for path in (ROOT / top).rglob("*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text() for path in sources}
    assert {name.rpartition(".")[0] for name in modules} == set(shipped) - {"maskwright.configs"}
    assert {name for name, code in modules.items() if "\nCOMMAND = " in code} == set(cli.NAMES)


def test_the_command_lists_and_runs_the_entry_points(files, tmp_path):
    assert all(name in cli.overview() for name in (*cli.NAMES, "laptop"))
    given = (f"--corpus={files / 'corpus.txt'}", f"--output_dir={tmp_path}")
    assert in_a_process("maskwright", "vocab", "build", *given).returncode == 0
    assert (tmp_path / "vocab.txt").exists()
    assert "Did you mean pretrain.run?" in in_a_process("maskwright", "pretrain").stderr


@pytest.mark.parametrize("name", ["laptop", "laptop.flags", "configs/laptop.flags"])
def test_a_recipe_can_be_named_from_anywhere_unless_a_file_has_its_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given, kind = (
        [f"--flagfile={name}", "--corpus=c", "--tokenizer=t", "--output_dir=o"],
        api._pretrain.PretrainSettings,
    )
    assert flags.parse(kind, given).model == "modernbert-tiny"
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("--model=bert-tiny")
    assert flags.parse(kind, given).model == "bert-tiny"


def test_the_api_does_the_main_job_twice_in_one_process(files, tmp_path):
    def job(folder):
        corpus = [files / "corpus.txt"]
        tokenizer = api.build_vocab(corpus=corpus, vocab_size=80, output_dir=folder / "vocab")
        start = {"model": files / "bert.json", "tokenizer": tokenizer, "flagfile": "bert_base"}
        model = api.pretrain(**start, corpus=corpus, train_steps=2, eval_rows=8, output_dir=folder / "run", **QUICK)
        table = {"train_file": files / "train.csv", "baseline": False}
        scores = api.finetune(init_from=model, **table, train_steps=2, output_dir=folder / "tuned", **QUICK)
        return scores, api.predict(folder / "tuned", samples.sentences(3), top_n=1)

    scores, predictions = first = job(tmp_path / "first")
    assert scores["dev"]["examples"] and [len(one["scores"]) for one in predictions] == [1, 1, 1]
    assert job(tmp_path / "second") == first
    with pytest.raises(api.UserError, match="Did you mean --corpus"):
        api.pretrain(corpsu="x")
    with pytest.raises(api.UserError, match=r"texts\[1\] is a float"):
        api.predict(tmp_path / "first/tuned", ["a cat", 2.5])


def test_the_page_of_flags_is_current():
    assert (ROOT / "docs/flags.md").read_text(encoding="utf-8") == page(), "run `make docs`"


def test_the_manuals_commands_name_real_flags_and_its_links_lead_somewhere():
    for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")):
        text = path.read_text(encoding="utf-8")
        for name, rest in re.findall(r"(?m)^(?:python -m|maskwright) (\S+)(.*)", text.replace("\\\n", " ")):
            if name in cli.NAMES:
                known = {field.name for field in dataclasses.fields(cli.command(name).settings)}
                assert set(re.findall(r" --(\w+)", rest)) <= known | {"flagfile", "help"}, (path, name)
        prose = re.sub(r"(?s)```.*?```", "", text)
        for page_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = path.parent / page_name if page_name else path
            assert target.exists(), (path, page_name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
                anchors = {re.sub(r"[^\w-]", "", one.lower().replace(" ", "-")) for one in headings}
                assert anchor in anchors, path

"""What a user without a checkout gets: the wheel, the `maskwright` command, the recipes and the Python API."""

import dataclasses
import json
import pathlib
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from docs.flags import page
from finetune.tasks import TASKS
from maskwright import api, cli, flags
from tests import samples
from tests.commands import in_a_process

ROOT = pathlib.Path(__file__).parents[1]
QUICK = {"seq_length": 16, "batch_size": 8, "xla": False, "precision": "float32"}


def test_a_wheel_holds_every_module_and_recipe(tmp_path):
    tops, copy = ("maskwright", "vocab", "pretrain", "finetune", "configs"), tmp_path / "source"
    for top in tops:
        shutil.copytree(ROOT / top, copy / top, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    build = "from setuptools import build_meta; build_meta.build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)
    shipped = zipfile.ZipFile(next(copy.glob("*.whl"))).namelist()
    files = [path.relative_to(ROOT).as_posix() for top in tops for path in (ROOT / top).rglob("*.*")]
    wanted = {re.sub("^configs", "maskwright/configs", name) for name in files if "__pycache__" not in name}
    assert {name for name in shipped if ".dist-info" not in name} == wanted


def test_every_command_is_listed():
    sources = [path for top in ("maskwright", "vocab", "pretrain", "finetune") for path in (ROOT / top).rglob("*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text() for path in sources}
    assert {
        re.sub(r"^maskwright\.|\.(command|pipeline)$", "", name)
        for name, code in modules.items()
        if "\nCOMMAND = " in code
    } == set(cli.NAMES)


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
    assert flags.parse(kind, given).model == "auto"
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("--model=bert-tiny")
    assert flags.parse(kind, given).model == "bert-tiny"


def test_the_notebook_does_the_main_job_from_a_dataframe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "docs/dataframe.ipynb").read_text())["cells"]:
        exec("".join(cell["source"]) * (cell["cell_type"] == "code"), names)
    assert names["scores"]["cross_validation"]["accuracy"] > 0.9
    assert (names["labelled"].clinic == names["clinics"][400:]).mean() > 0.9
    with pytest.raises(api.UserError, match="Did you mean --corpus"):
        api.pretrain(corpsu="x")
    with pytest.raises(api.UserError, match=r"texts\[1\] is a float"):
        api.predict("runs/notes/classifier", ["a cat", 2.5])


def test_every_command_has_its_function(files, pretrained, tmp_path):
    named = {name.rpartition(".")[2] for name in cli.NAMES} - {"build", "extend", "run"}
    assert named | {"build_vocab", "extend_vocab", "pretrain", "finetune"} <= set(api.__all__)
    texts, start = samples.sentences(200), {"init_from": pretrained, **QUICK}
    assert (
        pathlib.Path(api.extend_vocab(corpus=texts, tokenizer=files / "vocab", output_dir=tmp_path / "v")) / "vocab.txt"
    ).exists()
    records = api.prepare(corpus=texts, tokenizer=files / "vocab", seq_length=16, output_dir=tmp_path / "records")
    assert "Parameters" in api.preflight(corpus=records, **start)
    assert api.evaluate(model=pretrained, corpus=texts).keys() == {"loss", "perplexity", "accuracy"}
    assert len(api.fill_mask(pretrained, "the [MASK], a [MASK]", top_k=2)) == 2
    best = api.search(train_file=samples.labelled(30), trials=1, train_steps=1, output_dir=tmp_path / "s", **start)
    with pytest.raises(api.UserError, match="was a Python object"):
        api.finetune(flagfile=best["flagfile"])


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


def test_no_other_room_asks_which_task_it_has():
    root = ROOT / "finetune"
    outside = [path for path in root.rglob("*.py") if "tasks" not in path.relative_to(root).parts]
    names = "|".join([*(f'"{name}"' for name in TASKS), *(task.scorecard.__name__ for task in TASKS.values())])
    asking = [path for path in outside if re.search(rf"(==|!=| in |isinstance).*({names})", path.read_text())]
    assert outside and not asking

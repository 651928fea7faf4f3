import contextlib
import dataclasses
import pathlib
import re
import subprocess
import sys
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune.settings import FinetuneSettings
from maskwright import flags
from maskwright.errors import UserError
from maskwright.flags import Topic, flag
from pretrain.settings import PretrainSettings

PATHS = ["--corpus=my text/*.txt", "--tokenizer=vocab", "--output_dir=out"]
ROOT = pathlib.Path(__file__).parents[2]


def parse(*given):
    return flags.parse(PretrainSettings, [*PATHS, *given])


def test_later_flags_override_a_flagfile_and_replace_its_alternatives(tmp_path):
    recipe = tmp_path / "recipe.flags"
    recipe.write_bytes(b"\xef\xbb\xbf# note\r\n--train_minutes=5\r\n\r\n--seed=1\r\n--model=bert-tiny\r\n")
    settings = parse("--seed=9", f"--flagfile={recipe}", "--train_steps", "7", "--init_from=x", "--noshow_text")
    assert (settings.seed, settings.train_steps, settings.train_minutes) == (1, 7, None)
    assert (settings.model, settings.init_from, settings.show_text) == (None, "x", False)


def test_settings_come_back_from_their_own_flagfile(tmp_path):
    settings = parse("--learning_rate=3e-5", "--show_text=false", "--epochs=1.5")
    (tmp_path / "run.flags").write_text(settings.as_flagfile())
    assert flags.parse(PretrainSettings, [f"--flagfile={tmp_path / 'run.flags'}"]) == settings


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--learning_rat=1"], "Did you mean --learning_rate"),
        (["--batch_size=many"], "--batch_size=many: it must be a whole number"),
        (["--batch_size=0"], "at least 1"),
        (["--learning_rate=nan"], "finite"),
        (["--precision=int4"], "one of auto"),
        (["--epochs=1", "--train_steps=5"], "alternatives"),
        (["second.txt"], "glob in quotes"),
        (["--flagfile=missing.flags"], "no such file"),
    ],
)
def test_a_bad_flag_is_named(given, message):
    with pytest.raises(UserError, match=message):
        parse(*given)


@pytest.mark.parametrize("recipe", sorted((ROOT / "configs").glob("*.flags")), ids=lambda path: path.stem)
def test_each_recipe_needs_only_paths(recipe):
    if "finetune.run" in recipe.read_text():
        settings = flags.parse(FinetuneSettings, [f"--flagfile={recipe}", "--train_file=x", "--output_dir=y"])
    else:
        settings = parse(f"--flagfile={recipe}")
    assert settings.train_steps or settings.train_minutes or settings.epochs


@pytest.mark.parametrize(
    "module", ["pretrain.run", "finetune.predict", "maskwright"]
)  # The last imports every command.
def test_help_answers_without_the_slow_imports(module):
    command = [sys.executable, "-X", "importtime", "-m", module, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "(required)" in result.stdout or (module == "maskwright" and "finetune.export" in result.stdout)
    assert not imported & {"tensorflow", "transformers", "sklearn", "torch"}


def test_help_lists_the_essentials_then_the_untagged_flags_then_each_topic():
    class Base(flags.Settings):
        plain: int = flag(0, "Has no topic.")
        rate: int = flag(0, "Names one.", topic=Topic.OPTIMIZER)
        decay: int = flag(0, "Follows it.")
        needed: int = flag(0, "Follows it too.")

    class Own(Base):
        essentials = ("needed",)
        decay: int = flag(1, "Keeps the topic that it had.")
        own: int = flag(0, "Does not follow its base's last topic.")
        file: str = flag(flags.REQUIRED, "Is essential, since it is required.", topic=Topic.DATA)
        sheet: str = flag("", "Follows the file.")

    assert re.findall(r"^(?:  --)?(\w+)", flags.describe(Own), re.MULTILINE) == [
        *("Essentials", "needed", "file", "flagfile"),
        *("Options", "plain", "own"),
        *("Data", "sheet"),
        *("Learning", "rate", "decay"),
    ]


def test_a_leading_tilde_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    settings = parse("--output_dir=~/out", "--corpus=~/a.txt,~/b~/c.txt")
    assert (settings.output_dir, settings.corpus) == ("/home/me/out", "/home/me/a.txt,/home/me/b~/c.txt")


@given(
    st.text(st.characters(), min_size=1) | st.sampled_from(["\t", "a\n--seed=3", " x ", "~/x", '"', "#", "\u2028"]),
    st.data(),
)
def test_every_flag_value_survives_run_flags(tmp_path_factory, text, data):
    kind = data.draw(st.sampled_from([FinetuneSettings, PretrainSettings]))
    kinds = {name: (typing.get_args(hint) or [hint])[0] for name, hint in typing.get_type_hints(kind).items()}
    settings = kind(output_dir="x", init_from="x", **{"corpus" if kind is PretrainSettings else "train_file": "x"})
    for name, rule in flags.rules(kind).items():
        drawn = {str: st.just(text), bool: st.booleans(), int: st.integers(0, 99), float: st.floats(0, 1)}[kinds[name]]
        value = data.draw(st.sampled_from(rule.choices) if rule.choices else drawn)
        if rule.literal or "~/" not in str(value):  # in a path, that is the home folder before it is ever written
            with contextlib.suppress(UserError):  # not a value that this flag takes
                settings = dataclasses.replace(settings, **{name: value})
    (path := tmp_path_factory.mktemp("run") / "run.flags").write_bytes(settings.as_flagfile().encode())
    assert flags.parse(kind, [f"--flagfile={path}"]) == settings


@pytest.mark.parametrize("given", ["--discriminator_weight=3", "--muon_momentum=0.5", "--tpu=pod"])
def test_a_flag_that_would_do_nothing_is_warned_of(given, capsys):
    parse(given)
    assert f"{given.partition('=')[0]} has no effect without" in capsys.readouterr().err
    parse(given, "--objective=rtd", "--optimizer=muon", "--strategy=tpu")
    assert not capsys.readouterr().err

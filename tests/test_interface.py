"""Every name that a release made public still exists, and means what it did."""

import dataclasses
import inspect
import json
import pathlib
import typing

import pytest

from maskwright import api, cli, flags
from maskwright.models.presets import PRESETS

STORED = pathlib.Path(__file__).parent / "stored"
RELEASES = [json.loads((STORED / name).read_text()) for name in ("format-1-interface.json", "99220bb/interface.json")]
REMOVED_FLAGS = {"edition", "group_near_duplicates"}  # each is a break that CHANGELOG.md names
NEW_DEFAULTS = {"strip_markup": None, "drop_duplicates": None}  # and so is each of these


def each(part):
    return [(name, value) for release in RELEASES for name, value in release[part].items()]


@pytest.mark.parametrize(("name", "released"), each("commands"))
def test_a_released_command_keeps_its_flags_with_their_types_defaults_and_choices(name, released):
    assert name in cli.NAMES
    settings = cli.command(name).settings
    fields, hints = {field.name: field for field in dataclasses.fields(settings)}, typing.get_type_hints(settings)
    released = {flag: was for flag, was in released.items() if flag not in REMOVED_FLAGS}
    assert released.keys() <= fields.keys()
    for flag, was in released.items():
        assert (typing.get_args(hints[flag]) or [hints[flag]])[0].__name__ == was["type"], flag
        assert was.get("required") or fields[flag].default == NEW_DEFAULTS.get(flag, was["default"]), flag
        choices = flags.rules(settings)[flag].choices
        assert not choices or set(choices) >= set(was.get("choices", ["any value"])), flag
    assert all(field.default is not flags.REQUIRED for flag, field in fields.items() if flag not in released)


@pytest.mark.parametrize("release", RELEASES)
def test_released_recipes_and_presets_keep_their_names(release):
    assert set(release["recipes"]) <= flags.recipes().keys()
    assert set(release["presets"]) <= PRESETS.keys()


@pytest.mark.parametrize(("name", "parameters"), each("api"))
def test_a_released_python_name_keeps_its_parameters(name, parameters):
    assert name in api.__all__
    if parameters:
        assert list(inspect.signature(getattr(api, name)).parameters) == parameters
    else:
        assert issubclass(getattr(api, name), Exception)

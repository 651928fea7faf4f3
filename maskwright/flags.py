"""Settings are frozen dataclasses. This module declares their fields, and reads and writes them as flags."""

import dataclasses
import difflib
import enum
import json
import math
import operator
import os
import pathlib
import re
import textwrap
import typing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from absl import flags

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError

REQUIRED: Any = dataclasses.MISSING
FLAGFILE_HELP = "Read flags from a file, one a line, or from a recipe such as laptop. Flags after it override it."
_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
_RETIRED = ("--edition=",)  # Flagfiles that a release wrote may hold these lines.
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


class Topic(enum.Enum):
    """The headings of `--help`, in their order."""

    DATA = "Data"
    COLUMNS = "Columns"
    LABELS = "Labels"
    SPLITS = "Splits"
    MODEL = "The model"
    TASK = "What is learned"
    LONG_TEXTS = "Long texts"
    TEACHER = "Learning from a teacher"
    LENGTH = "How long to train"
    OPTIMIZER = "Learning rate and optimizer"
    SCORING = "Scoring"
    OUTPUT = "Output, logs and checkpoints"
    HARDWARE = "Batches and hardware"
    FORMATS = "File formats"


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a flag means and which values it takes."""

    help: str
    topic: Topic | None = None  # the heading of this flag, and of those declared after it that name none
    free: bool = False  # may change when a run resumes; every other flag is part of the run's identity
    choices: tuple[str, ...] = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    literal: bool = False  # a text, in which a leading ~/ is not the home folder
    group: str | None = None  # flags of one group are alternatives
    otherwise: Callable[[], str | None] = lambda: None  # where a required flag may come from instead

    def unmet(self, value: Any) -> str | None:
        """What the value should have been, or None if it is fine."""
        if self.choices and value not in self.choices:
            return "one of " + ", ".join(self.choices)
        if isinstance(value, str):
            return None if value else "given a value"
        if not math.isfinite(value):
            return "a finite number"
        bounds = {"at least": self.at_least, "above": self.above, "at most": self.at_most, "below": self.below}
        tests = zip(bounds.items(), (operator.ge, operator.gt, operator.le, operator.lt), strict=True)
        return next(
            (f"{name} {bound}" for (name, bound), holds in tests if bound is not None and not holds(value, bound)), None
        )


def flag(default: Any, help: str, **rule: Any) -> Any:
    """Declare a field of a `Settings` class. See `Rule` for the options."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **rule)})


@typing.dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Each subclass is a frozen dataclass, which checks its fields against their rules."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    essentials: ClassVar[tuple[str, ...]] = ()  # the flags that `--help` lists first
    spelled_out: ClassVar[frozenset[str]] = frozenset()  # `parse` notes here which flags it was given

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        chosen: dict[str, str] = {}
        for name, rule in rules(type(self)).items():
            if (value := getattr(self, name)) is None:
                continue
            if expected := rule.unmet(value):
                raise UserError(f"--{name}={value}: it must be {expected}.")
            if rule.group and chosen.setdefault(rule.group, name) != name:
                raise UserError(f"--{chosen[rule.group]} and --{name} are alternatives. Give only one of them.")

    def is_given(self, name: str) -> bool:
        return name in self.spelled_out or self.is_changed(name)

    def is_changed(self, name: str) -> bool:
        return getattr(self, name) != self.__dataclass_fields__[name].default

    def idle(self) -> dict[str, str | None]:
        """The flags that can be without effect, each with the reason if it is so here."""
        return {}

    def changed(self, **values: Any) -> typing.Self:
        """What was spelled out still counts as given."""
        changed = dataclasses.replace(self, **values)
        object.__setattr__(changed, "spelled_out", self.spelled_out)
        return changed

    def with_defaults(self, **defaults: Any) -> typing.Self:
        """Fill the fields that are unset, except where an alternative to them is set."""
        declared = rules(type(self))
        taken = {rule.group or name for name, rule in declared.items() if getattr(self, name) is not None}
        unset = {name: value for name, value in defaults.items() if (declared[name].group or name) not in taken}
        return self.changed(**unset)

    def as_kind(self, kind: type["S"], **changes: Any) -> "S":
        """With only the flags of a class that this one extends."""
        return kind(**{name: getattr(self, name) for name in rules(kind)} | changes)

    def identity(self) -> dict[str, Any]:
        """The flags that must not change when a run resumes."""
        return {f"--{name}": getattr(self, name) for name, rule in rules(type(self)).items() if not rule.free}

    def as_flagfile(self, free: bool = True) -> str:
        """Without the `free` flags, it is the recipe alone and holds no path."""
        values = {name: getattr(self, name) for name, rule in rules(type(self)).items() if free or not rule.free}
        lines = (f"--{name}={_spell(value)}" for name, value in values.items() if value is not None)
        return "".join(
            (line if line.isprintable() and line == line.strip() else json.dumps(line)) + "\n" for line in lines
        )


S = TypeVar("S", bound=Settings)


def rules(settings: type[Settings]) -> dict[str, Rule]:
    return {field.name: field.metadata["rule"] for field in dataclasses.fields(settings)}


def parse(settings: type[S], arguments: Sequence[str], earlier: dict[str, Any] | None = None) -> S:
    """Read a command line, and warn of flags that would do nothing."""
    declared, values = rules(settings), values_of(settings, arguments, earlier)
    for field in dataclasses.fields(settings):
        if field.default is REQUIRED and field.name not in values:
            if not (found := declared[field.name].otherwise()):
                raise UserError(f"--{field.name} is required. {declared[field.name].help}")
            values[field.name] = found
    for name, value in values.items():
        if isinstance(value, str) and not declared[name].literal:  # shells leave the ~ of --name=~/path alone
            values[name] = re.sub(r"(?:^|(?<=,))~(?=/)", lambda _: os.path.expanduser("~"), value)
    parsed = settings(**values)
    object.__setattr__(parsed, "spelled_out", frozenset(values))
    for name, reason in parsed.idle().items() if earlier is None else ():
        if reason and parsed.is_changed(name):
            warn_of_idle(name, reason)
    return parsed


def warn_of_idle(name: str, reason: str) -> None:
    """For a flag whose result is right without it. One that would change the result is refused instead."""
    say(f"warning: --{name} has no effect {reason}. Drop it.")


def values_of(
    settings: type[Settings], arguments: Sequence[str], earlier: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Unchecked. A later flag overrides an earlier one, and replaces a flagfile's alternative to it."""
    declared, values = rules(settings), earlier or {}
    for part in _parts(arguments, ()):
        given = _parse_part(settings, part)
        groups = {declared[name].group for name in given} - {None}
        values = {name: value for name, value in values.items() if declared[name].group not in groups} | given
    return values


def value_in(flagfile: str, name: str) -> str | None:
    """From one that `as_flagfile` wrote, for any command."""
    lines = (line.partition("=") for part in _parts([f"--flagfile={flagfile}"], ()) for line in part)
    return next((value for key, _, value in lines if key == f"--{name}"), None)


def listed(settings: type[Settings]) -> dict[str, str]:
    """Each flag with its default, and what it means. The required ones come first."""
    found = {}
    for field in sorted(dataclasses.fields(settings), key=lambda field: field.default is not REQUIRED):
        rule, default = field.metadata["rule"], field.default
        value = " (required)" if default is REQUIRED else "" if default is None else f"={_spell(default)}"
        found[f"--{field.name}{value}"] = rule.help + (f" One of: {', '.join(rule.choices)}." if rule.choices else "")
    return found


def describe(settings: type[Settings]) -> str:
    """The flags as `--help` lists them."""
    entries = {"--flagfile=FILE": FLAGFILE_HELP} | listed(settings)
    return "\n".join(f"{head}\n{textwrap.indent(textwrap.fill(text, 96), '    ')}" for head, text in entries.items())


def recipes() -> dict[str, str]:
    """The shipped flagfiles by name. They lie inside an installed package, and beside it in a checkout."""
    package = pathlib.Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: str(path) for path in sorted(folder.glob("*.flags"))}


def _spell(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parts(arguments: Sequence[str], within: tuple[str, ...]) -> list[list[str]]:
    """Split the arguments at each flagfile, whose own parts take its place."""
    parts: list[list[str]] = [[]]
    remaining = iter(arguments)
    for argument in remaining:
        name, _, path = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            parts[-1].append(argument)
            continue
        path = _flagfile(os.path.expanduser(path or next(remaining, "")))
        if path in within:
            raise UserError(f"--flagfile={path} includes itself. Remove that line.")
        lines = [line.strip() for line in storage.read(path).decode("utf-8-sig", "replace").splitlines()]
        parts += [
            *_parts(
                [_unquoted(line, path) for line in lines if line and not line.startswith(("#", *_RETIRED))],
                (*within, path),
            ),
            [],
        ]
    return parts


def _unquoted(line: str, path: str) -> str:
    """A flag whose value has a line break, a tab or a space at its end is written as a JSON string."""
    try:
        return json.loads(line) if line.startswith('"--') else line
    except ValueError:
        raise UserError(f"--flagfile={path}: a line that starts with a quote must be a JSON string. Fix it.") from None


def _flagfile(name: str) -> str:
    """A file, or else a recipe that we ship: `laptop`, `laptop.flags` and `configs/laptop.flags` all name one."""
    if storage.exists(name) and not storage.is_folder(name):
        return name
    if shipped := recipes().get(name.removeprefix("configs/").removesuffix(".flags")):
        return shipped
    raise UserError(f"--flagfile={name}: there is no such file. Give a path, or a recipe: {', '.join(recipes())}.")


def _parse_part(settings: type[Settings], arguments: list[str]) -> dict[str, Any]:
    # A private registry, so that several entry points can live in one process.
    registry = flags.FlagValues()
    hints = typing.get_type_hints(settings)
    kinds = {name: (typing.get_args(hints[name]) or [hints[name]])[0] for name in rules(settings)}
    for name, kind in kinds.items():
        _DEFINE[kind](name, None, name, flag_values=registry, module_name=__name__)
    try:
        _, *stray = registry(["command", *arguments])
    except flags.UnrecognizedFlagError as error:
        near = difflib.get_close_matches(error.flagname, kinds, n=1)
        remedy = f"Did you mean --{near[0]}?" if near else "--help lists the flags."
        raise UserError(f"--{error.flagname} is not a flag of this command. {remedy}") from None
    except flags.Error as error:
        given = str(error).removeprefix("flag ").partition(": ")[0]
        expected = _KINDS.get(kinds.get(given.lstrip("-").partition("=")[0], str))
        raise UserError(f"{given}: it must be {expected}." if expected else f"{error}. Write --name=value.") from None
    if stray:
        raise UserError(f"{stray[0]!r} is not a flag. Write --name=value, and put a glob in quotes.")
    return {name: registry[name].value for name in kinds if registry[name].present}

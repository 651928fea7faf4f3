"""Settings are frozen dataclasses. This module declares their fields, and reads and writes them as flags."""

import dataclasses
import difflib
import enum
import inspect
import json
import math
import os
import pathlib
import re
import textwrap
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from absl import flags

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError

REQUIRED: Any = dataclasses.MISSING
FLAGFILE_HELP = "Read flags from a file, one a line, or from a recipe such as laptop. Flags after it override it."
ESSENTIALS, _OPTIONS = "Essentials", "Options"  # the headings of `--help` that come before the topics
_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
# These are comments, and flags that stored flagfiles may still hold.
_SKIPPED_LINES = ("#", "--edition=", "--group_near_duplicates=")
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


class Origin(enum.Enum):
    """Where a flag's value came from, if it is not the default."""

    USER = "the command line, or a flagfile of the user's own"
    RECIPE = "a recipe that we ship"
    RUN = "the stored run that is being resumed"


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
        """Return what the value should have been, or None if it keeps this rule."""
        if self.choices and value not in self.choices:
            return "one of " + ", ".join(self.choices)
        if isinstance(value, str):
            return None if value else "given a value"
        kept = {
            "a finite number": math.isfinite(value),
            f"at least {self.at_least}": self.at_least is None or value >= self.at_least,
            f"above {self.above}": self.above is None or value > self.above,
            f"at most {self.at_most}": self.at_most is None or value <= self.at_most,
            f"below {self.below}": self.below is None or value < self.below,
        }
        return next((demand for demand, is_kept in kept.items() if not is_kept), None)


def flag(default: Any, help: str, **rule: Any) -> Any:
    """Declare a field of a `Settings` class. See `Rule` for the options."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **rule)})


@typing.dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Each subclass is a frozen dataclass, which checks its fields against their rules."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    essentials: ClassVar[tuple[str, ...]] = ()  # the flags that `--help` lists first
    origins: ClassVar[Mapping[str, Origin]] = {}  # by flag; `with_origins` sets it on an instance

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
        """Return whether the flag was set by the user, a recipe or a resumed run, even if only to its default."""
        return name in self.origins or self.is_changed(name)

    def is_changed(self, name: str) -> bool:
        """Return whether the flag's value differs from its default."""
        return getattr(self, name) != self.__dataclass_fields__[name].default

    def idle(self) -> dict[str, str | None]:
        """Map each flag that can be without effect to the reason why it has none here, or to None if it has one."""
        return {}

    def with_origins(self, origins: Mapping[str, Origin]) -> typing.Self:
        """Note where the values of these new settings came from, and return them."""
        object.__setattr__(self, "origins", origins)
        return self

    def changed(self, **values: Any) -> typing.Self:
        """Return a checked copy with these values."""
        return self.as_kind(type(self), **values)

    def with_defaults(self, **defaults: Any) -> typing.Self:
        """Fill the fields that are unset, except where an alternative to them is set."""
        declared = rules(type(self))
        taken = {rule.group or name for name, rule in declared.items() if getattr(self, name) is not None}
        unset = {name: value for name, value in defaults.items() if (declared[name].group or name) not in taken}
        return self.changed(**unset)

    def as_kind(self, kind: type["S"], **changes: Any) -> "S":
        """Return a checked copy of the class `kind`, which is this one or a base, with only the flags of that."""
        return kind(**{name: getattr(self, name) for name in rules(kind)} | changes).with_origins(self.origins)

    def identity(self) -> dict[str, Any]:
        """Return the flags that must not change when a run resumes, with their values."""
        return {f"--{name}": getattr(self, name) for name, rule in rules(type(self)).items() if not rule.free}

    @classmethod
    def stored(cls, identity: Mapping[str, Any]) -> dict[str, Any]:
        """Return a stored `identity` with the flags that were added since, at values that act as before."""
        return {f"--{name}": field.default for name, field in cls.__dataclass_fields__.items()} | dict(identity)

    def as_flagfile(self, free: bool = True) -> str:
        """Return the text of a flagfile with these values. Without the `free` flags, it holds no path."""
        values = {name: getattr(self, name) for name, rule in rules(type(self)).items() if free or not rule.free}
        return as_flagfile(values)


S = TypeVar("S", bound=Settings)


def rules(settings: type[Settings]) -> dict[str, Rule]:
    return {field.name: field.metadata["rule"] for field in dataclasses.fields(settings)}


def parse(settings: type[S], arguments: Sequence[str], earlier: dict[str, Any] | None = None) -> S:
    """Read a command line, on top of any `earlier` values. Without those, warn of flags that would do nothing."""
    declared, (values, origins) = rules(settings), read(settings, arguments, earlier)
    for field in dataclasses.fields(settings):
        if field.default is REQUIRED and field.name not in values:
            if not (found := declared[field.name].otherwise()):
                raise UserError(f"--{field.name} is required. {declared[field.name].help}")
            values[field.name] = found
    for name, value in values.items():
        if isinstance(value, str) and not declared[name].literal:  # shells leave the ~ of --name=~/path alone
            values[name] = re.sub(r"(?:^|(?<=,))~(?=/)", lambda _: os.path.expanduser("~"), value)
    parsed = settings(**values).with_origins({name: origins.get(name, Origin.USER) for name in values})
    for name, reason in parsed.idle().items() if earlier is None else ():
        if reason and parsed.is_changed(name):
            warn_of_idle(name, reason)
    return parsed


def warn_of_idle(name: str, reason: str) -> None:
    """Warn that a flag has no effect. If ignoring a flag would give a wrong result, refuse it instead."""
    say(f"warning: --{name} has no effect {reason}. Drop it.")


def read(
    settings: type[Settings], arguments: Sequence[str], earlier: dict[str, Any] | None = None
) -> tuple[dict[str, Any], dict[str, Origin]]:
    """Return the values that the arguments give, not yet checked against their rules, and the origin of each.

    A later flag overrides an earlier one, and replaces a flagfile's alternative to it.
    """
    declared, values, origins = rules(settings), earlier or {}, dict[str, Origin]()
    for origin, part in _parts(arguments):
        given = _parse_part(settings, part)
        groups = {declared[name].group for name in given} - {None}
        values = {name: value for name, value in values.items() if declared[name].group not in groups} | given
        origins |= dict.fromkeys(given, origin)
    return values, origins


def as_flagfile(values: Mapping[str, Any]) -> str:
    """Return the text of a flagfile that gives those of these values that are not None."""
    lines = (f"--{name}={spelled(value)}" for name, value in values.items() if value is not None)
    return "".join((line if line.isprintable() and line == line.strip() else json.dumps(line)) + "\n" for line in lines)


def lines_of(flagfile: str) -> list[str]:
    """Return the arguments in a flagfile, one for each line that is no comment."""
    lines = (line.strip() for line in storage.read(flagfile).decode("utf-8-sig", "replace").splitlines())
    return [_unquoted(line, flagfile) for line in lines if line and not line.startswith(_SKIPPED_LINES)]


def value_in(flagfile: str, name: str) -> str | None:
    """Return the text of one flag's value in a flagfile that any command wrote, or None if it is not there."""
    return next((line.partition("=")[2] for line in lines_of(flagfile) if line.startswith(f"--{name}=")), None)


def listed(settings: type[Settings]) -> dict[str, dict[str, str]]:
    """Return what each `--flag=default` means, under its heading, in the order of `--help`.

    The essential and required flags come first, then those without a topic, and then the topics.
    """
    fields, topics = settings.__dataclass_fields__, _topics(settings)
    first = [*settings.essentials, *(name for name in topics if fields[name].default is REQUIRED)]
    found: dict[str, dict[str, str]] = {heading: {} for heading in (ESSENTIALS, _OPTIONS, *(t.value for t in Topic))}
    for name in dict.fromkeys([*first, *topics]):
        rule, default = fields[name].metadata["rule"], fields[name].default
        value = " (required)" if default is REQUIRED else "" if default is None else f"={spelled(default)}"
        choices = f" One of: {', '.join(rule.choices)}." if rule.choices else ""
        found[ESSENTIALS if name in first else topics[name]][f"--{name}{value}"] = rule.help + choices
    return found


def describe(settings: type[Settings]) -> str:
    """Return the flags as `--help` shows them."""
    headings, lines = listed(settings), []
    headings[ESSENTIALS]["--flagfile=FILE"] = FLAGFILE_HELP
    for heading, entries in headings.items():
        lines += [f"\n{heading}:"] if entries else []
        lines += [f"  {head}\n{textwrap.indent(textwrap.fill(text, 94), ' ' * 6)}" for head, text in entries.items()]
    return "\n".join(lines)


def _topics(settings: type[Settings]) -> dict[str, str]:
    """Return each flag's heading: the last topic that its class named up to it, or else the one that it inherits."""
    found = dict.fromkeys(rules(settings), _OPTIONS)
    for kind in reversed(settings.__mro__[:-1]):
        topic = None
        for name in (name for name in inspect.get_annotations(kind) if name in found):
            if topic := rules(kind)[name].topic or topic:
                found[name] = topic.value
    return found


def recipes() -> dict[str, str]:
    """Return the path of each shipped flagfile by name. They lie in an installed package, or beside it in a clone."""
    package = pathlib.Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: str(path) for path in sorted(folder.glob("*.flags"))}


def spelled(value: Any) -> str:
    """Return a value as it is written after a flag's `=`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parts(arguments: Sequence[str], within: tuple[str, ...] = ()) -> Iterator[tuple[Origin, list[str]]]:
    """Split the arguments at each flagfile, whose own parts take its place. `within` are the flagfiles being read."""
    is_recipe = within and os.path.realpath(within[-1]) in map(os.path.realpath, recipes().values())
    origin, remaining = Origin.RECIPE if is_recipe else Origin.USER, iter(arguments)
    part: list[str] = []
    for argument in remaining:
        name, _, path = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            part.append(argument)
            continue
        if (path := _find_flagfile(os.path.expanduser(path or next(remaining, "")))) in within:
            raise UserError(f"--flagfile={path} includes itself. Remove that line.")
        yield origin, part
        yield from _parts(lines_of(path), (*within, path))
        part = []
    yield origin, part


def _unquoted(line: str, path: str) -> str:
    """A flag whose value has a line break, a tab or a space at its end is written as a JSON string."""
    try:
        return json.loads(line) if line.startswith('"--') else line
    except ValueError:
        raise UserError(f"--flagfile={path}: a line that starts with a quote must be a JSON string. Fix it.") from None


def _find_flagfile(name: str) -> str:
    """Return the path of that file, or else of a recipe named as `laptop`, `laptop.flags` or `configs/laptop.flags`."""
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

"""The commands: their list, and what each does around its work (help, flags, and one message for a mistake)."""

import dataclasses
import difflib
import importlib
import importlib.metadata
import io
import os
import sys
from collections.abc import Callable
from typing import Generic

from maskwright import flags, runtime
from maskwright.console import say
from maskwright.errors import TRY_AGAIN, Interrupted, UserError

# What TensorFlow raises for a full disk, a damaged record, or a remote path that it cannot use.
_FILE_ERRORS = ("ResourceExhausted", "PermissionDenied", "NotFound", "Unimplemented", "Unauthenticated", "DataLoss")
NAMES = (
    "fit",
    *("vocab.build", "vocab.extend"),
    *("pretrain.preflight", "pretrain.prepare", "pretrain.run", "pretrain.evaluate", "pretrain.fill_mask"),
    "pretrain.shrink",
    *("finetune.run", "finetune.search", "finetune.compare", "finetune.suggest"),
    *("finetune.predict", "finetune.embed", "finetune.retrieve", "finetune.export"),
)


@dataclasses.dataclass(frozen=True)
class Command(Generic[flags.S]):
    """A command line: the class of its flags, the function that takes them, and the first lines of its help."""

    settings: type[flags.S]
    work: Callable[[flags.S], object]
    about: str | None

    def main(self, arguments: list[str] | None = None) -> None:
        arguments = sys.argv[1:] if arguments is None else arguments
        if {"--help", "-h", "--helpfull"} & set(arguments):
            print(f"{self.about}\n{flags.describe(self.settings)}")
            return
        if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8 whatever the locale
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        runtime.own_process = True
        try:
            self.work(flags.parse(self.settings, arguments))
        except UserError as error:
            sys.exit(f"error: {error}")
        except Interrupted as error:
            say(str(error))
            sys.exit(TRY_AGAIN)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:  # such as `| head`; the redirect keeps Python's last flush quiet
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            if not isinstance(error, (OSError, *runtime.errors(*_FILE_ERRORS))):
                raise
            sys.exit(f"error: {error}. Check the path, its permissions and the free space, then run the command again.")


def command(name: str) -> Command:
    return importlib.import_module(name if "." in name else f"maskwright.{name}").COMMAND


def overview() -> str:
    lines = ["usage: maskwright COMMAND [flags], or python -m maskwright COMMAND [flags]", ""]
    lines += [f"  {name:<20}{(command(name).about or '').partition('. ')[0].rstrip('.')}" for name in NAMES]
    return "\n".join(
        [*lines, "", f"Recipes for --flagfile: {', '.join(flags.recipes())}", "COMMAND --help lists its flags."]
    )


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if arguments and f"{name}.{arguments[0]}" in NAMES:  # `maskwright pretrain run`
        name = f"{name}.{arguments.pop(0)}"
    if name in NAMES:
        command(name).main(arguments)
    elif name in ("--help", "-h", "help"):
        print(overview())
    elif name == "--version":
        print(importlib.metadata.version("maskwright"))
    else:
        near = difflib.get_close_matches(name, NAMES, n=1)
        sys.exit(f"error: {name!r} is not a command. " + (f"Did you mean {near[0]}?" if near else "--help lists them."))

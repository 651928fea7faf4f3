"""Prints docs/flags.md. `make docs` runs this."""

import itertools

from maskwright import flags
from maskwright.cli import NAMES, command

_EXTENDS = {
    "fit": "finetune.run",
    "pretrain.preflight": "pretrain.run",
    "finetune.search": "finetune.run",
    "finetune.compare": "finetune.run",
}
_TRAINS = ("pretrain.run", "finetune.run")


def page() -> str:
    each = {name: _rows(name) for name in NAMES}
    shared = [row for row in each["pretrain.run"] if row in each["finetune.run"] and row[0] != flags.ESSENTIALS]
    lines = ["# Flags", "", "`make docs` writes this page from the code. Every command also takes `--help`, and:", ""]
    lines += [f"`--flagfile`: {flags.FLAGFILE_HELP}", "", "A flag marked † must stay the same when a run resumes.", ""]
    for name in NAMES:
        base = _EXTENDS.get(name)
        inherited = each[base] if base else shared if name in _TRAINS else []
        lines += [f"## `{name}`", "", command(name).about or "", ""]
        if inherited:
            lines += [f"It takes the flags of {f'`{base}`' if base else '[all training](#all-training)'}, and:", ""]
        lines += _table([row for row in each[name] if row not in inherited])
    return "\n".join([*lines, "## All training", "", *_table(shared)])


def _rows(name: str) -> list[tuple[str, str]]:
    """Return a command's flags in the order of `--help`, each as its heading and its row of a table."""
    settings, rows = command(name).settings, []
    for heading, entries in flags.listed(settings).items():
        for head, text in entries.items():
            flag, _, required = head.partition(" ")
            is_fixed = _EXTENDS.get(name, name) in _TRAINS and not flags.rules(settings)[flag[2:].split("=")[0]].free
            meaning = text.replace("|", r"\|").replace("___", "`___`").replace("~", r"\~")
            rows.append((heading, f"| `{flag}`{f' {required}'.rstrip()}{' †' * is_fixed} | {meaning} |"))
    return rows


def _table(rows: list[tuple[str, str]]) -> list[str]:
    lines = ["| Flag and default | Meaning |", "|---|---|"]
    for heading, group in itertools.groupby(rows, key=lambda row: row[0]):
        lines += [f"| **{heading}** | |", *(row for _, row in group)]
    return [*lines, ""]


if __name__ == "__main__":
    print(page(), end="")

"""The columns of a sheet to label: the input's own, and those by which training will read it back."""

import dataclasses
from typing import Self

from finetune.serving.inputs import columns_of
from finetune.tasks.choosing import task_of
from maskwright.errors import UserError
from maskwright.models.heads import Config
from maskwright.models.spec import remembered_in
from maskwright.tables import columns as naming
from maskwright.tables.table import Row, Selection

_LABEL, _WIDEST = "label_column", 1000  # a flag, and the most columns of a training table that are given by index


@dataclasses.dataclass(frozen=True)
class Layout:
    names: list[str]
    sources: list[int | str]  # for each column: its index in the input, a text's flag, or "" if it is to be filled in
    labels: list[int]  # the input's label columns, if it has any
    has_header: bool = True

    @classmethod
    def of(cls, selection: Selection, config: Config) -> Self:
        """An input of bare texts has no column worth keeping, so each text goes only where training had it."""
        remembered, (task, decoder) = remembered_in(config), task_of(config)
        trained = columns_of(config) | {_LABEL: remembered.get(_LABEL, task.reader.label_column)}
        names = list(selection.names) * (selection.names not in (["text"], ["0"]))
        found = {flag: _among(value, names) for flag, value in trained.items()}
        own = cls(names, list(range(len(names))), found[_LABEL], remembered.get("header", True))
        if not naming.names_in(trained.values()):
            is_alike = own.labels and found == selection.at | {_LABEL: own.labels}
            return own if is_alike else own._after(trained, selection)
        for flag, value in trained.items():
            if flag != _LABEL and found[flag] != selection.at[flag]:  # Training would read another text than the model.
                for at in found.pop(flag):
                    own.names[at] += "_"
            lacking = decoder.labels if flag == _LABEL and ":" in value else value.split(",")
            for at, name in enumerate(() if found.get(flag) else lacking):
                own.names.append(name)
                own.sources.append("" if flag == _LABEL or at else flag)
        return own

    def _after(self, trained: dict[str, str], selection: Selection) -> Self:
        """These columns after those of a training table that was read by index, which must keep their places."""
        places = {flag: _among(value, [""] * _WIDEST) for flag, value in trained.items()}
        texts = {own[0]: flag for flag, own in places.items() if flag != _LABEL}
        first = [texts.get(at, "") for at in range(max(map(max, places.values())) + 1)]
        titles = [flag.removesuffix("_column") or "label" * (at in places[_LABEL]) for at, flag in enumerate(first)]
        others = [at for at in range(len(self.names)) if not any(at in own for own in selection.at.values())]
        names = [*titles, *(self.names[at] for at in others)]
        return dataclasses.replace(self, names=names, sources=[*first, *others], labels=[])

    def is_labelled(self, row: Row) -> bool:
        return any(row.fields[at].strip() for at in self.labels)

    def cells(self, row: Row) -> list[str]:
        return [row.fields[one] if isinstance(one, int) else one and row.text(one, exact=True) for one in self.sources]


def _among(value: str, names: list[str]) -> list[int]:
    """Return the indices of a flag's columns, or none if the table lacks any of them."""
    try:
        return naming.find("", value, names, True, "", False)
    except UserError:
        return []

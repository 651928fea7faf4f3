"""Reading chosen columns of a table as text, a row at a time."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text import archives, json_records, parquet, workbooks
from maskwright.text import columns as naming
from maskwright.text.delimited import Delimited, Record
from maskwright.text.encodings import UNDECODED
from maskwright.text.remarks import Damage, Remarks
from maskwright.text.settings import Reading
from maskwright.text.text_file import TextFile

_ROWS_ABOVE_HEADER = 10  # room for a title


@dataclasses.dataclass(frozen=True)
class Row:
    line: int
    fields: list[str]  # all of them, as they stand
    chosen: dict[str, list[str]]  # by flag, stripped

    def text(self, flag: str) -> str:
        return " ".join(filter(None, self.chosen[flag]))


@dataclasses.dataclass(frozen=True)
class Selection:
    """One pass over a table."""

    path: str
    names: list[str]  # of all columns; without a header, their indices
    at: dict[str, list[int]]  # the chosen columns, by flag
    records: Iterator[Record]
    remarks: Remarks = dataclasses.field(default_factory=Remarks)

    def __iter__(self) -> Iterator[Row]:
        texts = [index for flag, indices in self.at.items() if flag.startswith("text") for index in indices]
        for line, fields in self.records:
            if nested := [self.names[index] for index in texts if isinstance(fields[index], json_records.Nested)]:
                self.remarks.damaged(
                    f"{self.path}, line {line}", f"{nested[0]!r} holds a list or an object. It must be text"
                )
                continue
            yield Row(line, fields, {flag: [fields[i].strip() for i in indices] for flag, indices in self.at.items()})


class Table:
    def __init__(
        self,
        path: str,
        flag: str,
        reading: Reading,
        remarks: Remarks | None = None,
        bare_tabs: bool = False,
        sample: int | None = None,
    ) -> None:
        """`bare_tabs` is as for `Delimited`, and `sample` as for `TextFile`."""
        if not storage.exists(path) or storage.is_folder(path):
            raise UserError(f"--{flag}={path}: there is no such file. Check the path.")
        if not storage.is_remote(path) and not os.path.isfile(path):
            raise UserError(f"--{flag}={path} is a pipe. Save the rows to a file and give that.")
        self.path, self.reading, self.bare_tabs = path, reading, bare_tabs
        self.remarks = remarks or Remarks()
        self.suffix, mark = archives.suffix(path), storage.read(path, 0, 5)
        if mark == b"PAR1\x15" or self.suffix == ".parquet":
            self.kind = "parquet"
        elif self.suffix in (".xlsx", ".xlsm"):
            self.kind = "workbook"
        else:
            self.file = TextFile(path, reading.encoding, sample)
            self.kind = "json" if json_records.is_json(self.file, self.suffix) else "text"
            if self.file.note:
                self.remarks.note(self.file.note)

    @property
    def always_named(self) -> bool:
        return self.kind in ("json", "parquet")

    def lines(self) -> Selection:
        """The file as one text a line, blank ones too."""

        def records() -> Iterator[Record]:
            for number, line in enumerate(self.file.records(), 1):
                if UNDECODED.search(line):
                    raise UserError(f"{self.path}, line {number}: {self.file.undecoded}.")
                yield number, [line.strip()]

        return Selection(self.path, ["text"], {"text_column": [0]}, records())

    def top(self, count: int, faults: Damage | None = None) -> list[list[str]]:
        """The first whole rows, from any title or header on."""
        if self.kind == "json":
            objects = [record for _, record in itertools.islice(json_records.objects(self.file, Damage()), count)]
            keys = list(dict.fromkeys(key for record in objects for key in record))
            return [keys, *([record.get(key, "") for key in keys] for record in objects)]
        if self.kind == "parquet":
            return [parquet.names(self.path), *(row for _, row in itertools.islice(parquet.rows(self.path), count))]
        return [row for _, row in itertools.islice(self._rows(set(), faults or Damage()), count)]

    def select(self, columns: Mapping[str, str], header: bool | None = None, every_field: bool = False) -> Selection:
        """`columns` maps flags to their values. Unless told, there is a header if a column is given by name.

        Other columns are only sure to be there with `every_field`, which costs JSON a pass to find all its keys.
        """
        wanted = naming.names_in(columns.values())
        header = self.always_named or (bool(wanted) if header is None else header)
        if self.kind == "parquet":
            first, records = parquet.names(self.path), None
        else:
            first, records = self._objects(columns, every_field) if self.kind == "json" else self._grid(wanted, header)
        if not first:
            raise UserError(f"{self.path} has no rows. Give a table with a text in each row.")
        shown = self.reading.show_text
        at = {flag: naming.find(flag, value, first, header, self.path, shown) for flag, value in columns.items()}
        names = first if header else [str(index) for index in range(len(first))]
        used = {index for indices in at.values() for index in indices}
        records = records or parquet.rows(self.path, None if every_field else used)
        return Selection(self.path, names, at, self._noting_strays(records, names, used), self.remarks)

    @functools.cached_property
    def _delimited(self) -> Delimited:
        return Delimited(self.file, self.bare_tabs)

    def _rows(self, wanted: set[str], remarks: Remarks) -> Iterator[Record]:
        if self.kind == "text":
            return self._delimited.rows(remarks)
        names = workbooks.sheet_names(self.path)
        if (asked := self.reading.sheet) and asked not in names:
            raise UserError(
                f"--sheet={asked}: {self.path} has no such sheet. Choose from {', '.join(map(repr, names))}."
            )
        tops = {name: list(itertools.islice(workbooks.rows(self.path, name), _ROWS_ABOVE_HEADER)) for name in names}
        fits = {name: max((_fit(wanted, row) for _, row in top), default=-1) for name, top in tops.items()}
        chosen = asked or max(names, key=fits.__getitem__)
        if not asked and sum(map(bool, tops.values())) > 1:
            remarks.note(f"{self.path} has several sheets, and only {chosen!r} is read. --sheet chooses another.")
        return workbooks.rows(self.path, chosen)

    def _grid(self, wanted: set[str], header: bool) -> tuple[list[str], Iterator[Record]]:
        rows = self._rows(wanted, self.remarks)
        if not (top := list(itertools.islice(rows, _ROWS_ABOVE_HEADER))):
            return [], iter(())
        # The header is the first row with most of the names, or else the first that is no title.
        fit = functools.partial(_fit, wanted) if wanted else lambda row: sum(map(bool, row)) > 1
        at = max(range(len(top)), key=lambda index: fit(top[index][1])) if header else 0
        first_line, first = top[at]

        def records() -> Iterator[Record]:
            for line, row in itertools.chain(top[at + header :], rows):
                if any(field.strip() for field in row[len(first) :]):
                    self.remarks.damaged(
                        f"{self.path}, line {line}",
                        f"{len(row)} fields, where line {first_line} has {len(first)}. "
                        "Put quotes around a text that holds the delimiter",
                    )
                elif not (header and row == first):  # files joined with `cat` repeat their header
                    yield line, row[: len(first)] + [""] * (len(first) - len(row))

        return first, records()

    def _objects(self, columns: Mapping[str, str], every_key: bool) -> tuple[list[str], Iterator[Record]]:
        keys: dict[str, str] = {}  # by their folded form, as first spelled
        faults = Damage()
        for _, record in json_records.objects(self.file, faults):
            keys |= {naming.fold(key): key for key in record if naming.fold(key) not in keys}
            if not every_key and all(naming.present(value, set(keys)) for value in columns.values()):
                break
        if faults.count and not keys:
            raise UserError(f"{faults.places[0]}.")

        def records() -> Iterator[Record]:
            for line, record in json_records.objects(self.file, self.remarks):
                yield line, [naming.value_of(record, key) or "" for key in keys.values()]

        return list(keys.values()), records()

    def _noting_strays(self, records: Iterator[Record], names: list[str], used: Iterable[int]) -> Iterator[Record]:
        """A spreadsheet spills a text with a broken quote into nameless columns at the right."""
        beyond = 1 + max([*used, *(index for index, name in enumerate(names) if name.strip())])
        count = first = 0
        for line, fields in records:
            if any(field.strip() for field in fields[beyond:]):
                count, first = count + 1, first or line
            yield line, fields
        if count:
            self.remarks.note(
                f"warning: {count:,} rows of {self.path}, from line {first}, go on in nameless columns, which are "
                f"not read. To join them to the text, add their indices ({beyond}:{len(names) - 1}) to --text_column."
            )


def _fit(wanted: set[str], row: list[str]) -> int:
    return len(wanted & set(map(naming.fold, row)))

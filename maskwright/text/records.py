"""Cutting CSV, TSV and JSON Lines files into records, whatever program wrote them."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from maskwright.errors import UserError
from maskwright.text.encodings import open_text

LONGEST_FIELD = 1 << 24  # characters
_DELIMITERS = "\t,;|"
_EXCEL_HINT = re.compile(r"sep=(.)\s*")


class Nested(str):
    """A list or an object, as JSON text."""


def json_records(path: str, encoding: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each object with its line number. Numbers stay as they were spelled, so that `1.10` can be a label."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if not (line := line.removeprefix("\ufeff").strip()):
                continue
            try:
                record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {number}: this is not a JSON object. JSON Lines has one on each line.")
            yield number, {name: _as_text(value) for name, value in record.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return Nested(_as_text(json.dumps(value, ensure_ascii=False)))
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else value
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON allows half an emoji


class Delimited:
    """A CSV or TSV file. Iterating gives each row that is not empty, with the line that it starts on."""

    def __init__(self, path: str, encoding: str, bare_tabs: bool = False) -> None:
        """With `bare_tabs` it is known to be TSV in which a quote is just a character."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_FIELD))
        self.path = path
        self.encoding = encoding
        with open_text(path, encoding) as file:
            head = list(itertools.islice(file, 200))
        hint = _EXCEL_HINT.fullmatch(head[0]) if head else None
        self.skip = 1 if hint else 0
        self.delimiter = "\t" if bare_tabs else hint[1] if hint else _likeliest_delimiter(path, head)
        self.quoted = not bare_tabs and (self.delimiter != "\t" or self._tabs_are_quoted())

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return self._rows(self.quoted)

    def _rows(self, quoted: bool) -> Iterator[tuple[int, list[str]]]:
        with open_text(self.path, self.encoding) as file:
            reader = csv.reader(
                itertools.islice(file, self.skip, None),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=True,
            )
            line = self.skip + 1
            try:
                for row in reader:
                    if any(field.strip() for field in row):
                        yield line, row
                    line = self.skip + reader.line_num + 1
            except csv.Error as error:
                raise UserError(
                    f"{self.path}, line {line}: {error}. Put a field that holds a quote in quotes, and double its own."
                ) from None

    def _tabs_are_quoted(self) -> bool:
        """Spreadsheets quote fields in TSV, while most data sets hold bare quotes that must not join rows."""
        try:
            quoted = Counter(len(row) for _, row in self._rows(quoted=True))
        except UserError:
            return False
        bare = Counter(len(row) for _, row in self._rows(quoted=False))
        return quoted == bare or len(quoted) < len(bare)


def _likeliest_delimiter(path: str, head: list[str]) -> str:
    """The one that cuts most of the first rows into the same number of fields."""
    usual = "\t" if path.lower().endswith((".tsv", ".tab")) else ","

    def evenness(delimiter: str) -> float:
        try:
            widths = Counter(len(row) for row in csv.reader(head, delimiter=delimiter, skipinitialspace=True) if row)
        except csv.Error:
            return 0
        width, rows = widths.most_common(1)[0] if widths else (0, 0)
        return rows / widths.total() if width > 1 and (rows > 1 or widths.total() == 1) else 0

    def plausible(delimiter: str) -> bool:
        return evenness(delimiter) > 0.8

    if plausible(usual) and not any(evenness(other) > evenness(usual) for other in _DELIMITERS):
        return usual
    return max(filter(plausible, _DELIMITERS), key=evenness, default=usual)

"""Cutting CSV and TSV files into rows, whatever program wrote them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from maskwright.text import archives
from maskwright.text.encodings import UNDECODED
from maskwright.text.remarks import Damage, Remarks
from maskwright.text.text_file import TextFile

LONGEST_FIELD = 1 << 24  # characters
_DELIMITERS = "\t,;|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
Record = tuple[int, list[str]]  # the line that a row starts on, and its fields


class Delimited:
    def __init__(self, file: TextFile, bare_tabs: bool = False) -> None:
        """With `bare_tabs` it is known to be TSV in which a quote is just a character."""
        csv.field_size_limit(LONGEST_FIELD)
        self.file = file
        head = list(itertools.islice(file.records(), 200))
        hint = _EXCEL_HINT.fullmatch(head[0]) if head else None
        self.skip = 1 if hint else 0
        self.delimiter = "\t" if bare_tabs else hint[1] if hint else _likeliest_delimiter(file.path, head)
        self.quoted = not bare_tabs and (self.delimiter != "\t" or self._tabs_are_quoted())

    def rows(self, remarks: Remarks) -> Iterator[Record]:
        """Those that are not empty."""
        for line, row in self._rows(self.quoted, remarks):
            if any(map(UNDECODED.search, row)):
                remarks.damaged(f"{self.file.path}, line {line}", self.file.undecoded)
            else:
                yield line, row

    def _rows(self, quoted: bool, remarks: Remarks) -> Iterator[Record]:
        reader = csv.reader(
            itertools.islice(self.file.records(), self.skip, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            before = reader.line_num
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                problem = f"{error}. Put a field that holds a quote in quotes, and double its own"
                remarks.damaged(f"{self.file.path}, line {self.skip + before + 1}", problem, reader.line_num - before)
                continue
            if any(field.strip() for field in row):
                yield self.skip + before + 1, row

    def _tabs_are_quoted(self) -> bool:
        """Spreadsheets quote fields in TSV, while most data sets hold bare quotes that must not join rows."""
        faults = Damage()
        rows = itertools.takewhile(lambda _: not faults.count, self._rows(True, faults))
        quoted = Counter(len(row) for _, row in rows)
        if faults.count:
            return False
        bare = Counter(len(row) for _, row in self._rows(False, faults))
        return quoted == bare or len(quoted) < len(bare)


def _likeliest_delimiter(path: str, head: list[str]) -> str:
    """The one that cuts most of the first rows into the same number of fields."""
    usual = "\t" if archives.suffix(path) in (".tsv", ".tab") else ","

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

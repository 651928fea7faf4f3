"""Cutting CSV and TSV files into rows, whatever program wrote them."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from maskwright.errors import UserError
from maskwright.tables.columns import is_number
from maskwright.tables.damage import SkippedErrors, StrictErrors, Tally
from maskwright.tables.formats.format import Fields, Grid, is_filled
from maskwright.tables.text_file import TextFile, suffix

LONGEST_FIELD = 1 << 24  # characters
_DELIMITERS = "\t,;|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')


class Dialect(NamedTuple):
    skip: int  # lines before the table
    delimiter: str
    quote: str | None
    keeps_spaces: bool = False  # at the start of a field

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        options: Any = {"skipinitialspace": self.delimiter != " " and not self.keeps_spaces, "strict": strict}
        return csv.reader(lines, delimiter=self.delimiter, quotechar=self.quote, quoting=quoting, **options)


class Delimited(Grid):
    file: TextFile
    is_text, flags = True, ("encoding", "header", "delimiter", "quote")

    def recognized(self) -> bool:
        return True

    @functools.cached_property
    def _dialect(self) -> Dialect:
        csv.field_size_limit(LONGEST_FIELD)
        head, asked = list(itertools.islice(self.file.records(), 200)), self.reading.quote
        hint = _EXCEL_HINT.fullmatch(head[0]) if head else None
        quote = None if asked == "none" or (self.bare_tabs and not asked) else asked or '"'
        known = self.reading.separator or ("\t" if self.bare_tabs else hint[1] if hint else None)
        dialect = Dialect(int(bool(hint)), known or _likeliest_delimiter(self.path, head, quote), quote, self.exact)
        if dialect.delimiter == dialect.quote:
            raise UserError(
                f"{self.path}: its delimiter and its quote are both {quote!r}. Give --delimiter and --quote."
            )
        unsure = quote and not asked and dialect.delimiter == "\t"
        return dialect._replace(quote=None) if unsure and not self._tabs_are_quoted(dialect) else dialect

    def rows(self, names: set[str], errors: StrictErrors) -> Iterator[Fields]:
        rows = self._rows(self._dialect, errors)
        return ((line, row) for line, row in rows if self.file.is_decoded("".join(row), line, errors))

    def _rows(self, dialect: Dialect, errors: StrictErrors) -> Iterator[Fields]:
        lines: list[str] = []  # the lines of the row that is being read
        source = itertools.islice(self.file.records(), dialect.skip, None)
        reader, joined = dialect.reader(lines.append(line) or line for line in source), Tally()  # type: ignore[func-returns-value]
        while True:
            start = dialect.skip + reader.line_num + 1
            lines.clear()
            try:
                row = next(reader)
            except StopIteration:
                break
            except csv.Error as error:
                problem = f"{error}. Put a field that holds a quote in quotes and double its own, or give --quote=none"
                errors.damaged(f"{self.path}, line {start}", problem, len(lines))
                continue
            if len(lines) > 1 and (len(row) > 1 or self.every_row) and _each_is_a_row(lines, row, dialect.delimiter):
                joined.add(f"{start} to {start + len(lines) - 1}")
            yield start, row
        if joined:
            errors.note(
                f"warning: {self.path}, {str(joined).replace('line ', 'lines ')}: "
                "quotes join these into one row, though each line looks like a row of its own. "
                "If the quotes are part of the texts, give --quote=none."
            )

    def _tabs_are_quoted(self, dialect: Dialect) -> bool:
        """Returns whether a TSV file quotes its fields, as spreadsheets do. Most data sets hold bare quotes."""
        faults = SkippedErrors()

        def widths(dialect: Dialect) -> Counter[int]:
            rows = itertools.takewhile(lambda _: not faults.count, self._rows(dialect, faults))
            return Counter(len(row) for _, row in filter(is_filled, rows))

        quoted = widths(dialect)
        if faults.count:
            return False
        bare = widths(dialect._replace(quote=None))
        return quoted == bare or len(quoted) < len(bare)


def _each_is_a_row(lines: list[str], row: list[str], delimiter: str) -> bool:
    """Returns whether a row of several lines looks joined by a stray quote: all have fields of the same kinds."""
    opened = next((index for index, field in enumerate(row) if re.search("[\r\n]", field)), 0)
    cut = [line.rstrip("\r\n").split(delimiter) for line in lines if line.strip()]
    kinds = {
        tuple((not field, field.startswith(" "), is_number(field)) for at, field in enumerate(fields) if at != opened)
        for fields in cut
    }
    return len(kinds) == 1 and len(cut) > 1 and len(cut[0]) == len(row)


def _likeliest_delimiter(path: str, head: list[str], quote: str | None) -> str:
    """Returns the delimiter that cuts most of the first rows into the same number of fields."""
    usual = "\t" if suffix(path) in (".tsv", ".tab") else ","

    def evenness(delimiter: str) -> float:
        try:
            widths = Counter(len(row) for row in Dialect(0, delimiter, quote).reader(head, strict=False) if row)
        except (csv.Error, ValueError):
            return 0
        width, rows = widths.most_common(1)[0] if widths else (0, 0)
        return rows / widths.total() if width > 1 and (rows > 1 or widths.total() == 1) else 0

    best = max((usual, *_DELIMITERS), key=evenness)
    return best if evenness(best) > 0.8 else usual

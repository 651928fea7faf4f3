"""Cutting CSV and TSV files into rows, whatever program wrote them."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from maskwright.errors import UserError
from maskwright.storage.damage import SkippedErrors, StrictErrors
from maskwright.storage.text_file import LONGEST_RECORD, TextFile, suffix
from maskwright.tables.columns import is_number
from maskwright.tables.formats.format import Fields, Grid, is_filled

_DELIMITERS = "\t,;|"
_FEW_LINES = 4  # This many lines of a text may look like rows by chance.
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
    _labels: dict[int, set[str]] | None = None
    is_text, flags = True, ("encoding", "header", "delimiter", "quote")

    def recognized(self) -> bool:
        return True

    @functools.cached_property
    def _dialect(self) -> Dialect:
        csv.field_size_limit(LONGEST_RECORD)
        head, asked = list(itertools.islice(self.file.records(), 200)), self.reading.quote
        hint = _EXCEL_HINT.fullmatch(head[0]) if head else None
        quote = None if asked == "none" or (self.bare_tabs and not asked) else asked or '"'
        known = self.reading.separator or ("\t" if self.bare_tabs else hint[1] if hint else None)
        delimiter = known or _likeliest_delimiter(self.path, head, quote)
        # A text that spilled into nameless columns is put together again with its own spaces.
        may_spill = not self._is_spaced(delimiter) and self._first_line.endswith(delimiter)
        dialect = Dialect(int(bool(hint)), delimiter, quote, self.exact or may_spill)
        if dialect.delimiter == dialect.quote:
            raise UserError(
                f"{self.path}: its delimiter and its quote are both {quote!r}. Give --delimiter and --quote."
            )
        unsure = quote and not asked and dialect.delimiter == "\t"
        return dialect._replace(quote=None) if unsure and not self._tabs_are_quoted(dialect) else dialect

    @property
    def delimiter(self) -> str:
        return self._dialect.delimiter

    @functools.cached_property
    def _first_line(self) -> str:
        return re.split("[\r\n]", self.file.head.lstrip(), maxsplit=1)[0]

    def _is_spaced(self, delimiter: str) -> bool:
        return f"{delimiter} " in self._first_line

    def rows(self, names: set[str], errors: StrictErrors) -> Iterator[Fields]:
        rows = self._rows(self._dialect, errors)
        return ((line, row) for line, row in rows if self.file.is_decoded("".join(row), line, errors))

    def _rows(self, dialect: Dialect, errors: StrictErrors) -> Iterator[Fields]:
        lines: list[str] = []  # the lines of the row that is being read
        source = itertools.islice(self.file.records(), dialect.skip, None)
        reader = dialect.reader(lines.append(line) or line for line in source)  # type: ignore[func-returns-value]
        while True:
            start = dialect.skip + reader.line_num + 1
            lines.clear()
            try:
                row = next(reader)
            except StopIteration:
                break
            except csv.Error as error:
                problem = f"{error}. Put a field that holds a quote in quotes and double its own, or give --quote=none"
                if "field limit" in str(error):
                    problem = f"a cell is over {LONGEST_RECORD:,} characters. Split it, or close its quote"
                errors.damaged(f"{self.path}, line {start}", problem, len(lines))
                continue
            if len(lines) > 1 and not self.reading.quote and self._are_rows(lines, row, dialect):
                errors.damaged(
                    f"{self.path}, lines {start} to {start + len(lines) - 1}",
                    "quotes join these into one row, though they look like rows of their own. Put each of those two "
                    "texts in quotes and double its own, or give --quote=none. If it is one text, give --quote='\"'",
                    len(lines),
                )
                continue
            yield start, row

    def _are_rows(self, lines: list[str], row: list[str], dialect: Dialect) -> bool:
        """Return whether stray quotes joined these lines into this row: beside the text, most have cells like its."""
        lines = [line.rstrip("\r\n") for line in lines if line.strip()]
        if len(row) == 1:  # Nothing stands beside the text, so this matters only where each row needs an answer.
            return self.every_row and len(lines) > 2 and not {dialect.delimiter, '"'} & set(row[0])
        opened = next((at for at, field in enumerate(row) if re.search("[\r\n]", field)), 0)
        in_prose = dialect.delimiter != "\t" and not self._is_spaced(dialect.delimiter)  # There a space follows it.
        cut = [re.split(re.escape(dialect.delimiter) + "(?! )" * in_prose, line) for line in lines]

        def is_like(at: int, cell: str) -> bool:
            if not cell or not row[at] or is_number(cell) != is_number(row[at].strip()):
                return not row[at]
            labels = self._few_values(dialect).get(at)
            return len(cut) > _FEW_LINES or not labels or cell in labels or cell == row[at].strip()

        def is_row(fields: list[str]) -> bool:
            others = [is_like(at, cell.strip()) for at, cell in enumerate(fields[: len(row)]) if at != opened]
            return opened < len(fields) <= len(row) and bool(fields[opened]) and 2 * sum(others) > len(others)

        count = sum(map(is_row, cut))
        return count > max(len(cut) / 2, 1) and (count > 2 or len(cut[-1]) == len(row))

    def _few_values(self, dialect: Dialect) -> dict[int, set[str]]:
        """Return the values of each column that has few in the first rows, as one of labels does."""
        if self._labels is None:
            rows = list(filter(None, dialect.reader(itertools.islice(self.file.records(), 5000), strict=False)))
            columns = (set(map(str.strip, column)) for column in itertools.zip_longest(*rows, fillvalue=""))
            self._labels = {at: values for at, values in enumerate(columns) if 3 * len(values) <= len(rows)}
        return self._labels

    def _tabs_are_quoted(self, dialect: Dialect) -> bool:
        """Return whether a TSV file quotes its fields, as spreadsheets do. Most data sets hold bare quotes."""
        faults = SkippedErrors()

        def widths(dialect: Dialect) -> Counter[int]:
            rows = itertools.takewhile(lambda _: not faults.count, self._rows(dialect, faults))
            return Counter(len(row) for _, row in filter(is_filled, rows))

        quoted = widths(dialect)
        if faults.count:
            return False
        bare = widths(dialect._replace(quote=None))
        return quoted == bare or len(quoted) < len(bare)


def _likeliest_delimiter(path: str, head: list[str], quote: str | None) -> str:
    """Return the delimiter that cuts most of the first rows into the same number of fields."""
    usual = "\t" if suffix(path) in (".tsv", ".tab") else ","

    def evenness(delimiter: str) -> float:
        try:
            widths = Counter(len(row) for row in Dialect(0, delimiter, quote).reader(head, strict=False) if row)
        except (csv.Error, ValueError):
            return 0
        width, rows = widths.most_common(1)[0] if widths else (0, 0)
        return rows / widths.total() if width > 1 and (rows > 1 or widths.total() == 1) else 0

    best = max(("," if suffix(path) == ".csv" else "\t", *_DELIMITERS), key=evenness)
    return best if evenness(best) > 0.8 else usual

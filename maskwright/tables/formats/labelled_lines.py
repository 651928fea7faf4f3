"""Lines that carry their own labels: fastText's `__label__a __label__b text`, and TREC's `LABEL text`."""

import abc
import re
from collections.abc import Mapping

from maskwright.storage.damage import StrictErrors
from maskwright.storage.text_file import TextFile, suffix
from maskwright.tables import columns
from maskwright.tables.formats.format import Contents, Format, as_text

NAMES = ["label", "text"]
_PREFIX = "__label__"
_LABEL = re.compile(rf"(?<!\S){_PREFIX}(\S+)(?:\s+,(?=\s))?\s*")  # fastText's samples put a comma after it.


class LabelledLines(Format):
    file: TextFile
    is_text, text_column = True, "text"

    @abc.abstractmethod
    def cut(self, line: str) -> list[str]:
        """Return a line's label and its text."""

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        return NAMES, (
            (number, self.cut(line.strip()))
            for number, line in enumerate(self.file.records(), 1)
            if self.file.is_decoded(line, number, errors)
            and (line.strip() or self.every_row)
            and (number > 1 or columns.fold(line).split() != NAMES)
        )

    def _first_lines(self) -> list[str]:
        return [line for line in map(str.strip, re.split("[\r\n]+", self.file.head)[:200]) if line]


class FastText(LabelledLines):
    flags = ("encoding",)

    def recognized(self) -> bool:
        """Most lines must have a label. With a header, or if other columns are asked for, it is a delimited table."""
        lines = self._first_lines()
        if self.reading.delimiter or not set(map(columns.fold, self.columns)) <= {*NAMES} or not lines:
            return False
        has_header = {*NAMES} & set(re.split("[\t,;|]", columns.fold(lines[0].replace("\t", ","))))
        return (
            not (has_header and _PREFIX not in lines[0])
            and sum(bool(_LABEL.search(one)) for one in lines) > len(lines) / 2
        )

    def cut(self, line: str) -> list[str]:
        labels = list(dict.fromkeys(_LABEL.findall(line)))
        return [as_text(labels) if len(labels) > 1 else "".join(labels), _LABEL.sub("", line)]


class LabelFirst(LabelledLines):
    flags = ("encoding", "delimiter")

    def recognized(self) -> bool:
        """Prose has first words too, so without --delimiter=space the labels must be few, and unlike words."""
        lines = self._first_lines()
        if self.reading.delimiter or self.reading.quote or not lines:
            return self.reading.separator == " " and not self.reading.quote and not self.file.head.startswith('"')
        is_sought = "label" in map(columns.fold, self.columns) or suffix(self.path) == ".label"
        if not is_sought:
            return False
        firsts = {line.split(" ")[0] for line in lines}
        if any(re.search(r'[\t,;|"]', first) for first in firsts) or suffix(self.path) in (".csv", ".tsv"):
            return False
        unlike_words = all(re.search(r"\d|\w[:_]\w|^[A-Z]{2,}$", first) for first in firsts)
        return suffix(self.path) == ".label" or (unlike_words and 2 * len(firsts) <= len(lines))

    def cut(self, line: str) -> list[str]:
        return [*line.split(maxsplit=1), "", ""][:2]

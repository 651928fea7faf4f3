"""The formats of tables, for corpora and labelled data alike. Each is one file, and one entry here."""

from maskwright.tables.formats.columnar import Columnar
from maskwright.tables.formats.delimited import Delimited
from maskwright.tables.formats.format import Format
from maskwright.tables.formats.json_lines import JsonLines
from maskwright.tables.formats.labelled_lines import FastText, LabelFirst
from maskwright.tables.formats.squad import Squad
from maskwright.tables.formats.workbook import Workbook

# The first to recognize a file reads it.
FORMATS: tuple[type[Format], ...] = (Columnar, Workbook, Squad, JsonLines, FastText, LabelFirst, Delimited)

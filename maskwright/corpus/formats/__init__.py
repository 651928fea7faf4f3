"""The formats of tables, for corpora and labelled data alike. Each is one file, and one entry here."""

from maskwright.corpus.formats.columnar import Arrow, Parquet
from maskwright.corpus.formats.delimited import Delimited
from maskwright.corpus.formats.format import Format
from maskwright.corpus.formats.json_lines import JsonLines
from maskwright.corpus.formats.labelled_lines import FastText, LabelFirst
from maskwright.corpus.formats.squad import Squad
from maskwright.corpus.formats.workbook import Workbook

# The first to recognize a file reads it.
FORMATS: tuple[type[Format], ...] = (Parquet, Arrow, Workbook, Squad, JsonLines, FastText, LabelFirst, Delimited)

"""Two older ways into `headers`, which only fine-tuning still takes."""

from collections.abc import Iterable

from maskwright.tables.headers import has_header
from maskwright.tables.table import Table


def starts_with_header(table: Table, labels: Iterable[str], likely: bool) -> bool:
    return has_header(table, {"text_column": "0"}, labels, likely)


def about_the_first_row(table: Table, header: bool) -> str:
    return f"The first row of {table.path} is taken for a header. If it is an example, give --header=false."

"""Tables that are Python objects. Each is an Arrow file for a while, so the same reader serves."""

import contextlib
import hashlib
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.tables.formats.format import as_text

_ROWS_AT_ONCE = 1024


@contextlib.contextmanager
def as_file(flag: str, data: Any) -> Iterator[str]:
    """Yield a name under which `data` can be read. It follows from the content, so a corpus is converted once."""
    import pyarrow.ipc

    if isinstance(data, Mapping) and any(map(has_columns, data.values())):
        raise UserError(f"{flag}: this {type(data).__name__} holds several tables. Give one, such as data['train'].")
    with tempfile.NamedTemporaryFile(prefix="maskwright-") as file:  # Only its owner can read it.
        try:
            schema, batches = _as_arrow(data)
            with pyarrow.ipc.new_stream(file.name, schema) as writer:
                for batch in batches:
                    writer.write(batch)
        except (pyarrow.ArrowException, TypeError, ValueError) as error:  # Their messages would quote the data.
            raise UserError(
                f"{flag}: this {type(data).__name__} cannot be read as a table ({type(error).__name__}). Give a "
                "DataFrame, an Arrow table, a Dataset or a list, with one kind of value in each column."
            ) from None
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        with storage.standing_in(f"<{flag} {digest[:12]}>", file.name) as name:
            yield name


def has_columns(data: Any) -> bool:
    """Return whether this is a table whose iteration gives its columns or their names, and not its rows."""
    return isinstance(data, Mapping) or any(hasattr(type(data), name) for name in ("columns", "column_names", "schema"))


def _as_arrow(data: Any) -> tuple[Any, Iterable[Any]]:
    """Return the Arrow schema of any kind of table, and its rows in batches."""
    import pyarrow

    if hasattr(type(data), "features") and hasattr(data, "with_format"):
        # A Dataset's own table still has the rows that shuffling and filtering moved or left out.
        if data.features is None:  # A stream need not declare them.
            return _as_arrow(list(data.with_format(None)))
        schema = data.features.arrow_schema
        return schema, (
            part.select(schema.names).cast(schema) for part in data.with_format("arrow").iter(_ROWS_AT_ONCE)
        )
    if hasattr(type(data), "iloc") and has_columns(data):  # pandas' own way adds the index and refuses mixed values.
        table = _of_columns([(name, data.iloc[:, at].tolist()) for at, name in enumerate(data.columns)])
    elif isinstance(data, Mapping):
        if any(isinstance(values, str) for values in data.values()):
            raise TypeError
        table = _of_columns([(name, list(values)) for name, values in data.items()])
    elif has_columns(data):
        table = pyarrow.table(data)
    else:
        table = _of_rows(list(data))
    return table.schema, table.to_batches(_ROWS_AT_ONCE)


def _of_rows(rows: list[Any]) -> Any:
    if all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return _of_columns([(name, [row.get(name) for row in rows]) for name in names])
    if not any(isinstance(row, tuple | list | Mapping) for row in rows):
        return _of_columns([("text", rows)])
    if not all(isinstance(row, tuple | list) for row in rows):
        raise TypeError
    columns = list(zip(*rows, strict=True))
    header = getattr(rows[0], "_fields", ("text", "label") if len(columns) == 2 else range(len(columns)))
    return _of_columns(list(zip(header, columns, strict=True)))


def _of_columns(columns: list[tuple[Any, Any]]) -> Any:
    import pyarrow

    def array(values: Any) -> Any:
        try:
            return pyarrow.array(values, from_pandas=True)
        except (pyarrow.ArrowException, UnicodeError, OverflowError):  # such as a number among the texts
            return pyarrow.array([None if is_missing(value) else as_text(value) for value in values], pyarrow.string())

    return pyarrow.table([array(values) for _, values in columns], [str(name) for name, _ in columns])


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value)) or type(value).__name__ == "NAType"

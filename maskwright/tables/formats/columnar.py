"""The rows of Parquet and Arrow files, as text."""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.storage.damage import StrictErrors
from maskwright.storage.text_file import suffix
from maskwright.tables import columns
from maskwright.tables.formats.format import Contents, Format, as_text

_ROWS_AT_ONCE = 256
_SUFFIXES = (".parquet", ".arrow", ".arrows", ".feather")
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff" * 4  # their first bytes


class Columnar(Format):
    """A Parquet file, an Arrow file (also called Feather), or the Arrow stream that `datasets` saves."""

    def recognized(self) -> bool:
        start = storage.read(self.path, 0, 8)
        return suffix(self.path) in _SUFFIXES or start.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        """Columns that are not wanted are not read, and come out empty."""
        with self._opened() as (schema, _):
            names = schema.names

        def rows() -> Iterator[list[str]]:
            used = {at for flag in wanted for at in columns.find(flag, wanted[flag], names, True, self.path, False)}
            taken = names if every_field else [names[at] for at in sorted(used)]
            if twice := [name for name in taken if names.count(name) > 1]:
                raise UserError(f"{self.path} has several columns named {twice[0]!r}. Rename all but one.")
            with self._opened() as (_, batches):
                for batch in batches(taken):
                    batch.validate(full=True)  # The library trusts a file's offsets, and would read beyond its memory.
                    for at in range(0, len(batch), _ROWS_AT_ONCE):
                        records = batch.select(taken).slice(at, _ROWS_AT_ONCE).to_pylist()
                        yield from ([_text(record.get(name)) for name in names] for record in records)

        return names, enumerate(rows(), 1)

    def class_names(self, column: str) -> list[str] | None:
        with self._opened() as (schema, _), contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            return declared_names(json.loads(schema.metadata[b"huggingface"])["info"]["features"][column])
        return None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Callable[[list[str]], Iterable[Any]]]]:
        """Yield the schema, and a function that gives batches of rows with at least the named columns."""
        import pyarrow.ipc
        import pyarrow.parquet

        start = storage.read(self.path, 0, 8)
        is_parquet = suffix(self.path) == ".parquet" or start.startswith(_PARQUET)
        with storage.open_bytes(self.path) as file:
            try:
                if is_parquet:
                    data = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                    batches = functools.partial(data.iter_batches, _ROWS_AT_ONCE, use_threads=False)
                    yield data.schema_arrow, lambda names: batches(columns=names)
                elif start == _ARROW_FILE:
                    data = pyarrow.ipc.open_file(file)
                    yield data.schema, lambda _: map(data.get_batch, range(data.num_record_batches))
                else:
                    data = pyarrow.ipc.open_stream(file)
                    yield data.schema, lambda _: data
            except (pyarrow.ArrowException, OSError, ValueError) as error:
                kind = "Parquet" if is_parquet else "Arrow"
                raise UserError(
                    f"{self.path} is a truncated or damaged {kind} file ({error}). Copy it again."
                ) from None


def declared_names(feature: Any) -> list[str]:
    """Return the class names in a feature of the `datasets` library, which is a class or a list of classes."""
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return list(map(as_text, feature["names"]))


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if isinstance(value, float) and math.isnan(value) else as_text(value)

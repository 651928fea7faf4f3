"""The rows of a Parquet file, as text."""

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text.delimited import Record
from maskwright.text.json_records import as_text


def names(path: str) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def rows(path: str, wanted: Collection[int] | None = None) -> Iterator[Record]:
    """Numbered from 1. Columns that are not wanted are not read, and come out empty."""
    with _opened(path) as file:
        every, number = file.schema_arrow.names, 0
        read = [name for index, name in enumerate(every) if wanted is None or index in wanted]
        for batch in file.iter_batches(256, columns=read, use_threads=False):
            for record in batch.to_pylist():
                number += 1
                yield number, [_text(record.get(name)) for name in every]


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow.parquet

    with storage.open_bytes(path) as file:
        try:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise UserError(f"{path} is a truncated or damaged Parquet file ({error}). Copy it again.") from None


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if isinstance(value, float) and math.isnan(value) else as_text(value)

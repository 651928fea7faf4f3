"""The rows of Parquet and Arrow files, as text."""

import abc
import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, ClassVar

from maskwright import storage
from maskwright.errors import UserError
from maskwright.tables import columns
from maskwright.tables.damage import StrictErrors
from maskwright.tables.formats.format import Fields, Format, as_text
from maskwright.tables.text_file import suffix

_ROWS_AT_ONCE = 256
Batches = Callable[[list[str]], Iterator[Any]]  # of the named columns, at least


class Columnar(Format):
    always_named = True
    name: ClassVar[str]

    @abc.abstractmethod
    def open(self, file: IO[bytes]) -> tuple[Any, Batches]:
        """Its schema, and its rows."""

    def top(self, count: int, errors: StrictErrors) -> list[list[str]]:
        names, rows = self.read({}, True, True, errors)
        return [names, *(row for _, row in itertools.islice(rows, count))]

    def read(
        self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors
    ) -> tuple[list[str], Iterator[Fields]]:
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
                    for at in range(0, len(batch), _ROWS_AT_ONCE):
                        records = batch.select(taken).slice(at, _ROWS_AT_ONCE).to_pylist()
                        yield from ([_text(record.get(name)) for name in names] for record in records)

        return names, enumerate(rows(), 1)

    def class_names(self, column: str) -> list[str] | None:
        """As the `datasets` library declares them, for a column of classes or of lists of them."""
        with self._opened() as (schema, _), contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            return names_of(json.loads(schema.metadata[b"huggingface"])["info"]["features"][column])
        return None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Batches]]:
        import pyarrow

        with storage.open_bytes(self.path) as file:
            try:
                yield self.open(file)
            except (pyarrow.ArrowException, OSError, UnicodeError) as error:
                raise UserError(
                    f"{self.path} is a truncated or damaged {self.name} file ({error}). Copy it again."
                ) from None


class Parquet(Columnar):
    name = "Parquet"

    def recognized(self) -> bool:
        return suffix(self.path) == ".parquet" or storage.read(self.path, 0, 5) == b"PAR1\x15"

    def open(self, file: IO[bytes]) -> tuple[Any, Batches]:
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        return table.schema_arrow, lambda names: table.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False)


class Arrow(Columnar):
    """The stream that `datasets` saves, or the file that is also called Feather."""

    name = "Arrow"

    def recognized(self) -> bool:
        start = storage.read(self.path, 0, 8)
        return (
            suffix(self.path) in (".arrow", ".arrows", ".feather") or start == b"ARROW1\0\0" or start[:4] == b"\xff" * 4
        )

    def open(self, file: IO[bytes]) -> tuple[Any, Batches]:
        import pyarrow.ipc

        if storage.read(self.path, 0, 6) != b"ARROW1":
            stream = pyarrow.ipc.open_stream(file)
            return stream.schema, lambda _: map(_checked, stream)
        table = pyarrow.ipc.open_file(file)
        return table.schema, lambda _: map(_checked, map(table.get_batch, range(table.num_record_batches)))


def names_of(feature: Any) -> list[str]:
    """From a feature of the `datasets` library that is a class, or a list of them."""
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return list(map(as_text, feature["names"]))


def _checked(batch: Any) -> Any:
    """The library trusts a file's offsets, and would read beyond its memory."""
    batch.validate(full=True)
    return batch


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if isinstance(value, float) and math.isnan(value) else as_text(value)

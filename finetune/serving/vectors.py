"""Writing vectors as they come: as a NumPy array, as Parquet beside the input's own columns, or as JSON Lines."""

import json
import posixpath
from collections.abc import Callable, Iterable
from typing import IO

import numpy as np

from finetune.reporting.tables import distinct
from maskwright.errors import UserError
from maskwright.tables.table import Row

_KEY = "embedding"
Embedded = tuple[list[Row], np.ndarray]
Writer = Callable[[IO[bytes], list[str], int, Iterable[Embedded]], None]  # with the input's columns and the width


def writer_for(path: str | None) -> Writer:
    writers = {".npy": npy, ".parquet": parquet, ".jsonl": json_lines, ".ndjson": json_lines}
    if not (writer := writers.get(posixpath.splitext(path.lower())[1] if path else ".jsonl")):
        raise UserError(f"--output={path}: vectors are written to a .npy, a .parquet or a .jsonl file. Choose one.")
    return writer


def npy(file: IO[bytes], names: list[str], width: int, embedded: Iterable[Embedded]) -> None:
    """NumPy leaves room in its header for any count, so that is written last."""

    def header(count: int) -> None:
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, width)})

    header(0)
    header(sum(file.write(vectors.astype("<f4").tobytes()) for _, vectors in embedded) // (4 * width))


def parquet(file: IO[bytes], names: list[str], width: int, embedded: Iterable[Embedded]) -> None:
    import pyarrow.parquet

    kinds = [*[pyarrow.string()] * len(names), pyarrow.list_(pyarrow.float32(), width)]
    schema = pyarrow.schema(zip([*names, *distinct([_KEY], names)], kinds, strict=True))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for rows, vectors in embedded:
            columns = map(list, zip(*(row.fields for row in rows), strict=True))
            numbers = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write_table(pyarrow.table([*columns, numbers], schema=schema))


def json_lines(file: IO[bytes], names: list[str], width: int, embedded: Iterable[Embedded]) -> None:
    """With no more digits than float32 has."""
    for rows, vectors in embedded:
        for row, vector in zip(rows, vectors, strict=True):
            rest = f", {json.dumps(origin, ensure_ascii=False)[1:]}" if (origin := row.origin()) else "}"
            file.write(f'{{"{_KEY}": [{", ".join(map(str, vector))}]{rest}\n'.encode())

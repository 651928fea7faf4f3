"""Rows for a model that gives vectors: texts after their prompts, alone or several to a row."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from finetune.data.rows import RowEncoder, Rows
from maskwright.models.definition import Definition


@dataclasses.dataclass(frozen=True)
class PromptEncoder(RowEncoder):
    """Reads texts as an embedding model does."""

    definition: Definition = dataclasses.field(kw_only=True)

    def prompted(self, texts: Sequence[str], role: str | None = None) -> "Segments":
        """A row each. `role` is as for `Definition.prompt`."""
        prompt = self.definition.prompt(role)
        rows = self([prompt + text for text in texts])
        columns = np.arange(len(rows.ids)) - np.repeat(rows.starts, rows.lengths)
        unpooled = columns < self.definition.unpooled(self.tokenizer, prompt)
        return Segments(**vars(rows), segment_ids=np.ones(len(rows.ids), np.int8), unpooled=unpooled)


@dataclasses.dataclass(frozen=True)
class Segments(Rows):
    segment_ids: np.ndarray  # [tokens]
    unpooled: np.ndarray  # [tokens]

    @classmethod
    def joined(cls, parts: Sequence[tuple[Self, np.ndarray]], examples: np.ndarray) -> Self:
        """Each part is a segment of the new rows: some rows, and which of them goes into each, or -1 for none."""
        lengths = np.column_stack([np.where(at >= 0, rows.lengths[at], 0) for rows, at in parts])
        shifts = np.cumsum([0, *(len(rows.ids) for rows, _ in parts)])
        starts = np.column_stack([rows.starts[at] + shift for (rows, at), shift in zip(parts, shifts, strict=False)])
        sizes, total = lengths.ravel(), lengths.sum(axis=1)
        source = np.repeat(starts.ravel() - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        ids, type_ids, unpooled = (
            np.concatenate([getattr(rows, name) for rows, _ in parts])[source]
            for name in ("ids", "type_ids", "unpooled")
        )
        segment_ids = np.repeat(np.tile(np.arange(1, len(parts) + 1, dtype=np.int8), len(examples)), sizes)
        truncated = np.any([rows.truncated[at] & (at >= 0) for rows, at in parts], axis=0)
        return cls(ids, type_ids, total, np.cumsum(total) - total, truncated, examples, segment_ids, unpooled)

    def beside_ids(self) -> dict[str, np.ndarray]:
        return {"type_ids": self.type_ids, "segment_ids": self.segment_ids, "unpooled": self.unpooled}

"""Rows of token ids, which are what a model reads, and windows, which also know the characters that they stand for."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from maskwright.tokenizer.words import word_bounds

RowTargets = Callable[[np.ndarray, int], np.ndarray]  # It gives the targets of some rows, in a batch of some width.


@dataclasses.dataclass(frozen=True)
class Rows:
    """The tokens of all rows, one row after another. An example may have several rows."""

    ids: np.ndarray  # [tokens]
    type_ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [rows]
    truncated: np.ndarray  # [rows], whether any of its text was cut off
    examples: np.ndarray  # [rows], the example that each belongs to
    extra: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, kw_only=True)  # more inputs, each [tokens]

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def truncated_examples(self) -> int:
        return len(np.unique(self.examples[self.truncated]))

    def padded(self, chosen: np.ndarray, width: int, pad_id: int) -> dict[str, np.ndarray]:
        """Return the model's inputs for the chosen rows, each `[*chosen.shape, width]`. Row -1 is all padding."""
        real = np.arange(width) < np.where(chosen < 0, 0, self.lengths[chosen])[..., None]
        at = (self.starts[chosen][..., None] + np.arange(width)) * real
        batch = {"ids": np.where(real, self.ids[at], pad_id), "segment_ids": real}
        batch |= {name: values[at] * real for name, values in ({"type_ids": self.type_ids} | self.extra).items()}
        return {name: array.astype(np.int32) for name, array in batch.items()}


@dataclasses.dataclass(frozen=True)
class Windows(Rows):
    """Rows that move over a long text. "Tokens" here are those of that text, each once, and not those of the rows."""

    first_tokens: np.ndarray  # [examples + 1]
    spans: np.ndarray  # [tokens, 2], in characters of their own text, if the encoder gives `offsets`
    opens: np.ndarray  # [tokens], whether each begins a word
    firsts: np.ndarray  # [rows], the first token that each shows
    counts: np.ndarray  # [rows], how many tokens it shows
    columns: np.ndarray  # [rows], where in the row they begin
    summaries: np.ndarray  # [rows], the column of [CLS]
    owned: np.ndarray  # [rows, 2], the columns of the tokens that this window shows with the most context

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        return np.searchsorted(self.examples, range(len(self.first_tokens)))

    def rows_of(self, example: int) -> range:
        return range(self.first_rows[example], self.first_rows[example + 1])

    def tokens_of(self, example: int) -> slice:
        return slice(self.first_tokens[example], self.first_tokens[example + 1])

    def words_of(self, example: int) -> np.ndarray:
        """Return the start and end of each word, in characters: `[words, 2]`."""
        return word_bounds(self.spans[self.tokens_of(example)], self.opens[self.tokens_of(example)])

    def by_token(self, logits: Sequence[np.ndarray], example: int) -> np.ndarray:
        """Return an example's logits as `[tokens, ...]`, each from the window that owns the token."""
        return np.concatenate([logits[row][slice(*self.owned[row])] for row in self.rows_of(example)])

    def in_rows(self, values: np.ndarray, chosen: np.ndarray, width: int) -> np.ndarray:
        """Return each token's number or vector, laid out as the chosen rows: `[chosen, width, ...]`, 0 elsewhere."""
        within = np.arange(width) - self.columns[chosen, None]
        real = (within >= 0) & (within < self.counts[chosen, None])
        found = np.zeros(real.shape + values.shape[1:], np.int32 if values.ndim == 1 else np.float32)
        found[real] = values[(self.firsts[chosen, None] + within)[real]]
        return found

    def pooled(self, logits: np.ndarray) -> np.ndarray:
        """Return the mean of each example's windows, weighted by their lengths: `[examples, outputs]`."""
        shares = self.lengths / np.add.reduceat(self.lengths, self.first_rows[:-1])[self.examples]
        return np.add.reduceat(logits * shares[:, None].astype(np.float32), self.first_rows[:-1])


def in_order(batches: Iterable[tuple[np.ndarray, np.ndarray]], count: int) -> Any:
    """Return each row's logits, from batches of row numbers with theirs. Vectors come as one array."""
    found: Any = None
    for some, values in batches:
        values = values if values.ndim == 2 else np.fromiter(values, object)
        found = np.empty((count, *values.shape[1:]), values.dtype) if found is None else found
        found[some] = values
    return found

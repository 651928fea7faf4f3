"""Answers that are the entities of a text. The model tags the first token of each word."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.batching.rows import Windows
from finetune.inference.decoder import Decoder, Prediction, margin, softmax
from finetune.inference.tags import Entity, Scheme


class Tagged(NamedTuple):
    text: str
    words: np.ndarray  # [words, 2], in characters
    logits: np.ndarray  # [words, labels]


class Entities(Decoder):
    takes_threshold = True

    @functools.cached_property
    def scheme(self) -> Scheme:
        return Scheme.of(self.labels)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self.labels)}

    def outputs(self, rows: Windows, logits: Sequence[np.ndarray], texts: Sequence[Any]) -> np.ndarray:
        def tagged(at: int) -> Tagged:
            return Tagged(texts[at], rows.words_of(at), rows.by_token(logits, at)[rows.opens[rows.tokens_of(at)]])

        return np.fromiter(map(tagged, range(len(texts))), object)

    def predictions(self, outputs: np.ndarray, top_n: int | None = None) -> list[Prediction]:
        """An entity's score is the mean probability of its words' tags."""

        def entities(output: Tagged) -> Iterator[dict[str, Any]]:
            chunks = self.scheme.chunks(output.logits.argmax(axis=1))
            for (first, after, _), entity in zip(chunks, self.scheme.entities(chunks, output.words), strict=True):
                score = round(float(softmax(output.logits[first:after]).max(axis=1).mean()), 7)
                if score >= (self.threshold or 0):
                    yield entity._asdict() | {"text": output.text[entity.start : entity.end], "score": score}

        return [{"entities": list(entities(output))} for output in outputs]

    def decisions(self, outputs: np.ndarray) -> list[list[Entity]]:
        return [self.scheme.entities(self.scheme.chunks(one.logits.argmax(axis=1)), one.words) for one in outputs]

    def soft_labels(self, outputs: np.ndarray) -> Sequence[np.ndarray]:
        """Return, for each text, `[words, 1 + labels]`: where a word starts, and the probabilities of its tags."""
        return [np.column_stack([one.words[:, 0], softmax(one.logits)]) for one in outputs]

    def uncertainty(self, outputs: np.ndarray) -> np.ndarray:
        return np.array([-margin(one.logits).min(initial=1) for one in outputs])

    def sample(self, top_n: int | None = None) -> Prediction:
        return {"entities": [{"start": 0, "end": 0, "label": "", "text": "", "score": 0.0}]}

    def blank(self) -> Prediction:
        return {"entities": []}

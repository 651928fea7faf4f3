"""The way from texts to answers, whichever runtime has the model."""

import dataclasses
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows
from finetune.data.texts import Text, is_empty, parts_of
from finetune.inference.decoder import Decoder, Prediction
from maskwright.models.definition import Definition

_TIMED_TEXTS, _LONG_PASS = 1000, 10  # texts, and seconds


@dataclasses.dataclass(frozen=True)
class Runner:
    encoder: RowEncoder
    forward: Callable[[Rows], Any]  # It gives each row's logits.
    decoder: Decoder
    width: int  # of the encoder's states
    fingerprint: Callable[[], str]  # It gives a hash of the weights and of what is computed with them.

    @property
    def definition(self) -> Definition:
        assert self.encoder.definition
        return self.encoder.definition

    def with_prompts(self, prompts: dict[str, str], default: str | None) -> Self:
        changed = dataclasses.replace(self.definition, prompts=prompts, default_prompt=default)
        return dataclasses.replace(self, encoder=dataclasses.replace(self.encoder, definition=changed))

    def answers(self, texts: Sequence[Text], top_n: int | None = None) -> tuple[Iterator[Prediction], int]:
        """Return each text's prediction, and how many texts were cut. An empty one gets the same keys, all empty."""
        if self.decoder.gives_vectors:
            rows = self.encoder.prompted([text for text in texts if isinstance(text, str)])
            return iter(self.decoder.predictions(self.forward(rows))), rows.truncated_examples
        if not (filled := [text for text in texts if not is_empty(text)]):
            return (self.decoder.blank() for _ in texts), 0
        outputs = self.decoder.outputs(rows := self.encoder(filled), self.forward(rows), filled)
        # They are made a few at a time, since each may name thousands of labels.
        parts = (self.decoder.predictions(outputs[at : at + 32], top_n) for at in range(0, len(outputs), 32))
        found = (one for part in parts for one in part)
        return (self.decoder.blank() if is_empty(text) else next(found) for text in texts), rows.truncated_examples

    def speed(self, texts: Sequence[Text]) -> float:
        """Return how many of these texts it takes to their logits in a second, judged from a sample."""
        sample = [parts_of(text)[0] for text in texts] if self.decoder.gives_vectors else texts
        encode: Any = self.encoder.prompted if self.decoder.gives_vectors else self.encoder
        sample = sample[:: -(-len(sample) // _TIMED_TEXTS)]
        self.forward(encode(sample[:2]))  # This traces the model.
        timer = timeit.Timer(lambda: self.forward(encode(sample)))
        # oneDNN prepares each shape when it first comes, which would be half of a short pass.
        return len(sample) / (first if (first := timer.timeit(1)) > _LONG_PASS else timer.timeit(1))

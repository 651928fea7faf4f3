"""Show a model's guesses for each [MASK] in a text. Prints one JSON object for each gap, in order."""

import dataclasses
import functools
import itertools
import json
import math
import re
from typing import Any

import numpy as np

from maskwright.cli import Command
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Settings, flag
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.model import Model
from maskwright.runtime import tf
from maskwright.tokenizer.words import goes_on
from maskwright.training.run_folder import find_model
from pretrain.objectives.saved import open_masked_lm

MASK = "[MASK]"  # understood with any tokenizer
_NARROWEST_BEAM = 16


class FillMaskSettings(Settings):
    model: str = flag(REQUIRED, "A run's folder, a model, a checkpoint or a hub name.")
    text: str = flag(REQUIRED, "A text with [MASK] in it. Write [MASK][MASK] for one word of two tokens.", literal=True)
    top_k: int = flag(5, "How many guesses to show for each gap.", at_least=1, at_most=100)
    max_pieces: int = flag(1, "Let each gap also be a word of up to this many tokens.", at_least=1, at_most=8)


def fill_mask(settings: FillMaskSettings) -> None:
    for gap in gaps(settings):
        print(json.dumps(gap, ensure_ascii=False))


def gaps(settings: FillMaskSettings) -> list[dict[str, Any]]:
    """Return the number and the best guesses of each gap in the text."""
    guesser = Guesser(open_masked_lm(find_model("model", settings.model)), settings.top_k)
    found = guesser(settings.text.encode(errors="replace").decode(), settings.max_pieces)
    return [{"gap": gap, "guesses": list(map(dataclasses.asdict, guesses))} for gap, guesses in enumerate(found, 1)]


@dataclasses.dataclass(frozen=True)
class Guess:
    word: str
    pieces: list[str]
    score: float  # the probability of these tokens, given their number


@dataclasses.dataclass(frozen=True)
class Gap:
    start: int
    size: int
    after_space: bool


class Guesser:
    """Guesses masked words, by a beam search over their tokens from left to right."""

    def __init__(self, model: Model, top_k: int) -> None:
        self.model = model
        self.tokenizer = model.spec.tokenizer
        self.top_k = top_k

    def __call__(self, text: str, max_pieces: int = 1) -> list[list[Guess]]:
        """Return the best guesses for each gap. The other gaps stay masked meanwhile."""
        ids, gaps = self._read(text)
        longest = len(ids) + max(0, max_pieces - min(gap.size for gap in gaps))
        if longest > (limit := self.model.spec.max_length):
            raise UserError(f"--text has {longest:,} tokens, and this model takes {limit:,}. Shorten it.")
        results = []
        for gap in gaps:
            guesses = []
            for size in range(gap.size, max(gap.size, max_pieces) + 1):
                widened = ids[: gap.start] + [self.tokenizer.mask_id] * (size - gap.size) + ids[gap.start :]
                guesses += self._search(widened, dataclasses.replace(gap, size=size))
            results.append(sorted(guesses, key=lambda guess: -guess.score)[: self.top_k])
        return results

    def _read(self, text: str) -> tuple[list[int], list[Gap]]:
        """Return the text's ids and its gaps. Masks that touch each other are one gap."""
        mask = self.tokenizer.specials["mask"]
        text = text.replace(MASK, mask)
        runs = re.findall(rf"(\s?)((?:{re.escape(mask)})+)", text)
        sizes = [len(run) // len(mask) for _, run in runs]
        if not sizes:
            raise UserError(f"--text has no {MASK}. Put one where the model should guess a word.")
        ids = self.tokenizer.encode([text])[0].ids
        masks = [at for at, id_ in enumerate(ids) if id_ == self.tokenizer.mask_id]
        firsts = itertools.accumulate(sizes[:-1], initial=0)
        return ids, [
            Gap(masks[first], size, bool(run[0])) for first, size, run in zip(firsts, sizes, runs, strict=True)
        ]

    def _search(self, ids: list[int], gap: Gap) -> list[Guess]:
        beams, scores = np.array([ids], np.int32), np.zeros(1)
        for at in range(gap.start, gap.start + gap.size):
            allowed = self.tokenizer.ordinary
            if at > gap.start:
                allowed = self._continuations
            elif gap.size > 1 and gap.after_space:
                allowed = allowed & ~self._continuations
            candidates = np.where(allowed, scores[:, None] + self._log_probabilities(beams, at), -np.inf)
            best = np.argsort(-candidates, axis=None, kind="stable")[: max(self.top_k, _NARROWEST_BEAM)]
            parents, tokens = np.unravel_index(best[np.isfinite(candidates.flat[best])], candidates.shape)
            if not len(parents):
                return []
            beams, scores = beams[parents], candidates[parents, tokens]
            beams[:, at] = tokens
        words = beams[:, gap.start : gap.start + gap.size].tolist()
        decode, token = self.tokenizer.backend.decode, self.tokenizer.token
        return [
            Guess(decode(word).strip(), list(map(token, word)), math.exp(score))
            for word, score in zip(words, scores, strict=True)
        ]

    def _log_probabilities(self, rows: np.ndarray, at: int) -> np.ndarray:
        """Return the log-probability of every token at one column of each row, as `[rows, tokenizer size]`."""
        tokens = Tokens(tf.constant(rows), tf.ones_like(rows))
        logits = self.model.network(tokens, Dropout(), tf.range(tokens.batch) * tokens.length + at)
        return tf.nn.log_softmax(logits).numpy()[:, : self.tokenizer.size]

    @functools.cached_property
    def _continuations(self) -> np.ndarray:
        """Whether each token, by id, can continue a word. Decoding it after another token shows that."""
        tokenizer = self.tokenizer
        anchor = tokenizer.vocabulary.get("a", int(np.flatnonzero(tokenizer.ordinary)[0]))
        skip = len(tokenizer.backend.decode([anchor]))
        tails = [
            pair[skip:] for pair in tokenizer.backend.decode_batch([[anchor, id_] for id_ in range(tokenizer.size)])
        ]
        return tokenizer.ordinary & np.array([goes_on(tail) for tail in tails])


COMMAND = Command(FillMaskSettings, fill_mask, __doc__)

if __name__ == "__main__":
    COMMAND.main()

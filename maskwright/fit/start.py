"""Choosing what to start from: the largest public model that knows the language and fits into the minutes."""

import contextlib
import io
from collections.abc import Callable

import numpy as np

from finetune.data.examples import parts_of
from finetune.dataset import Dataset
from finetune.plan import Plan
from maskwright.errors import UserError
from maskwright.hardware.speed import training_rate
from maskwright.models.heads import EMBEDDER
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.tokenizer.words import plain_words

TINY = "google/bert_uncased_L-2_H-128_A-2"
ENGLISH = (TINY, "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2")
MULTILINGUAL = ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",)
_ENGLISH_SHARE = 0.7  # of the words are whole tokens of an English vocabulary
_MOST_UNKNOWN, _FEWEST_BYTES = 0.02, 2.2  # the share of the tokens that are unknown, and the bytes in a token
_STEP_SECONDS, SET_UP_SECONDS = 0.01, 25  # besides the arithmetic, of a step and of a run


def public_model(data: Dataset, seconds: float, plan_for: Callable[[str], Plan]) -> str | None:
    """Return the Hub's name of a model whose plain fine-tuning takes at most these seconds, or None if none suits."""
    texts = [part[:2000] for text in data.splits["train"].texts for part in parts_of(text)]
    texts = texts[:: len(texts) // 1000 + 1]
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            if _is_english(texts, load_tokenizer(ENGLISH[1])):
                chosen, *larger = ENGLISH[data.task.head is EMBEDDER :]  # The tiny model has not learned to search.
            elif _is_known(texts, load_tokenizer(MULTILINGUAL[0])):
                chosen, *larger = MULTILINGUAL
            else:
                return None
            for name in larger:
                if expected_seconds(plan_for(name)) > seconds:
                    break
                chosen = name
    except UserError as error:
        if "Hub" not in str(error) and "download" not in str(error):
            raise
        raise UserError(
            f"`fit` starts from a public model, and none could be fetched. On a machine with a network, run "
            f"`hf download {ENGLISH[1]} --local-dir DIR`, and give that folder as --init_from. "
            "Or give --model=auto for random weights."
        ) from None
    return chosen


def expected_seconds(plan: Plan, trains: bool = True) -> float:
    """Return about how long a fine-tuning run takes here, with its folds and its evaluations, or else only those."""
    shape, data, folds = plan.start.shape, plan.data, len(plan.folds)
    a_token = 2 * plan.start.bulk * (4 * shape["hidden_size"] + 2 * shape["intermediate_size"])
    tokens, epochs = int(plan.rows.lengths.sum()), trains * (plan.steps or 0) / plan.per_epoch
    trainings = max(folds, 1) + (folds >= 5)  # Fewer folds take as many epochs as the model, each of fewer rows.
    held_out = {name: len(split) / len(data.splits["train"]) for name, split in data.held_out.items()}
    passes = 3 * epochs * trainings + 7 * bool(folds) + (epochs + 3) * held_out.get("dev", 0) + held_out.get("test", 0)
    arithmetic = passes * tokens * a_token / training_rate(plan.settings)
    return arithmetic + _STEP_SECONDS * trainings * epochs * plan.per_epoch + SET_UP_SECONDS


def _is_english(texts: list[str], tokenizer: Tokenizer) -> bool:
    words = [word for text in texts for word in plain_words(text) if word.isalpha()]
    known = sum(word.isascii() and word in tokenizer.vocabulary for word in words)
    return known > _ENGLISH_SHARE * len(words)


def _is_known(texts: list[str], tokenizer: Tokenizer) -> bool:
    """Whether a tokenizer knows the text's characters, and does not have to spell its words out."""
    ids = tokenizer.split(texts).ids
    is_spelled = sum(len(text.encode()) for text in texts) < _FEWEST_BYTES * len(ids)
    return bool(len(ids)) and not is_spelled and bool(np.mean(ids == tokenizer.unk_id) <= _MOST_UNKNOWN)

"""The flags of pretraining."""

import dataclasses

from maskwright.flags import REQUIRED, flag
from maskwright.training.settings import TrainingSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSettings(TrainingSettings):
    corpus: str = flag(REQUIRED, "Text files, folders or globs, split by commas. One document a line.", free=True)
    eval_corpus: str | None = flag(
        None, "Text to evaluate on. Default: a small slice of --corpus, kept out of training.", free=True
    )
    eval_rows: int = flag(1024, "Evaluate on a fixed sample of at most this many rows; 0 for all.", at_least=0)
    objective: str = flag("mlm", "What the encoder learns from.", choices=("mlm",))
    mask_rate: float = flag(0.15, "The share of a row's real tokens that training masks.", above=0, below=1)

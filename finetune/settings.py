"""The flags of fine-tuning."""

import dataclasses

from maskwright.flags import REQUIRED, flag
from maskwright.training.settings import TrainingSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneSettings(TrainingSettings):
    task: str = flag("classification", "What to predict.", choices=("classification",))
    train_file: str = flag(REQUIRED, "Labelled examples in CSV, TSV or JSON Lines.", free=True)
    dev_file: str | None = flag(
        None, "Examples that choose the best weights. Default: a split of the above.", free=True
    )
    test_file: str | None = flag(None, "Examples that are scored once, at the end.", free=True)
    text_column: str = flag("text", "A header name or an index from 0.", free=True)
    label_column: str = flag("label", "A header name or an index from 0.", free=True)
    header: bool | None = flag(
        None, "Whether a CSV or TSV file starts with column names. Default: as the file shows.", free=True
    )
    dev_fraction: float = flag(0.1, "The share of --train_file split off without a --dev_file.", above=0, below=1)

    @property
    def columns(self) -> dict[str, str]:
        return {"text_column": self.text_column, "label_column": self.label_column}

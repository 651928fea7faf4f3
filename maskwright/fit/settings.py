"""The flags of `fit`."""

from typing import Any

from finetune.settings import FinetuneSettings
from maskwright.errors import UserError
from maskwright.flags import Settings, flag, rules

_ITS_OWN_CHOICE = (
    "teacher",
    "teacher_temperature",
    "baseline_weight",
    "evaluate_only",
    "seeds",
    "train_minutes",
    "corpus_texts",
)


class FitSettings(FinetuneSettings):
    essentials = ("train_file", "output_dir", "corpus", "minutes", "init_from", "max_parameters")

    minutes: float = flag(15.0, "How long it may take. Raise it to go on with a finished run.", above=0, free=True)
    max_parameters: int | None = flag(None, "End with a student of at most this many weights.", at_least=1)
    corpus: str | None = flag(None, "Raw text of your field, in any form that pretraining reads.", free=True)
    init_from: str | None = flag(
        None,
        "The trained model to start from. Default: a public one that suits the text and the minutes.",
        group="start",
        free=True,
    )
    model: str | None = flag(
        None, "Start from random weights instead: `auto`, a preset or a config.json.", group="start", free=True
    )
    unlabelled: str = flag(
        "raw", rules(FinetuneSettings)["unlabelled"].help, choices=("error", "skip", "raw", "keep"), free=True
    )

    @property
    def has_start(self) -> bool:
        return True

    @property
    def has_teacher(self) -> bool:
        return True

    def given(self, kind: type[Settings]) -> dict[str, Any]:
        """Return the flags of that class which are set here."""
        return {name: getattr(self, name) for name in rules(kind) if self.is_given(name)}

    def __post_init__(self) -> None:
        super().__post_init__()
        if name := next(filter(self.is_changed, _ITS_OWN_CHOICE), None):
            raise UserError(
                f"--{name} is not a flag of `fit`, which plans its own runs. Drop it, or use `finetune.run`."
            )

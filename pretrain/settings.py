"""The flags of pretraining."""

from maskwright.corpus.settings import MixtureSettings, ScreeningSettings
from maskwright.errors import UserError
from maskwright.flags import Origin, Topic, flag
from maskwright.training.contrast import TEMPERATURE
from maskwright.training.settings import TrainingSettings


class PretrainSettings(TrainingSettings, MixtureSettings, ScreeningSettings):
    essentials = ("corpus", "output_dir", "tokenizer", "model", "init_from", "train_minutes", "objective")

    task_corpus: str | None = flag(
        None,
        "Your task's texts, to train on too. A trained model then gets only the passages of --corpus most like them.",
        free=True,
        topic=Topic.DATA,
    )
    task_column: str | None = flag(
        None,
        "The text's column, if --task_corpus is a table. Default: the one clear candidate.",
        free=True,
        literal=True,
    )
    eval_corpus: str | None = flag(
        None, "Text to evaluate on. Default: a held-out slice of --corpus.", free=True, topic=Topic.SCORING
    )
    eval_rows: int = flag(1024, "Evaluate on a fixed sample of at most this many rows; 0 for all.", at_least=0)
    lanes: int | None = flag(
        None,
        "The lanes that the corpus is read in, which the number of workers must divide. "
        "Default: 96, or its least multiple that a new run's workers divide.",
        at_least=1,
        at_most=4096,
        topic=Topic.HARDWARE,
    )
    objective: str = flag(
        "mlm",
        "Guess masked words, detect replaced ones as ELECTRA does, or learn vectors for search.",
        choices=("mlm", "rtd", "contrastive"),
        topic=Topic.TASK,
    )
    mask_rate: float = flag(0.15, "The share of a row's real tokens that training masks.", above=0, below=1)
    final_mask_rate: float | None = flag(
        None, "The masking rate moves to this in a straight line over the run. Default: it stays.", above=0, below=1
    )
    start_share: float = flag(
        0.0,
        "model/ is a mean of the trained weights and those of --init_from, which get this share.",
        at_least=0,
        below=1,
    )
    cooccurrence: bool = flag(
        False, "Start a new model's embeddings from how often tokens occur near each other in the corpus."
    )

    generator_from: str | None = flag(
        None,
        "For rtd: a trained generator. Default: the one saved with --init_from, or a new one.",
        free=True,
        group="generator",
    )
    generator_size: float | None = flag(
        None,
        "For rtd: a new generator's share of the width. Default: 1/4, or 1/3 at base size.",
        above=0,
        at_most=1,
        group="generator",
    )
    generator_temperature: float = flag(1.0, "For rtd: the temperature of the generator's samples.", above=0)
    discriminator_weight: float = flag(50.0, "For rtd: the weight of the discriminator's loss.", above=0)

    temperature: float = flag(TEMPERATURE, "For contrastive: what similarities are divided by.", above=0)

    @property
    def embeds(self) -> bool:
        return self.objective == "contrastive"

    @property
    def assumes_mlm(self) -> bool:
        """Whether words are guessed only because that is the default or a recipe's choice, and not the user's."""
        return self.objective == "mlm" and self.origins.get("objective", Origin.RECIPE) is Origin.RECIPE

    def idle(self) -> dict[str, str | None]:
        not_rtd = None if self.objective == "rtd" else "without --objective=rtd"
        return super().idle() | {
            **dict.fromkeys(("mask_rate", "final_mask_rate"), "where nothing is masked" if self.embeds else None),
            "temperature": None if self.embeds else "without --objective=contrastive",
            "cooccurrence": "on trained weights" if self.init_from or self.generator_from else None,
            "start_share": None if self.init_from else "without --init_from",
            "task_column": None if self.task_corpus else "without --task_corpus",
            **dict.fromkeys(("generator_temperature", "discriminator_weight"), not_rtd),
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.embeds and (self.batch_size < 2 or (self.seq_length or 32) < 32):
            raise UserError("--objective=contrastive needs a --batch_size of 2 and a --seq_length of 32, or more.")
        if self.objective != "rtd" and (self.generator_from or self.generator_size):
            raise UserError("--generator_from and --generator_size need --objective=rtd. Add that, or drop them.")

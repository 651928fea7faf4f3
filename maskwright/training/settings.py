"""The flags that pretraining and fine-tuning share."""

from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Topic, flag
from maskwright.hardware.settings import DeviceSettings
from maskwright.tables.settings import Reading
from maskwright.tokenizer.loading import BareVocabulary

LENGTHS = ("--train_steps", "--epochs", "--train_minutes")  # raising one extends a run


class TrainingSettings(DeviceSettings, BareVocabulary, Reading):
    """Where a default is None, the run chooses the value from its model or its data, and `run.flags` records it."""

    output_dir: str = flag(
        REQUIRED, "The run's folder. The same command resumes from it.", free=True, topic=Topic.OUTPUT
    )

    # A run is tied to what these name and not to their paths, so that it can move.
    model: str | None = flag(
        None,
        "Start from random weights: a preset such as modernbert-tiny, a config.json, or in pretraining `auto`.",
        group="start",
        free=True,
        topic=Topic.MODEL,
    )
    init_from: str | None = flag(
        None,
        "Start from trained weights: a run's folder, a model, a checkpoint or a hub name.",
        group="start",
        free=True,
    )
    tokenizer: str | None = flag(
        None, "A tokenizer folder, a vocab.txt or a hub name. Default: that of --init_from.", free=True
    )
    dropout: float | None = flag(None, "The encoder's dropout rates. Default: the model's.", at_least=0, below=1)

    query_prompt: str | None = flag(
        None, "For an embedding model: what comes before a query. Default: the model's.", literal=True
    )
    document_prompt: str | None = flag(None, "The same for a document.", literal=True)

    train_steps: int | None = flag(None, "The run's length in updates.", group="length", at_least=1, topic=Topic.LENGTH)
    epochs: float | None = flag(None, "The run's length in passes over the data.", group="length", above=0)
    train_minutes: float | None = flag(None, "The run's length by the clock, set-up included.", group="length", above=0)
    patience: int = flag(0, "Stop after this many evaluations without a new best; 0 for never.", at_least=0)

    learning_rate: float | None = flag(
        None, "The peak rate. Default: follows the model.", above=0, topic=Topic.OPTIMIZER
    )
    warmup_steps: int | None = flag(None, "Updates over which the rate rises from 0.", group="warmup", at_least=0)
    warmup_fraction: float | None = flag(
        None, "The same as a share of the run. Default: 0.1.", group="warmup", at_least=0, at_most=1
    )
    schedule: str = flag(
        "linear",
        "How the rate falls after the warm-up. wsd holds it at the peak first, and then falls like linear.",
        choices=("linear", "wsd", "cosine"),
    )
    hold_fraction: float | None = flag(
        None, "The share of the run spent at the peak rate. Default: 0.3 for wsd, and else 0.", at_least=0, at_most=1
    )
    decay_power: float = flag(1.0, "The falling curve is raised to this power.", above=0)
    floor_fraction: float = flag(0.0, "The final rate as a share of the peak.", at_least=0, at_most=1)
    layer_decay: float = flag(
        1.0,
        "The top layer learns at this share of the head's rate, the next at its square, and so on.",
        above=0,
        at_most=1,
    )
    optimizer: str = flag(
        "adamw", "With muon, the layers' matrices move by Muon and the rest by AdamW.", choices=("adamw", "muon")
    )
    weight_decay: float = flag(0.01, "Decoupled decay. Biases and norms get none.", at_least=0)
    muon_momentum: float = flag(0.95, "Decay of the gradients' running mean, for Muon.", at_least=0, below=1)
    adam_beta1: float = flag(0.9, "Decay of the gradients' running mean.", at_least=0, below=1)
    adam_beta2: float = flag(0.999, "Decay of the squared gradients' running mean.", at_least=0, below=1)
    adam_epsilon: float = flag(1e-6, "Added to Adam's denominator.", above=0)
    clip_norm: float = flag(1.0, "The largest global gradient norm; 0 turns clipping off.", at_least=0)
    seed: int = flag(0, "Decides the first weights, the data order, the masks and dropout.", at_least=0, below=2**32)

    eval_every: int | None = flag(
        None,
        "Steps between evaluations; 0 for the end only. Default: 1,000, or each epoch in fine-tuning.",
        at_least=0,
        free=True,
        topic=Topic.SCORING,
    )
    log_every: int = flag(
        50,
        "Steps between lines of metrics.jsonl. Short fine-tuning takes fewer.",
        at_least=1,
        free=True,
        topic=Topic.OUTPUT,
    )
    save_every: int = flag(
        1000, "Steps between checkpoints; 0 saves only the best and the last.", at_least=0, free=True
    )
    save_minutes: float = flag(30.0, "Also save when this long has passed; 0 for never.", at_least=0, free=True)
    keep_last: int = flag(3, "How many of the newest checkpoints to keep, besides the best.", at_least=1, free=True)
    keep_every: int = flag(0, "Steps between snapshots: checkpoints that are never removed.", at_least=0, free=True)
    profile_steps: int = flag(0, "Steps to trace for TensorBoard's profiler.", at_least=0, at_most=100, free=True)
    tensorboard_text: bool = flag(
        False, "Also give TensorBoard what holds your text, labels and paths: guesses, reports and flags.", free=True
    )

    @property
    def shares_text(self) -> bool:
        """Whether TensorBoard's files may hold the user's text, labels and paths."""
        return self.tensorboard_text and self.show_text

    @property
    def trains(self) -> bool:
        """Whether the command trains a model, and does not only score one."""
        return True

    @property
    def has_start(self) -> bool:
        """Whether the flags name enough to build a starting model."""
        return bool(self.init_from or self.tokenizer)

    @property
    def embeds(self) -> bool:
        """Whether the model learns to give a vector for each text."""
        return False

    def idle(self) -> dict[str, str | None]:
        no_vectors = None if self.embeds else "where no vectors are learned"
        return super().idle() | {
            **dict.fromkeys(("query_prompt", "document_prompt"), no_vectors),
            "patience": "with --eval_every=0" if self.eval_every == 0 else None,
            "tensorboard_text": None if self.show_text else "with --show_text=false",
            "muon_momentum": None if self.optimizer == "muon" else "without --optimizer=muon",
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trains and not self.has_start:
            raise UserError("Give --tokenizer (from `make vocab`) to start from random weights, or else --init_from.")

"""What a model is before it is built: a checked config, its tokenizer, and where its weights are, if anywhere."""

import contextlib
import dataclasses
import io
from typing import Any

from maskwright import storage
from maskwright.console import log
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models import definition_files
from maskwright.models.definition import Definition
from maskwright.models.families import FAMILIES, complete
from maskwright.models.families.family import Family
from maskwright.models.heads import Config, is_tied
from maskwright.models.presets import PRESETS
from maskwright.models.weights import Tensors, fingerprint, grow, read_weights
from maskwright.tokenizer.loading import has_tokenizer, tokenizer_of
from maskwright.tokenizer.tokenizer import Tokenizer

SHORTEST_ROW = 8  # as for --seq_length
_BASE_BULK = 12 * 768
_LABEL_KEYS = ("id2label", "label2id", "problem_type", "maskwright")
_PRETRAINED_LENGTH = "maskwright_pretrained_length"
TRAINED_ON, _TRAINED_ROWS = "trained_on.bin", "maskwright_trained_rows"  # a file, and the key that announces it
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    config: Config
    tokenizer: Tokenizer
    repo: Repo | None = None
    trained_with: Tokenizer | None = None  # set if `tokenizer` extends the one that the weights know
    definition: Definition | None = None  # how it makes vectors, if it does so or its start did
    trained_on: bytes = dataclasses.field(default=b"", repr=False)  # a hash of each labelled row that it learned from

    @classmethod
    def new(cls, model: str, tokenizer: Tokenizer) -> "ModelSpec":
        """Describe a model with random weights. `model` is a preset's name or the path of a config.json."""
        if model in PRESETS:
            given = PRESETS[model]
        elif storage.is_folder(model):
            raise UserError(f"--model={model} is a folder. Use --init_from for its weights, or name its config.json.")
        elif storage.exists(model):
            given = storage.read_json(model)
        else:
            raise UserError(
                f"--model={model} is neither a config.json nor a preset ({', '.join(PRESETS)}). "
                "To start from a trained model, use --init_from."
            )
        ids = {"pad": tokenizer.pad_id, "cls": tokenizer.cls_id, "sep": tokenizer.sep_id}
        ids |= {"bos": tokenizer.cls_id, "eos": tokenizer.sep_id}
        config = {"vocab_size": tokenizer.size, **given, **{f"{role}_token_id": id_ for role, id_ in ids.items()}}
        for key in (_PRETRAINED_LENGTH, _TRAINED_ROWS):  # These were true of the model whose config this was.
            config.pop(key, None)
        config = complete(config, f"--model={model}")
        _check_room(config, tokenizer, f"--model={model}")
        return cls(config, tokenizer)

    @classmethod
    def saved(cls, repo: Repo, tokenizer: Tokenizer | None = None) -> "ModelSpec":
        """Describe a trained model. `tokenizer` may be its own with entries added, or stand in where it has none."""
        config = complete(repo.json("config.json"), repo.flag)
        own = tokenizer or tokenizer_of(repo)
        if tokenizer and has_tokenizer(repo):
            with contextlib.redirect_stderr(io.StringIO()):  # only its ids matter, and not how its case is inferred
                own = tokenizer_of(repo, by_its_files=True)
        tokenizer = tokenizer or own
        _check_room(config, own, repo.flag)
        if own.vocabulary == tokenizer.vocabulary:
            return cls(config, tokenizer, repo, trained_on=trained_on(repo))
        if not (own.is_extendable and own.vocabulary.items() <= tokenizer.vocabulary.items()):
            raise UserError(
                f"The tokenizer is not the vocabulary that {repo.flag} was trained with, so its ids would mean "
                "other words. Drop --tokenizer, or add entries with `python -m vocab.extend`."
            )
        config |= {"vocab_size": max(config["vocab_size"], tokenizer.size)}
        return cls(config, tokenizer, repo, own, trained_on=trained_on(repo))

    def weights(self) -> Tensors:
        """Read the repo's weights under today's names, with rows for the entries that the tokenizer adds."""
        assert self.repo
        family, stored = self.family, read_weights(self.repo)
        prefix = family.prefix + "."
        stored = {_renamed(name, {**_OLD_NAMES, **family.renamed}): stored[name] for name in stored}
        bare = not any(name.startswith(prefix) for name in stored)  # saved without a head
        tensors = {prefix * bare + name: stored[name] for name in stored}
        words, output, decoder = (family.names[name] for name in ("words", "output", "decoder"))
        words, bias, tied = f"{words}.weight", f"{output}.bias", is_tied(self.config)
        # Of two tied tensors, a file may have either or both. If untied, the decoder's bias is the one that counts.
        if (twin := tensors.pop(f"{decoder}.bias", None)) is not None:
            tensors[bias] = tensors.get(bias, twin) if tied else twin
        if tied and (twin := tensors.pop(f"{decoder}.weight", None)) is not None:
            tensors.setdefault(words, twin)
        for folder, one in self.definition.projections.items() if self.definition else ():
            tensors |= {f"{folder}/{name}": value for name, value in read_weights(self.repo, one.source).items()}
        by_token = [words, f"{decoder}.weight", bias]
        return grow(tensors, by_token, self.trained_with, self.tokenizer) if self.trained_with else tensors

    @property
    def is_embedder(self) -> bool:
        """Whether it was saved as a model that gives vectors."""
        return bool(self.repo and self.repo.find(definition_files.MODULES))

    def defined(self) -> "ModelSpec":
        """Return a copy with the `Definition` that the model was saved with, or else that of a plain encoder."""
        width, longest = self.shape["hidden_size"], self.max_length
        definition = definition_files.read(self.repo, width, longest) if self.repo else Definition(longest)
        return dataclasses.replace(self, definition=definition)

    def embedding(self) -> "ModelSpec":
        """Return a copy that can give vectors: it has a `Definition` and its tokenizer, and no labels."""
        spec = self.without_labels().framed().defined()
        assert spec.definition
        return dataclasses.replace(spec, tokenizer=spec.definition.reader(spec.tokenizer))

    def redefined(self, **changes: Any) -> "ModelSpec":
        assert self.definition
        return dataclasses.replace(self, definition=dataclasses.replace(self.definition, **changes))

    def with_prompts(self, **prompts: str | None) -> "ModelSpec":
        assert self.definition
        given = {role: text for role, text in prompts.items() if text is not None}
        return self.redefined(prompts=self.definition.prompts | given)

    def fingerprint(self) -> str | None:
        """Return a hash of the trained weights, or None for a new model."""
        return fingerprint(self.repo) if self.repo else None

    @property
    def shape(self) -> Config:
        """The config as the layers read it, in which every family has BERT's names for the sizes."""
        return self.family.in_common_terms(self.config)

    @property
    def family(self) -> Family:
        return FAMILIES[self.config["model_type"]]

    @property
    def max_length(self) -> int:
        return self.shape["max_position_embeddings"] - self.shape["position_offset"]

    @property
    def text_length(self) -> int:
        """The number of tokens at which texts are cut: that of its fine-tuning, if it was fine-tuned here."""
        return self.remembered.get("seq_length", self.definition.length if self.definition else self.max_length)

    @property
    def bulk(self) -> int:
        """Its layers times their width. One step of Adam changes its outputs about in proportion to this."""
        return self.shape["num_hidden_layers"] * self.shape["hidden_size"]

    @property
    def layer_weights(self) -> int:
        """About how many weights its layers have."""
        inner = self.shape["intermediate_size"] * (2 + self.shape.get("is_gated", 0))
        return self.bulk * (4 * self.shape["hidden_size"] + inner)

    def finetuning_rate(self, for_vectors: bool = False) -> float:
        """Return the usual learning rate, which falls as the model's bulk grows. Vectors take a lower one."""
        highest, of_base = self.family.finetuning_rates
        highest, of_base = (highest / 3, of_base / 5) if for_vectors else (highest, of_base)
        return float(f"{min(highest, of_base * _BASE_BULK / self.bulk):.0e}")

    @property
    def remembered(self) -> dict[str, Any]:
        return remembered_in(self.config)

    def remembering(self, **values: Any) -> "ModelSpec":
        return self.changed(maskwright=self.remembered | {k: v for k, v in values.items() if v is not None})

    @property
    def has_token_types(self) -> bool:
        return self.shape["type_vocab_size"] > 1

    @property
    def pretrained_length(self) -> int:
        """The longest input that pretraining showed it. A model from elsewhere is taken at its word."""
        return self.config.get(_PRETRAINED_LENGTH, self.max_length) if self.repo else 0

    def pretrained_up_to(self, length: int) -> "ModelSpec":
        return self.changed(**{_PRETRAINED_LENGTH: max(length, self.pretrained_length)})

    def having_trained_on(self, marks: bytes) -> "ModelSpec":
        return dataclasses.replace(self.changed(**{_TRAINED_ROWS: len(marks) // 4}), trained_on=marks)

    def changed(self, **config: Any) -> "ModelSpec":
        return dataclasses.replace(self, config=self.config | config)

    def framed(self, strictly: bool = False) -> "ModelSpec":
        """Return a copy with `Tokenizer.framed`. A model that is already fine-tuned must keep its own tokenizer."""
        if (tokenizer := self.tokenizer.framed(strictly)) is not self.tokenizer:
            log("The tokenizer puts no {cls} and {sep} around a text, so they are added.".format(**tokenizer.specials))
        return dataclasses.replace(self, tokenizer=tokenizer)

    def without_labels(self) -> "ModelSpec":
        return dataclasses.replace(self, config={k: v for k, v in self.config.items() if k not in _LABEL_KEYS})

    def with_dropout(self, rate: float | None) -> "ModelSpec":
        return self if rate is None else self.changed(**dict.fromkeys(self.family.dropout_keys, rate))

    def row_length(self, asked: int | None) -> int:
        """Return `--seq_length` or its default, and refuse a length that is past the model's positions."""
        length = asked or min(128, self.max_length)
        if length > self.max_length:
            raise UserError(f"--seq_length={length} is past this model's {self.max_length} positions. Lower it.")
        return length


def remembered_in(config: Config) -> dict[str, Any]:
    """Return what fine-tuning kept in a config, so that predicting reads texts and decides as training did."""
    return config.get("maskwright", {})


def temperature_of(repo: Repo) -> float:
    """Return what a saved model's output layer has been divided by, so that its probabilities hold."""
    return remembered_in(repo.json("config.json")).get("temperature", 1.0)


def trained_on(repo: Repo) -> bytes:
    """Return a saved model's record of the labelled rows that it learned from, which is empty if it has none."""
    rows = repo.json("config.json").get(_TRAINED_ROWS)
    marks = storage.read(path) if rows and (path := repo.find(TRAINED_ON)) else b""
    return marks if len(marks) == 4 * (rows or 0) else b""


def _check_room(config: Config, tokenizer: Tokenizer, flag: str) -> None:
    if tokenizer.size > config["vocab_size"]:
        raise UserError(
            f"The tokenizer has {tokenizer.size:,} entries, but {flag} has room for {config['vocab_size']:,}. "
            "Give the model's own --tokenizer, or drop vocab_size from a config.json of your own."
        )


def _renamed(name: str, spellings: dict[str, str]) -> str:
    for old, new in spellings.items():
        name = name.replace(old, new)
    return name

"""What a model is before it is built: a checked config, its tokenizer, and where its weights are, if anywhere."""

import dataclasses
import os
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Source
from maskwright.models.bert import BERT
from maskwright.models.electra import ELECTRA
from maskwright.models.family import Config, Family
from maskwright.models.layers import ACTIVATIONS
from maskwright.models.modernbert import MODERNBERT
from maskwright.models.presets import PRESETS
from maskwright.text.tokenizer import Tokenizer

FAMILIES = {"bert": BERT, "electra": ELECTRA, "modernbert": MODERNBERT}
# These describe the files that a config came with, and would be false of ours.
_STALE_KEYS = ("architectures", "auto_map", "dtype", "torch_dtype", "transformers_version", "_name_or_path")


@dataclasses.dataclass(frozen=True)
class Blueprint:
    config: Config
    tokenizer: Tokenizer
    source: Source | None = None

    @classmethod
    def new(cls, model: str, tokenizer: Tokenizer) -> "Blueprint":
        """From `--model`: a preset or a config.json."""
        path = os.path.expanduser(model)
        if model in PRESETS:
            given = PRESETS[model]
        elif storage.is_folder(path):
            raise UserError(f"--model={model} is a folder. Use --init_from for its weights, or name its config.json.")
        elif storage.exists(path):
            given = storage.read_json(path)
        else:
            raise UserError(
                f"--model={model} is neither a config.json nor a preset ({', '.join(PRESETS)}). "
                "To start from a trained model, use --init_from."
            )
        ids = {"pad": tokenizer.pad_id, "cls": tokenizer.cls_id, "sep": tokenizer.sep_id}
        ids |= {"bos": tokenizer.cls_id, "eos": tokenizer.sep_id}
        config = {"vocab_size": tokenizer.size, **given, **{f"{role}_token_id": id_ for role, id_ in ids.items()}}
        return cls(_complete(config, tokenizer, f"--model={model}"), tokenizer)

    @classmethod
    def saved(cls, source: Source, tokenizer: Tokenizer) -> "Blueprint":
        return cls(_complete(source.json("config.json"), tokenizer, source.flag), tokenizer, source)

    @property
    def family(self) -> Family:
        return FAMILIES[self.config["model_type"]]

    @property
    def max_length(self) -> int:
        return self.config["max_position_embeddings"] - self.family.position_offset(self.config)

    @property
    def text_length(self) -> int:
        """Where texts are cut: as in fine-tuning, if it was fine-tuned here."""
        return self.config.get("maskwright", {}).get("seq_length", self.max_length)

    @property
    def has_token_types(self) -> bool:
        return "type_vocab_size" in self.family.defaults and self.config["type_vocab_size"] > 1

    def changed(self, **config: Any) -> "Blueprint":
        return dataclasses.replace(self, config=self.config | config)

    def with_dropout(self, rate: float | None) -> "Blueprint":
        return self if rate is None else self.changed(**dict.fromkeys(self.family.dropout_keys, rate))

    def check_length(self, length: int) -> None:
        if length > self.max_length:
            raise UserError(f"--seq_length={length} is past this model's {self.max_length} positions. Lower it.")


def _complete(given: Config, tokenizer: Tokenizer, flag: str) -> Config:
    """Fill in the family's defaults, and refuse what cannot be built."""
    model_type = given.get("model_type", "bert")  # Google's original configs name no type
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise UserError(f"{flag} is a model of type {model_type!r}. Choose one of these types: {', '.join(FAMILIES)}.")
    family = FAMILIES[model_type]
    config = {"model_type": model_type, **family.defaults, **{k: v for k, v in given.items() if k not in _STALE_KEYS}}
    for key, default in family.defaults.items():
        if expected := _unmet(key, config[key], default):
            raise UserError(f"{flag}: {key} is {config[key]!r} in its config, and must be {expected}.")
    for key, value in family.fixed.items():
        if config.get(key, value) != value:
            raise UserError(f"{flag}: {key} is {config[key]!r} in its config, and only {value!r} is supported.")
    if config["hidden_size"] % config["num_attention_heads"]:
        raise UserError(f"{flag}: hidden_size must be a multiple of num_attention_heads in its config.")
    if tokenizer.size > config["vocab_size"]:
        raise UserError(
            f"The tokenizer has {tokenizer.size:,} entries, but {flag} has room for {config['vocab_size']:,}. "
            "Give the model's own --tokenizer, or drop vocab_size from a config.json of your own."
        )
    return config


def _unmet(key: str, value: Any, default: Any) -> str | None:
    if key.endswith(("_act", "activation")):
        return None if isinstance(value, str) and value in ACTIVATIONS else "one of " + ", ".join(ACTIVATIONS)
    if type(default) is int:
        return None if type(value) is int and value > 0 else "a whole number above 0"
    if type(default) is float:
        return None if type(value) in (int, float) and value >= 0 else "a number, 0 or more"
    return None

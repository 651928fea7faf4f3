"""The kinds of encoder, and reading a config.json as one of them."""

from typing import Any

from maskwright.errors import UserError
from maskwright.models.families.bert import BERT
from maskwright.models.families.deberta import DEBERTA_V2
from maskwright.models.families.distilbert import DISTILBERT
from maskwright.models.families.electra import ELECTRA
from maskwright.models.families.modernbert import MODERNBERT
from maskwright.models.families.mpnet import MPNET
from maskwright.models.families.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA
from maskwright.models.families.squeezebert import SQUEEZEBERT
from maskwright.models.families.xlnet import XLNET
from maskwright.models.heads import Config
from maskwright.models.layers import ACTIVATIONS

FAMILIES = {
    "bert": BERT,
    "electra": ELECTRA,
    "modernbert": MODERNBERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": CAMEMBERT,
    "distilbert": DISTILBERT,
    "mpnet": MPNET,
    "deberta-v2": DEBERTA_V2,
    "squeezebert": SQUEEZEBERT,
    "xlnet": XLNET,
}
# These describe the files that a config came with, and would be false of ours.
_STALE_KEYS = (
    "architectures",
    "auto_map",
    "dtype",
    "torch_dtype",
    "transformers_version",
    "_name_or_path",
    "num_labels",
    "tokenizer_class",
)


def complete(given: Config, flag: str) -> Config:
    """Fill in the family's defaults, and refuse what cannot be built."""
    model_type = given.get("model_type") or _guess_type(given)
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise UserError(f"{flag} is a model of type {model_type!r}. Choose one of these types: {', '.join(FAMILIES)}.")
    if "AutoModel" in given.get("auto_map", ()):
        raise UserError(f"{flag} brings its own code, which is never run here. Choose a model of a stock architecture.")
    family = FAMILIES[model_type]
    if any(key.startswith("maskwright") for key in given):  # its weights never knew of the alias
        given = {key: value for key, value in given.items() if key != "sliding_window"}
    given = family.respelled(given)
    config = family.defaults | {k: v for k, v in given.items() if k not in _STALE_KEYS} | {"model_type": model_type}
    for key, default in family.defaults.items():
        if expected := _unmet(key, config[key], default):
            raise UserError(f"{flag}: {key} is {config[key]!r} in its config, and must be {expected}.")
    for key, value in family.fixed.items():
        if config.get(key, value) != value:
            raise UserError(f"{flag}: {key} is {config[key]!r} in its config, and only {value!r} is supported.")
    shape = family.in_common_terms(config)
    if shape["hidden_size"] % shape["num_attention_heads"]:
        raise UserError(f"{flag}: hidden_size must be a multiple of num_attention_heads in its config.")
    if problem := family.unsupported(shape):
        raise UserError(f"{flag}: {problem} in its config, which is not supported. Choose another model.")
    return config | family.overrides


def _guess_type(config: Config) -> str:
    """Configs from before 2020, and Google's own, name no type."""
    if architectures := config.get("architectures"):
        stem = str(architectures[0]).partition("For")[0].removesuffix("Model").lower()
        return {name.replace("-", ""): name for name in FAMILIES}.get(stem, stem)
    marks = {
        "dim": "distilbert",
        "d_inner": "xlnet",
        "q_groups": "squeezebert",
        "num_hidden_groups": "albert",
        "embedding_size": "electra",
    }
    if marked := [name for key, name in marks.items() if key in config]:
        return marked[0]
    if config.get("type_vocab_size") == 1 and config.get("max_position_embeddings") == 514:
        return "roberta"
    return "bert" if "hidden_size" in config else "unknown"


def _unmet(key: str, value: Any, default: Any) -> str | None:
    if key.endswith(("_act", "activation")):
        return None if isinstance(value, str) and value in ACTIVATIONS else "one of " + ", ".join(ACTIVATIONS)
    if type(default) is int and default > 0:
        return None if type(value) is int and value > 0 else "a whole number above 0"
    if type(default) is int:  # it is off by default
        return None if type(value) is int and value >= default else f"a whole number, {default} or more"
    if type(default) is float:
        return None if type(value) in (int, float) and value >= 0 else "a number, 0 or more"
    return None

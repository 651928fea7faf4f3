"""The kinds of encoder, by the `model_type` in their config.json."""

from maskwright.errors import UserError
from maskwright.models.families import (
    bert,
    deberta,
    distilbert,
    electra,
    gte,
    mpnet,
    nomic_bert,
    roberta,
    squeezebert,
    xlnet,
)
from maskwright.models.families.modernbert import MODERNBERT
from maskwright.models.heads import Config

FAMILIES = {
    "bert": bert.BERT,
    "electra": electra.ELECTRA,
    "modernbert": MODERNBERT,
    "roberta": roberta.ROBERTA,
    "xlm-roberta": roberta.XLM_ROBERTA,
    "camembert": roberta.CAMEMBERT,
    "distilbert": distilbert.DISTILBERT,
    "mpnet": mpnet.MPNET,
    "deberta-v2": deberta.DEBERTA_V2,
    "gte": gte.GTE,
    "nomic_bert": nomic_bert.NOMIC_BERT,
    "squeezebert": squeezebert.SQUEEZEBERT,
    "xlnet": xlnet.XLNET,
}


def complete(given: Config, flag: str) -> Config:
    """Find a config's family, and return the config as that family completes it."""
    model_type = given.get("model_type") or _guess_type(given)
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise UserError(f"{flag} is a model of type {model_type!r}. Choose one of these types: {', '.join(FAMILIES)}.")
    if "AutoModel" in given.get("auto_map", ()) and not FAMILIES[model_type].began_as_own_code:
        raise UserError(f"{flag} brings its own code, which is never run here. Choose a model of a stock architecture.")
    return FAMILIES[model_type].complete(given | {"model_type": model_type}, flag)


def _guess_type(config: Config) -> str:
    """Guess the type of a config that names none, as those from before 2020 and Google's own do not."""
    if architectures := config.get("architectures"):
        stem = str(architectures[0]).partition("For")[0].removesuffix("Model").lower()
        return {name.replace("-", ""): name for name in FAMILIES}.get(stem, stem)
    telling_keys = {"dim": "distilbert", "d_inner": "xlnet", "q_groups": "squeezebert", "num_hidden_groups": "albert"}
    telling_keys["embedding_size"] = "electra"  # last, since two of the others have this key too
    if told := [name for key, name in telling_keys.items() if key in config]:
        return told[0]
    if config.get("type_vocab_size") == 1 and config.get("max_position_embeddings") == 514:
        return "roberta"
    return "bert" if "hidden_size" in config else "unknown"

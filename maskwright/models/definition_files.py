"""A `Definition` in the files that sentence-transformers keeps beside a model's weights."""

import json
import re
from typing import Any

from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.definition import PROMPT_NAMES, Definition, Projection

MODULES = "modules.json"
_ENCODER_CONFIG, _MODEL_CONFIG = "sentence_bert_config.json", "config_sentence_transformers.json"
_OLD_CONFIG_NAMES = ("roberta", "distilbert", "camembert", "xlm-roberta", "xlnet")
_POOLING_KEYS = {  # by mode, in the order in which several modes' vectors are joined
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATION = re.compile(r"torch\.nn\.(?:modules\.\w+\.)?(Identity|Tanh|ReLU|GELU|SiLU|Sigmoid)")
_SUPPORTED_VALUES = {  # options that change the vectors, with the values that we compute
    "transformer_task": "feature-extraction",
    **dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding"),
    **dict.fromkeys(("use_residual", "query_length", "document_length", "query_expansion", "processing_kwargs")),
}


def read(repo: Repo, width: int, longest: int) -> Definition:
    """Read the definition of an encoder whose states have this `width`, and that has `longest` positions."""
    usual = min(longest, repo.json("tokenizer_config.json").get("model_max_length") or longest)
    if not (path := repo.find(MODULES)):
        return Definition(int(usual))
    try:
        listed = [(one["type"], one["path"]) for one in json.loads(storage.read(path))]
        kinds = [re.sub(r"^sentence_transformers\..*\.", "", kind) for kind, _ in listed]
        for at, (kind, (name, folder)) in enumerate(zip(kinds, listed, strict=True)):
            expected = (["Transformer"], ["Pooling"], ["Dense", "Normalize"])[min(at, 2)]
            if kind not in expected or not re.fullmatch(r"\w*" if at else "", folder):
                raise _unsupported(repo, f"the module {name}" + f" in {folder}" * bool(folder))
        names = (_ENCODER_CONFIG, *(f"sentence_{family}_config.json" for family in _OLD_CONFIG_NAMES))
        reading, about = next(filter(None, map(repo.json, names)), {}), repo.json(_MODEL_CONFIG)
        pooling, *others = (repo.json(f"{folder}/config.json") for _, folder in listed[1:])
        _check_options(repo, [reading | {"module_output_name": None}, *others])
        if not pooling or about.get("model_type", "SentenceTransformer") != "SentenceTransformer":
            raise _unsupported(repo, f"the type {about['model_type']}" if pooling else "no config for its pooling")
        found = Definition(
            min(longest, int(reading.get("max_seq_length") or usual)),
            _modes(repo, pooling),
            bool(pooling.get("include_prompt", True)),
            tuple(
                _projection(repo, config, folder) if kind == "Dense" else None
                for kind, config, (_, folder) in zip(kinds[2:], others, listed[2:], strict=True)
            ),
            bool(reading.get("do_lower_case")),
            {name: text or "" for name, text in (about.get("prompts") or {}).items()},
            about.get("default_prompt_name"),
            (about.get("similarity_fn_name") or "cosine").removesuffix("_product"),
            about.get("truncate_dim"),
        )
        found.width(width), found.prompt()  # both raise if the files contradict each other
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise UserError(
            f"{repo.flag}: its sentence-transformers files are damaged or incomplete ({error!r}). Copy it again."
        ) from None
    return found


def files(definition: Definition, hidden: int) -> dict[str, bytes]:
    """Return the files by name, in a form that old and new sentence-transformers both read, if there is one."""
    kinds = ["Transformer", "Pooling", *("Dense" if one else "Normalize" for one in definition.modules)]
    pooling: dict[str, Any] = {switch: mode in definition.pooling for mode, switch in _POOLING_KEYS.items()}
    if definition.pooling != tuple(mode for mode in _POOLING_KEYS if mode in definition.pooling):
        pooling = {"pooling_mode": definition.pooling}
    # That library's `encode_query` and `encode_document` find a prompt only under the name of its role.
    prompts = definition.prompts | {role: text for role in PROMPT_NAMES if (text := definition.prompt(role))}
    about: dict[str, Any] = {"prompts": prompts, "default_prompt_name": definition.default_prompt}
    about["similarity_fn_name"] = definition.similarity
    paths = ["", *(f"{at}_{kind}" for at, kind in enumerate(kinds[1:], 1))]
    files: dict[str, Any] = {
        MODULES: [
            {"idx": at, "name": str(at), "path": paths[at], "type": f"sentence_transformers.models.{kind}"}
            for at, kind in enumerate(kinds)
        ],
        _ENCODER_CONFIG: {"max_seq_length": definition.length, "do_lower_case": definition.lower_case},
        _MODEL_CONFIG: about | ({"truncate_dim": definition.kept_width} if definition.kept_width else {}),
        "1_Pooling/config.json": dict(
            word_embedding_dimension=hidden, **pooling, include_prompt=definition.pools_prompt
        ),
    }
    for folder, one in definition.projections.items():
        files[f"{folder}/config.json"] = {key: value for key, value in vars(one).items() if key != "source"}
    return {name: storage.json_bytes(content) for name, content in files.items()}


def _modes(repo: Repo, config: dict[str, Any]) -> tuple[str, ...]:
    given = (
        config.get("pooling_mode") or [mode for mode, switch in _POOLING_KEYS.items() if config.get(switch)] or "mean"
    )
    modes = (given,) if isinstance(given, str) else tuple(given)
    if unknown := set(modes) - _POOLING_KEYS.keys():
        raise _unsupported(repo, f"the pooling mode {min(unknown)}")
    return modes


def _projection(repo: Repo, config: dict[str, Any], folder: str) -> Projection:
    activation = config.get("activation_function", Projection.activation_function)
    if not _ACTIVATION.fullmatch(activation):
        raise _unsupported(repo, f"the activation {activation}")
    inputs, outputs = int(config["in_features"]), int(config["out_features"])
    return Projection(inputs, outputs, config.get("bias", True), activation, folder)


def _check_options(repo: Repo, configs: list[dict[str, Any]]) -> None:
    for config in configs:
        for key, value in _SUPPORTED_VALUES.items():
            if config.get(key) and config[key] != value:
                raise _unsupported(repo, f"{key} set to {config[key]!r}")


def _unsupported(repo: Repo, what: str) -> UserError:
    return UserError(
        f"{repo.flag} is a sentence-transformers model with {what}, which is not supported, so its vectors would be "
        "wrong. Choose a model that has only Transformer, Pooling, Dense and Normalize modules."
    )

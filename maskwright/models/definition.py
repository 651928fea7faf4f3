"""How a model makes one vector of a text, in the files that sentence-transformers keeps beside its weights."""

import dataclasses
import json
import re
from typing import Any, Self

import tokenizers

from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.tokenizer.offsets import stages
from maskwright.tokenizer.tokenizer import Tokenizer

MODULES = "modules.json"
TEMPERATURE = 0.05  # what a loss divides cosines by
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
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
_SUPPORTED_VALUES = {  # options that change the vectors, with the values that we compute
    "transformer_task": "feature-extraction",
    **dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding"),
    **dict.fromkeys(("use_residual", "query_length", "document_length", "query_expansion", "processing_kwargs")),
}


@dataclasses.dataclass(frozen=True)
class Projection:
    """A Dense module of sentence-transformers, which comes after the pooling."""

    in_features: int
    out_features: int
    bias: bool = True
    activation_function: str = "torch.nn.modules.activation.Tanh"
    source: str = dataclasses.field(default="", compare=False)  # the folder that it was read from

    @property
    def activation(self) -> str:
        return self.activation_function.rpartition(".")[2].lower().replace("identity", "linear")


@dataclasses.dataclass(frozen=True)
class Definition:
    """How a model makes its vectors. The defaults are what sentence-transformers does with a plain encoder."""

    length: int
    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    modules: tuple[Projection | None, ...] = ()  # they follow the pooling, and None stands for Normalize
    lower_case: bool = False
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)
    default_prompt: str | None = None  # a key of `prompts`
    similarity: str = "cosine"
    kept_width: int | None = None  # the number of leading dimensions that a vector keeps

    @classmethod
    def read(cls, repo: Repo, width: int, longest: int) -> Self:
        """Read the definition of an encoder whose states have this `width`, and that has `longest` positions."""
        usual = min(longest, repo.json("tokenizer_config.json").get("model_max_length") or longest)
        if not (path := repo.find(MODULES)):
            return cls(int(usual))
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
            found = cls(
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

    @property
    def projections(self) -> dict[str, Projection]:
        """The Dense modules, by the folder that each is written to."""
        return {f"{at}_Dense": one for at, one in enumerate(self.modules, 2) if one}

    def width(self, hidden: int) -> int:
        width = hidden * len(self.pooling)
        for one in self.projections.values():
            if one.in_features != width:
                raise ValueError(f"a Dense module takes {one.in_features} numbers, and is given {width}")
            width = one.out_features
        return min(width, self.kept_width or width)

    @property
    def temperature(self) -> float:
        """What a loss divides similarities by. As in sentence-transformers, those of any size stay as they are."""
        return TEMPERATURE if self.similarity == "cosine" or self.modules[-1:] == (None,) else 1.0

    def prompt(self, role: str | None = None) -> str:
        """Return the prompt that goes before a "query", before a "document", or before any other text."""
        named = (self.prompts.get(name) for name in _PROMPT_NAMES.get(role or "", ()))
        return next(filter(None, named), self.prompts[self.default_prompt] if self.default_prompt else "")

    def unpooled(self, tokenizer: Tokenizer, prompt: str) -> int:
        """Return how many tokens at the start of a text with this prompt are left out of its vector."""
        if self.pools_prompt or not prompt:
            return 0
        ids = tokenizer.encode([prompt])[0].ids
        return len(ids) - (not tokenizer.ordinary[ids[-1]])

    def reader(self, tokenizer: Tokenizer) -> Tokenizer:
        """Return the tokenizer, made to lower-case texts first if `lower_case` asks for that."""
        own = stages(json.loads(tokenizer.definition)["normalizer"])
        if not self.lower_case or any(stage["type"] == "Lowercase" or stage.get("lowercase") for stage in own):
            return tokenizer
        backend, kinds = tokenizers.Tokenizer.from_str(tokenizer.definition), tokenizers.normalizers
        backend.normalizer = kinds.Sequence([kinds.Lowercase(), *[backend.normalizer] * bool(own)])
        return Tokenizer(backend, tokenizer.specials)

    def files(self, hidden: int) -> dict[str, bytes]:
        """Return the files by name, in a form that old and new sentence-transformers both read, if there is one."""
        kinds = ["Transformer", "Pooling", *("Dense" if one else "Normalize" for one in self.modules)]
        pooling: dict[str, Any] = {switch: mode in self.pooling for mode, switch in _POOLING_KEYS.items()}
        if self.pooling != tuple(mode for mode in _POOLING_KEYS if mode in self.pooling):
            pooling = {"pooling_mode": self.pooling}
        # That library's `encode_query` and `encode_document` find a prompt only under the name of its role.
        prompts = self.prompts | {role: text for role in _PROMPT_NAMES if (text := self.prompt(role))}
        about: dict[str, Any] = {"prompts": prompts, "default_prompt_name": self.default_prompt}
        about["similarity_fn_name"] = self.similarity
        paths = ["", *(f"{at}_{kind}" for at, kind in enumerate(kinds[1:], 1))]
        files: dict[str, Any] = {
            MODULES: [
                {"idx": at, "name": str(at), "path": paths[at], "type": f"sentence_transformers.models.{kind}"}
                for at, kind in enumerate(kinds)
            ],
            _ENCODER_CONFIG: {"max_seq_length": self.length, "do_lower_case": self.lower_case},
            _MODEL_CONFIG: about | ({"truncate_dim": self.kept_width} if self.kept_width else {}),
            "1_Pooling/config.json": dict(word_embedding_dimension=hidden, **pooling, include_prompt=self.pools_prompt),
        }
        for folder, one in self.projections.items():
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

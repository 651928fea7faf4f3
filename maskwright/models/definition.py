"""How a model makes one vector of a text."""

import dataclasses
import json

import tokenizers

from maskwright.tokenizer.offsets import stages
from maskwright.tokenizer.tokenizer import Tokenizer

TEMPERATURE = 0.05  # what a loss divides cosines by
PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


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
        named = (self.prompts.get(name) for name in PROMPT_NAMES.get(role or "", ()))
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

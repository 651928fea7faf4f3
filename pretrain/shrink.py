"""Cut a trained model down to a size, or give it your own vocabulary. The result needs training."""

import dataclasses
import re

import numpy as np

from maskwright import outputs, storage
from maskwright.cli import Command
from maskwright.console import say
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.models.heads import Config
from maskwright.models.spec import TRAINED_ON, ModelSpec
from maskwright.models.weights import Tensors, as_safetensors
from maskwright.tokenizer.loading import load_tokenizer
from maskwright.tokenizer.renumbering import by_need, old_pieces, renumbered
from maskwright.training.run_folder import find_model

_LAYER = re.compile(r"(?<=\.layer\.)\d+|(?<=\.layers\.)\d+")
_DEPTHS, _INNER_WIDTHS = ("n_layers", "n_layer", "num_hidden_layers"), ("hidden_dim", "d_inner", "intermediate_size")
_COUNTED = 20_000_000  # bytes of the corpus
_TABLE_SHARE = 0.45  # The embeddings get at most this share of the weights, unless the layers leave more.
_OURS = r"model\.safetensors|tokenizer(_config)?\.json|vocab\.txt|trained_on\.bin"  # what an unfinished attempt left


class ShrinkSettings(CorpusSettings):
    essentials = ("init_from", "corpus", "output_dir", "max_parameters", "tokenizer")

    init_from: str = flag(REQUIRED, "The trained model: a run's folder, a model or a hub name.")
    output_dir: str = flag(REQUIRED, "A new folder, for the smaller model.")
    max_parameters: int | None = flag(
        None,
        "The most weights, with a head but without its output layer. Default: only the vocabulary changes.",
        at_least=1,
    )
    tokenizer: str | None = flag(
        None, "A WordPiece vocabulary to take instead, as from `make vocab`. Default: the entries that --corpus uses."
    )


class TooSmall(UserError):
    """No part of this model fits into the size."""


@dataclasses.dataclass(frozen=True)
class Dimensions:
    tokens: int
    layers: int
    inner: int  # the width of each feed-forward block


def shrink(settings: ShrinkSettings) -> str:
    """Write the model, and return its folder."""
    spec = ModelSpec.saved(find_model("init_from", settings.init_from))
    wanted = load_tokenizer(settings.tokenizer) if settings.tokenizer else spec.tokenizer
    if not wanted.is_wordpiece:
        raise UserError("Only a WordPiece vocabulary can be cut down. Make one with `make vocab`, for --tokenizer.")
    documents = list(Corpus(settings.corpus, settings=settings).sample(_COUNTED))
    with outputs.locked(folder := settings.output_dir):
        outputs.refuse_others(folder, _OURS)
        (entries, essential, used), tensors = by_need(wanted, documents), spec.weights()
        whole = Dimensions(len(entries), spec.shape["num_hidden_layers"], spec.shape["intermediate_size"])
        shape = dataclasses.replace(whole, tokens=len(entries) if settings.tokenizer else used)
        if settings.max_parameters:
            shape = _within(settings.max_parameters, spec, tensors, whole, essential, used)
        tokenizer = renumbered(wanted, entries[: shape.tokens], spec.tokenizer.pad_id)
        tensors = _cut(spec, tensors, shape, old_pieces(spec.tokenizer, tokenizer))
        config = _config(spec, shape)
        for role, own in {"pad": "pad", "cls": "cls", "sep": "sep", "bos": "cls", "eos": "sep", "mask": "mask"}.items():
            if f"{role}_token_id" in config or role == "pad":
                config[f"{role}_token_id"] = tokenizer.vocabulary[tokenizer.specials[own]]
        files: dict[str, storage.Content] = {
            **tokenizer.files(spec.text_length, spec.has_token_types, spec.family.padding_side),
            "model.safetensors": as_safetensors({name: one.shape for name, one in tensors.items()}, tensors.values()),
            **({TRAINED_ON: spec.trained_on} if spec.trained_on else {}),
            "config.json": storage.json_bytes(config),
        }
        outputs.write_folder(folder, files.items())
    say(
        f"{folder} has {shape.layers} of the {whole.layers} layers, with {shape.inner:,} of their {whole.inner:,} "
        f"inner units, and {shape.tokens:,} tokens. Train it further, best with the whole model as its --teacher."
    )
    return folder


def _within(most: int, spec: ModelSpec, tensors: Tensors, whole: Dimensions, essential: int, used: int) -> Dimensions:
    """Return the shape that makes the most of this many weights. Thin layers do better than fewer whole ones."""
    hidden, names = spec.shape["hidden_size"], spec.family.names
    a_token = tensors[f"{names['words']}.weight"].shape[1]
    encoder = {name: one.size for name, one in tensors.items() if re.match(rf"{spec.family.prefix}\.(?!pooler)", name)}
    a_layer = max(sum(encoder[name] for name in encoder if _layer_of(name) == at) for at in range(whole.layers))
    others = sum(encoder[name] for name in encoder if _layer_of(name) is None) - encoder[f"{names['words']}.weight"]
    a_unit = sum(tensors[name].size for name in _by_unit(spec, tensors, 0)) // whole.inner
    room, bare = most - others - hidden * (hidden + 3), a_layer - a_unit * whole.inner
    tokens = max(essential, min(used, int(_TABLE_SHARE * most) // a_token))
    thinnest = min(whole.inner, hidden * 3 // 4)
    layers = min(whole.layers, (room - tokens * a_token) // (bare + a_unit * thinnest))
    if layers < 1:
        raise TooSmall(
            f"--max_parameters={most} has no room for even one layer of this model beside its tokens. Raise it, or "
            "start from a narrower model."
        )
    inner = ((room - tokens * a_token) // layers - bare) // a_unit if a_unit else whole.inner
    inner = whole.inner if inner >= whole.inner else inner - inner % 8
    return Dimensions(min(whole.tokens, (room - layers * (bare + a_unit * inner)) // a_token), layers, inner)


def _layer_of(name: str) -> int | None:
    return int(found[0]) if (found := _LAYER.search(name)) else None


def _by_unit(spec: ModelSpec, tensors: Tensors, layer: int) -> list[str]:
    """Return the names of the tensors that have a part for each inner unit of a layer, the outward one last."""
    expand, contract = (np.ravel(spec.family.names[f"layers.{{}}.{part}"]) for part in ("expand", "contract"))
    every = [*(f"{one}.{leaf}" for one in expand for leaf in ("weight", "bias")), f"{contract[0]}.weight"]
    names = [name for name in (one.format(layer) for one in every) if name in tensors]
    return names if tensors[names[-1]].ndim == 2 else []  # A grouped convolution's units cannot be taken apart.


def _cut(spec: ModelSpec, tensors: Tensors, shape: Dimensions, pieces: list[list[int]]) -> Tensors:
    """Keep the lowest layers, each with its strongest units. A token starts as the mean of its old pieces."""
    kept = {name: one for name, one in tensors.items() if (_layer_of(name) or 0) < shape.layers}
    names, inner = spec.family.names, spec.shape["intermediate_size"]
    for name in kept.keys() & {f"{names['words']}.weight", f"{names['decoder']}.weight", f"{names['output']}.bias"}:
        kept[name] = np.stack([tensors[name][ids].mean(axis=0) for ids in pieces])
    for layer in range(shape.layers) if shape.inner < inner else ():
        *inward, outward = _by_unit(spec, tensors, layer)
        gates = np.linalg.norm(tensors[inward[0]], axis=1).reshape(-1, inner)  # A gated unit has two rows.
        units = np.sort(np.argsort(-gates.prod(axis=0) * np.linalg.norm(tensors[outward], axis=0))[: shape.inner])
        rows = (np.arange(len(gates))[:, None] * inner + units).ravel()
        kept |= {name: tensors[name][rows] for name in inward} | {outward: tensors[outward][:, units]}
    return kept


def _config(spec: ModelSpec, shape: Dimensions) -> Config:
    assert spec.repo
    depth, inner = (next(key for key in keys if key in spec.family.defaults) for keys in (_DEPTHS, _INNER_WIDTHS))
    config: Config = spec.config | {"vocab_size": shape.tokens, depth: shape.layers, inner: shape.inner}
    config |= {"layer_types": config["layer_types"][: shape.layers]} if config.get("layer_types") else {}
    return {"architectures": spec.repo.json("config.json").get("architectures"), **config}


COMMAND = Command(ShrinkSettings, shrink, __doc__)

if __name__ == "__main__":
    COMMAND.main()

"""Weights: writing ours, reading those of any age, and growing them for a larger vocabulary. No file is ever run."""

import hashlib
import importlib.util
import json
import math
import posixpath
from collections.abc import Iterable, Iterator, Mapping

import ml_dtypes
import numpy as np
import safetensors

from maskwright import storage
from maskwright.conversion import ConversionError, converted
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.storage.mirror import Mirror
from maskwright.tokenizer.extending import pieces
from maskwright.tokenizer.tokenizer import Tokenizer

Tensors = dict[str, np.ndarray]
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


def read_weights(repo: Repo, folder: str = "") -> Tensors:
    """Read every floating-point tensor of a model, or of a module in one of its folders, in float32."""
    tensors: Tensors = {}
    for path in _files(repo, folder):
        tensors |= read_safetensors(path) if path.endswith(".safetensors") else _read_pickle(path)
    return tensors


def read_safetensors(path: str) -> Tensors:
    try:
        tensors = safetensors.deserialize(storage.read(path))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Copy or download it again.") from None
    return {
        name: np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]])
        .reshape(tensor["shape"])
        .astype(np.float32, copy=False)
        for name, tensor in tensors
        if tensor["dtype"] in _FLOATS
    }


def as_safetensors(shapes: Mapping[str, tuple[int, ...]], tensors: Iterable[np.ndarray]) -> Iterator[bytes]:
    """Yield a float32 file, a tensor at a time. The library's writer would hold three copies of them all."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    yield from (np.asarray(tensor, "<f4").tobytes() for tensor in tensors)


def fingerprint(repo: Repo) -> str:
    """Return a hash of sampled bytes of the weights, which tells two trainings of one shape apart."""
    digest = hashlib.sha256()
    for path in map(storage.listed, _files(repo)):
        size = storage.size(path)
        for part in range(16):
            digest.update(storage.read(path, size * part // 16, 4096))
    return digest.hexdigest()[:16]


def _read_pickle(path: str) -> Tensors:
    if not importlib.util.find_spec("torch"):
        raise UserError(
            f"{path} can only be read by PyTorch, which is the optional extra `torch`. "
            "Run `pip install 'torch>=2.6'` in this environment."
        )
    source, name = posixpath.split(path)
    try:
        with Mirror(source, [name]) as local, converted("weights", storage.join(local, name)) as folder:
            return read_safetensors(storage.join(folder, "model.safetensors"))
    except ConversionError as error:
        raise UserError(
            f"{path} cannot be read safely: {error}. Use an intact local copy and PyTorch 2.6 or newer, "
            "or a version of the model that has model.safetensors."
        ) from None


def _files(repo: Repo, folder: str = "") -> list[str]:
    for name in (posixpath.join(folder, file) for file in ("model.safetensors", "pytorch_model.bin")):
        if path := repo.find(name):
            return [path]
        if parts := repo.json(f"{name}.index.json").get("weight_map"):
            return [_shard_path(repo, part) for part in sorted(set(parts.values()))]
    remedy = "Check the name and the network" if repo.on_hub else "Give a folder that holds a whole model"
    raise UserError(
        f"{repo.flag} has neither model.safetensors nor pytorch_model.bin{f' in {folder}' * bool(folder)}. {remedy}."
    )


def _shard_path(repo: Repo, name: str) -> str:
    if name != posixpath.basename(name) or not (path := repo.find(name)):
        raise UserError(f"{repo.flag} lacks {name}, which its index lists. Copy or download the model again.")
    return path


def grow(tensors: Tensors, names: list[str], before: Tokenizer, after: Tokenizer) -> Tensors:
    """Give the named tensors a row for each new entry: the mean of the rows of the tokens that it replaces."""
    replaced = {
        id_: [before.vocabulary.get(token, before.unk_id) for token in pieces(before, entry)]
        for entry, id_ in after.vocabulary.items()
        if entry not in before.vocabulary
    }
    grown = dict(tensors)
    for name in set(names) & tensors.keys():
        old = tensors[name]
        # Some models already have spare rows at the end.
        grown[name] = np.pad(old, [(0, max(0, after.size - len(old)))] + [(0, 0)] * (old.ndim - 1))
        for id_, tokens in replaced.items():
            grown[name][id_] = old[tokens].mean(axis=0)
    return grown

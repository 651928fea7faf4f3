"""Reading weight files. Nothing in them is ever run."""

import hashlib

import ml_dtypes
import numpy as np
import safetensors

from maskwright import storage
from maskwright.errors import UserError
from maskwright.hub import Source

Tensors = dict[str, np.ndarray]
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


def read_weights(source: Source) -> Tensors:
    """Every floating-point tensor of a model, in float32."""
    return {name: tensor for path in _files(source) for name, tensor in read_safetensors(path).items()}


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


def fingerprint(source: Source) -> str:
    """Sampled bytes of the weights, which tell two trainings of one shape apart."""
    digest = hashlib.sha256()
    for path in _files(source):
        size = storage.size(path)
        for part in range(16):
            digest.update(storage.read(path, size * part // 16, 4096))
    return digest.hexdigest()[:16]


def _files(source: Source) -> list[str]:
    if path := source.find("model.safetensors"):
        return [path]
    raise UserError(f"{source.flag} has no model.safetensors. Give a folder that holds a whole model.")

"""Converting files that only PyTorch or Transformers can read.

This runs in a process of its own, since PyTorch's and TensorFlow's native libraries can crash when they share one.
"""

import contextlib
import json
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator


class ConversionError(Exception):
    """The converting process failed. The message is the last line that it printed."""


@contextlib.contextmanager
def converted(kind: str, *arguments: str) -> Iterator[str]:
    """Give a temporary folder with the converted files. The `kind` is "weights" or "tokenizer"."""
    with tempfile.TemporaryDirectory() as folder:
        # -P keeps this file's neighbours from shadowing the libraries' own modules.
        result = subprocess.run(
            [sys.executable, "-P", __file__, kind, folder, *arguments], capture_output=True, text=True
        )
        if result.returncode:
            raise ConversionError((result.stderr.strip().splitlines() or ["it crashed"])[-1][:200])
        yield folder


def _weights(folder: str, path: str) -> None:
    import safetensors.torch
    import torch

    # Before 2.6, a crafted file could run code in spite of weights_only (CVE-2025-32434).
    if torch.__version__ < "2.6":
        sys.exit("PyTorch is older than 2.6")
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        tensors = {
            name: value.float().contiguous().clone()
            for name, value in stored.items()
            if torch.is_tensor(value) and value.is_floating_point()
        }
    except Exception:  # its own message suggests turning the protection off
        sys.exit("it is damaged, or holds more than tensors")
    safetensors.torch.save_file(tensors, os.path.join(folder, "model.safetensors"))


def _tokenizer(folder: str, location: str, revision: str, options: str) -> None:
    import transformers

    try:
        loaded = transformers.AutoTokenizer.from_pretrained(
            location, revision=revision or None, trust_remote_code=False, **json.loads(options)
        )
    except Exception as error:  # each class fails in its own way
        sys.exit("Transformers says: " + " ".join(str(error).split()).partition(". ")[0])
    if not hasattr(loaded, "backend_tokenizer"):
        sys.exit(f"{type(loaded).__name__} cuts text with Python code of its own")
    loaded.backend_tokenizer.save(os.path.join(folder, "tokenizer.json"))
    pathlib.Path(folder, "tokenizer_config.json").write_text(json.dumps(loaded.special_tokens_map))


if __name__ == "__main__":
    if sys.argv[1] == "weights":
        _weights(*sys.argv[2:])
    else:
        _tokenizer(*sys.argv[2:])

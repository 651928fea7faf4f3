"""What an ONNX export has beside its graph: the code that answers, a README, and files that other clients read."""

import importlib.resources
import json
import re
import sys
from typing import Any

import tokenizers

from finetune.export.served import Served
from finetune.portable import onnx_folder
from maskwright import storage
from maskwright.tokenizer.offsets import INVISIBLE

CODE = "code"
# The modules that `finetune.portable` needs, by package. They are copied as they are.
_MODULES = {
    "finetune.portable": r"\w+",
    "finetune.inference": r"\w+",
    "finetune.batching": "encoder|framing|rows|windows",
    "finetune.data": "texts",
    "finetune": "",
    "maskwright.tokenizer": "tokenizer|offsets|words",
    "maskwright.models": "definition",
    "maskwright.hardware": "cpu",
    "maskwright": "errors",
}
_SCRIPT = f'''"""Reads a JSON string on each line, and prints its prediction. See README.md."""

import functools
import pathlib
import sys

FOLDER = pathlib.Path(__file__).resolve().parent
sys.path.insert(0, str(FOLDER / "{CODE}"))

from finetune.portable import lines  # noqa: E402

load = functools.partial(lines.Model, FOLDER)

if __name__ == "__main__":
    lines.main(FOLDER)
'''
_README = """# {architecture}, as ONNX{int8}

```sh
pip install onnxruntime tokenizers numpy    # Python 3.11 or later
echo '{example}' | python predict.py
```

Each line in is a text as JSON, and each line out is its prediction:

```
{answer}
```

From Python, with this folder on the path, `import predict` and call `predict.load()([...])`. {reading}
{labels}
Transformers.js loads this folder too{others}. Other clients cut a long text, and know no threshold.
`model.onnx` and `onnx/model.onnx` are the same graph. `{code}/` is part of Maskwright, under Apache-2.0.
"""
_EXAMPLE = "Aspirin inhibits COX-1."


def files(served: Served, int8: bool) -> dict[str, storage.Content]:
    """Every file but the graph."""
    predictor, spec = served.predictor, served.predictor.model.spec
    found = {name: data for name, data in predictor.model.files().items() if name != "model.safetensors"}
    config = json.loads(found["config.json"])  # type: ignore[arg-type]
    config[onnx_folder.KEY] = onnx_folder.described(predictor, spec.max_length, served.takes_pairs, served.unpooled)
    config["transformers.js_config"] = {"dtype": "fp32"}  # A browser would look for a file of another name.
    found |= {"config.json": storage.json_bytes(config), "tokenizer.json": _tokenizer(served)}
    for package, names in _MODULES.items():
        own = (one for one in importlib.resources.files(package).iterdir())
        wanted = (one for one in own if re.fullmatch(rf"(__init__|{names})\.py", one.name))
        found |= {f"{CODE}/{package.replace('.', '/')}/{one.name}": one.read_bytes() for one in wanted}
    return found | {"predict.py": _SCRIPT.encode(), "README.md": _readme(served, int8).encode()}


def _tokenizer(served: Served) -> bytes:
    """Return the tokenizer with its length, and the characters that it drops spelled out, as JavaScript needs."""
    encoder = served.predictor.encoder
    backend = tokenizers.Tokenizer.from_str(encoder.tokenizer.definition)
    backend.enable_truncation(encoder.length)
    if (own := json.dumps(INVISIBLE)) not in (definition := backend.to_str()):
        return definition.encode()
    every = "".join(chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000)
    dropped = tokenizers.normalizers.Replace(tokenizers.Regex(INVISIBLE), "").normalize_str(every)
    spelled = (f"\\u{ord(one):04x}" if one <= "\uffff" else one for one in sorted(set(every) - set(dropped)))
    return definition.replace(own, json.dumps(f"[{''.join(spelled)}]")).encode()


def _readme(served: Served, int8: bool) -> str:
    predictor, length = served.predictor, served.predictor.encoder.length
    example: Any = ("What does aspirin inhibit?", _EXAMPLE) if served.takes_pairs else _EXAMPLE
    answer = json.dumps(next(predictor.answers([example], top_n=3)[0]), ensure_ascii=False)
    # Indented lines are code in Markdown, so no label can become markup.
    labels = "".join(f"\n    {json.dumps(label, ensure_ascii=False)}" for label in predictor.decoder.labels)
    is_whole = predictor.encoder.truncation == "windows"
    return _README.format(
        architecture=predictor.model.architecture,
        int8=" with 8-bit weights" * int8,
        example=json.dumps(example),
        answer=answer if len(answer) < 400 else answer[:200] + " ...",
        reading=f"A text is {'read whole, in windows of' if is_whole else 'cut to'} {length:,} tokens.",
        labels=f"\nThe labels are:\n{labels}\n" if predictor.model.spec.config.get("id2label") else "",
        others=', and so does sentence-transformers with `backend="onnx"`' * served.gives_vectors,
        code=CODE,
    )

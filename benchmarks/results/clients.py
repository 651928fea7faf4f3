"""ONNX exports as Transformers.js and sentence-transformers load them, beside the exports' own answers."""

import argparse
import json
import pathlib
import subprocess
import sys
from typing import Any

import numpy as np

from finetune.inference.decoder import softmax
from finetune.inference.whole_texts import unit
from finetune.portable.lines import Model

TEXTS = ["Aspirin inhibits COX-1 in platelets.", "Naïve pa\u00adtients with breast cancer carried BRCA1."]
_PIPELINES = {
    "OneLabel": "text-classification",
    "Entities": "token-classification",
    "Span": "question-answering",
    "Vectors": "feature-extraction",
}
_ENCODE = """import json, sys, sentence_transformers
model = sentence_transformers.SentenceTransformer(sys.argv[1], backend="onnx")
print(json.dumps(model.encode(json.loads(sys.argv[2])).tolist()))"""


def printed(*command: Any, cwd: str | None = None) -> Any:
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=cwd).stdout.splitlines()[-1])


def difference(task: str, model: Model, text: Any, theirs: Any) -> float:
    """Return the largest difference in a probability, or in a component of a vector's direction."""
    (ours,) = model([text])
    if task == "feature-extraction":
        return np.abs(np.subtract(*unit(np.array([ours["embedding"], theirs])))).max()
    if task == "text-classification":
        return abs(ours["scores"][theirs[0]["label"]] - theirs[0]["score"])
    if task == "question-answering":
        return abs(ours["score"] - theirs["score"])
    scores = softmax(model.runner.forward(model.runner.encoder([text]))[0])
    return max(
        abs(scores[one["index"], model.runner.decoder.labels.index(one["entity"])] - one["score"]) for one in theirs
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="+", type=lambda path: pathlib.Path(path).resolve())
    parser.add_argument("--node_dir", required=True, help="where `npm install @huggingface/transformers` has run")
    parser.add_argument("--python", default=sys.executable, help="one that has sentence-transformers[onnx]")
    flags = parser.parse_args()
    script = pathlib.Path(__file__).resolve().parents[1] / "peers/transformers_js.mjs"
    for folder in flags.exports:
        task = _PIPELINES[type((model := Model(folder)).runner.decoder).__name__]
        texts = [["What was studied?", text] for text in TEXTS] if model.takes_pairs else TEXTS
        clients = {"Transformers.js": printed("node", script, task, folder, json.dumps(texts), cwd=flags.node_dir)}
        if task == "feature-extraction":
            clients["sentence-transformers"] = printed(flags.python, "-c", _ENCODE, folder, json.dumps(texts))
        for client, found in clients.items():
            largest = max(difference(task, model, *pair) for pair in zip(texts, found, strict=True))
            print(f"{folder.name}, {task}, {client}: within {largest:.0e}")


if __name__ == "__main__":
    main()

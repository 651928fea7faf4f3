"""Texts a second and accuracy of a classifier's ONNX exports, beside PyTorch in float32 on the same sorted batches."""

import argparse
import csv
import functools
import pathlib
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

from benchmarks.processes import run, spread


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a classifier's model/ folder")
    parser.add_argument("--test_file", required=True, help="a CSV file")
    parser.add_argument("--label_column", default="label")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with open(flags.test_file, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    rows.sort(key=lambda row: len(tokenizer.tokenize(row["text"])))
    texts = [[row["text"] for row in rows[at : at + 32]] for at in range(0, len(rows), 32)]
    batches = [dict(tokenizer(some, padding=True, truncation=True, return_tensors="np")) for some in texts]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(flags.model, dtype=torch.float32)
    true = [model.config.label2id[row[flags.label_column]] for row in rows]

    @torch.inference_mode()
    def in_pytorch(batch: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [model(**{name: torch.from_numpy(array) for name, array in batch.items()}).logits.numpy()]

    contenders: dict[str, Callable[[Any], list[np.ndarray]]] = {"PyTorch": in_pytorch}
    sizes = {"PyTorch": pathlib.Path(flags.model, "model.safetensors").stat().st_size}
    for name, more in {"ONNX": [], "ONNX, int8": ["--int8"]}.items():
        with tempfile.TemporaryDirectory() as folder:
            run("finetune.export", f"--model={flags.model}", "--format=onnx", *more, f"--output_dir={folder}")
            sizes[name] = len(data := pathlib.Path(folder, "model.onnx").read_bytes())
        contenders[name] = functools.partial(onnxruntime.InferenceSession(data).run, None)
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    right = {}
    for _ in range(flags.rounds):
        for name, logits_of in contenders.items():
            started = time.perf_counter()
            right[name] = np.concatenate([logits_of(batch)[0] for batch in batches]).argmax(axis=1) == true
            speeds[name].append(len(rows) / (time.perf_counter() - started))
    print("| | MB | Accuracy | Texts a second | Ratio |\n|---|---|---|---|---|")
    for name, own in speeds.items():
        ratios = spread(np.divide(own, speeds["PyTorch"]).tolist(), 2)
        print(f"| {name} | {sizes[name] / 1e6:.0f} | {100 * right[name].mean():.1f} | {spread(own)} | {ratios} |")


if __name__ == "__main__":
    main()

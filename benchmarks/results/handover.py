"""An ONNX export's own predict.py beside `finetune.predict` for each task, and the time to its first answer.

`--python` should be that of an environment with only onnxruntime, tokenizers and NumPy.
"""

import argparse
import json
import pathlib
import subprocess
import time
from typing import Any

import numpy as np

from maskwright import api
from maskwright.corpus.corpus import Corpus

TINY = "google/bert_uncased_L-2_H-128_A-2"
_ODD = ["", " ", "\u200b", "😀", "  Breast cancer 👩‍⚕️ in 猫, naïve café [SEP] BRCA1\n"]


def trained(data: pathlib.Path, folder: pathlib.Path) -> dict[str, Any]:
    """Return a briefly trained model of each task."""
    tasks: dict[str, dict[str, Any]] = {
        "classification": {"train_file": data / "chemprot/train.jsonl"},
        "regression": {"glue_task": "stsb", "data_dir": data / "glue"},
        "tagging": {"train_file": data / "ncbi_disease/train.txt", "task": "tagging"},
        "multilabel": {
            "train_file": data / "goemotions/dev.tsv",
            "task": "multilabel",
            "text_column": 0,
            "label_column": 1,
        },
    }
    for name, flags in tasks.items():
        api.finetune(init_from=TINY, train_steps=300, baseline=False, output_dir=folder / name, **flags)
    public = {"qa": "distilbert/distilbert-base-cased-distilled-squad", "embedding": TINY}
    return {name: folder / name for name in tasks} | public


def texts_for(task: str, data: pathlib.Path, count: int) -> list[Any]:
    """Return real texts, of which some are ten paragraphs long, and then empty and odd ones."""
    paragraphs = list(Corpus(str(data / "pmc/valid.txt")).sample(1e9))
    sentences = [json.loads(line)["text"] for line in (data / "chemprot/dev.jsonl").read_text().splitlines()]
    comments = [line.split("\t")[0] for line in (data / "goemotions/test.tsv").read_text().splitlines()]
    long = [" ".join(paragraphs[at : at + 10]) for at in range(0, count // 10, 10)]
    texts = [*_ODD, *long, *paragraphs[: count // 10], *sentences[: count // 2], *comments][:count]
    return [("What was studied?", text) for text in texts] if task in ("qa", "regression") else texts


def decision(answer: dict[str, Any]) -> Any:
    """Return an answer without its scores."""
    if "entities" in answer:
        return list(map(decision, answer["entities"]))
    return {key: value for key, value in answer.items() if key not in ("score", "scores", "value", "embedding")}


def numbers(answer: Any) -> list[float]:
    inner = answer.values() if isinstance(answer, dict) else answer if isinstance(answer, list) else []
    return [answer] if isinstance(answer, float) else [number for one in inner for number in numbers(one)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, required=True)
    parser.add_argument("--output_dir", type=pathlib.Path, required=True)
    parser.add_argument("--python", required=True)
    parser.add_argument("--count", type=int, default=1000)
    flags = parser.parse_args()
    for task, model in trained(flags.data, flags.output_dir).items():
        if not (folder := flags.output_dir / f"{task}-onnx").exists():
            api.export(model=model, format="onnx", output_dir=folder)
        texts, command = texts_for(task, flags.data, flags.count), [flags.python, "-I", folder / "predict.py"]
        lines, started = [json.dumps(text) + "\n" for text in texts], time.monotonic()
        subprocess.run(command, input=lines[-1].encode(), capture_output=True, check=True)
        seconds = time.monotonic() - started
        printed = subprocess.run(command, input="".join(lines).encode(), capture_output=True, check=True).stdout
        if task == "embedding":
            expected = [{"embedding": vector} for vector in api.embed(model, texts).tolist()]
        else:
            expected = api.predict(model, texts)
        pairs = list(zip(map(json.loads, printed.splitlines()), expected, strict=True))
        same = [(numbers(one), numbers(other)) for one, other in pairs if decision(one) == decision(other)]
        largest = max(np.abs(np.subtract(*own)).max(initial=0) for own in same)
        print(f"{task}: {len(same):,} of {len(pairs):,} equal, numbers within {largest:.0e}, first in {seconds:.1f} s")


if __name__ == "__main__":
    main()

"""The peer: masked-LM training with Transformers' Trainer for a given time or steps. Prints its real tokens a second.

As documented, it pads each line to a row and computes in float32. --tuned fills the rows, predicts only at masked
positions where the model can, uses half precision if the hardware has it, and on a GPU compiles the model.
--whole_words and --muon give it our own masking and optimizer. It needs nothing of Maskwright or TensorFlow.
"""

import argparse
import contextlib
import glob
import itertools
import json
import os
import pathlib
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

UNTIMED_STEPS = 3


class Clock(transformers.TrainerCallback):
    """A record of the time and tokens after each step. Given `seconds`, it also schedules the rate over them."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self.started = 0.0
        self.marks: list[tuple[float, int]] = []

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any, **_: Any) -> None:
        self.started = self.started or time.monotonic()
        if self.seconds:
            progress = (time.monotonic() - self.started) / self.seconds
            for group in optimizer.param_groups:
                group["lr"] = args.learning_rate * max(0, min(1, progress / 0.08, (1 - progress) / 0.6))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if torch.cuda.is_available() and state.global_step in (UNTIMED_STEPS, state.max_steps):
            torch.cuda.synchronize()
        self.marks.append((time.monotonic(), state.num_input_tokens_seen))
        if self.seconds and time.monotonic() - self.started > self.seconds and len(self.marks) > UNTIMED_STEPS + 2:
            control.should_training_stop = True


class WholeWords:
    """A whole-word collator for WordPiece. Transformers' own is far slower, and always puts in the mask token."""

    def __init__(self, tokenizer: Any, rate: float) -> None:
        self.rate, self.mask_id, self.size = rate, tokenizer.mask_token_id, len(tokenizer)
        self.opens = torch.tensor([token[:2] != "##" for token in tokenizer.convert_ids_to_tokens(range(self.size))])
        self.ordinary = ~torch.isin(torch.arange(self.size), torch.tensor(tokenizer.all_special_ids))

    def __call__(self, rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
        batch = {name: torch.from_numpy(np.array([row[name] for row in rows])) for name in rows[0]}
        ids = batch["input_ids"]
        # One draw a word. Below 1 it is chosen, and the same draw then settles its fate.
        draw = (torch.rand(len(ids), ids.shape[1] + 1) / self.rate).take_along_dim(self.opens[ids].cumsum(1), 1)
        draw[~self.ordinary[ids]] = 1
        inputs = ids.where(draw >= 0.9, torch.randint(self.size, ids.shape)).masked_fill(draw < 0.8, self.mask_id)
        return batch | {"input_ids": inputs, "labels": ids.masked_fill(draw >= 1, -100)}


class WithMuon(torch.optim.AdamW):
    """The Trainer takes one optimizer, so this one also makes Muon's step, on the layers' matrices."""

    def __init__(self, model: Any, rate: float, decay: float) -> None:
        named = dict(model.named_parameters())
        hidden = [named.pop(name) for name in list(named) if ".layers." in name and named[name].ndim == 2]
        self.muon = torch.optim.Muon(hidden, rate, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
        tables, vectors = ([one for one in named.values() if (one.ndim > 1) == wide] for wide in (True, False))
        groups = [{"params": tables, "weight_decay": decay}, {"params": vectors, "weight_decay": 0}]
        super().__init__(groups, rate, betas=(0.9, 0.98), fused=True)

    def step(self, closure: Any = None) -> None:
        self.muon.param_groups[0]["lr"] = self.param_groups[0]["lr"]
        self.muon.step()
        super().step(closure)


def half_precision() -> dict[str, bool]:
    if torch.cuda.is_available():
        return {"bf16" if torch.cuda.get_device_capability() >= (8, 0) else "fp16": True}
    return {"bf16": torch.cpu._is_avx512_bf16_supported()}


def documents(corpus: str) -> Iterator[list[str]]:
    """Yield runs of lines from each plain-text file of a folder or glob in turn."""
    paths = (pathlib.Path(match) for match in sorted(glob.glob(corpus, recursive=True)))
    with contextlib.ExitStack() as stack:
        found = (file for path in paths for file in (path, *sorted(path.rglob("[!.]*"))) if file.is_file())
        files = [stack.enter_context(open(path, encoding="utf-8")) for path in found]
        while lines := [line.strip() for file in files for line in itertools.islice(file, 16)]:
            yield list(filter(None, lines))


def made_up_rows(about: dict[str, Any]) -> list[dict[str, torch.Tensor]]:
    """Return a batch of full, masked rows, since the compiled step is also timed without its input."""
    ids = torch.randint(about["tokens"], (about["rows"], about["length"]))
    labels = torch.where(torch.rand(ids.shape) < about["mask_rate"], ids, -100)
    return [{"input_ids": row, "labels": own} for row, own in zip(ids, labels, strict=True)]


def read_rows(corpus: str, tokenizer: Any, length: int, full: bool, most: int) -> list[dict[str, list[int]]]:
    rows: list[dict[str, list[int]]] = []
    spare: list[int] = []
    for lines in filter(None, documents(corpus)):
        if full:
            spare += [id_ for ids in tokenizer(lines, verbose=False)["input_ids"] for id_ in ids]
            while len(spare) >= length:
                rows.append({"input_ids": spare[:length], "attention_mask": [1] * length})
                del spare[:length]
        else:
            rows += [dict(tokenizer(line, max_length=length, truncation=True, padding="max_length")) for line in lines]
        if len(rows) >= most:
            break
    return rows


def main() -> None:
    # With several cards the Trainer would take a batch for each, and JAX runs our step on one.
    if any(argument.startswith("--step=") for argument in sys.argv):
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    parser = argparse.ArgumentParser(description=__doc__)
    model_from = parser.add_mutually_exclusive_group(required=True)
    model_from.add_argument("--like", help="a Maskwright model/ folder, for its config and tokenizer; with --corpus")
    model_from.add_argument("--step", help="a file from benchmarks.compiled_step, for its model and batch")
    parser.add_argument("--corpus")
    parser.add_argument("--output_dir", help="to save the model in")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seconds", type=float, help="counted from the first step")
    length.add_argument("--steps", type=int)
    parser.add_argument("--config", type=json.loads, default={}, help="changes to that config, as JSON")
    parser.add_argument("--precision", choices=("auto", "float32"), default="auto")
    for name in ("tuned", "whole_words", "muon"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--weight_decay", type=float, default=0.01)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=torch.cuda.is_available())
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--seq_length", type=int, default=128)
    parser.add_argument("--learning_rate", type=float, default=1e-4)
    parser.add_argument("--mask_rate", type=float, default=0.15)
    flags, gpu = parser.parse_args(), torch.cuda.is_available()

    torch.manual_seed(0)
    data: dict[str, Any]
    about = {"rows": flags.batch_size, "accumulation_steps": 1, "recompute": False, "precision": flags.precision}
    if flags.step:
        with open(flags.step) as file:
            about = json.loads(file.readline().removeprefix("//"))
        flags.steps += UNTIMED_STEPS
        data = {"train_dataset": made_up_rows(about) * flags.steps}
    else:
        about["config"] = json.loads(pathlib.Path(flags.like, "config.json").read_text())
        tokenizer = transformers.AutoTokenizer.from_pretrained(flags.like)
        rows = flags.steps * flags.batch_size if flags.steps else flags.seconds * (10_000 if gpu else 400)
        by_tokens = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=flags.mask_rate)
        data = {
            "data_collator": WholeWords(tokenizer, flags.mask_rate) if flags.whole_words else by_tokens,
            "train_dataset": read_rows(flags.corpus, tokenizer, flags.seq_length, flags.tuned, most=int(rows)),
            "processing_class": tokenizer,
        }
    config = about["config"] | flags.config | {"sparse_prediction": flags.tuned}
    model = transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(**config))
    clock = Clock(flags.seconds)
    data |= {"optimizers": (WithMuon(model, flags.learning_rate, flags.weight_decay), None)} if flags.muon else {}
    with tempfile.TemporaryDirectory() as scratch:
        settings = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=about["rows"] // about["accumulation_steps"],
            gradient_accumulation_steps=about["accumulation_steps"],
            gradient_checkpointing=about["recompute"],
            learning_rate=flags.learning_rate,
            adam_beta2=0.98,
            weight_decay=flags.weight_decay,
            max_steps=flags.steps or 10**9,
            use_cpu=not gpu,
            torch_compile=flags.tuned and flags.compile,
            include_num_input_tokens_seen="no" if flags.step else "non_padding",  # counting waits for a GPU
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **half_precision() if flags.tuned and about["precision"] != "float32" else {},
        )
        trainer = transformers.Trainer(model, settings, callbacks=[clock], **data)
        trainer.train()
    if flags.output_dir:
        trainer.save_model(flags.output_dir)
    (began, before), (ended, after) = clock.marks[UNTIMED_STEPS - 1], clock.marks[-1]
    tokens = (flags.steps - UNTIMED_STEPS) * about["rows"] * about["length"] if flags.step else after - before
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (0 if sys.platform == "darwin" else 10)
    peak = torch.cuda.max_memory_allocated() if gpu else resident
    print(json.dumps({"steps": len(clock.marks), "tokens_per_second": tokens / (ended - began), "peak_mb": peak >> 20}))


if __name__ == "__main__":
    main()

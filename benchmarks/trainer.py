"""The peer: masked-LM training with Transformers' Trainer for a given time. Prints its real tokens a second.

As documented, it pads each line to a row and computes in float32. --tuned fills the rows, predicts only at masked
positions where the model can, and uses bfloat16 if the processor has it.
"""

import argparse
import json
import time
from typing import Any

import torch
import transformers

from maskwright import storage
from maskwright.text.corpus import Corpus

LENGTH = 128
UNTIMED_STEPS = 3


class ByTheClock(transformers.TrainerCallback):
    """The schedule of configs/laptop.flags. Notes the time and the tokens seen after each step."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.started = 0.0
        self.marks: list[tuple[float, int]] = []

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any, **_: Any) -> None:
        self.started = self.started or time.monotonic()
        progress = (time.monotonic() - self.started) / self.seconds
        for group in optimizer.param_groups:
            group["lr"] = args.learning_rate * max(0, min(1, progress / 0.08, (1 - progress) / 0.6))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.marks.append((time.monotonic(), state.num_input_tokens_seen))
        out_of_time = time.monotonic() - self.started > self.seconds
        control.should_training_stop = out_of_time and len(self.marks) > UNTIMED_STEPS + 2


def read_rows(corpus: str, tokenizer: Any, full: bool, most: int) -> list[dict[str, list[int]]]:
    rows: list[dict[str, list[int]]] = []
    spare: list[int] = []
    for lines in filter(None, Corpus(corpus).scattered()):
        if full:
            spare += [id_ for ids in tokenizer(lines, verbose=False)["input_ids"] for id_ in ids]
            while len(spare) >= LENGTH:
                rows.append({"input_ids": spare[:LENGTH], "attention_mask": [1] * LENGTH})
                del spare[:LENGTH]
        else:
            rows += [dict(tokenizer(line, max_length=LENGTH, truncation=True, padding="max_length")) for line in lines]
        if len(rows) >= most:
            break
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--like", required=True, help="a Maskwright model/ folder, for its config and tokenizer")
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--learning_rate", type=float, default=1e-4)
    parser.add_argument("--mask_rate", type=float, default=0.15)
    flags = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.like)
    config = storage.read_json(storage.join(flags.like, "config.json")) | {"sparse_prediction": flags.tuned}
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(**config))
    settings = transformers.TrainingArguments(
        flags.output_dir,
        per_device_train_batch_size=flags.batch_size,
        learning_rate=flags.learning_rate,
        adam_beta2=0.98,
        weight_decay=0.01,
        max_steps=10**9,
        bf16=flags.tuned and (torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()),
        use_cpu=not torch.cuda.is_available(),
        include_num_input_tokens_seen="non_padding",
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    clock = ByTheClock(flags.seconds)
    trainer = transformers.Trainer(
        model,
        settings,
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=flags.mask_rate),
        read_rows(flags.corpus, tokenizer, flags.tuned, most=int(flags.seconds * 300)),
        processing_class=tokenizer,
        callbacks=[clock],
    )
    trainer.train()
    trainer.save_model()
    (began, before), (ended, after) = clock.marks[UNTIMED_STEPS - 1], clock.marks[-1]
    print(json.dumps({"steps": len(clock.marks), "tokens_per_second": (after - before) / (ended - began)}))


if __name__ == "__main__":
    main()

"""Transformers' Trainer on the examples and settings that the flags of finetune.run name.

It runs as documented, or with `--precision` at its best: in that precision, and with batches of like length.
"""

import json
from typing import Any

import numpy as np
import transformers
from scipy.stats import pearsonr
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.peers.pretraining import Clock
from finetune.data.examples import Examples
from finetune.dataset import Dataset
from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from finetune.tasks.qa.scoring import merits
from maskwright import storage
from maskwright.cli import Command
from maskwright.hub import Repo
from maskwright.training.run_folder import RunPaths


class Classifying:
    kind, collator = transformers.AutoModelForSequenceClassification, transformers.DataCollatorWithPadding

    def __init__(self, settings: FinetuneSettings, data: Dataset, tokenizer: Any) -> None:
        self.task, self.labels, self.tokenizer = data.task, data.labels, tokenizer
        self.length = settings.seq_length or data.task.usual_length

    def columns(self, split: Examples) -> dict[str, Any]:
        return {
            **self.tokenizer(split.texts, truncation=True, max_length=self.length),
            "labels": split.targets.tolist(),
        }

    def scores(self, outputs: Any, split: Examples) -> dict[str, float]:
        targets = split.targets
        if self.task.name == "regression":
            return {"pearson": float(pearsonr(outputs[:, 0], targets[:, 0])[0])}
        if self.task.name == "multilabel":
            return {"micro_auc": roc_auc_score(targets, outputs, average="micro")}
        predicted, average = outputs.argmax(1), "binary" if len(self.labels) == 2 else "macro"
        return {"accuracy": float(np.mean(predicted == targets)), "f1": f1_score(targets, predicted, average=average)}


class Tagging(Classifying):
    """The first token of each given word has its tag, and seqeval scores them."""

    kind, collator = transformers.AutoModelForTokenClassification, transformers.DataCollatorForTokenClassification

    def columns(self, split: Examples) -> dict[str, Any]:
        words = [
            [row.text[start:end] for start, end in one.words]
            for row, one in zip(split.rows, split.targets, strict=True)
        ]
        encoded = self.tokenizer(words, is_split_into_words=True, truncation=True, max_length=self.length)
        self.words, labels = [encoded.word_ids(at) for at in range(len(split))], []
        for own, tags in zip(self.words, map(self._tags, split.targets), strict=True):
            labels.append(
                [
                    -100 if word in (None, last) else self.labels.index(tags[word])
                    for last, word in zip([None, *own], own, strict=False)
                ]
            )
        return {**encoded, "labels": labels}

    def scores(self, outputs: Any, split: Examples) -> dict[str, float]:
        from seqeval.metrics import f1_score

        true = list(map(self._tags, split.targets))
        predicted = [
            [self.labels[logits[own.index(word)].argmax()] if word in own else "O" for word in range(len(tags))]
            for logits, own, tags in zip(outputs, self.words, true, strict=True)
        ]
        return {"f1": f1_score(true, predicted)}

    @staticmethod
    def _tags(target: Any) -> list[str]:
        return [
            next((f"{'BI'[at > start]}-{label}" for start, end, label in target.entities if start <= at < end), "O")
            for at, _ in target.words
        ]


class Answering(Classifying):
    """Windows with a third of a row in common, and the best span of up to 30 tokens in any of them."""

    kind = transformers.AutoModelForQuestionAnswering

    def columns(self, split: Examples) -> dict[str, Any]:
        cut = {"truncation": "only_second", "max_length": self.length, "stride": round(self.length / 3)}
        encoded = self.tokenizer(split.texts, return_overflowing_tokens=True, return_offsets_mapping=True, **cut)
        self.windows, places = [], []
        for row, (at, offsets) in enumerate(
            zip(encoded.pop("overflow_to_sample_mapping"), encoded.pop("offset_mapping"), strict=True)
        ):
            own = [column for column, part in enumerate(encoded.sequence_ids(row)) if part == 1]
            start, end = split.targets[at].span or (-1, -1)
            inside = [column for column in own if offsets[column][1] > start and offsets[column][0] < end]
            is_whole = inside and offsets[own[0]][0] <= start and end <= offsets[own[-1]][1]
            places.append((inside[0], inside[-1]) if is_whole else (0, 0))
            self.windows.append((at, own, offsets))
        return {**encoded, **dict(zip(("start_positions", "end_positions"), zip(*places, strict=True), strict=True))}

    def scores(self, outputs: Any, split: Examples) -> dict[str, float]:
        best = [(-np.inf, "")] * len(split)
        for (at, own, offsets), starts, ends in zip(self.windows, *outputs, strict=True):
            sums = starts[own, None] + ends[own] + np.where(np.tri(len(own), k=29) - np.tri(len(own), k=-1), 0, -np.inf)
            first, last = np.unravel_index(sums.argmax(), sums.shape)
            best[at] = max(best[at], (sums.max(), split.texts[at][1][offsets[own[first]][0] : offsets[own[last]][1]]))
        exact, f1 = np.mean(
            [merits(answer, one.accepted) for (_, answer), one in zip(best, split.targets, strict=True)], axis=0
        )
        return {"exact_match": exact, "f1": f1}


def log_of(clock: Clock, every: int) -> bytes:
    """Return the Trainer's progress as the lines that our metrics.jsonl would have."""
    last = len(clock.marks)
    lines = ({"step": step, "seconds": clock.marks[step - 1][0]} for step in (*range(every, last, every), last))
    return "\n".join(map(json.dumps, lines)).encode()


def train(settings: FinetuneSettings) -> None:
    trained = Repo.named("init_from", settings.init_from or "").json("config.json") if settings.evaluate_only else None
    loaded = read_dataset(settings := before_reading(settings), trained)
    transformers.set_seed(settings.seed)
    task, tokenizer = loaded.task, transformers.AutoTokenizer.from_pretrained(settings.init_from)
    way = {"tagging": Tagging, "qa": Answering}.get(task.name, Classifying)(settings, loaded, tokenizer)
    model = way.kind.from_pretrained(settings.init_from, num_labels=len(loaded.labels), problem_type=task.problem_type)

    def dataset(split: Examples) -> list[dict[str, Any]]:
        columns = way.columns(split)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    at_its_best = {
        "bf16": settings.precision == "bfloat16",
        "use_cpu": True,
        "train_sampling_strategy": "group_by_length",
    }
    arguments = transformers.TrainingArguments(
        settings.output_dir,
        per_device_train_batch_size=settings.batch_size,
        per_device_eval_batch_size=settings.batch_size,
        num_train_epochs=settings.epochs or 0,
        learning_rate=settings.learning_rate or 0,
        warmup_steps=0.1,
        weight_decay=settings.weight_decay,
        seed=settings.seed,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **at_its_best if settings.is_given("precision") else {},
    )
    examples = dataset(loaded.splits["train"]) if settings.trains else None
    trainer = transformers.Trainer(model, arguments, way.collator(tokenizer), examples, processing_class=tokenizer)
    if settings.trains:
        trainer.add_callback(clock := Clock(seconds=None))
        trainer.train()
        storage.write(RunPaths.under(settings.output_dir).metric_lines, log_of(clock, settings.log_every))
    trainer.args.train_sampling_strategy = "sequential"  # or else predictions would come shuffled too
    dev = loaded.splits["dev"]
    print(json.dumps({"dev": way.scores(trainer.predict(dataset(dev)).predictions, dev)}))


if __name__ == "__main__":
    Command(FinetuneSettings, train, __doc__).main()

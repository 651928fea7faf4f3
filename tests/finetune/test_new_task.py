"""A task that is unlike the built-in ones, with a label a word and several rows an example, needs only its own file."""

import dataclasses
import pathlib
import random
import re

import numpy as np
import pytest
import tensorflow as tf

from finetune.data.examples import Example, Examples
from finetune.reporting import plots
from finetune.settings import FinetuneSettings
from finetune.tasks import TASKS
from finetune.tasks.task import Task
from maskwright import flags
from maskwright.models.heads import Head
from maskwright.models.layers import Dense
from tests import samples
from tests.commands import finetune, predictions

WORDS = 3  # in a row
VOCABULARY = ["cat", "dog", "saw", "the"]  # a token each


def token_classifier(encoder, scope, config):
    output = Dense(scope / "classifier", config["hidden_size"], len(config["id2label"]), 0.02)
    return lambda tokens, dropout: tf.reshape(output(encoder(tokens, dropout)), [tokens.batch, tokens.length, 2])


def ragged(entries):
    return np.fromiter(entries, object)


class Words(Task):
    name, metrics = "words", ("word_accuracy",)
    head = Head("ForTokenClassification", "token-classification", token_classifier, {"classifier": "classifier"})

    @classmethod
    def read(cls, tables, columns, settings, names):
        def example(row):
            words, tags = zip(*(pair.split("/") for pair in row.fields[0].split()), strict=True)
            return Example(" ".join(words), list(tags), "", row.line)

        return {name: Examples(one.path, ["tags"], [*map(example, one.lines())]) for name, one in tables.items()}, {}

    @classmethod
    def parse(cls, splits, names, settings):
        targets = {name: ragged([int(tag == "A") for tag in row.cells] for row in splits[name].rows) for name in splits}
        return cls(["O", "A"]), targets

    def strata(self, targets):
        return [sorted(set(tags)) for tags in targets]

    def rows(self, encoder, texts, cache_dir=None):
        words = [text.split() for text in texts]
        parts = [(at, one[i : i + WORDS]) for at, one in enumerate(words) for i in range(0, len(one), WORDS)]
        rows = encoder([" ".join(part) for _, part in parts])
        return dataclasses.replace(rows, examples=np.array([at for at, _ in parts]))

    def row_targets(self, rows, targets, chosen, width):
        wanted = np.zeros((len(chosen), width), np.int32)  # 0 where there is no word
        for into, row in zip(wanted, chosen, strict=True):
            first = WORDS * (row - np.searchsorted(rows.examples, rows.examples[row]))
            into[1 : rows.lengths[row] - 1] = np.add(targets[rows.examples[row]][first : first + WORDS], 1)
        return wanted

    def outputs(self, rows, row_outputs, texts):
        words = np.concatenate([one[1 : length - 1] for one, length in zip(row_outputs, rows.lengths, strict=True)])
        return ragged(np.split(words, np.cumsum([len(text.split()) for text in texts])[:-1]))

    def losses(self, outputs, targets, weights):
        each = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(targets - 1, 0), outputs)
        return tf.reduce_sum(tf.where(targets > 0, each, 0.0), axis=1)

    def loss_counts(self, batch):
        return tf.reduce_sum(tf.cast(batch["targets"] > 0, tf.float32), axis=1)

    def unweighted_losses(self, outputs, targets):
        return np.array([np.mean(one.argmax(1) != tags) for one, tags in zip(outputs, targets, strict=True)])

    def measure(self, outputs, targets):
        wrong = self.unweighted_losses(outputs, targets)
        return lambda weights: {"word_accuracy": 1 - np.average(wrong, weights=weights)}

    def defined_metrics(self, targets):
        return list(self.metrics)

    def answers(self, targets):
        return [[self.labels[tag] for tag in tags] for tags in targets]

    def predictions(self, outputs, top_n=None):
        return [{"tags": tags} for tags in self.answers([one.argmax(1) for one in outputs])]

    def picture(self, outputs, targets):
        return "confusion", plots.confusion(np.concatenate(targets), np.concatenate(outputs).argmax(1), self.labels)

    def baseline(self, splits):
        return None

    def served(self, outputs):
        return {"tags": tf.argmax(outputs, axis=-1)}


def test_it_trains_reports_predicts_and_loads_in_transformers(files, judge, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "words", Words)
    for flag in ("task", "metric"):  # these choices were read from TASKS on import
        monkeypatch.setitem(vars(flags.rules(FinetuneSettings)[flag]), "choices", ())
    choose = random.Random(0)
    texts = [choose.choices(VOCABULARY, k=choose.randint(4, 9)) for _ in range(50)]
    lines = [" ".join(f"{word}/{'A' if word in samples.ANIMALS else 'O'}" for word in text) for text in texts]
    given = {"train_file": samples.write_corpus(tmp_path / "tagged.txt", lines), "dev_file": None, "task": "words"}
    scores = finetune(files, tmp_path / "out", model=files / "roberta.json", **given, learning_rate=1e-2, epochs=3)
    assert (scores["test"]["examples"], scores["test"]["word_accuracy"]) == (pytest.approx(5, abs=1), 1)
    assert scores["intervals"]["test"]["word_accuracy"] == [1, 1]
    assert predictions(tmp_path / "out", text="the cat saw the dog") == [{"tags": ["O", "A", "O", "O", "A"]}]
    ids = judge("token_ids", str(tmp_path / "out/model"), ["the cat saw"])
    logits, problems = judge(
        "logits", "AutoModelForTokenClassification", str(tmp_path / "out/model"), {"input_ids": ids}
    )
    assert not problems and logits[0, 1:-1].argmax(1).tolist() == [0, 1, 0]


def test_no_other_room_asks_which_task_it_has():
    root = pathlib.Path(__file__).parents[2] / "finetune"
    outside = [path for path in root.rglob("*.py") if path.parent.name != "tasks"]
    names = "|".join([*(f'"{name}"' for name in TASKS), *(task.__name__ for task in TASKS.values())])
    asking = [path for path in outside if re.search(rf"(==|!=| in |isinstance).*({names})", path.read_text())]
    assert outside and not asking

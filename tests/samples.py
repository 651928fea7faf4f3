"""Tiny made-up data. Nothing here imports TensorFlow, since the judge's process loads it too."""

import csv
import importlib
import json
import random

from maskwright.text import wordpiece

ANIMALS = ["cat", "dog", "horse", "cats", "dogs", "horses"]
TOOLS = ["saw", "drill", "hammer", "saws", "drills", "hammers"]
FILLERS = ["the", "a", "old", "small", "is", "near", "unseen", "untested", "tested"]
ENTRIES = [
    *wordpiece.SPECIALS.values(),
    *["cat", "dog", "horse", "saw", "drill", "hammer", "the", "a", "old", "small", "is", "near", "un", "test"],
    *["##s", "##seen", "##test", "##ed", ".", ",", "[", "]", "sep", "mask"],
]
_SHAPE = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
CONFIGS = {
    "bert": {"model_type": "bert", **_SHAPE},
    "electra": {"model_type": "electra", **_SHAPE, "embedding_size": 8},
    "modernbert": {"model_type": "modernbert", **_SHAPE, "local_attention": 4, "classifier_pooling": "mean"},
    "roberta": {"model_type": "roberta", **_SHAPE, "type_vocab_size": 1, "max_position_embeddings": 514},
    "xlm-roberta": {"model_type": "xlm-roberta", **_SHAPE, "type_vocab_size": 1},
    "distilbert": {"model_type": "distilbert", "n_layers": 2, "dim": 16, "n_heads": 2, "hidden_dim": 24},
    "squeezebert": {"model_type": "squeezebert", **_SHAPE, "embedding_size": 16, "q_groups": 2},
    "xlnet": {"model_type": "xlnet", "n_layer": 2, "d_model": 16, "n_head": 2, "d_inner": 24},
}


def tokenizer():
    return wordpiece.learned(ENTRIES, cased=False, strip_accents=False)


def sentences(count, seed=0, nouns=ANIMALS + TOOLS):
    choose = random.Random(seed)
    return [
        " ".join(f"{choose.choice(FILLERS)} {choose.choice(nouns)}" for _ in range(choose.randint(1, 7))) + "."
        for _ in range(count)
    ]


def labelled(count, seed=0):
    animals, tools = sentences(count // 2, seed, ANIMALS), sentences(count - count // 2, seed, TOOLS)
    return [(text, "animal") for text in animals] + [(text, "tool") for text in tools]


def tagged(count, seed=0):
    """Each text with the kinds of noun in it."""
    kinds = {"animal": ANIMALS, "tool": TOOLS}
    return [
        (text, ",".join(kind for kind, nouns in kinds.items() if set(nouns) & set(text[:-1].split())))
        for text in sentences(count, seed)
    ]


def write_table(path, rows, header=("text", "label")):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows] if header else rows)
    return path


def write(folder):
    (folder / "corpus.txt").write_text("\n".join(sentences(600)) + "\n")
    (folder / "vocab").mkdir()
    for name, data in tokenizer().files().items():
        (folder / "vocab" / name).write_bytes(data)
    for family, config in CONFIGS.items():
        (folder / f"{family}.json").write_text(json.dumps(config))
    write_table(folder / "train.csv", labelled(100))
    write_table(folder / "dev.csv", labelled(33, seed=1))
    return folder


def call_judge(name, *arguments):
    return getattr(importlib.import_module("tests.judge"), name)(*arguments)

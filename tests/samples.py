"""Tiny made-up data. Nothing here imports TensorFlow, since the judge's process loads it too."""

import bz2
import csv
import gzip
import importlib
import io
import json
import lzma
import random
import tarfile
import zipfile

import openpyxl
import pyarrow
from pyarrow import parquet

from maskwright.tokenizer import wordpiece

ANIMALS = ["cat", "dog", "horse", "cats", "dogs", "horses"]
TOOLS = ["saw", "drill", "hammer", "saws", "drills", "hammers"]
FILLERS = ["the", "a", "old", "small", "is", "near", "unseen", "untested", "tested"]
ENTRIES = [
    *wordpiece.SPECIALS.values(),
    *["cat", "dog", "horse", "saw", "drill", "hammer", "the", "a", "old", "small", "is", "near", "un", "test"],
    *["##s", "##seen", "##test", "##ed", ".", ",", "[", "]", "sep", "mask"],
]
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}
_SHAPE = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
CONFIGS = {
    "bert": {"model_type": "bert", **_SHAPE},
    "electra": {"model_type": "electra", **_SHAPE, "embedding_size": 8},
    "modernbert": {"model_type": "modernbert", **_SHAPE, "local_attention": 4, "classifier_pooling": "mean"},
    "roberta": {"model_type": "roberta", **_SHAPE, "type_vocab_size": 1, "max_position_embeddings": 514},
    "xlm-roberta": {"model_type": "xlm-roberta", **_SHAPE, "type_vocab_size": 1},
    "camembert": {"model_type": "camembert", **_SHAPE, "type_vocab_size": 1},
    "mpnet": {"model_type": "mpnet", **_SHAPE},
    "deberta-v2": {  # as v3 has it
        "model_type": "deberta-v2",
        **_SHAPE,
        **{"relative_attention": True, "position_biased_input": False, "share_att_key": True, "position_buckets": 8},
        **{"pos_att_type": "p2c|c2p", "norm_rel_ebd": "layer_norm", "max_relative_positions": 10},
    },
    "distilbert": {"model_type": "distilbert", "n_layers": 2, "dim": 16, "n_heads": 2, "hidden_dim": 24},
    "gte": {"model_type": "gte", **_SHAPE, "type_vocab_size": 2},
    "nomic_bert": {"model_type": "nomic_bert", **_SHAPE},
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


def write_corpus(path, texts):
    """In the format that its name says."""
    kind, *packed = (suffix[1:] for suffix in path.suffixes)
    if kind == "parquet":
        parquet.write_table(pyarrow.table({"id": list(range(len(texts))), "prose": texts}), path, row_group_size=50)
    elif kind == "xlsx":
        write_workbook(path, {"Sheet": [("id", "prose"), *enumerate(texts)]})
    elif kind == "csv":
        write_table(path, enumerate(texts), ("id", "prose"))
    else:
        objects = [{"id": at, "prose": text} for at, text in enumerate(texts)]
        rows = {"txt": texts, "jsonl": map(json.dumps, objects), "json": [json.dumps(objects, indent=1)]}
        rows["tsv"] = (f"{at}\t{text}" for at, text in enumerate(texts))
        path.write_text("\n".join(rows[kind]) + "\n", encoding="utf-8")
    if packed:
        path.write_bytes(COMPRESSORS[packed[0]](path.read_bytes()))
    return path


def write_files(folder, files):
    """Or, if its name says so, an archive of them."""
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    if folder.suffix == ".zip":
        with zipfile.ZipFile(folder, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    elif ".tar" in folder.suffixes:
        with tarfile.open(folder, "w:" + "".join(folder.suffixes[1:])[1:]) as archive:
            for name, data in files.items():
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
    else:
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
    return folder


def write_workbook(path, sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write(folder):
    (folder / "corpus.txt").write_text("\n".join(sentences(600)) + "\n")
    (folder / "vocab").mkdir()
    for name, data in tokenizer().files().items():
        (folder / "vocab" / name).write_bytes(data)
    for family, config in CONFIGS.items():
        # Tracing takes most of a test's time, so whole runs get one layer. Tests of arithmetic take `CONFIGS`.
        depth = {key: 1 for key in ("num_hidden_layers", "n_layers", "n_layer") if key in config}
        (folder / f"{family}.json").write_text(json.dumps(config | depth))
    write_table(folder / "train.csv", labelled(100))
    write_table(folder / "dev.csv", labelled(33, seed=1))
    return folder


def call_judge(name, *arguments):
    return getattr(importlib.import_module("tests.judge"), name)(*arguments)

"""An ONNX export as a `Runner`. Its config.json says under one key how texts are read and answers are made."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tokenizers

from finetune.batching.encoder import RowEncoder
from finetune.batching.rows import Rows, in_order
from finetune.inference import entities, spans, whole_texts
from finetune.portable.runner import Runner
from maskwright.errors import UserError
from maskwright.hardware import cpu
from maskwright.models.definition import Definition, Projection
from maskwright.tokenizer.tokenizer import Tokenizer

KEY, FORMAT, GRAPH = "maskwright_export", 1, "model.onnx"
INPUTS = {"input_ids": "ids", "attention_mask": "segment_ids", "token_type_ids": "type_ids"}
DECODERS = {
    one.__name__: one
    for one in (
        *(whole_texts.OneLabel, whole_texts.SeveralLabels, whole_texts.Number, whole_texts.Vectors),
        *(entities.Entities, spans.Span),
    )
}
_READING = ("length", "truncation", "overlap", "moving", "whole_pairs", "offsets")
_TOKENS_AT_ONCE = 1024  # More would not stay in a core's cache.
_SIDE_BY_SIDE = 8


def described(runner: Runner, longest: int, takes_pairs: bool | None, unpooled: int) -> dict[str, Any]:
    """Return what `opened` needs besides the tokenizer and the graph. A model from elsewhere may take pairs or not."""
    encoder, decoder = runner.encoder, runner.decoder
    if type(decoder) not in DECODERS.values():
        raise UserError(f"An ONNX export cannot carry the decoder {type(decoder).__name__}. Drop --format.")
    return {
        "format": FORMAT,
        "specials": encoder.tokenizer.specials,
        "reading": {name: getattr(encoder, name) for name in _READING},
        "definition": encoder.definition and dataclasses.asdict(encoder.definition),
        "decoder": type(decoder).__name__,
        "decoding": dataclasses.asdict(decoder),
        **{"width": runner.width, "longest": longest, "takes_pairs": takes_pairs, "unpooled": unpooled},
    }


def opened(read: Callable[[str], bytes], batch_size: int = 32, graph: str | None = None) -> Runner:
    """Return the export whose files `read` gives by name. None of its code is run. A `graph` on disk loads sooner."""
    if (about := json.loads(read("config.json"))[KEY])["format"] != FORMAT:
        raise UserError(f"This export is not of format {FORMAT}. Upgrade Maskwright, or run its own predict.py.")
    tokenizer = Tokenizer(tokenizers.Tokenizer.from_buffer(read("tokenizer.json")), about["specials"])
    if definition := about["definition"]:
        modules = tuple(one and Projection(**one) for one in definition["modules"])
        definition = Definition(**definition | {"modules": modules, "pooling": tuple(definition["pooling"])})
    encoder = RowEncoder(tokenizer, **{name: about["reading"][name] for name in _READING}, definition=definition)
    forward = Session(graph or read(GRAPH), tokenizer.pad_id, about["unpooled"], batch_size)
    decoder = DECODERS[about["decoder"]](**about["decoding"])
    return Runner(encoder, forward, decoder, about["width"], lambda: hashlib.sha256(read(GRAPH)).hexdigest())


class Session:
    """Runs a graph over rows. Batches go side by side, which keeps cores busier than sharing out each operation."""

    def __init__(self, graph: str | bytes, pad_id: int, unpooled: int, batch_size: int) -> None:
        import onnxruntime

        cores = cpu.cores()
        self.pad_id, self.unpooled, self.batch_size = pad_id, unpooled, batch_size
        self.threads, options = min(cores, _SIDE_BY_SIDE), onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores // self.threads
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, rows: Rows) -> Any:
        if "unpooled" in rows.extra and rows.extra["unpooled"].sum() != np.minimum(rows.lengths, self.unpooled).sum():
            raise UserError("This export leaves its own prompt out of a vector, and takes no other. Use the model.")

        def run(some: np.ndarray) -> np.ndarray:
            batch = rows.padded(some, rows.lengths[some].max(), self.pad_id)
            given = {one.name: batch[INPUTS[one.name]].astype(np.int64) for one in self.session.get_inputs()}
            return self.session.run([self.session.get_outputs()[0].name], given)[0]

        batches, rest = [], np.argsort(-rows.lengths, kind="stable")
        while len(rest):
            some, rest = np.split(rest, [np.clip(_TOKENS_AT_ONCE // max(rows.lengths[rest[0]], 1), 1, self.batch_size)])
            batches.append(some)
        with ThreadPoolExecutor(self.threads) as pool:
            return in_order(zip(batches, pool.map(run, batches), strict=True), len(rows.lengths))

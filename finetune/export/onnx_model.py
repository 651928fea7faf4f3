"""Writes a model as ONNX, with its tokenizer and labels, after checking it against the original on some texts."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import tempfile

import numpy as np
import onnx

from finetune.data.examples import Examples
from finetune.export import bundle
from finetune.export.onnx_graph import translate
from finetune.export.served import INPUTS, Served
from finetune.portable.onnx_folder import GRAPH, opened
from finetune.portable.runner import Runner
from finetune.reporting.tables import text_table
from finetune.scoring import intervals
from finetune.serving.predictor import Predictor
from maskwright import outputs, runtime, storage
from maskwright.console import byte_size, say
from maskwright.errors import UserError
from maskwright.runtime import tf

_FOR_JAVASCRIPT = f"onnx/{GRAPH}"
_MOST_WEIGHTS = 500_000_000  # an ONNX file holds 2 GB
_TOLERANCE = 1e-3  # in float32, as a share of the largest output
_LEAST_AGREEMENT = 0.95  # Below this, int8 must show on labelled examples that it keeps the score.


def write(served: Served, folder: str, int8: bool, examples: Examples) -> list[str]:
    """Write the ONNX model into `folder` if it passes the check on `examples`, and return its inputs' names."""
    model = served.predictor.model
    if model.size > _MOST_WEIGHTS:
        raise UserError(
            f"An ONNX file holds at most {_MOST_WEIGHTS:,} weights, and this has {model.size:,}. Drop --format."
        )
    inputs = INPUTS[: 2 + model.spec.has_token_types]
    with runtime.silenced():
        graph = translate(functools.partial(_outputs, served), inputs)
    files = bundle.files(served, int8) | {GRAPH: _quantized(graph) if int8 else graph.SerializeToString()}
    exported = opened(files.__getitem__)  # type: ignore[arg-type]
    _check(served.predictor, exported, examples, len(files[GRAPH]), int8)  # type: ignore[arg-type]
    *others, last = files.items()
    outputs.write_folder(folder, [*others, (_FOR_JAVASCRIPT, files[GRAPH]), last])
    with contextlib.suppress(OSError):  # One file with two names takes half the room, where a disk allows that.
        os.link(storage.join(folder, GRAPH), link := storage.join(folder, ".link"))
        os.replace(link, storage.join(folder, _FOR_JAVASCRIPT))
    return list(inputs)


def _outputs(served: Served, ids: tf.Tensor, mask: tf.Tensor, types: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
    """Transformers.js gives zeros for a pair's token types, so a graph for BERT's pairs then finds them itself."""
    tokenizer = served.predictor.encoder.tokenizer
    if served.takes_pairs and types is not None and [kind for _, kind, _ in tokenizer.frame(2)] == [0, 0, 0, 1, 1]:
        is_second = tf.cumsum(tf.cast(ids == tokenizer.sep_id, tf.int32), axis=1, exclusive=True) > 0
        types += tf.cast(is_second & (tf.reduce_max(types, axis=1, keepdims=True) == 0), tf.int32) * mask
    return served.named_outputs(ids, mask, types)


def _quantized(graph: onnx.ModelProto) -> bytes:
    """Return the model's file with every weight matrix but the last in int8.

    Weights get a scale for each output channel, and activations get one for each batch as the model runs. Weights
    use only 7 of their bits: without VNNI, x86 adds two products in 16 bits, which would saturate.
    """
    from onnxruntime import quantization

    constants = {one.name: one for one in graph.graph.initializer}
    matrices = [
        node.name
        for node in graph.graph.node
        if node.op_type in ("MatMul", "Gather")
        and (weight := constants.get(node.input[node.op_type == "MatMul"]))
        and weight.data_type == onnx.TensorProto.FLOAT
        and len(weight.dims) == 2
    ]
    with tempfile.TemporaryDirectory() as folder, runtime.silenced():
        path = pathlib.Path(folder, GRAPH)
        quantization.quantize_dynamic(graph, path, per_channel=True, reduce_range=True, nodes_to_quantize=matrices[:-1])
        return path.read_bytes()


def _without_padding(row: np.ndarray, length: int) -> np.ndarray:
    return np.ravel(row[:length] if row.ndim > 1 else row)


def _check(own: Predictor, exported: Runner, examples: Examples, size: int, int8: bool) -> None:
    """Print how the export compares with the model, and refuse one that is not the same model for its users."""
    task, decoder, texts = own.task, own.decoder, examples.texts
    rows = task.reader.rows(own.encoder, texts)
    both = [own.forward(rows), exported.forward(task.reader.rows(exported.encoder, texts))]
    ours, theirs = (np.concatenate(list(map(_without_padding, one, rows.lengths))) for one in both)
    difference = np.abs(ours - theirs).max()
    if not difference <= (np.inf if int8 else _TOLERANCE * max(1, np.abs(ours).max())):
        raise UserError(
            f"The ONNX model differs from the model by {difference:.2g}, so it is not written. Drop --format."
        )
    found = [decoder.outputs(rows, one, texts) for one in both]
    table = [
        {"": name, "size": byte_size(bytes_), "texts a second": f"{one.speed(texts):,.0f}"}
        for name, bytes_, one in (("the model", 4 * own.model.size, own), ("ONNX" + ", int8" * int8, size, exported))
    ]
    metric, agreement = task.scorecard.metrics[0], decoder.agreement(*found)
    cards = [task.scorecard(decoder, examples, values) for values in found if len(examples.targets)]
    for row, card in zip(table, cards, strict=False):
        row[metric] = f"{card.scores[metric]:.4f}"
    say(text_table(table))
    say(
        f"On {len(texts):,} texts, the largest difference in an output is {difference:.2g}, "
        f"and the {decoder.agreement_name} is {agreement:.4f}."
    )
    if not int8 or agreement >= _LEAST_AGREEMENT:
        return
    if not cards or intervals.difference(*([intervals.estimates(card)[metric]] for card in cards))[1] < 0:
        raise UserError(
            f"In int8 the {decoder.agreement_name} is under {_LEAST_AGREEMENT}"
            + f" and the {metric} falls by more than noise" * bool(cards)
            + ", so the model is not written. Drop --int8."
        )

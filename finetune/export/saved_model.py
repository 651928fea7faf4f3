"""Writes a model as a SavedModel, which takes raw text if its tokenizer can be rebuilt inside the graph."""

from __future__ import annotations

import functools
import math
import pathlib
import tempfile
from collections.abc import Callable, Sequence

from finetune.data.texts import is_empty
from finetune.export.answers import of_rows, of_windows
from finetune.export.graph.bpe import BytePairs
from finetune.export.graph.characters import escaped
from finetune.export.graph.rows import ends_of_long_texts, truncated_rows
from finetune.export.graph.tokenizer import GraphTokenizer, UnsupportedTokenizer
from finetune.export.graph.windows import GraphWindows
from finetune.export.graph.wordpiece import WordPiece
from finetune.export.served import INPUTS, Served
from maskwright import outputs, storage
from maskwright.console import say
from maskwright.models.attention import LONGEST_WHOLE
from maskwright.runtime import tf
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Batch

GRAPH = "saved_model.pb"


def write(served: Served, folder: str) -> list[str]:
    """Write the SavedModel into `folder`, and return the names of its default signature's inputs."""
    model, encoder, decoder = served.predictor.model, served.predictor.encoder, served.predictor.decoder
    root = tf.Module()
    root.weights = list(model.variables.values())
    ids = [tf.TensorSpec([None, None], tf.int32, name) for name in INPUTS]

    def outputs_of(input_ids: tf.Tensor, attention_mask: tf.Tensor, token_type_ids: tf.Tensor) -> tf.Tensor:
        given = functools.partial(served.outputs, input_ids, attention_mask, token_type_ids)
        if encoder.length <= LONGEST_WHOLE:
            return given()
        return tf.cond(tf.shape(input_ids)[1] > LONGEST_WHOLE, lambda: given(long=True), given)

    run = tf.function(outputs_of, ids, autograph=False)
    from_ids = tf.function(lambda *given: of_rows(decoder, run(*given)), ids, autograph=False)
    signatures = {"serving_default": from_ids, "ids": from_ids}
    try:
        root.tokenizer = in_graph(encoder.tokenizer)
        signatures |= _text_signatures(root.tokenizer, served, run)
        signatures["serving_default"] = signatures["text"]
    except UnsupportedTokenizer as reason:
        say(
            f"notice: this tokenizer cannot be matched exactly inside the graph: {reason}. So the model takes ids, "
            "not text. Make them with the tokenizer in its assets.extra/ folder."
            + " Each row of ids is then one window."
            * (encoder.truncation == "windows")
        )
    with tempfile.TemporaryDirectory() as staged:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, staged, signatures, options)
        tokenizer_files = encoder.tokenizer.files(encoder.length, True, model.family.padding_side)
        storage.write_all(storage.join(staged, "assets.extra"), tokenizer_files)
        # A server that watches the folder loads it as soon as the graph is there, so the graph goes last.
        paths = sorted(map(pathlib.Path, storage.files_under(staged)), key=lambda path: path.name == GRAPH)
        outputs.write_folder(folder, ((path.relative_to(staged).as_posix(), path.read_bytes()) for path in paths))
    return [one.name for one in signatures["serving_default"].input_signature]


def in_graph(tokenizer: Tokenizer) -> GraphTokenizer:
    return (BytePairs if tokenizer.is_byte_level else WordPiece)(tokenizer)


def _text_signatures(tokenizer: GraphTokenizer, served: Served, run: Callable) -> dict[str, Callable]:
    """Return the signatures that take raw text. `run` is the model, as a function of ids."""
    encoder, decoder, pairs = served.predictor.encoder, served.predictor.decoder, served.takes_pairs
    exact, in_windows = served.predictor.task.reader.exact, encoder.truncation == "windows"
    both = [tf.TensorSpec([None], tf.string, name) for name in ("text", "text_pair")]
    tokens = tf.function(
        lambda texts: tokenizer(texts if in_windows else ends_of_long_texts(encoder, texts)), both[:1], autograph=False
    )
    spans = tf.function(lambda texts: tokenizer.spans(texts), both[:1], autograph=False)

    def windows(texts: Sequence[tf.Tensor]) -> GraphWindows:
        return GraphWindows(encoder, tokens, spans, texts)

    def rows(*texts: tf.Tensor) -> Batch:
        if in_windows:
            return dict(windows(texts).batch)
        texts = (served.prompt + texts[0], *texts[1:]) if served.prompt else texts
        return truncated_rows(encoder, list(map(tokens, texts)), list(map(tf.strings.length, texts)))

    def answer(*texts: tf.Tensor) -> dict[str, tf.Tensor]:
        if in_windows:
            answers = of_windows(decoder, cut := windows(texts), cut.run(run))
        else:
            answers = of_rows(decoder, run(**rows(*texts)))
        return answers if served.gives_vectors else _blank_empty_texts(answers, texts)

    found = {"tokenize": tf.function(rows, both[: 1 + bool(pairs)], autograph=False)}
    if pairs or not exact:
        found["pairs"] = tf.function(answer, both, autograph=False)
    return found | {"text": found["pairs"] if pairs else tf.function(answer, both[:1], autograph=False)}


def _blank_empty_texts(answers: dict[str, tf.Tensor], texts: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return the answers with "" and NaN for each empty text, where `finetune.predict` gives null."""
    blank = escaped(filter(is_empty, map(chr, range(0x10000))))
    empty = tf.reduce_any([tf.strings.regex_full_match(text, f"[{blank}]*") for text in texts], axis=0)

    def blanked(values: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(empty, [-1] + [1] * (values.shape.rank - 1))
        return tf.where(rows, {tf.string: "", tf.int32: 0}.get(values.dtype, math.nan), values)

    return {name: values if name == "label_names" else blanked(values) for name, values in answers.items()}

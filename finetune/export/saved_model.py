"""The signatures of an exported model, and writing it."""

from __future__ import annotations

import functools
import math
import pathlib
import tempfile
from collections.abc import Callable, Sequence

from finetune.export.graph.bpe import BytePairs
from finetune.export.graph.characters import Unmatched
from finetune.export.graph.rows import clipped, framed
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
    """Returns the names of the default signature's inputs."""
    model, spec, encoder, root = served.model, served.model.spec, served.encoder, tf.Module()
    root.weights = list(model.variables.values())
    of_ids = functools.partial(
        tf.function, input_signature=[tf.TensorSpec([None, None], tf.int32, name) for name in INPUTS], autograph=False
    )

    @of_ids
    def run(input_ids: tf.Tensor, attention_mask: tf.Tensor, token_type_ids: tf.Tensor) -> tf.Tensor:
        ids = (input_ids, attention_mask, token_type_ids)
        short, long = (functools.partial(served.outputs, *ids, long=is_long) for is_long in (False, True))
        return (
            short() if encoder.length <= LONGEST_WHOLE else tf.cond(tf.shape(input_ids)[1] > LONGEST_WHOLE, long, short)
        )

    @of_ids
    def from_ids(input_ids: tf.Tensor, attention_mask: tf.Tensor, token_type_ids: tf.Tensor) -> dict[str, tf.Tensor]:
        return served.answers(run(input_ids, attention_mask, token_type_ids))

    signatures = {"serving_default": from_ids, "ids": from_ids}
    try:
        root.tokenizer = in_graph(spec.tokenizer)
        signatures |= _text_signatures(root.tokenizer, served, run)
        if spec.tokenizer.is_wordpiece:
            signatures["serving_default"] = signatures["text"]
        else:  # there are clients that give it ids
            say(
                "notice: with byte-level BPE, the signature named `text` takes raw text, and the default one takes ids."
            )
    except Unmatched as reason:
        say(
            f"notice: this tokenizer cannot be matched exactly inside the graph: {reason}. So the model takes ids, "
            "not text. Make them with the tokenizer in its assets.extra/ folder."
            + " Each row of ids is then one window."
            * (encoder.truncation == "windows")
        )
    with tempfile.TemporaryDirectory() as staged:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, staged, signatures, options)
        tokenizer_files = spec.tokenizer.files(encoder.length, True, model.family.padding_side)
        storage.write_all(storage.join(staged, "assets.extra"), tokenizer_files)
        # A server that watches the folder loads it as soon as the graph is there.
        paths = sorted(map(pathlib.Path, storage.files_under(staged)), key=lambda path: path.name == GRAPH)
        outputs.write_folder(folder, ((path.relative_to(staged).as_posix(), path.read_bytes()) for path in paths))
    return [one.name for one in signatures["serving_default"].input_signature]


def in_graph(tokenizer: Tokenizer) -> WordPiece | BytePairs:
    return (BytePairs if tokenizer.is_byte_level else WordPiece)(tokenizer)


def _text_signatures(twin: WordPiece | BytePairs, served: Served, run: Callable) -> dict[str, Callable]:
    encoder, task, pairs = served.encoder, served.task, served.takes_pairs
    in_windows = task and encoder.truncation == "windows"
    both = [tf.TensorSpec([None], tf.string, name) for name in ("text", "text_pair")]
    tokens = tf.function(
        lambda texts: twin(texts if in_windows else clipped(encoder, texts)), both[:1], autograph=False
    )
    spans = tf.function(lambda texts: twin.spans(texts), both[:1], autograph=False)

    def windows(texts: Sequence[tf.Tensor]) -> GraphWindows:
        assert task
        return GraphWindows(encoder, tokens, spans if task.by_offsets else None, texts, task.moving)

    def rows(*texts: tf.Tensor) -> Batch:
        if in_windows:
            return dict(windows(texts).batch)
        texts = (served.prompt + texts[0], *texts[1:]) if served.prompt else texts
        return framed(encoder, list(map(tokens, texts)), list(map(tf.strings.length, texts)))

    def answer(*texts: tf.Tensor) -> dict[str, tf.Tensor]:
        if task and in_windows:
            answers = task.served_windows(cut := windows(texts), cut.run(run))
        else:
            answers = served.answers(run(**rows(*texts)))
        return _none_for_the_empty(answers, texts) if task else answers

    found = {"tokenize": tf.function(rows, both[: 1 + pairs], autograph=False)}
    if pairs or not (task and task.by_offsets):
        found["pairs"] = tf.function(answer, both, autograph=False)
    return found | {"text": found["pairs"] if pairs else tf.function(answer, both[:1], autograph=False)}


def _none_for_the_empty(answers: dict[str, tf.Tensor], texts: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
    """As in `finetune.predict`. A tensor cannot hold a null, so a label is "" and a number NaN."""
    empty = tf.reduce_any([tf.strings.regex_full_match(text, r"[\pZ\pC]*") for text in texts], axis=0)

    def blanked(values: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(empty, [-1] + [1] * (values.shape.rank - 1))
        return tf.where(rows, {tf.string: "", tf.int32: 0}.get(values.dtype, math.nan), values)

    return {name: values if name == "label_names" else blanked(values) for name, values in answers.items()}

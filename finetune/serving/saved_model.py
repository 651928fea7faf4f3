"""The signatures of an exported model, and writing it."""

from __future__ import annotations

import dataclasses
import math
import pathlib
import tempfile
from collections.abc import Callable, Sequence

from finetune.data.rows import RowEncoder
from finetune.serving.graph_rows import clipped, framed
from finetune.serving.graph_tokenizer import Unmatched, WordPiece
from finetune.serving.predictor import Predictor, outputs_of, takes_pairs
from finetune.tasks import is_fine_tuned
from maskwright import outputs, storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.attention import LONGEST_WHOLE, Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.heads import MASKED_LM, mean_pooled
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.runtime import tf
from maskwright.training.objective import Batch

GRAPH = "saved_model.pb"
_IDS = ("input_ids", "attention_mask", "token_type_ids")
Answer = Callable[[Batch, bool], dict[str, "tf.Tensor"]]  # from rows, and whether they are long


def write(repo: Repo, folder: str, length: int | None, pooling: str) -> list[str]:
    """Returns the names of the default signature's inputs."""
    if (fine_tuned := is_fine_tuned(repo)) and pooling != "mean":
        raise UserError(f"--pooling={pooling} is for an encoder, and {repo.flag} pools as it was fine-tuned. Drop it.")
    model, answer = _classifier(repo) if fine_tuned else _embedder(repo, pooling)
    spec, root = model.spec, tf.Module()
    encoder = dataclasses.replace(RowEncoder.of(spec), length=spec.row_length(length or spec.text_length))
    root.weights = list(model.variables.values())

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, name) for name in _IDS], autograph=False)
    def from_ids(input_ids: tf.Tensor, attention_mask: tf.Tensor, token_type_ids: tf.Tensor) -> dict[str, tf.Tensor]:
        # Real tokens move to the left, for the tokenizers that pad there.
        order = tf.argsort(-attention_mask, stable=True)
        given = {"ids": input_ids, "segment_ids": attention_mask, "type_ids": token_type_ids}
        batch = {name: tf.gather(value, order, batch_dims=1) for name, value in given.items()}
        if encoder.length <= LONGEST_WHOLE:
            return answer(batch, False)
        return tf.cond(tf.shape(order)[1] > LONGEST_WHOLE, lambda: answer(batch, True), lambda: answer(batch, False))

    signatures = {"serving_default": from_ids, "ids": from_ids}
    try:
        root.wordpiece = WordPiece(spec.tokenizer)
        signatures |= _text_signatures(root.wordpiece, encoder, from_ids, takes_pairs(spec.config), fine_tuned)
    except Unmatched as reason:
        say(
            f"notice: this tokenizer cannot be matched exactly inside the graph: {reason}. So the model takes ids, "
            "not text. Make them with the tokenizer in its assets.extra/ folder."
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


def _text_signatures(
    wordpiece: WordPiece, encoder: RowEncoder, from_ids: Callable, pairs: bool, fine_tuned: bool
) -> dict[str, Callable]:
    both = [tf.TensorSpec([None], tf.string, name) for name in ("text", "text_pair")]
    tokens = tf.function(lambda texts: wordpiece(clipped(encoder, texts)), both[:1], autograph=False)

    def signature(count: int, then: Callable) -> Callable:
        def answer(*texts: tf.Tensor) -> dict[str, tf.Tensor]:
            answers = then(**framed(encoder, list(map(tokens, texts)), list(map(tf.strings.length, texts))))
            return _none_for_the_empty(answers, texts) if fine_tuned and then is from_ids else answers

        return tf.function(answer, both[:count], autograph=False)

    on_pairs = signature(2, from_ids)
    return {
        "serving_default": on_pairs if pairs else signature(1, from_ids),
        "pairs": on_pairs,
        "tokenize": signature(1 + pairs, dict),
    }


def _none_for_the_empty(answers: dict[str, tf.Tensor], texts: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
    """As in `finetune.predict`. A tensor cannot hold a null, so a label is "" and a number NaN."""
    empty = tf.reduce_any([tf.strings.regex_full_match(text, r"[\pZ\pC]*") for text in texts], axis=0)

    def blanked(values: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(empty, [-1] + [1] * (values.shape.rank - 1))
        return tf.where(rows, "" if values.dtype == tf.string else math.nan, values)

    return {name: values if name == "label_names" else blanked(values) for name, values in answers.items()}


def _classifier(repo: Repo) -> tuple[Model, Answer]:
    predictor = Predictor.load(repo, batch_size=1)
    return predictor.model, lambda batch, long: predictor.task.served(
        outputs_of(predictor.model, batch, Dropout(), long)
    )


def _embedder(repo: Repo, pooling: str) -> tuple[Model, Answer]:
    model = Model(spec := ModelSpec.saved(repo).framed(), MASKED_LM)
    model.load(spec.weights())  # only the encoder is used, so any head or none will do

    def answer(batch: Batch, long: bool) -> dict[str, tf.Tensor]:
        tokens = Tokens(batch["ids"], batch["segment_ids"], batch["type_ids"] if spec.has_token_types else None, long)
        firsts = tf.range(tokens.batch) * tokens.length if pooling == "cls" else None
        states = model.network.encoder(tokens, Dropout(), firsts)
        return {"embeddings": states if pooling == "cls" else mean_pooled(states, tokens)}

    return model, answer

"""The layers on top of an encoder."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Protocol

import numpy as np

from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.layers import Dense, Embedding, Function, Scope, project
from maskwright.runtime import tf

Config = dict[str, Any]  # the content of config.json
_STAND_INS = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A kind of head. The embedder, and the heads with an output for each token, are built alike in all families."""

    suffix: str  # how its class's name in Transformers ends
    pipeline_tag: str  # the Hub's name for what it does
    output_name: str | None = None  # of its last layer in Transformers, if it has an output for each token
    outputs: int | None = None  # their number, unless there is one for each label


MASKED_LM = Head("ForMaskedLM", "fill-mask")
DISCRIMINATOR = Head("ForPreTraining", "feature-extraction")
CLASSIFIER = Head("ForSequenceClassification", "text-classification")
EMBEDDER = Head("Model", "sentence-similarity")
TAGGER = Head("ForTokenClassification", "token-classification", "classifier")
SPANS = Head("ForQuestionAnswering", "question-answering", "qa_outputs", outputs=2)


class Encoder(Protocol):
    words: Embedding

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        """Return the final states `[tokens, hidden]`, or only their rows `at`, which saves most of the last layer."""


def output_layer(scope: Scope, config: Config, outputs: int | None = None) -> Dense:
    return Dense(scope / "classifier", config["hidden_size"], outputs or len(config["id2label"]))


def is_tied(config: Config) -> bool:
    """Return whether the output layer uses the input embeddings as its weights."""
    return bool(config.get("tie_word_embeddings", True))


class MaskedLM:
    def __init__(self, scope: Scope, config: Config, encoder: Encoder, transform: Function, bias: bool = True) -> None:
        self.encoder, self.transform, words = encoder, transform, encoder.words.weight
        self.weight = words if is_tied(config) else (scope / "decoder").normal("weight", tuple(words.shape))
        self.bias = (scope / "output").constant("bias", self.weight.shape[0], 0) if bias else None

    def __call__(
        self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None, narrow: bool = False
    ) -> tf.Tensor:
        """Return logits `[len(at), vocabulary]` at these indices into the flattened batch, in the model's precision.

        With `narrow`, the vocabulary is that of the embeddings that learn, followed by a sample of the others.
        """
        weight, bias, words = self.weight, self.bias, self.encoder.words
        if narrow:
            weight, bias = self._narrowed(words)
        elif words.learning is not None:
            weight = tf.tensor_scatter_nd_update(weight, words.learning_ids[:, None], words.learning)
        return project(self.transform(self.encoder(tokens, dropout, at)), weight, bias)

    def _narrowed(self, words: Embedding) -> tuple[tf.Tensor, tf.Tensor]:
        """The sample stands for all other tokens (Jean et al. 2015), whose logits would otherwise drift to the top."""
        others = np.flatnonzero(words.places < 0)
        sample = others[:: len(others) // _STAND_INS + 1]
        biases = tf.zeros(len(words.places)) if self.bias is None else tf.identity(self.bias)
        theirs = tf.stop_gradient(tf.gather(biases, sample)) + math.log(max(len(others), 1) / max(len(sample), 1))
        weight = tf.concat([words.learning, tf.stop_gradient(tf.gather(self.weight, sample))], axis=0)
        return weight, tf.concat([tf.gather(biases, words.learning_ids), theirs], axis=0)


@dataclasses.dataclass
class Classifier:
    """A head that sums a text up in one vector, and passes it through dropout, `pooler`, dropout and `output`."""

    encoder: Encoder
    pooler: Function
    rates: tuple[float, float]  # of the dropout before and after the pooler
    output: Dense
    summary: str = "cls"  # the first token's state, or that of the "last" one, or the "mean" of all

    def __call__(self, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        """Return float32 logits `[texts, labels]`."""
        at = tokens.firsts
        if self.summary == "last":
            at += tf.maximum(tf.reduce_sum(tf.cast(tokens.is_real, tf.int32), axis=1) - 1, 0)
        if self.summary == "mean":
            x = mean_pooled(self.encoder(tokens, dropout), tokens)
        else:
            x = self.encoder(tokens, dropout, at)
        x = self.pooler(dropout(x, self.rates[0], tokens, at))
        return self.output(tf.cast(dropout(x, self.rates[1], tokens, at), tf.float32))


@dataclasses.dataclass
class TokenClassifier:
    encoder: Encoder
    transform: Function
    rate: float
    output: Dense

    def __call__(self, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        """Return float32 logits `[texts, length, outputs]`."""
        states = tf.cast(dropout(self.transform(self.encoder(tokens, dropout)), self.rate, tokens), tf.float32)
        return tokens.by_text(self.output(states))


def mean_pooled(states: tf.Tensor, tokens: Tokens) -> tf.Tensor:
    """Average states `[tokens, hidden]` over each text's real tokens, to `[texts, hidden]`."""
    rows, real = tokens.by_text(tf.cast(states, tf.float32)), tf.cast(tokens.is_real, tf.float32)[:, :, None]
    return tf.cast(tf.reduce_sum(rows * real, 1) / tf.maximum(tf.reduce_sum(real, 1), 1), states.dtype)

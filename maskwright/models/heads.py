"""The layers on top of an encoder."""

from __future__ import annotations

import dataclasses
from typing import Any, Protocol

from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.layers import Dense, Embedding, Function, LayerNorm, Scope, activate, project
from maskwright.runtime import tf

Config = dict[str, Any]  # the content of config.json


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A kind of head. The embedder and those with an output for each token are the same in all families."""

    suffix: str  # of its class in Transformers
    pipeline_tag: str  # the Hub's name for what it does
    output_name: str | None = None  # in Transformers, if it has an output for each token
    outputs: int | None = None  # if they are not the labels


MASKED_LM = Head("ForMaskedLM", "fill-mask")
DISCRIMINATOR = Head("ForPreTraining", "feature-extraction")
CLASSIFIER = Head("ForSequenceClassification", "text-classification")
EMBEDDER = Head("Model", "sentence-similarity")
TAGGER = Head("ForTokenClassification", "token-classification", "classifier")
SPANS = Head("ForQuestionAnswering", "question-answering", "qa_outputs", outputs=2)


class Encoder(Protocol):
    words: Embedding

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        """Final states `[tokens, hidden]`, or only their rows `at`, which spares the last layer most of its work."""


@dataclasses.dataclass
class Transform:
    """Dense, activation, norm: what BERT puts between its encoder and its vocabulary."""

    dense: Dense
    activation: Function
    norm: LayerNorm

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return self.norm(activate(self.dense(x), self.activation))


def is_tied(config: Config) -> bool:
    """Whether the output embeddings are the input ones."""
    return bool(config.get("tie_word_embeddings", True))


class MaskedLM:
    def __init__(self, scope: Scope, config: Config, encoder: Encoder, transform: Transform, bias: bool = True) -> None:
        self.encoder = encoder
        self.transform = transform
        self.weight = encoder.words.weight
        if not is_tied(config):
            self.weight = (scope / "decoder").normal("weight", tuple(self.weight.shape), config["initializer_range"])
        self.bias = (scope / "output").constant("bias", self.weight.shape[0], 0) if bias else None

    def __call__(self, tokens: Tokens, dropout: Dropout, at: tf.Tensor | None = None) -> tf.Tensor:
        """Logits `[len(at), vocabulary]` at these indices into the flattened batch, in the model's precision."""
        return project(self.transform(self.encoder(tokens, dropout, at)), self.weight, self.bias)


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
        """Float32 logits `[texts, length, outputs]`."""
        states = tf.cast(dropout(self.transform(self.encoder(tokens, dropout)), self.rate, tokens), tf.float32)
        return tokens.by_text(self.output(states))


def mean_pooled(states: tf.Tensor, tokens: Tokens) -> tf.Tensor:
    """`[tokens, hidden]` to `[texts, hidden]`, over each one's real tokens."""
    rows, real = tokens.by_text(tf.cast(states, tf.float32)), tf.cast(tokens.is_real, tf.float32)[:, :, None]
    return tf.cast(tf.reduce_sum(rows * real, 1) / tf.maximum(tf.reduce_sum(real, 1), 1), states.dtype)

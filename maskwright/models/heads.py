"""The layers on top of an encoder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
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
    encoder: Encoder
    pooler: Callable[[tf.Tensor, Dropout], tf.Tensor]
    rate: float
    output: Dense
    mean_pooling: bool = False

    def __call__(self, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        """Float32 logits `[texts, labels]`."""
        if self.mean_pooling:
            summary = mean_pooled(self.encoder(tokens, dropout), tokens)
        else:
            summary = self.encoder(tokens, dropout, at=tokens.firsts)
        return self.output(tf.cast(dropout(self.pooler(summary, dropout), self.rate), tf.float32))


@dataclasses.dataclass
class TokenClassifier:
    encoder: Encoder
    transform: Function
    rate: float
    output: Dense

    def __call__(self, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        """Float32 logits `[texts, length, outputs]`."""
        states = tf.cast(dropout(self.transform(self.encoder(tokens, dropout)), self.rate), tf.float32)
        return tokens.by_text(self.output(states))


def mean_pooled(states: tf.Tensor, tokens: Tokens) -> tf.Tensor:
    """`[tokens, hidden]` to `[texts, hidden]`, over each one's real tokens."""
    rows, real = tokens.by_text(tf.cast(states, tf.float32)), tf.cast(tokens.is_real, tf.float32)[:, :, None]
    return tf.cast(tf.reduce_sum(rows * real, 1) / tf.maximum(tf.reduce_sum(real, 1), 1), states.dtype)

"""ELECTRA (Clark et al. 2020): BERT's encoder, with embeddings that may be narrower than its layers."""

import tensorflow as tf

from maskwright.models import bert
from maskwright.models.attention import Tokens
from maskwright.models.dropout import Dropout
from maskwright.models.family import Config, Family, Head
from maskwright.models.heads import Classifier, MaskedLM
from maskwright.models.layers import ACTIVATIONS, Dense, gelu
from maskwright.models.scope import Scope


def _encoder(scope: Scope, config: Config) -> bert.Encoder:
    return bert.Encoder(scope, config, config["embedding_size"])


def _masked_lm(scope: Scope, config: Config) -> MaskedLM:
    return bert.masked_lm_on(_encoder(scope, config), scope, config, gelu)


def _classifier(scope: Scope, config: Config) -> Classifier:
    return bert.classifier_on(_encoder(scope, config), scope, config, gelu, drop_first=True)


class Discriminator:
    def __init__(self, scope: Scope, config: Config) -> None:
        hidden, deviation = config["hidden_size"], config["initializer_range"]
        self.encoder = _encoder(scope, config)
        self.dense = Dense(scope / "detector", hidden, hidden, deviation)
        self.activation = ACTIVATIONS[config["hidden_act"]]
        self.verdict = Dense(scope / "verdict", hidden, 1, deviation)

    def __call__(self, tokens: Tokens, dropout: Dropout) -> tf.Tensor:
        """Float32 logits `[tokens]` that each was replaced."""
        return tf.cast(self.verdict(self.activation(self.dense(self.encoder(tokens, dropout))))[:, 0], tf.float32)


ELECTRA = Family(
    prefix="electra",
    defaults={
        **bert.DEFAULTS,
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    },
    heads={
        "masked_lm": Head("ElectraForMaskedLM", _masked_lm),
        "discriminator": Head("ElectraForPreTraining", Discriminator),
        "classifier": Head("ElectraForSequenceClassification", _classifier),
    },
    names={
        **bert.encoder_names("electra"),
        "widen": "electra.embeddings_project",
        "transform": "generator_predictions.dense",
        "transform_norm": "generator_predictions.LayerNorm",
        "output": "generator_lm_head",
        "detector": "discriminator_predictions.dense",
        "verdict": "discriminator_predictions.dense_prediction",
        "pooler": "classifier.dense",
        "classifier": "classifier.out_proj",
    },
    decoder="generator_lm_head",
    dropout_keys=bert.DROPOUT_KEYS,
    fixed=bert.FIXED,
)

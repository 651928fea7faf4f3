"""RoBERTa (Liu et al. 2019) and XLM-RoBERTa: BERT, with positions that start after the padding id."""

import dataclasses

import tensorflow as tf

from maskwright.models import bert
from maskwright.models.family import Config, Family, Head
from maskwright.models.heads import Classifier, MaskedLM
from maskwright.models.layers import gelu
from maskwright.models.scope import Scope


def _position_offset(config: Config) -> int:
    return config.get("pad_token_id", 1) + 1


def _encoder(scope: Scope, config: Config) -> bert.Encoder:
    return bert.Encoder(scope, config, position_offset=_position_offset(config))


def _masked_lm(scope: Scope, config: Config) -> MaskedLM:
    return bert.masked_lm_on(_encoder(scope, config), scope, config, gelu)


def _classifier(scope: Scope, config: Config) -> Classifier:
    return bert.classifier_on(_encoder(scope, config), scope, config, tf.tanh, drop_first=True)


def _heads(stem: str) -> dict[str, Head]:
    return {
        "masked_lm": Head(f"{stem}ForMaskedLM", _masked_lm),
        "classifier": Head(f"{stem}ForSequenceClassification", _classifier),
    }


ROBERTA = Family(
    prefix="roberta",
    defaults={**bert.DEFAULTS, "vocab_size": 50265},
    heads=_heads("Roberta"),
    names={
        **bert.encoder_names("roberta"),
        "transform": "lm_head.dense",
        "transform_norm": "lm_head.layer_norm",
        "output": "lm_head",
        "pooler": "classifier.dense",
        "classifier": "classifier.out_proj",
    },
    decoder="lm_head.decoder",
    dropout_keys=bert.DROPOUT_KEYS,
    fixed=bert.FIXED,
    carried=("roberta.pooler.dense.weight", "roberta.pooler.dense.bias"),
    position_offset=_position_offset,
    finetuning_rates=(4e-4, 2e-5),
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, defaults=bert.DEFAULTS, heads=_heads("XLMRoberta"))

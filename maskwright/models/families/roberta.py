"""RoBERTa (Liu et al. 2019), XLM-RoBERTa and CamemBERT: BERT, with positions that start after the padding id."""

import dataclasses

from maskwright.models.families import bert
from maskwright.models.families.family import Family
from maskwright.models.heads import Config
from maskwright.models.layers import Scope, gelu, tanh


def _position_offset(config: Config) -> int:
    return config.get("pad_token_id", 1) + 1


def _encoder(scope: Scope, config: Config) -> bert.Encoder:
    return bert.Encoder(scope, config, position_offset=_position_offset(config))


ROBERTA = Family(
    name="Roberta",
    prefix="roberta",
    defaults={**bert.DEFAULTS, "vocab_size": 50265},
    encoder=_encoder,
    heads=bert.heads(_encoder, gelu, tanh, drop_first=True),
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
    optional=("pad_token_id",),
    fixed=bert.FIXED,
    carried=("roberta.pooler.dense.weight", "roberta.pooler.dense.bias"),
    position_offset=_position_offset,
    finetuning_rates=(4e-4, 2e-5),
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, name="XLMRoberta", defaults=bert.DEFAULTS)
CAMEMBERT = dataclasses.replace(XLM_ROBERTA, name="Camembert")

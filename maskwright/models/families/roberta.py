"""RoBERTa (Liu et al. 2019), XLM-RoBERTa and CamemBERT: BERT, with positions that start after the padding id."""

import dataclasses

from maskwright.models.families import bert

HEAD_OPTIONS = {"lm_activation": "gelu", "drops_before_pooler": True}
HEAD_NAMES = {
    "transform": "lm_head.dense",
    "transform_norm": "lm_head.layer_norm",
    "output": "lm_head",
    "decoder": "lm_head.decoder",
    "pooler": "classifier.dense",
    "classifier": "classifier.out_proj",
}
ROBERTA = dataclasses.replace(
    bert.BERT,
    name="Roberta",
    prefix="roberta",
    defaults=bert.DEFAULTS | {"vocab_size": 50265},
    names=bert.names("roberta") | HEAD_NAMES,
    in_common_terms=lambda own: bert.with_options(own, position_offset=own.get("pad_token_id", 1) + 1, **HEAD_OPTIONS),
    optional=("pad_token_id",),
    finetuning_rates=(4e-4, 3e-5),
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, name="XLMRoberta", defaults=bert.DEFAULTS)
CAMEMBERT = dataclasses.replace(XLM_ROBERTA, name="Camembert")

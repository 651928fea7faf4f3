"""Nomic BERT (Nussbaum et al. 2024): GTE's layers without biases. Its weights' names are as published."""

import dataclasses

from maskwright.models.families import bert, gte

_LAYER = "nomic_bert.encoder.layers.{}"
NOMIC_BERT = dataclasses.replace(
    gte.GTE,
    name="NomicBert",
    prefix="nomic_bert",
    defaults=bert.DEFAULTS
    | {"vocab_size": 30528, "hidden_act": "silu", "max_position_embeddings": 2048}
    | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    names={
        **bert.names("nomic_bert"),
        "embedding_norm": "nomic_bert.emb_ln",
        "layers.{}.qkv": f"{_LAYER}.attn.Wqkv",
        "layers.{}.attention_output": f"{_LAYER}.attn.out_proj",
        "layers.{}.attention_norm": f"{_LAYER}.norm1",
        "layers.{}.expand": (f"{_LAYER}.mlp.fc11", f"{_LAYER}.mlp.fc12"),
        "layers.{}.contract": f"{_LAYER}.mlp.fc2",
        "layers.{}.output_norm": f"{_LAYER}.norm2",
        "transform_norm": "cls.predictions.transform.layer_norm",
    },
    in_common_terms=lambda own: gte.with_options(own, 1000.0, biased=()),
    renamed={},
    optional=("rope_parameters", "rope_theta"),
    # The first configs have these keys. Transformers ignores them, and would compute another model.
    fixed={"prenorm": False, "rotary_emb_fraction": 1.0, "rotary_emb_interleaved": False, "rotary_emb_base": 1000}
    | {"activation_function": "swiglu", "qkv_proj_bias": False, "mlp_fc1_bias": False, "mlp_fc2_bias": False},
)
